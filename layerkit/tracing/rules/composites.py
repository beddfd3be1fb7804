"""NumPy's functions that need no rule: each is traced as the simpler ones that define it."""

import math
from functools import partial, reduce
from operator import add, matmul
from typing import Any

from ..operations import DEFINITIONS
from ..tracer import record, value_of
from .common import always, counted, is_a_length, largest, np
from .linalg import PINV_TO_ROUNDING


def _single(number: Any) -> Any:
    """Refuse an array, for which the caller's formula does not hold."""
    if not always(np.ndim(number) == 0):
        raise TypeError("this function can be traced with a single number here, not an array")
    return number


def _gradient(f: Any, spacing: Any = 1, *, axis: Any = None) -> Any:
    """Central differences, and one-sided ones at both ends."""
    if axis is None or isinstance(axis, tuple):
        axes = range(f.ndim) if axis is None else axis
        slopes = tuple(_gradient(f, spacing, axis=one) for one in axes)
        return slopes if slopes[1:] else slopes[0]
    steps = np.moveaxis(np.diff(f, axis=axis), axis, -1)
    parts = [steps[..., :1], (steps[..., :-1] + steps[..., 1:]) / 2, steps[..., -1:]]
    return np.moveaxis(np.concatenate(parts, -1), -1, axis) / _single(spacing)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x if always(x.ndim == 1) else np.moveaxis(x, axis, -1))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2).sum(axis=-1)


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    """Within the segment i, it is fᵢ + t (fᵢ₊₁ − fᵢ) for t = (x − xᵢ) / (xᵢ₊₁ − xᵢ)."""
    xp, fp = np.asarray(xp), np.asarray(fp)
    i = np.clip(np.searchsorted(xp, x) - 1, 0, xp.shape[0] - 2)
    width = xp[i + 1] - xp[i]
    t = np.clip((x - xp[i]) / np.where(width == 0, 1, width), 0, 1)  # there may be one point only
    return fp[i] + t * (fp[i + 1] - fp[i])


def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """Insert one number before the place ``obj``."""
    if axis is None:
        arr, axis = arr.ravel(), 0
    before, after = np.split(arr, [_single(obj)], axis)
    inserted = np.full_like(arr.sum(axis=axis, keepdims=True), _single(values))
    return np.concatenate([before, inserted, after], axis)


def _matrix_power(a: Any, n: Any) -> Any:
    if not is_a_length(n) and n < 0:
        a, n = np.linalg.inv(a), -n
    power = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
    for _ in counted(n):
        power = power @ a
    return power


def _least_squares(a: Any, b: Any, rcond: Any = None) -> Any:
    """The residuals are as NumPy gives them for a tall matrix of full rank."""
    if rcond is not None:
        raise TypeError("this function can be traced with rcond=None only")
    rounding = largest(a.shape) * np.spacing(1.0)  # below which lstsq drops a singular value
    solution = record(PINV_TO_ROUNDING, (a, rounding), {}) @ b
    residuals = np.atleast_1d(((a @ solution - b) ** 2).sum(axis=0))
    return solution, residuals, np.linalg.matrix_rank(a), np.linalg.svdvals(a)


def _solve_triangular(a: Any, b: Any, *, lower: Any = False) -> Any:
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


def _vander(x: Any, N: Any = None, increasing: Any = False) -> Any:  # noqa: N803
    powers = x[..., None] ** np.arange(x.shape[0] if N is None else N, dtype=x.dtype)
    return powers if increasing else powers[..., ::-1]


def _polynomial(x: Any, c: Any) -> Any:
    """Σ cₖ xᵏ."""
    c = np.asarray(c)
    return _vander(np.asarray(x), c.shape[0], increasing=True) @ c


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    return start + np.multiply.outer(np.linspace(0, 1, num, endpoint), stop - start)


def _outer(name: str, a: Any, b: Any) -> Any:
    """A ufunc's ``outer``."""
    return getattr(np, name)(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def _block(arrays: Any) -> Any:
    if type(arrays[0]) is not list:
        return np.hstack(arrays) if always(np.ndim(arrays[0]) <= 2) else np.concatenate(arrays, -1)
    rows = [[a if always(np.ndim(a) >= 2) else np.atleast_2d(a) for a in row] for row in arrays]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


def _piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    """One more function than conditions is for where none holds."""
    result, otherwise = np.zeros_like(x), ~np.any(condlist, axis=0)
    for holds, piece in zip([*condlist, otherwise], funclist, strict=False):
        result[holds] = piece(x[holds]) if callable(value_of(piece)) else piece
    return result


def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function that returns a number or a vector."""
    last = np.moveaxis(arr, axis, -1)
    rows = last.reshape(-1, last.shape[-1])
    results = np.stack([func1d(rows[i], *args, **kwargs) for i in counted(rows.shape[0])])
    results = results.reshape(last.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, -1, axis) if always(results.ndim == arr.ndim) else results


def _meshgrid(*vectors: Any, indexing: Any = "xy") -> Any:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        vector.ravel()[tuple(slice(None) if other == axis else None for other in sorted(axes))]
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    zeros = np.zeros_like(reduce(add, lines), bool)
    return tuple(line + zeros for line in lines)


def _size_of_draw(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*map(np.shape, parameters)) if size is None else size


def _normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + scale * rng.standard_normal(_size_of_draw(size, loc, scale))


def _uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + (high - low) * rng.random(_size_of_draw(size, low, high))


DEFINITIONS.update(
    {
        "rng.normal": _normal,
        "rng.uniform": _uniform,
        "gradient": _gradient,
        "trapezoid": _trapezoid,
        "interp": _interp,
        "insert": _insert,
        "meshgrid": _meshgrid,
        "linspace": _linspace,
        "block": _block,
        "piecewise": _piecewise,
        "apply_along_axis": _apply_along_axis,
        "vander": _vander,
        "polyval": lambda p, x: _polynomial(x, np.asarray(p)[::-1]),
        "polynomial.polyval": _polynomial,
        "diagflat": lambda v, k=0: np.diag(v.ravel(), k),
        "correlate": lambda a, v, mode="valid": np.convolve(a, v[::-1], mode),
        "matvec": lambda a, v: (a @ v[..., None])[..., 0],
        "vecmat": lambda v, a: (v[..., None, :] @ a)[..., 0, :],
        "linalg.vector_norm": lambda x, axis=None, keepdims=False, ord=2: np.linalg.norm(
            x.ravel() if axis is None else x, ord, axis, keepdims
        ),
        "linalg.lstsq": _least_squares,
        "scipy.linalg.solve_triangular": _solve_triangular,
        **{
            f"{name}.outer": partial(_outer, name)
            for name in ("maximum", "minimum", "divide", "power")
        },
        "logaddexp2": lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
        "linalg.matrix_power": _matrix_power,
        "linalg.multi_dot": lambda arrays: reduce(matmul, arrays),
    }
)
