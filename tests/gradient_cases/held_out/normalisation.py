"""Fused norms, gates and pooling."""

import numpy as np

from ..common import altered, at, layer, misfed, mistake, normal, signed, zeroed
from ..maths import sigmoid


def rms(x, eps=1e-6):
    return np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def rms_grad(x, g, eps=1e-6):
    r = rms(x, eps)
    return (g - x / r * (g * x / r).mean(-1, keepdims=True)) / r


def centred(x):
    return x - x.mean(-1, keepdims=True)


def add_rms_grad(x, skip, w, gy, gh, eps=1e-6):
    h = x + skip
    dh = rms_grad(h, gy * w, eps) + gh
    return dh, dh.copy(), (gy * h / rms(h)).sum(0)


def single_rms(x, w):
    h = x.astype(np.float32)
    return (h / rms(h) * (1 + w.astype(np.float32))).astype(x.dtype)


def single_rms_grad(x, w, g):
    h, w, g = (a.astype(np.float32) for a in (x, w, g))
    return rms_grad(h, g * (1 + w)).astype(x.dtype), (g * h / rms(h)).sum(0).astype(x.dtype)


def grouped(x):
    """Standardise each pair of channels."""
    c = centred(x.reshape(len(x), 2, -1))
    return (c / rms(c)).reshape(x.shape)


def group_grad(x, w, b, g, ddof=0):
    c = centred(x.reshape(len(x), 2, -1))
    d, y = (g * w[:, None]).reshape(c.shape), c / rms(c)
    dx = (centred(d) - y * (d * y).sum(-1, keepdims=True) / (c.shape[-1] - ddof)) / rms(c)
    return dx.reshape(x.shape), (g * grouped(x)).sum((0, 2)), g.sum((0, 2))


def modulate_grad(x, scale, shift, g, base=1):
    c = centred(x)
    dx = centred(rms_grad(c, g * (base + scale)))
    return dx, (g * c / rms(c)).sum(1, keepdims=True), g.sum(1, keepdims=True)


def weight_norm_grad(v, gain, g):
    n = np.linalg.norm(v, axis=1, keepdims=True)
    along = (g * v / n).sum(1, keepdims=True)
    return gain / n * (g - along * v / n), along


def response(x):
    n = np.linalg.norm(x, axis=0)
    return x * n / n.mean()


def response_grad(x, g, through_mean=1):
    n, s = np.linalg.norm(x, axis=0), (g * x).sum(0)
    dn = s / n.mean() - through_mean * (s * n).mean() / n.mean() ** 2
    return g * n / n.mean() + dn * x / n


def swiglu_grad(a, b, g, slope=1):
    s = sigmoid(a)
    return g * b * s * (1 + slope * a * (1 - s)), g * a * s


def clamped_grad(a, b, g):
    da, db = swiglu_grad(a, np.clip(b, -7, 7), g)
    return da, db * (np.abs(b) < 7)


def on_clamp(rng):
    b = rng.uniform(-5, 5, (4, 6))
    b[0, :4] = 7, -7, 7.5, -9
    return signed(rng, (4, 6), 0.5, 2), b


def dyt_grad(x, alpha, w, g):
    t = np.tanh(alpha * x)
    d = g * w * (1 - t * t)
    return d * alpha, (d * x).sum().reshape(1), (g * t).sum(0)


def gem(x, p):
    return (x**p).mean(-1) ** (1 / p)


def gem_grad(x, p, g, outer=1):
    m, y = (x**p).mean(-1), gem(x, p)
    dp = (x**p * np.log(x)).mean(-1) / (m * p) - outer * np.log(m) / p**2
    return (g * y / m)[:, None] * x ** (p - 1) / x.shape[-1], (g * y * dp).sum().reshape(1)


def tied_windows(rng):
    x = rng.uniform(-1, 1, (6, 4))
    x[::2, 1:3] = rng.uniform(1.5, 2, (3, 1))
    return (x,)


def maxout_grad(x, g, share=True):
    top = x == x.max(-1, keepdims=True)
    return g[:, None] * top / (top.sum(-1, keepdims=True) if share else 1)


def segment_mean(x, ids):
    member = ids == np.arange(5)[:, None]
    return member.astype(x.dtype) @ x / np.maximum(member.sum(1, keepdims=True), 1).astype(x.dtype)


add_rms = layer(
    "add_rms_norm",
    "several-outputs",
    normal((5, 8), (5, 8), 8),
    lambda x, skip, w: ((x + skip) / rms(x + skip) * w, x + skip),
    add_rms_grad,
)
add_rms_tiny = at(
    add_rms, "add_rms_norm_tiny", "tiny", normal((5, 8), (5, 8), 8, scale=(1e-4, 1e-4, 1))
)
add_rms_single = at(
    add_rms,
    "add_rms_norm_float32",
    "float32",
    normal((33, 16), (33, 16), 16, dtype=np.float32),
)
rms_cast = layer(
    "rms_norm_internal_float32",
    "internal-float32",
    normal((4, 12), 12),
    single_rms,
    single_rms_grad,
)
group = layer(
    "group_norm",
    "plain",
    normal((2, 4, 30), 4, 4),
    lambda x, w, b: grouped(x) * w[:, None] + b[:, None],
    group_grad,
)
group_offset = at(
    group,
    "group_norm_offset",
    "offset",
    lambda rng: (1e5 + rng.standard_normal((2, 4, 5)), *normal(4, 4)(rng)),
)
modulate = layer(
    "adaptive_norm_zero_init",
    "zero-input",
    lambda rng: (rng.standard_normal((2, 3, 6)), np.zeros((2, 1, 6)), np.zeros((2, 1, 6))),
    lambda x, scale, shift: centred(x) / rms(centred(x)) * (1 + scale) + shift,
    modulate_grad,
)
weight_norm = layer(
    "weight_norm_huge",
    "huge",
    normal((4, 7), (4, 1), scale=(1e12, 1)),
    lambda v, gain: gain * v / np.linalg.norm(v, axis=1, keepdims=True),
    weight_norm_grad,
)
grn = layer("global_response_norm", "plain", normal((9, 12)), response, response_grad)
swiglu = layer(
    "swiglu_float16",
    "float16",
    normal((4, 8), (4, 8), dtype=np.float16),
    lambda a, b: a * sigmoid(a) * b,
    swiglu_grad,
)
clamped = layer(
    "clamped_swiglu",
    "kink",
    on_clamp,
    lambda a, b: a * sigmoid(a) * np.clip(b, -7, 7),
    clamped_grad,
)
dyt = layer(
    "dynamic_tanh",
    "mixed-scales",
    normal((5, 6), 1, 6, scale=(1e4, 1e-4, 1)),
    lambda x, alpha, w: w * np.tanh(alpha * x),
    dyt_grad,
)
gem_pool = layer(
    "generalised_mean_pool",
    "domain-edge",
    lambda rng: (
        np.hstack([np.full((4, 1), 1e-6), rng.uniform(0.1, 3, (4, 7))]),
        rng.uniform(2.5, 3.5, 1),
    ),
    gem,
    gem_grad,
)
maxout = layer("maxout_tied", "tie", tied_windows, lambda x: x.max(-1), maxout_grad)
segments = layer(
    "segment_mean",
    "repeated-indices",
    lambda rng: (rng.standard_normal((9, 3)), rng.permutation([0, 0, 0, 0, 1, 3, 3, 4, 4])),
    segment_mean,
    lambda x, ids, g: (g[ids] / np.bincount(ids)[ids, None], None),
)

RIGHT = [
    *(add_rms, add_rms_tiny, add_rms_single, rms_cast, group, group_offset, modulate),
    *(weight_norm, grn, swiglu, clamped, dyt, gem_pool, maxout, segments),
]

WRONG = [
    mistake(add_rms, "other_epsilon", "slip", (0, 1), lambda *a: add_rms_grad(*a, eps=1e-4)),
    mistake(
        add_rms_tiny,
        "no_residual_path",
        "slip",
        (0, 1),
        lambda x, skip, w, gy, gh: add_rms_grad(x, skip, w, gy, 0 * gh),
    ),
    misfed(add_rms_single, "tail_row_skipped", "slip", (2,), zeroed(-1)),
    mistake(rms_cast, "no_unit_offset", "slip", (0,), lambda x, w, g: single_rms_grad(x, w - 1, g)),
    mistake(group, "bessel", "slip", (0,), lambda *a: group_grad(*a, ddof=1)),
    mistake(
        group_offset,
        "gain_and_bias",
        "swapped",
        (1, 2),
        lambda *a: tuple(group_grad(*a)[i] for i in (0, 2, 1)),
    ),
    altered(modulate, "axis_dropped", "shape", (1, 2), lambda d: d[:, 0]),
    altered(weight_norm, "drifted", "scale", (0,), lambda d: d * (1 + 1e-5)),
    mistake(grn, "mean_detached", "slip", (0,), lambda x, g: response_grad(x, g, 0)),
    mistake(swiglu, "gate_detached", "slip", (0,), lambda *a: swiglu_grad(*a, slope=0)),
    mistake(
        clamped, "clamp_passes", "slip", (1,), lambda a, b, g: swiglu_grad(a, np.clip(b, -7, 7), g)
    ),
    altered(dyt, "alpha_frozen", "missing", (1,), lambda d: None),
    mistake(gem_pool, "root_detached", "slip", (1,), lambda *a: gem_grad(*a, outer=0)),
    # Each tied element gets the whole gradient: their sum is no subgradient.
    mistake(maxout, "counted_twice", "slip", (0,), lambda x, g: maxout_grad(x, g, share=False)),
    mistake(
        segments,
        "padded_count",
        "slip",
        (0,),
        lambda x, ids, g: (g[ids] / (np.bincount(ids)[ids, None] + 1e-4), None),
    ),
]
