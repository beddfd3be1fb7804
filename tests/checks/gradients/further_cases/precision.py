"""Low precision, given by the caller or hidden inside the forward."""

import numpy as np

from tests.checks.gradients.rounding import bfloat, half, single
from tests.gradient_cases.common import (
    altered,
    at,
    layer,
    mistake,
    normal,
    softmax,
    softmax_grad,
    zeroed,
)


def standardise(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def standardise_grad(x, g, through_variance=1):
    y = standardise(x)
    d = g - g.mean(-1, keepdims=True) - through_variance * y * (g * y).mean(-1, keepdims=True)
    return d / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def dense_grad(x, w, g):
    d = g * (1 - np.tanh(x @ w) ** 2)
    return d @ w.T, x.T @ d


def dense_inside(name, cast):
    def forward(x, w):
        return cast(np.tanh(cast(cast(x) @ cast(w)))).astype(x.dtype)

    return layer(
        f"dense_{name}_inside",
        "low-precision",
        normal((3, 4), (4, 4), scale=0.6),
        forward,
        dense_grad,
    )


def rms(x):
    return np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def rms_norm_grad(x, w, g):
    y, d = single(x) / rms(single(x)), single(g) * w
    return ((d - y * (d * y).mean(-1, keepdims=True)) / rms(single(x))).astype(x.dtype), (
        g * y
    ).sum(0).astype(w.dtype)


dense32, dense16, dense_b = (
    dense_inside("float32", single),
    dense_inside("float16", half),
    dense_inside("bfloat16", bfloat),
)
norm = layer(
    "layer_norm_float32",
    "low-precision",
    normal((3, 6), dtype=np.float32),
    standardise,
    standardise_grad,
)
norm16 = at(norm, "layer_norm_float16", "low-precision", normal((3, 6), dtype=np.float16))
offset = at(
    norm,
    "layer_norm_float32_offset",
    "low-precision",
    lambda rng: (single(1000 + rng.standard_normal((3, 6))),),
)
pair = at(norm, "layer_norm_float32_two_features", "cancellation", normal((4, 2), dtype=np.float32))
rms_norm = layer(
    "rms_norm_upcast",
    "low-precision",
    normal((3, 6), 6, dtype=np.float16),
    lambda x, w: (single(x) / rms(single(x))).astype(x.dtype) * w,
    rms_norm_grad,
)
peaked = layer(
    "softmax_float16_peaked",
    "saturation",
    normal((3, 5), scale=8, dtype=np.float16),
    softmax,
    softmax_grad,
)
softmax_b = layer(
    "softmax_bfloat16_inside",
    "low-precision",
    normal((3, 5)),
    lambda x: bfloat(softmax(bfloat(x))),
    softmax_grad,
)
tanh = layer(
    "tanh_float32_saturated",
    "saturation",
    lambda rng: (single(rng.uniform(6, 12, 6)),),
    lambda x: np.tanh(x),
    lambda x, g: g * (1 - np.tanh(x) ** 2),
)
skip = layer(
    "skip_around_float16",
    "low-precision",
    normal(8),
    lambda x: x + np.sin(half(x)),
    lambda x, g: g * (1 + np.cos(x)),
)
scaled = layer(
    "float16_then_float64",
    "low-precision",
    normal(8, 8),
    lambda x, w: np.exp(half(x).astype(x.dtype) / 3) * w,
    lambda x, w, g: (g * w * np.exp(x / 3) / 3, g * np.exp(x / 3)),
)
relu16 = layer(
    "relu_dense_float16_inside",
    "low-precision",
    normal((3, 4), (4, 4)),
    lambda x, w: np.maximum(half(x) @ half(w), 0),
    lambda x, w, g: ((g * (half(x) @ half(w) > 0)) @ w.T, x.T @ (g * (half(x) @ half(w) > 0))),
)
mean = layer(
    "float32_mean_of_many",
    "low-precision",
    normal(100_000, dtype=np.float32),
    lambda x: single(x).mean(),
    lambda x, g: np.full_like(x, g / x.size),
)
running = layer(
    "cumsum_float16",
    "low-precision",
    normal(200, dtype=np.float16),
    lambda x: np.cumsum(x),
    lambda x, g: np.cumsum(g[::-1])[::-1],
)
length = layer(
    "length_float16_large",
    "low-precision",
    normal(6, scale=400, dtype=np.float16),
    lambda x: np.linalg.norm(single(x)).astype(x.dtype),
    lambda x, g: (single(x) / np.linalg.norm(single(x)) * g).astype(x.dtype),
)
cheap = layer(
    "backward_in_float32",
    "low-precision",
    normal(6),
    lambda x: np.sin(x),
    lambda x, g: (single(g) * np.cos(single(x))).astype(x.dtype),
)
rotary = layer(
    "rotary_float32_angles",
    "low-precision",
    lambda rng: (rng.uniform(1000, 4000, 6),),
    lambda t: np.sin(single(t)).astype(t.dtype),
    lambda t, g: g * np.cos(single(t)),
)

RIGHT = [
    dense32,
    dense16,
    dense_b,
    norm,
    norm16,
    offset,
    pair,
    rms_norm,
    peaked,
    softmax_b,
    tanh,
    skip,
    scaled,
    relu16,
    mean,
    running,
    length,
    cheap,
    rotary,
]

WRONG = [
    altered(dense32, "one_percent", "scale", (0,), lambda d: 1.01 * d),
    altered(dense16, "transposed", "transposed", (1,), np.transpose),
    altered(dense_b, "batch_mean", "scale", (1,), lambda d: d / 3),
    mistake(dense_b, "no_activation", "missing-term", (0, 1), lambda x, w, g: (g @ w.T, x.T @ g)),
    altered(norm, "bessel", "scale", (0,), lambda d: d * (5 / 6) ** 0.5),
    mistake(norm16, "fixed_variance", "missing-term", (0,), lambda x, g: standardise_grad(x, g, 0)),
    mistake(offset, "fixed_variance", "missing-term", (0,), lambda x, g: standardise_grad(x, g, 0)),
    altered(rms_norm, "no_gain", "missing", (1,), np.zeros_like),
    mistake(
        peaked, "diagonal", "missing-term", (0,), lambda x, g: g * softmax(x) * (1 - softmax(x))
    ),
    mistake(softmax_b, "axis", "wrong-axis", (0,), lambda x, g: softmax_grad(x, g, 0)),
    mistake(skip, "no_skip", "missing-term", (0,), lambda x, g: g * np.cos(x)),
    altered(scaled, "no_chain_factor", "scale", (0,), lambda d: 3 * d),
    altered(relu16, "sign", "sign", (1,), np.negative),
    altered(mean, "one_zeroed", "one-element", (0,), zeroed(70_001)),
    mistake(running, "unreversed", "wrong-formula", (0,), lambda x, g: np.cumsum(g)),
    mistake(length, "overflows", "overflow", (0,), lambda x, g: g * x / np.sqrt((x * x).sum())),
    altered(rotary, "sign", "sign", (0,), np.negative),
]
