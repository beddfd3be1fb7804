"""Low precision, in the inputs or hidden inside forward."""

import numpy as np

from tests.checks.gradients.rounding import bfloat, half, single
from tests.gradient_cases.common import (
    altered,
    at,
    layer,
    mistake,
    normal,
    sigmoid,
    softmax,
    softmax_grad,
    zeroed,
)


def decimals(x):
    return np.round(x, 3)


def mish_grad(x, g, inner=1):
    t = np.tanh(np.logaddexp(0, x))
    return g * (t + inner * x * (1 - t * t) * sigmoid(x))


def length(x):
    return np.hypot.reduce(x, -1)[:, None]


def unit_grad(x, g, norm=length):
    y = x / norm(x)
    return (g - y * (g * y).sum(-1, keepdims=True)) / norm(x)


def overflowing_length(x):
    return np.sqrt((x * x).sum(-1, keepdims=True))


def dense_grad(x, w, g):
    d = g / np.cosh(x @ w) ** 2
    return d @ w.T, x.T @ d


mish = layer(
    "unseen_mish_float32",
    "float32",
    normal((3, 5), dtype=np.float32),
    lambda x: x * np.tanh(np.logaddexp(0, x)),
    mish_grad,
)
mish_half = at(mish, "unseen_mish_float16", "float16", normal((3, 5), dtype=np.float16))
unit = layer(
    "unseen_unit_vector_float16",
    "float16",
    lambda rng: (half(rng.uniform(200, 400, (3, 4))),),
    lambda x: x / length(x),
    unit_grad,
)
sharp = layer(
    "unseen_softmax_float32",
    "float32",
    normal((3, 7), scale=6, dtype=np.float32),
    lambda x: softmax(x),
    softmax_grad,
)
autocast = layer(
    "unseen_autocast_dense",
    "float16-inside",
    normal((3, 6), (6, 4), scale=0.6),
    lambda x, w: np.tanh(half(x) @ half(w)).astype(x.dtype),
    dense_grad,
)
brain = layer(
    "unseen_bfloat_dense",
    "bfloat16-inside",
    normal((3, 6), (6, 4), scale=0.6),
    lambda x, w: bfloat(np.tanh(bfloat(bfloat(x) @ bfloat(w)))),
    dense_grad,
)
brain_gate = layer(
    "unseen_bfloat_silu",
    "bfloat16-inside",
    normal((12,)),
    lambda x: bfloat(x * sigmoid(x)),
    lambda x, g: g * sigmoid(x) * (1 + x * sigmoid(-x)),
)
router = layer(
    "unseen_float32_router",
    "float32-inside",
    normal((4, 6)),
    lambda x: softmax(single(x)).astype(x.dtype),
    softmax_grad,
)
half_branch = layer(
    "unseen_float16_branch",
    "float16-inside",
    normal((10,)),
    lambda x: x + np.sin(half(x)).astype(x.dtype),
    lambda x, g: g * (1 + np.cos(x)),
)
staircase = layer(
    "unseen_three_decimals",
    "staircase",
    normal((10,)),
    lambda x: decimals(np.logaddexp(0, 2 * x)),
    lambda x, g: 2 * g * sigmoid(2 * x),
)
long_mean = layer(
    "unseen_long_float32_mean",
    "float32-inside",
    lambda rng: (rng.uniform(1, 2, 20_000),),
    lambda x: (single(x) ** 2).mean().astype(x.dtype),
    lambda x, g: 2 * g * x / x.size,
)
mixed = layer(
    "unseen_mixed_dtypes",
    "float16",
    lambda rng: (half(rng.standard_normal((6, 4))), single(rng.standard_normal(4))),
    lambda x, s: x * s,
    lambda x, s, g: ((g * s).astype(x.dtype), (g * x).sum(0)),
)

RIGHT = [
    mish,
    mish_half,
    unit,
    sharp,
    autocast,
    brain,
    brain_gate,
    router,
    half_branch,
    staircase,
    long_mean,
    mixed,
]

WRONG = [
    altered(mish, "one_in_a_thousand", "scale", (0,), lambda d: d * 1.001),
    mistake(mish_half, "no_inner_term", "missing-term", (0,), lambda x, g: mish_grad(x, g, 0)),
    mistake(
        unit, "overflow", "given-dtype", (0,), lambda x, g: unit_grad(x, g, overflowing_length)
    ),
    mistake(sharp, "wrong_axis", "wrong-axis", (0,), lambda x, g: softmax_grad(x, g, 0)),
    altered(autocast, "batch_mean", "scale", (1,), lambda d: d / 3),
    mistake(brain, "no_activation", "missing-term", (0, 1), lambda x, w, g: (g @ w.T, x.T @ g)),
    mistake(brain_gate, "gate_only", "missing-term", (0,), lambda x, g: g * sigmoid(x)),
    altered(router, "one_percent", "scale", (0,), lambda d: 0.99 * d),
    mistake(half_branch, "no_skip", "missing-term", (0,), lambda x, g: g * np.cos(x)),
    altered(staircase, "no_chain_rule", "scale", (0,), lambda d: d / 2),
    altered(long_mean, "last_element", "one-element", (0,), zeroed(-1)),
    altered(mixed, "loss_scale_left_in", "scale", (1,), lambda d: 128 * d),
]
