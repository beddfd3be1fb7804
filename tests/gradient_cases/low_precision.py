"""Inputs given in float32 or float16."""

import numpy as np

from .case import Case
from .common import altered, at, compared, exactly, layer, mistake, normal, zeroed
from .maths import half, length, sigmoid, single, softmax, softmax_grad, tanh_grad

CASES: list[Case] = []


tanh_half = layer("tanh_float16", "float16", normal((4, 6), dtype=np.float16), np.tanh, tanh_grad)
CASES += compared(
    tanh_half, mistake(tanh_half, "unsquared", "float16", (0,), lambda x, g: g * (1 - np.tanh(x)))
)

for dtype, factor in ((np.float32, 1.01), (np.float16, 2)):
    narrow = layer(f"tanh_{dtype.__name__}", "", normal((4, 6), dtype=dtype), np.tanh, tanh_grad)
    CASES += [
        altered(narrow, "only", "dtype", (0,), lambda d, k=factor: d if d.itemsize == 8 else k * d),
        at(narrow, f"{narrow.name}_saturated", "dtype", normal((4, 6), scale=20, dtype=dtype)),
        layer(
            f"softmax_{dtype.__name__}",
            "dtype",
            normal((4, 300), dtype=dtype),
            softmax,
            softmax_grad,
        ),
    ]

tanh = layer(
    "tanh_float32_upper_tail",
    "saturation",
    lambda rng: (single(rng.uniform(6, 12, 6)),),
    lambda x: np.tanh(x),
    lambda x, g: g * (1 - np.tanh(x) ** 2),
)
CASES += [tanh]

logistic = layer("logistic", "float32", exactly([-60, 1, 2], dtype=np.float32), sigmoid, None)
CASES += [
    mistake(logistic, "stable", "float32", (), lambda x, g: g * sigmoid(x) * sigmoid(-x)),
    mistake(
        at(logistic, "logistic", "float32", exactly([-95, 1, 2], dtype=np.float32)),
        "overflows",
        "nan",
        (0,),
        lambda x, g: g * np.exp(-x) / (1 + np.exp(-x)) ** 2,
    ),
]


def mish_grad(x, g, inner=1):
    t = np.tanh(np.logaddexp(0, x))
    return g * (t + inner * x * (1 - t * t) * sigmoid(x))


mish = layer(
    "mish_float32",
    "float32",
    normal((3, 5), dtype=np.float32),
    lambda x: x * np.tanh(np.logaddexp(0, x)),
    mish_grad,
)
mish_half = at(mish, "mish_float16", "float16", normal((3, 5), dtype=np.float16))
CASES += [
    mish,
    altered(mish, "one_in_a_thousand", "scale", (0,), lambda d: d * 1.001),
    mish_half,
    mistake(mish_half, "no_inner_term", "missing-term", (0,), lambda x, g: mish_grad(x, g, 0)),
]

sharp = layer(
    "softmax_float32_peaked",
    "float32",
    normal((3, 7), scale=6, dtype=np.float32),
    lambda x: softmax(x),
    softmax_grad,
)
CASES += [
    sharp,
    mistake(sharp, "wrong_axis", "wrong-axis", (0,), lambda x, g: softmax_grad(x, g, 0)),
]

peaked = layer(
    "softmax_float16_peaked",
    "saturation",
    normal((3, 5), scale=8, dtype=np.float16),
    softmax,
    softmax_grad,
)
CASES += [
    peaked,
    mistake(
        peaked, "diagonal", "missing-term", (0,), lambda x, g: g * softmax(x) * (1 - softmax(x))
    ),
]


def standardise(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def standardise_grad(x, g, through_variance=1):
    y = standardise(x)
    d = g - g.mean(-1, keepdims=True) - through_variance * y * (g * y).mean(-1, keepdims=True)
    return d / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


norm = layer(
    "bare_layer_norm_float32",
    "low-precision",
    normal((3, 6), dtype=np.float32),
    standardise,
    standardise_grad,
)
norm16 = at(norm, "bare_layer_norm_float16", "low-precision", normal((3, 6), dtype=np.float16))
offset = at(
    norm,
    "bare_layer_norm_float32_offset",
    "low-precision",
    lambda rng: (single(1000 + rng.standard_normal((3, 6))),),
)
pair = at(
    norm, "bare_layer_norm_float32_two_features", "cancellation", normal((4, 2), dtype=np.float32)
)
CASES += [
    norm,
    altered(norm, "bessel", "scale", (0,), lambda d: d * (5 / 6) ** 0.5),
    norm16,
    mistake(norm16, "fixed_variance", "missing-term", (0,), lambda x, g: standardise_grad(x, g, 0)),
    offset,
    mistake(offset, "fixed_variance", "missing-term", (0,), lambda x, g: standardise_grad(x, g, 0)),
    pair,
]


def rms(x):
    return np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def rms_norm_grad(x, w, g):
    y, d = single(x) / rms(single(x)), single(g) * w
    return ((d - y * (d * y).mean(-1, keepdims=True)) / rms(single(x))).astype(x.dtype), (
        g * y
    ).sum(0).astype(w.dtype)


rms_norm = layer(
    "rms_norm_upcast",
    "low-precision",
    normal((3, 6), 6, dtype=np.float16),
    lambda x, w: (single(x) / rms(single(x))).astype(x.dtype) * w,
    rms_norm_grad,
)
CASES += [rms_norm, altered(rms_norm, "no_gain", "missing", (1,), np.zeros_like)]

small = normal((3, 4), scale=1e-4, dtype=np.float32)


def own_epsilon(x):
    return np.sqrt(x * x + np.finfo(x.dtype).eps)


CASES += [layer("own_epsilon", "dtype", small, own_epsilon, lambda x, g: g * x / own_epsilon(x))]

length_float16_large = layer(
    "length_float16_large",
    "low-precision",
    normal(6, scale=400, dtype=np.float16),
    lambda x: np.linalg.norm(single(x)).astype(x.dtype),
    lambda x, g: (single(x) / np.linalg.norm(single(x)) * g).astype(x.dtype),
)
CASES += [
    length_float16_large,
    mistake(
        length_float16_large,
        "overflows",
        "overflow",
        (0,),
        lambda x, g: g * x / np.sqrt((x * x).sum()),
    ),
]


def hypot_length(x):
    return np.hypot.reduce(x, -1)[:, None]


def unit_grad(x, g, norm=hypot_length):
    y = x / norm(x)
    return (g - y * (g * y).sum(-1, keepdims=True)) / norm(x)


unit = layer(
    "unit_vector_float16",
    "float16",
    lambda rng: (half(rng.uniform(200, 400, (3, 4))),),
    lambda x: x / hypot_length(x),
    unit_grad,
)
CASES += [
    unit,
    mistake(unit, "overflow", "given-dtype", (0,), lambda x, g: unit_grad(x, g, length)),
]

mean = layer(
    "float32_mean_of_many",
    "low-precision",
    normal(100_000, dtype=np.float32),
    lambda x: single(x).mean(),
    lambda x, g: np.full_like(x, g / x.size),
)
CASES += [mean, altered(mean, "one_zeroed", "one-element", (0,), zeroed(70_001))]

running = layer(
    "cumsum_float16",
    "low-precision",
    normal(200, dtype=np.float16),
    lambda x: np.cumsum(x),
    lambda x, g: np.cumsum(g[::-1])[::-1],
)
CASES += [running, mistake(running, "unreversed", "wrong-formula", (0,), lambda x, g: np.cumsum(g))]

mixed = layer(
    "mixed_dtypes",
    "float16",
    lambda rng: (half(rng.standard_normal((6, 4))), single(rng.standard_normal(4))),
    lambda x, s: x * s,
    lambda x, s, g: ((g * s).astype(x.dtype), (g * x).sum(0)),
)
CASES += [mixed, altered(mixed, "loss_scale_left_in", "scale", (1,), lambda d: 128 * d)]
