"""Layers that round to a short float inside their forward or backward."""

import numpy as np

from .case import Case
from .common import altered, at, compared, layer, mistake, normal, zeroed
from .maths import bfloat, half, sigmoid, single, softmax, softmax_grad, tanh_grad

CASES: list[Case] = []


def short_float_cases(name, cast, factor):
    """Layers that round somewhere inside, each with a wrong factor and with no gradient at all."""

    def wide(x):
        return cast(x).astype(float)

    def rms(x):
        return np.sqrt(wide((wide(x) ** 2).mean(-1, keepdims=True)))

    def rms_grad(x, g):
        return (g - x * (g * x).mean(-1, keepdims=True) / rms(x) ** 2) / rms(x)

    tanh = layer("tanh", name, normal((4, 6)), lambda x: wide(np.tanh(wide(x))), tanh_grad)
    for case in (
        tanh,
        layer("cast_in", name, normal((4, 6)), lambda x: np.tanh(wide(x)), tanh_grad),
        layer("cast_out", name, normal((4, 6)), lambda x: wide(np.tanh(x)), tanh_grad),
        layer("softmax", name, normal((3, 5)), lambda x: wide(softmax(wide(x))), softmax_grad),
        layer(
            "linear",
            name,
            normal((5, 16), (4, 16), (4,)),
            lambda x, w, b: wide(wide(x) @ wide(w).T) + b,
            lambda x, w, b, g: (wide(wide(g) @ wide(w)), wide(wide(g).T @ x), wide(g.sum(0))),
        ),
        layer(
            "mean_square",
            name,
            normal((6, 8)),
            lambda x: wide((wide(x) ** 2).mean()),
            lambda x, g: g * 2 * x / x.size,
        ),
        layer(
            "relu", name, normal((4, 6)), lambda x: np.maximum(wide(x), 0), lambda x, g: g * (x > 0)
        ),
    ):
        case = at(case, f"{case.name}_{name}_inside", name, case.inputs)
        yield case
        yield altered(case, "scaled", name, (0,), lambda d: factor * d)
        yield altered(case, "zero", "missing", (0,), np.zeros_like)
    norm = layer(f"rms_{name}_inside", name, normal((4, 8)), lambda x: x / rms(x), rms_grad)
    yield norm
    if cast is single:  # coarser stairs beside a smooth term could be a deliberate quantiser
        yield mistake(norm, "fixed_variance", "missing-term", (0,), lambda x, g: g / rms(x))
    yield layer(
        f"branch_{name}_inside",
        name,
        normal((4, 6)),
        lambda x: single(x) + 0.3 * wide(np.sin(1.7 * x)),
        lambda x, g: g * (1 + 0.51 * np.cos(1.7 * x)),
    )
    yield at(tanh, f"saturated_{name}_inside", name, normal((4, 6), scale=8))


def bfloat_of_double(x):
    fraction, exponent = np.frexp(np.asarray(x, float))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


CASES += short_float_cases("float32", single, 1.002)
CASES += short_float_cases("float16", half, 1.3)
CASES += short_float_cases("bfloat16", bfloat_of_double, 3)

# Takes and returns float64, but only seven digits of the output mean anything.
soft_cast = layer(
    "softmax_internal_float32",
    "internal-float32",
    normal((3, 5)),
    lambda x: softmax(x.astype(np.float32)).astype(x.dtype),
    lambda x, g: softmax_grad(x.astype(np.float32), g.astype(np.float32)).astype(x.dtype),
)
CASES += compared(
    soft_cast, altered(soft_cast, "two_percent", "internal-float32", (0,), lambda d: 1.02 * d)
)

router = layer(
    "float32_router",
    "float32-inside",
    normal((4, 6)),
    lambda x: softmax(single(x)).astype(x.dtype),
    softmax_grad,
)
CASES += [router, altered(router, "one_percent", "scale", (0,), lambda d: 0.99 * d)]

softmax_b = layer(
    "softmax_through_bfloat16",
    "low-precision",
    normal((3, 5)),
    lambda x: bfloat(softmax(bfloat(x))),
    softmax_grad,
)
CASES += [
    softmax_b,
    mistake(softmax_b, "axis", "wrong-axis", (0,), lambda x, g: softmax_grad(x, g, 0)),
]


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


dense32, dense16, dense_b = (
    dense_inside("float32", single),
    dense_inside("float16", half),
    dense_inside("bfloat16", bfloat),
)
CASES += [
    dense32,
    altered(dense32, "one_percent", "scale", (0,), lambda d: 1.01 * d),
    dense16,
    altered(dense16, "transposed", "transposed", (1,), np.transpose),
    dense_b,
    altered(dense_b, "batch_mean", "scale", (1,), lambda d: d / 3),
    mistake(dense_b, "no_activation", "missing-term", (0, 1), lambda x, w, g: (g @ w.T, x.T @ g)),
]


def dense_grad_by_cosh(x, w, g):
    d = g / np.cosh(x @ w) ** 2
    return d @ w.T, x.T @ d


autocast = layer(
    "autocast_dense",
    "float16-inside",
    normal((3, 6), (6, 4), scale=0.6),
    lambda x, w: np.tanh(half(x) @ half(w)).astype(x.dtype),
    dense_grad_by_cosh,
)
CASES += [autocast, altered(autocast, "batch_mean", "scale", (1,), lambda d: d / 3)]

brain = layer(
    "bfloat_dense",
    "bfloat16-inside",
    normal((3, 6), (6, 4), scale=0.6),
    lambda x, w: bfloat(np.tanh(bfloat(bfloat(x) @ bfloat(w)))),
    dense_grad_by_cosh,
)
CASES += [
    brain,
    mistake(brain, "no_activation", "missing-term", (0, 1), lambda x, w, g: (g @ w.T, x.T @ g)),
]

relu16 = layer(
    "relu_dense_float16_inside",
    "low-precision",
    normal((3, 4), (4, 4)),
    lambda x, w: np.maximum(half(x) @ half(w), 0),
    lambda x, w, g: ((g * (half(x) @ half(w) > 0)) @ w.T, x.T @ (g * (half(x) @ half(w) > 0))),
)
CASES += [relu16, altered(relu16, "sign", "sign", (1,), np.negative)]

brain_gate = layer(
    "bfloat_silu",
    "bfloat16-inside",
    normal((12,)),
    lambda x: bfloat(x * sigmoid(x)),
    lambda x, g: g * sigmoid(x) * (1 + x * sigmoid(-x)),
)
CASES += [
    brain_gate,
    mistake(brain_gate, "gate_only", "missing-term", (0,), lambda x, g: g * sigmoid(x)),
]

skip = layer(
    "skip_around_float16",
    "low-precision",
    normal(8),
    lambda x: x + np.sin(half(x)),
    lambda x, g: g * (1 + np.cos(x)),
)
CASES += [skip, mistake(skip, "no_skip", "missing-term", (0,), lambda x, g: g * np.cos(x))]

half_branch = layer(
    "float16_branch",
    "float16-inside",
    normal((10,)),
    lambda x: x + np.sin(half(x)).astype(x.dtype),
    lambda x, g: g * (1 + np.cos(x)),
)
CASES += [
    half_branch,
    mistake(half_branch, "no_skip", "missing-term", (0,), lambda x, g: g * np.cos(x)),
]

scaled = layer(
    "float16_then_float64",
    "low-precision",
    normal(8, 8),
    lambda x, w: np.exp(half(x).astype(x.dtype) / 3) * w,
    lambda x, w, g: (g * w * np.exp(x / 3) / 3, g * np.exp(x / 3)),
)
CASES += [scaled, altered(scaled, "no_chain_factor", "scale", (0,), lambda d: 3 * d)]

rotary = layer(
    "rotary_float32_angles",
    "low-precision",
    lambda rng: (rng.uniform(1000, 4000, 6),),
    lambda t: np.sin(single(t)).astype(t.dtype),
    lambda t, g: g * np.cos(single(t)),
)
CASES += [rotary, altered(rotary, "sign", "sign", (0,), np.negative)]

for name, value, slope in (
    ("square", np.square, lambda x: 2 * x),
    ("tanh", np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    ("abs", np.abs, np.sign),
):
    mean = layer(
        f"large_mean_{name}",
        "weak",
        lambda rng: (np.insert(rng.standard_normal(99_999), 777, 0.7),),
        lambda x, f=value: f(single(x)).mean(),
        lambda x, g, df=slope: g * df(x) / x.size,
    )
    CASES += [
        mean,
        altered(mean, "one_zeroed", "sparse-error", (0,), zeroed(777)),
        altered(mean, "off", "weak", (0,), lambda d: 1.01 * d),
    ]

long_mean = layer(
    "long_float32_mean",
    "float32-inside",
    lambda rng: (rng.uniform(1, 2, 20_000),),
    lambda x: (single(x) ** 2).mean().astype(x.dtype),
    lambda x, g: 2 * g * x / x.size,
)
CASES += [long_mean, altered(long_mean, "last_element", "one-element", (0,), zeroed(-1))]

cheap = layer(
    "backward_in_float32",
    "low-precision",
    normal(6),
    lambda x: np.sin(x),
    lambda x, g: (single(g) * np.cos(single(x))).astype(x.dtype),
)
CASES += [cheap]

CASES += [
    layer(
        "shift_rounded_backward",
        "rounding",
        normal((3, 5), (3, 1)),
        lambda x, shift: softmax(x + shift),
        lambda x, shift, g: (d := softmax_grad(single(x), single(g)), d.sum(1, keepdims=True)),
    )
]
