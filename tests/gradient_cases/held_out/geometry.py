"""Linear algebra, geometry, interpolation and rendering."""

import numpy as np

from ..common import altered, at, layer, misfed, mistake, normal, signed, spaced, zeroed


def system(rng):
    return 4 * np.eye(4) + 0.5 * rng.standard_normal((4, 4)), rng.standard_normal((4, 2))


def stiff_system(rng):
    u, v = (np.linalg.qr(a)[0] for a in normal((4, 4), (4, 4))(rng))
    return u * np.logspace(0, -5, 4) @ v, rng.standard_normal((4, 2))


def solve_grad(a, b, g, transpose=True, jitter=0.0):
    db = np.linalg.solve((a.T if transpose else a) + jitter * np.eye(len(a)), g)
    return -db @ np.linalg.solve(a, b).T, db


def gram_factor(x):
    return np.linalg.cholesky(x @ x.T + np.eye(len(x)))


def gram_factor_grad(x, g, diagonal=0.5):
    factor = gram_factor(x)
    inverse, p = np.linalg.inv(factor), factor.T @ np.tril(g)
    s = inverse.T @ (np.tril(p, -1) + diagonal * np.diag(np.diag(p))) @ inverse
    return (s + s.T) @ x


def close_spectrum(rng):
    q = np.linalg.qr(rng.standard_normal((4, 4)))[0]
    return (q * [-1, 0.5, 0.5 + 1e-5, 2] @ q.T,)


def spectrum_grad(a, g, order=(0, 1, 2, 3)):
    v = np.linalg.eigh((a + a.T) / 2)[1]
    return v * g[list(order)] @ v.T


def spectral_grad(w, g, through_norm=1):
    u, s, vt = np.linalg.svd(w)
    return g / s[0] - through_norm * (g * w).sum() / s[0] ** 2 * np.outer(u[:, 0], vt[0])


def turn(q, v):
    t = 2 * np.cross(q[:, 1:], v)
    return v + q[:, :1] * t + np.cross(q[:, 1:], t)


def turn_grad(q, v, g):
    w, u = q[:, :1], q[:, 1:]
    t, dt = 2 * np.cross(u, v), w * g + np.cross(g, u)
    du = np.cross(t, g) + 2 * np.cross(v, dt)
    return np.hstack([(g * t).sum(1, keepdims=True), du]), g + 2 * np.cross(dt, u)


def project_grad(p, focal, g, floor=0.0):
    xy, depth = p[:, :2], np.maximum(p[:, 2:], floor)
    dz = -(g * focal * xy).sum(1, keepdims=True) / depth**2
    return np.hstack([g * focal / depth, dz]), (g * xy / p[:, 2:]).sum(0)


def near_camera(rng):
    p = rng.uniform(0.5, 4, (8, 3))
    p[3] *= 1e-5
    return p, rng.uniform(400, 600, 2)


def bearing_grad(y, x, g, eps=0.0):
    r = x * x + y * y + eps
    return g * x / r, -g * y / r


def lookup(table, t):
    return np.interp(t, np.arange(len(table)), table)


def lookup_grad(table, t, g, clamp=True):
    c = np.clip(t, 0, len(table) - 1)
    i = np.minimum(c.astype(int), len(table) - 2)
    dtable = np.zeros_like(table)
    np.add.at(dtable, i, g * (1 - (c - i)))
    np.add.at(dtable, i + 1, g * (c - i))
    return dtable, g * np.diff(table)[i] * (c == t if clamp else 1)


def on_knots(rng):
    return spaced(rng, (6,)), np.array([0, 2, 3, 5, -0.7, 6.2, *rng.uniform(1.1, 1.9, 4)])


def resampler(n, corners=False):
    """The matrix that doubles a length by linear interpolation."""
    t = np.linspace(0, n - 1, 2 * n) if corners else np.clip(np.arange(2 * n) / 2 - 0.25, 0, n - 1)
    return np.maximum(1 - np.abs(t[:, None] - np.arange(n)), 0)


def upsample_grad(x, g, corners=False):
    return (resampler(x.shape[0], corners).T @ g @ resampler(x.shape[1], corners)).astype(x.dtype)


def render(density, colour):
    weight = np.exp(density - density.cumsum(1)) * -np.expm1(-density)
    return (weight * colour).sum(1), weight.sum(1)


def render_grad(density, colour, g, gopacity):
    after = np.exp(-density.cumsum(1))
    weight, dw = after * np.expm1(density), g[:, None] * colour + gopacity[:, None]
    behind = (weight * dw).sum(1, keepdims=True) - (weight * dw).cumsum(1)
    return after * dw - behind, g[:, None] * weight


def chamfer_grad(a, b, g, accumulate=True):
    nearest = ((a[:, None] - b) ** 2).sum(-1).argmin(1)
    da, db = 2 * g[:, None] * (a - b[nearest]), np.zeros_like(b)
    if accumulate:
        np.subtract.at(db, nearest, da)
    else:
        db[nearest] -= da
    return da, db


def near_boundary(rng):
    x = rng.standard_normal((5, 3))
    return (x / np.linalg.norm(x, axis=1, keepdims=True) * (1 - rng.uniform(1e-6, 3e-6, (5, 1))),)


def poincare_grad(x, g, limit=1.0):
    n = np.linalg.norm(x, axis=1, keepdims=True)
    return 2 * g[:, None] * x / n / (1 - np.minimum(n, limit) ** 2)


def pair_energy(r):
    return 4 * ((3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6) * 1.65e-21


def pair_energy_grad(r, g):
    return -g * 24 * 1.65e-21 * (2 * (3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6) / r


solve = layer("solve_diagonally_dominant", "plain", system, np.linalg.solve, solve_grad)
stiff = at(solve, "solve_condition_1e5", "curvature", stiff_system)
cholesky = layer("gram_cholesky", "plain", normal((4, 6)), gram_factor, gram_factor_grad)
spectrum = layer(
    "close_eigenvalues",
    "near-kink",
    close_spectrum,
    lambda a: np.linalg.eigvalsh((a + a.T) / 2),
    spectrum_grad,
)
spectral = layer(
    "spectral_norm_float32",
    "float32",
    normal((5, 4), dtype=np.float32),
    lambda w: w / np.linalg.norm(w, 2),
    spectral_grad,
)
quaternion = layer("quaternion_rotation", "plain", normal((5, 4), (5, 3)), turn, turn_grad)
pinhole = layer(
    "pinhole_near_camera",
    "mixed-scales",
    near_camera,
    lambda p, focal: focal * p[:, :2] / p[:, 2:],
    project_grad,
)
bearing = layer(
    "bearing_near_cut",
    "near-kink",
    lambda rng: (signed(rng, 8, 1e-7, 1e-6), -rng.uniform(0.01, 0.1, 8)),
    lambda y, x: np.arctan2(y, x),
    bearing_grad,
)
table_lookup = layer("lookup_on_knots", "kink", on_knots, lookup, lookup_grad)
upsample = layer(
    "bilinear_upsample",
    "plain",
    normal((18, 24)),
    lambda x: (resampler(x.shape[0]) @ x @ resampler(x.shape[1]).T).astype(x.dtype),
    upsample_grad,
)
upsample_half = at(
    upsample, "bilinear_upsample_float16", "float16", normal((4, 5), dtype=np.float16)
)
volume = layer(
    "volume_rendering",
    "several-outputs",
    lambda rng: (rng.uniform(0.4, 1, (3, 12)), rng.uniform(0, 1, (3, 12))),
    render,
    render_grad,
)
chamfer = layer(
    "chamfer",
    "repeated-indices",
    normal((9, 3), (4, 3)),
    lambda a, b: ((a[:, None] - b) ** 2).sum(-1).min(1),
    chamfer_grad,
)
poincare = layer(
    "poincare_radius",
    "domain-edge",
    near_boundary,
    lambda x: 2 * np.arctanh(np.linalg.norm(x, axis=1)),
    poincare_grad,
)
pairs = layer(
    "lennard_jones_si_units",
    "tiny",
    lambda rng: (rng.uniform(3e-10, 8e-10, 10),),
    pair_energy,
    pair_energy_grad,
)

RIGHT = [
    *(solve, stiff, cholesky, spectrum, spectral, quaternion, pinhole, bearing),
    *(table_lookup, upsample, upsample_half, volume, chamfer, poincare, pairs),
]

WRONG = [
    mistake(solve, "jitter", "slip", (0, 1), lambda *a: solve_grad(*a, jitter=1e-4)),
    mistake(stiff, "same_matrix", "slip", (0, 1), lambda *a: solve_grad(*a, transpose=False)),
    mistake(cholesky, "whole_diagonal", "slip", (0,), lambda x, g: gram_factor_grad(x, g, 1)),
    mistake(
        spectrum, "pair_mixed_up", "slip", (0,), lambda a, g: spectrum_grad(a, g, (0, 2, 1, 3))
    ),
    mistake(spectral, "norm_detached", "slip", (0,), lambda w, g: spectral_grad(w, g, 0)),
    altered(quaternion, "scalar_last", "slip", (0,), lambda d: np.roll(d, -1, 1)),
    mistake(pinhole, "depth_floored", "slip", (0,), lambda *a: project_grad(*a, floor=1e-4)),
    mistake(bearing, "extra_epsilon", "slip", (0, 1), lambda *a: bearing_grad(*a, eps=1e-6)),
    mistake(table_lookup, "extrapolates", "slip", (1,), lambda *a: lookup_grad(*a, clamp=False)),
    misfed(upsample, "last_pixel_skipped", "slip", (0,), zeroed((-1, -1))),
    mistake(upsample_half, "aligned_corners", "slip", (0,), lambda x, g: upsample_grad(x, g, True)),
    altered(volume, "stops_early", "slip", (1,), zeroed((slice(None), -1))),
    mistake(chamfer, "overwritten", "slip", (1,), lambda *a: chamfer_grad(*a, accumulate=False)),
    mistake(poincare, "clamped", "slip", (0,), lambda x, g: poincare_grad(x, g, 1 - 1e-5)),
    altered(pairs, "force_returned", "sign", (0,), np.negative),
]
