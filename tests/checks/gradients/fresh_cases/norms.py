"""Normalisations."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    layer,
    mistake,
    normal,
    zeroed,
)

from .variants import given, inside, moved, slip


def rms_forward(x, w):
    return w * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def rms_grad(x, w, g, eps=1e-6):
    r = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    h, y = g * w, x * r
    return r * (h - y * (h * y).mean(-1, keepdims=True)), (g * y).sum(0)


def group_forward(x):
    z = x.reshape(len(x), 2, -1)
    return ((z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + 1e-5)).reshape(
        x.shape
    )


def group_grad(x, g, ddof=0, centre=1):
    z, y, h = (a.reshape(len(x), 2, -1) for a in (x, group_forward(x), g))
    d = (
        h
        - centre * h.mean(-1, keepdims=True)
        - y * (h * y).sum(-1, keepdims=True) / (z.shape[-1] - ddof)
    )
    return (d / np.sqrt(z.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)


def length(x):
    return np.sqrt((x * x).sum(-1, keepdims=True))


def weight_norm_grad(v, s, g, project=1):
    u = v / length(v)
    along = (g * u).sum(-1, keepdims=True)
    return s * (g - project * u * along) / length(v), along


def lasso_grad(x, g, guard=1e-300):
    with np.errstate(invalid="ignore"):
        return g * x / np.maximum(length(x), guard)


def dynamic_tanh_grad(x, a, g):
    d = g * (1 - np.tanh(a * x) ** 2)
    return d * a, (d * x).sum()


def film_grad(x, scale, shift, g):
    return g * (1 + scale), (g * x).sum(0), g.sum(0)


rms = layer("rms_norm", "plain", normal((4, 8), (8,)), rms_forward, rms_grad)
rms_zero = moved(rms, "zero_row", lambda x, w: (zeroed(1)(x), w))
rms_mixed = moved(rms, "mixed_rows", lambda x, w: (x * [[1e-8], [1e-3], [1], [1e8]], w))
group = layer("group_norm", "plain", normal((2, 4, 5)), group_forward, group_grad)
group_offset = moved(group, "offset", lambda x: (x + 1e5,))
weight = layer(
    "weight_norm", "plain", normal((3, 5), (3, 1)), lambda v, s: s * v / length(v), weight_norm_grad
)
weight_tiny = moved(weight, "tiny", lambda v, s: (v * 1e-30, s))
lasso = layer(
    "group_lasso", "kink", lambda rng: (zeroed(2)(rng.standard_normal((4, 3))),), length, lasso_grad
)
dyt = layer(
    "dynamic_tanh", "plain", normal((4, 5), ()), lambda x, a: np.tanh(a * x), dynamic_tanh_grad
)
film = layer(
    "film", "plain", normal((3, 4), (4,), (4,)), lambda x, s, b: x * (1 + s) + b, film_grad
)
film_zero = moved(film, "zero_init", lambda x, s, b: (x, 0 * s, 0 * b))

RIGHT = [
    rms,
    rms_zero,
    rms_mixed,
    given(rms, np.float16),
    inside(rms, np.float32),
    group,
    group_offset,
    given(group, np.float32),
    moved(group, "constant", lambda x: (0 * x + 3,)),
    weight,
    weight_tiny,
    lasso,
    dyt,
    moved(dyt, "saturated", lambda x, a: (30 * x, np.array(1.0))),
    film_zero,
    moved(film, "empty_batch", lambda x, s, b: (x[:0], s, b)),
]

WRONG = [
    slip(rms_zero, "other_eps", (0,), rms_grad, eps=1e-6 * (1 + 9 * (np.arange(4) == 1))[:, None]),
    slip(rms_mixed, "no_eps", (0, 1), rms_grad, eps=0),
    altered(given(rms, np.float16), "mean_weight", "scale", (1,), lambda d: d / 4),
    altered(inside(rms, np.float32), "last_column", "slip", (0,), zeroed((..., -1))),
    slip(group, "unbiased", (0,), group_grad, ddof=1),
    slip(group_offset, "unbiased", (0,), group_grad, ddof=1),
    slip(given(group, np.float32), "no_mean_term", (0,), group_grad, centre=0),
    slip(weight, "detached_norm", (0,), weight_norm_grad, project=0),
    slip(weight_tiny, "detached_norm", (0,), weight_norm_grad, project=0),
    slip(lasso, "unguarded", (0,), lasso_grad, "nan", guard=0),
    mistake(
        lasso,
        "ones_at_zero",
        "invalid-subgradient",
        (0,),
        lambda x, g: lasso_grad(x, g) + g * (length(x) == 0),
    ),
    altered(dyt, "mean_alpha", "scale", (1,), lambda d: d / 20),
    mistake(
        film,
        "swapped",
        "swapped",
        (1, 2),
        lambda x, s, b, g: (g * (1 + s), g.sum(0), (g * x).sum(0)),
    ),
    mistake(film, "unsummed", "shape", (2,), lambda x, s, b, g: (g * (1 + s), (g * x).sum(0), g)),
    mistake(
        film_zero, "no_one", "slip", (0,), lambda x, s, b, g: (g * s, (g * x).sum(0), g.sum(0))
    ),
]
