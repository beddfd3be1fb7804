"""Layers from papers: solvers, recurrences, geometry, several outputs and odd shapes."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    at,
    layer,
    misfed,
    mistake,
    normal,
    sigmoid,
    softmax,
    softmax_grad,
    zeroed,
)


def sinkhorn_steps(x):
    steps = [np.exp(x)]
    for i in range(20):
        steps.append(steps[-1] / steps[-1].sum(i % 2, keepdims=True))
    return steps


def sinkhorn_grad(x, g, first=0):
    steps = sinkhorn_steps(x)
    for i in reversed(range(first, 20)):
        g = (g - (g * steps[i + 1]).sum(i % 2, keepdims=True)) / steps[i].sum(i % 2, keepdims=True)
    return g * steps[first]


def equilibrium_forward(w, x, tolerance=1e-10):
    z = np.zeros_like(x)
    for _ in range(200):
        z, previous = np.tanh(w @ z + x), z
        if np.abs(z - previous).max() < tolerance:
            break
    return z


def equilibrium_grad(w, x, g, implicit=1):
    z = equilibrium_forward(w, x)
    slope = 1 - z * z
    u = slope * np.linalg.solve(np.eye(len(x)) - implicit * w.T * slope, g)
    return np.outer(u, z), u


def bisection_forward(x):
    """The root of y**3 + y = x, to forty binary digits."""
    low, high = np.full_like(x, -4), np.full_like(x, 4)
    for _ in range(40):
        y = (low + high) / 2
        above = y**3 + y > x
        low, high = np.where(above, low, y), np.where(above, y, high)
    return y


def scan_forward(a, x):
    states = [x[0]]
    for t in range(1, len(x)):
        states.append(a[t] * states[-1] + x[t])
    return np.stack(states), states[-1]


def scan_grad(a, x, g, last, shift=1):
    h, dx, da = scan_forward(a, x)[0], g.copy(), np.zeros_like(a)
    dx[-1] += last
    for t in range(len(x) - 1, 0, -1):
        da[t] = dx[t] * h[t - shift]
        dx[t - 1] += a[t] * dx[t]
    return da, dx


def logistic_orbit(x):
    orbit = [x]
    for _ in range(20):
        orbit.append(3.9 * orbit[-1] * (1 - orbit[-1]))
    return orbit


def logistic_grad(x, g, first=0):
    return g * np.prod([3.9 * (1 - 2 * z) for z in logistic_orbit(x)[first:-1]], 0)


def spectral_grad(w, g, through_norm=1):
    u, s, vt = np.linalg.svd(w)
    return g / s[0] - through_norm * (g * w).sum() / s[0] ** 2 * np.outer(u[:, 0], vt[0])


def solve_grad(a, b, g):
    db = np.linalg.solve(a.T, g)
    return -np.outer(db, np.linalg.solve(a, b)), db


def ill_conditioned(rng):
    u, _, vt = np.linalg.svd(rng.standard_normal((4, 4)))
    return u * np.logspace(0, -8, 4) @ vt, rng.standard_normal(4)


def kernel(x):
    return np.exp(-((x[:, None] - x) ** 2) / 2) + 1e-6 * np.eye(len(x))


def kernel_logdet_grad(x, g):
    k = kernel(x)
    return -2 * g * (np.linalg.inv(k) * k * (x[:, None] - x)).sum(1)


def embedding_grad(w, ids, g, accumulate=True):
    d = np.zeros_like(w)
    for i, row in zip(ids, g, strict=True):
        d[i] = accumulate * d[i] + row
    return d, None


def attention_weights(q, k, mask):
    return softmax(q @ k.T / 2 + mask)


def attention_grad(q, k, v, mask, g):
    ds = softmax_grad(q @ k.T / 2 + mask, g @ v.T)
    return ds @ k / 2, ds.T @ q / 2, attention_weights(q, k, mask).T @ g, ds


def causal(fill):
    return lambda rng: (*normal((3, 4), (3, 4), (3, 2))(rng), np.triu(np.full((3, 3), fill), 1))


sinkhorn = layer(
    "sinkhorn", "iterative", normal((3, 3)), lambda x: sinkhorn_steps(x)[-1], sinkhorn_grad
)
equilibrium = layer(
    "equilibrium",
    "iterative",
    normal((4, 4), 4, scale=(0.12, 1)),
    equilibrium_forward,
    equilibrium_grad,
)
loose = layer(
    "equilibrium_stopped_early",
    "iterative",
    equilibrium.inputs,
    lambda w, x: equilibrium_forward(w, x, 0.03),
    equilibrium_grad,
)
bisection = layer(
    "bisection",
    "iterative",
    normal(5),
    bisection_forward,
    lambda x, g: g / (3 * bisection_forward(x) ** 2 + 1),
)
scan = layer("selective_scan", "several-outputs", normal((5, 2), (5, 2)), scan_forward, scan_grad)
chaos = layer(
    "logistic_map",
    "ill-conditioned",
    lambda rng: (rng.uniform(0.1, 0.9, 4),),
    lambda x: logistic_orbit(x)[-1],
    logistic_grad,
)
spectral = layer(
    "spectral_norm", "plain", normal((3, 4)), lambda w: w / np.linalg.norm(w, 2), spectral_grad
)
solve = layer(
    "solve_condition_1e8",
    "ill-conditioned",
    ill_conditioned,
    lambda a, b: np.linalg.solve(a, b),
    solve_grad,
)
logdet = layer(
    "kernel_logdet",
    "ill-conditioned",
    normal(7, scale=0.5),
    lambda x: np.linalg.slogdet(kernel(x))[1],
    kernel_logdet_grad,
)
embedding = layer(
    "embedding",
    "integer-input",
    lambda rng: (rng.standard_normal((5, 3)), np.array([3, 0, 3, 1, 0, 3])),
    lambda w, i: w[i],
    embedding_grad,
)
attention = layer(
    "attention_infinite_bias",
    "infinite-mask",
    causal(-np.inf),
    lambda q, k, v, m: attention_weights(q, k, m) @ v,
    attention_grad,
)
attention_min = at(attention, "attention_lowest_bias", "mixed-scales", causal(np.finfo(float).min))
film = layer(
    "film",
    "broadcast",
    normal((5, 3), 3, 3),
    lambda x, a, b: x * a + b,
    lambda x, a, b, g: (g * a, (g * x).sum(0), g.sum(0)),
)
no_rows = at(film, "film_no_rows", "empty", normal((0, 3), 3, 3))
cross = layer(
    "cross_product",
    "plain",
    normal((2, 3), (2, 3)),
    lambda a, b: np.cross(a, b),
    lambda a, b, g: (np.cross(b, g), np.cross(g, a)),
)
polar = layer(
    "polar_0d",
    "0-d",
    normal((), ()),
    lambda r, t: (r * np.cos(t), r * np.sin(t)),
    lambda r, t, g, h: (g * np.cos(t) + h * np.sin(t), r * (h * np.cos(t) - g * np.sin(t))),
)
views = layer(
    "overlapping_views",
    "views",
    normal((4, 4)),
    lambda x: (x.T, x[::-1], x[:0]),
    lambda x, g, h, _: g.T + h[::-1],
)
spectrum = layer(
    "power_spectrum",
    "plain",
    normal(8),
    lambda x: np.abs(np.fft.fft(x)) ** 2,
    lambda x, g: 16 * np.fft.ifft(g * np.fft.fft(x)).real,
)
swiglu = layer(
    "swiglu",
    "plain",
    normal((3, 4), (3, 4)),
    lambda a, b: a * sigmoid(a) * b,
    lambda a, b, g: (g * b * sigmoid(a) * (1 + a * sigmoid(-a)), g * a * sigmoid(a)),
)

RIGHT = [
    sinkhorn,
    equilibrium,
    bisection,
    scan,
    chaos,
    spectral,
    solve,
    logdet,
    embedding,
    attention,
    attention_min,
    film,
    no_rows,
    cross,
    polar,
    views,
    spectrum,
    swiglu,
]

WRONG = [
    mistake(sinkhorn, "truncated", "missing-term", (0,), lambda x, g: sinkhorn_grad(x, g, 18)),
    mistake(
        equilibrium,
        "one_step",
        "missing-term",
        (0, 1),
        lambda w, x, g: equilibrium_grad(w, x, g, 0),
    ),
    # The implicit gradient belongs to the fixed point, which this forward is far from.
    mistake(loose, "implicit", "unconverged", (0, 1), equilibrium_grad),
    altered(equilibrium, "transposed", "transposed", (0,), np.transpose),
    mistake(bisection, "slope_at_input", "wrong-formula", (0,), lambda x, g: g / (3 * x * x + 1)),
    mistake(scan, "late_state", "off-by-one", (0,), lambda a, x, g, h: scan_grad(a, x, g, h, 0)),
    mistake(
        scan, "last_state_unused", "missing-term", (0, 1), lambda a, x, g, h: scan_grad(a, x, g, 0)
    ),
    mistake(chaos, "one_step_short", "off-by-one", (0,), lambda x, g: logistic_grad(x, g, 1)),
    mistake(spectral, "detached", "missing-term", (0,), lambda w, g: spectral_grad(w, g, 0)),
    altered(solve, "sign", "sign", (0,), np.negative),
    altered(logdet, "one_triangle", "scale", (0,), lambda d: d / 2),
    mistake(
        embedding,
        "assigned",
        "overwrite-not-accumulate",
        (0,),
        lambda w, i, g: embedding_grad(w, i, g, False),
    ),
    altered(attention, "unscaled", "scale", (0, 1), lambda d: 2 * d),
    altered(attention_min, "no_values", "missing", (2,), lambda d: None),
    mistake(film, "unsummed", "shape", (2,), lambda x, a, b, g: (g * a, (g * x).sum(0), g)),
    misfed(film, "clipped", "not-linear", (0,), lambda g: np.clip(g, -5, 5)),
    altered(no_rows, "nan", "nan", (2,), lambda d: d / 0),
    mistake(cross, "swapped", "swapped", (0, 1), lambda a, b, g: (np.cross(g, a), np.cross(b, g))),
    altered(polar, "degrees", "scale", (1,), lambda d: np.deg2rad(d)),
    mistake(views, "unflipped", "wrong-formula", (0,), lambda x, g, h, _: g.T + h),
    altered(spectrum, "unnormalised", "scale", (0,), lambda d: d / 8),
    misfed(swiglu, "ones", "ignores-grad-output", (1,), np.ones_like),
    altered(swiglu, "corner", "one-element", (0,), zeroed((-1, -1))),
]
