"""A small use of each operation that has a rule. The arguments' names give their shapes."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

try:
    from scipy import linalg, special
except ImportError:
    linalg = special = None

#: By name: the shape, and the range of the values.
ARGUMENTS = {
    "x": ((3, 4), -2, 2),
    "z": ((3, 4), -2, 2),
    "p": ((3, 4), 0.2, 0.8),
    "q": ((4,), 0.5, 2),
    "v": ((4,), -2, 2),
    "u": ((3,), -2, 2),
    "w": ((4, 5), -2, 2),
    "t": ((2, 3, 4), -2, 2),
    "s": ((2, 4, 3), -2, 2),
    "m": ((3, 3), -1, 1),
    "ms": ((2, 3, 3), -1, 1),
    "c": ((), 0.5, 2),
}


def inputs_for(expression, rng):
    names = expression.__code__.co_varnames[: expression.__code__.co_argcount]
    return [np.asarray(rng.uniform(*ARGUMENTS[n][1:], ARGUMENTS[n][0])) for n in names]


def after(write, array, *args, **kwargs):
    array = array.copy()
    write(array, *args, **kwargs)
    return array


def assigned(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def spd(m):
    return m @ m.swapaxes(-1, -2) + np.eye(m.shape[-1])


def parts(z):
    return z.real, z.imag


def polar_factor(x):
    u, _, vt = np.linalg.svd(x, full_matrices=False)
    return u @ vt


def matrix_root(m):
    values, vectors = np.linalg.eigh(m + m.T + 9 * np.eye(len(m)))
    return vectors * np.sqrt(values) @ vectors.T


EXPRESSIONS = {
    "arithmetic": lambda x, q: (x + q) * (q - x) / q + (+x) * -q,
    "powers": lambda p, q: p**q + p**3 + 2**p + np.float_power(p, 0.5) + np.square(p) + p**0,
    "roots": lambda p: np.sqrt(p) + np.cbrt(p) + np.reciprocal(p),
    "remainders": lambda x, q: x % q * np.fmod(x, q),
    "exponentials": lambda x: np.exp(x) + np.exp2(x) * np.expm1(x),
    "logarithms": lambda p: np.log(p) + np.log2(p) * np.log10(p) + np.log1p(p),
    "logaddexp": lambda x, v: np.logaddexp(x, v) + np.hypot(x, v),
    "circular": lambda p: np.sin(p) + np.cos(p) * np.tan(p) + np.sinc(p),
    "inverse circular": lambda p, q: np.arcsin(p) * np.arccos(p) + np.arctan(p) + np.arctan2(p, q),
    "hyperbolic": lambda x: np.sinh(x) + np.cosh(x) * np.tanh(x),
    "inverse hyperbolic": lambda p: np.arcsinh(p) + np.arccosh(1 + p) * np.arctanh(p),
    "angles": lambda x: np.deg2rad(x) * np.rad2deg(x) + np.radians(x) * np.degrees(x),
    "math": lambda c: math.asin(c / 3) + math.acos(c / 3) * math.atan(c) + math.atan2(c, 2),
    "more math": lambda c: math.asinh(c) * math.acosh(1 + c) + math.atanh(c / 3) + math.pow(c, 3),
    "vectorized": lambda x: np.vectorize(math.erf)(x) * np.vectorize(math.erfc)(x / 2),
    "numbers": lambda x: x * float(x.sum()) + x.mean().item() ** 2 + max(x.sum(), -99.0),
    "kinks": lambda x, v: abs(x) * np.fabs(v) + np.maximum(x, v) ** 2 + np.minimum(x, v) ** 3,
    "kinks without NaN": lambda x, v: np.fmax(x, v) ** 2 + np.fmin(x, v) + np.copysign(x, v),
    "clip": lambda x, q: np.clip(x, -q, q) ** 2 + x.clip(min=0) + np.clip(x, None, q),
    "clip below": lambda x, v: np.clip(x, v, None) ** 2,
    "where": lambda x, v: np.where(x > 0, x**2, v) + np.nan_to_num(x),
    "select": lambda x, v: np.select([x < -1, x < 1], [x**2, v], x * v),
    "complex": lambda x, z: (abs(x + 1j * z), np.angle(x + 1j * z), np.conj(np.exp(1j * x)).imag),
    "conjugate": lambda x, z: ((x + 1j * z).conj() * np.complex128(z + 1j)).real,
    "copies": lambda x: np.array(x) * np.asarray(x) + np.asanyarray(x) * x.copy(),
    "layouts": lambda x: np.ascontiguousarray(x) * np.asfortranarray(x),
    "casts": lambda x: x.astype(np.float64) * np.float64(x) + x.dtype.type(0.5),
    "lists": lambda v: np.array([[v[0], 1.0], [v[1] * v[2], v[3]]]) * np.sum([v[0], v[1]]),
    "sum": lambda t: (t.sum(), t.sum(1), np.sum(t**2, axis=(0, -1), keepdims=True)),
    "sum where": lambda x: np.sum(x**2, -1, where=x > 0),
    "mean": lambda t: (t.mean() ** 2, t.mean(1), np.mean(t**2, axis=(0, -1), keepdims=True)),
    "spread": lambda t: (t.var(), t.var(1, ddof=1), t.std(axis=(0, -1), keepdims=True)),
    "extremes": lambda t: (t.max() ** 2, t.min(1), np.amax(t, (0, 2)), np.amin(t, -1, initial=0)),
    "prod": lambda x: (x.prod(), x.prod(1), np.prod(x, (0,), keepdims=True)),
    "median": lambda x: (np.median(x) ** 2, np.median(x, 0), np.median(x, 1, keepdims=True)),
    "average": lambda x, p: (np.average(x, 0), np.average(x, -1, weights=p)),
    "average by place": lambda x, q: np.average(x**2, 1, q, keepdims=True),
    "without NaN": lambda x: (np.nansum(x**2, 0), np.nanmean(x**2), np.ptp(x, 1) ** 2),
    "cov": lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True)),
    "calculus": lambda x, v: (np.gradient(x**2, 0.3, axis=0), np.trapezoid(x, v), np.trapezoid(x)),
    "interp": lambda x, q, v: np.interp(x, np.cumsum(q) - 3, v),
    "logaddexp2": lambda v, x: np.logaddexp2(x, v),
    "insert": lambda x, c: np.insert(x**2, 1, c, axis=1),
    "matrix power": lambda m: np.linalg.matrix_power(m, 3),
    "matrix power of a length": lambda m: np.linalg.matrix_power(m / len(m), len(m)),
    "pad both ends alike": lambda x: np.pad(x**2, ((0,), (2,))),
    "meshgrid": lambda q, v: np.meshgrid(q, v[:2])[0] * np.meshgrid(v[:2], q, indexing="ij")[0],
    "interp of one point": lambda x, q, v: x * np.interp(x, q[:1], v[:1]),
    "multi dot": lambda m, x, w: np.linalg.multi_dot([m, x, w]),
    "norm": lambda x: (np.linalg.norm(x), np.linalg.norm(x, 3, 1), np.linalg.norm(x, np.inf, 0)),
    "reduce": lambda x: (np.add.reduce(x), np.multiply.reduce(x), np.logaddexp.reduce(x, 1)),
    "reduce extremes": lambda x: np.maximum.reduce(x) * np.minimum.reduce(x),
    "cumsum": lambda x: (np.cumsum(x**2), x.cumsum(1), np.add.accumulate(x)),
    "cumprod": lambda x: (np.cumprod(x), x.cumprod(1), np.multiply.accumulate(x)),
    "running logsumexp": lambda x: np.logaddexp.accumulate(x, 1),
    "running extremes": lambda x: np.maximum.accumulate(x, 1) * np.minimum.accumulate(x),
    "diff": lambda x, c: (np.diff(x**2, 2), np.diff(x, axis=0, prepend=c, append=x[:1])),
    "reshape": lambda t: (t.reshape(len(t), -1) ** 2, t.ravel(), t.flatten(), t[:1].squeeze(0)),
    "more axes": lambda v: (np.atleast_1d(v), np.atleast_2d(v) ** 2, np.atleast_3d(v)),
    "expand": lambda x: np.broadcast_to(np.expand_dims(x**2, 1), (len(x), 2, x.shape[1])),
    "broadcast arrays": lambda x, v: np.multiply(*np.broadcast_arrays(x, v)),
    "transpose": lambda t: (t.T**2, t.transpose(1, -1, 0), np.transpose(t), t.mT),
    "axes": lambda t: (t.swapaxes(0, 2) ** 2, np.moveaxis(t, 0, -1), np.matrix_transpose(t)),
    "flips": lambda x: (np.flip(x**2, 1), np.fliplr(x), np.flipud(x), np.rot90(x)),
    "roll by lengths": lambda x: np.roll(x**2, (len(x) // 2, 1), (0, 1)),
    "roll": lambda x: (np.roll(x**2, 1), np.roll(x, (1, 2), (0, 1))),
    "repeat": lambda t: (t.repeat(2) ** 2, t.repeat(2, 1), t.repeat(3, -1), t.repeat(2, -2)),
    "tile": lambda x: (np.tile(x**2, (2, 1)), np.resize(x, 17), np.delete(x, 1, 1)),
    "take": lambda x: x.take([0, 2, 0], 1) ** 2,
    "take along": lambda x: np.take_along_axis(x**2, x.argsort(1)[:, :2], 1),
    "windows": lambda x: sliding_window_view(x, 2, axis=1) ** 2,
    "fill": lambda x, c: np.full(x.shape, c) * np.full_like(x, c**2) * x,
    "diagonals": lambda m, u: (np.diag(u**2), np.diag(u, 1), np.diag(m), m.diagonal(1)),
    "trace": lambda ms: (np.trace(ms**2, axis1=1, axis2=2), np.trace(ms[0], 1)),
    "triangles": lambda m: np.tril(m**2) + np.triu(m, 1),
    "pad": lambda x: (np.pad(x**2, ((0, 1), (2, 0))), np.pad(x, 1), np.pad(x, 2, "reflect")),
    "concatenate": lambda x, z: np.concatenate([x**2, z[:, :1], np.ones_like(x), x], axis=-1),
    "stack": lambda x, z: (np.stack([x**2, z], -1), np.hstack([x, z]), np.vstack([x, z[0]])),
    "more stacks": lambda u: (np.dstack([u, u**2]), np.column_stack([u, u]), np.block([u, u])),
    "append": lambda x, z: (np.append(x**2, z), np.append(x, z, 0)),
    "split": lambda x: (np.split(x**2, 2, 1)[1], *np.array_split(x, 2)),
    "more splits": lambda x: (np.hsplit(x**2, 2)[0], np.vsplit(x, [1])[1], np.unstack(x)[1]),
    "index": lambda t: (t[1, ::2] ** 2, t[..., None, -1], t[[0, 0, 1], :, [1, 1, 2]]),
    "mask": lambda x: (x[x > 0] ** 2).sum(),
    "assign": lambda x, v: (assigned(x**2, 1, v**2), assigned(x, x > 0, 0.5)),
    "assign twice": lambda x, z: assigned(x, [0, 2, 0], z[:3] ** 2),
    "add at": lambda x, v: (after(np.add.at, x, [0, 0], v**2), after(np.subtract.at, x, [1], v)),
    "extreme at": lambda x, v: after(np.maximum.at, x, [0], v) * after(np.minimum.at, x, [1], v),
    "bincount": lambda v: np.bincount(v.argsort() // 2, v**2),
    "put along": lambda x, c: after(np.put_along_axis, x**2, x.argmax(1)[:, None], c**2, 1),
    "fill diagonal": lambda m, u: after(np.fill_diagonal, m**2, u**2),
    "copyto": lambda x, v: after(np.copyto, x**2, v**2, where=x > 0),
    "sort": lambda x: (np.sort(x) ** 2, np.sort(x, None), np.partition(x, 1, 0)[1]),
    "matmul": lambda x, w, v, u: (x @ w, x @ v, u @ x, v @ v),
    "batched matmul": lambda t, s, w, v: (t @ s, t @ w, t @ v, v @ s, w.T @ s),
    "dot": lambda t, s, w, c: (t.dot(w), np.dot(t, s), np.dot(c, w)),
    "tensordot": lambda t, s, w: (np.tensordot(t, w, 1), np.tensordot(t, s, ([2, 0], [1, 0]))),
    "inner": lambda x, z: (np.inner(x, z), np.vdot(x, z), np.vecdot(x, z), np.kron(x, z)),
    "outer": lambda u, v: np.outer(u, v) * np.add.outer(u, v) * np.subtract.outer(u, v),
    "outer of arrays": lambda x, v: np.multiply.outer(x, v),
    "cross": lambda m, u: np.cross(m, u),
    "convolve": lambda v, u: (
        np.convolve(v, u),
        np.convolve(u, v, "same"),
        np.convolve(v, u, "valid"),
    ),
    "einsum": lambda t, w, u: (np.einsum("...i,ij->...j", t, w), np.einsum("bni,n", t, u)),
    "einsum alone": lambda m, t: (np.einsum("ii->i", m**2), np.einsum("ijk->j", t**2)),
    "solve": lambda m, ms, u, x: (np.linalg.solve(spd(m), u), np.linalg.solve(spd(ms), x)),
    "inverse": lambda ms, x: (np.linalg.inv(ms + 3 * np.eye(3)), np.linalg.pinv(x)),
    "determinant": lambda ms: (np.linalg.det(ms), np.linalg.slogdet(ms).logabsdet),
    "cholesky": lambda m: np.linalg.cholesky(m + 4 * np.eye(len(m))),
    "eigenvalues": lambda m: (matrix_root(m), np.linalg.eigvalsh(m)),
    "svd": lambda x: (polar_factor(x), polar_factor(x.T), np.linalg.svdvals(x)),
    "qr": lambda x: tuple(np.linalg.qr(x.T)),
    "matrix norms": lambda x, t: (np.linalg.norm(x, 2), np.linalg.norm(t, "nuc", (-2, -1))),
    "vector products": lambda x, v, u: (
        np.kron(u, v),
        np.correlate(v, u),
        np.inner(v, x),
        np.inner(x, v),
    ),
    "least squares": lambda x, v: np.linalg.lstsq(x.T, v)[:2],
    "matrix powers": lambda m: tuple(np.linalg.matrix_power(spd(m), n) * m for n in (-2, 0, 3)),
    "polynomials": lambda x, v: (
        np.polyval(v, x),
        np.polynomial.polynomial.polyval(x, v),
        np.vander(v, 3),
    ),
    "indexers": lambda x, z, u, c: (
        np.r_[x, z] ** 2,
        np.c_[x, z] ** 2,
        np.c_[x, u],
        np.r_[0, u, c],
    ),
    "block": lambda m, x, u: (np.block([[m, x], [x.T, np.eye(4)]]) ** 2, np.block([u, 1])),
    "rows of one array": lambda t: (np.concatenate(t, 1) ** 2, np.hstack(t), np.rollaxis(t, 2)),
    "column order": lambda x, v: (x.reshape(2, 6, order="F") ** 2, x.flatten("F"), np.diagflat(v)),
    "segments": lambda x: np.add.reduceat(x**2, [0, 2, 2, 1], axis=1),
    "quantiles": lambda x: (np.quantile(x, 0.3) ** 2, np.percentile(x, [20, 90], 1, keepdims=True)),
    "correlations": lambda x, z: (np.corrcoef(x), np.cov(x, z, rowvar=False, ddof=0)),
    "spread without NaN": lambda x: (np.nanstd(x, 1), np.mean(x**2, 1, where=x > x.min())),
    "pieces": lambda x: np.piecewise(x, [x < -1, x > 1], [np.exp, 2, np.square]),
    "along an axis": lambda t: tuple(np.apply_along_axis(f, 1, t) for f in (np.cumprod, np.std)),
    "linspace": lambda c, u, v: (
        np.linspace(c, 3, 5) ** 2,
        np.maximum.outer(u, v),
        np.unwrap(3 * v),
    ),
    "extremes of items": lambda v, c: (max(v) ** 2, min(c, 9.0, v[0] + 5)),
    "fft": lambda x: (*parts(np.fft.fft(x**2, 6)), *parts(np.fft.ifft(x, 2, 0, "ortho"))),
    "rfft": lambda x, v: np.fft.irfft(np.fft.rfft(x, 7) * np.fft.rfft(v, 7), 7),
    "irfft": lambda x: np.fft.irfft(np.fft.rfft(x, axis=0, norm="ortho") ** 2, axis=0),
    "fft2": lambda t: parts(np.fft.ifft2(np.fft.fftshift(np.fft.fft2(t)) ** 2)),
    "fftn": lambda t: parts(np.fft.ifftn(np.fft.ifftshift(np.fft.fftn(t)) ** 2)),
    "rfft2": lambda t: np.fft.irfft2(np.fft.rfft2(t) ** 2, t.shape[-2:]),
    "rfftn": lambda t: np.fft.irfftn(np.fft.rfftn(t, axes=(0, 2)) ** 2, axes=(0, 2)),
}

WITH_SCIPY = {
    "error functions": lambda p: special.erf(p) * special.erfinv(p) + special.ndtr(p),
    "logistic": lambda p: special.expit(p) * special.logit(p) + special.log_expit(p),
    "gamma": lambda p, c: special.gammaln(p) * special.digamma(p) + math.lgamma(c),
    "polygamma": lambda p, q: special.polygamma(1, p) + special.xlogy(p, q),
    "beta": lambda p, q: special.betaln(p, q) * special.gamma(p) + special.log_ndtr(p),
    "matrix functions": lambda m, u: (
        linalg.expm(m),
        linalg.solve_triangular(spd(m), u, lower=True),
    ),
    "softmax": lambda x: (special.softmax(x, 1), special.log_softmax(x), special.logsumexp(x, 0)),
}
