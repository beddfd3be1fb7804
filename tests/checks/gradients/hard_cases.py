"""Model-written cases beyond `gradient_cases`: short floats, stairs, edges and ties."""

import math

import numpy as np

from tests.checks.gradients.rounding import half, single
from tests.gradient_cases.activations import tanh_grad
from tests.gradient_cases.common import (
    altered,
    at,
    layer,
    misfed,
    mistake,
    normal,
    sigmoid,
    signed,
    softmax,
    softmax_grad,
    zeroed,
)

erf = np.vectorize(math.erf, otypes=[float])
CASES = []


def add(case):
    CASES.append(case)
    return case


def given(*values, dtype=float):
    return lambda rng: tuple(np.array(value, dtype) for value in values)


def bfloat(x):
    fraction, exponent = np.frexp(np.asarray(x, float))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def nothing(d):
    return np.zeros_like(d)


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
            "relu",
            name,
            normal((4, 6)),
            lambda x: np.maximum(wide(x), 0),
            lambda x, g: g * (x > 0),
        ),
    ):
        case = add(at(case, f"{case.name}_{name}_inside", name, case.inputs))
        add(altered(case, "scaled", name, (0,), lambda d: factor * d))
        add(altered(case, "zero", "missing", (0,), nothing))
    norm = add(layer(f"rms_{name}_inside", name, normal((4, 8)), lambda x: x / rms(x), rms_grad))
    if cast is single:  # coarser stairs beside a smooth term could be a deliberate quantiser
        add(mistake(norm, "fixed_variance", "missing-term", (0,), lambda x, g: g / rms(x)))
    add(
        layer(
            f"branch_{name}_inside",
            name,
            normal((4, 6)),
            lambda x: single(x) + 0.3 * wide(np.sin(1.7 * x)),
            lambda x, g: g * (1 + 0.51 * np.cos(1.7 * x)),
        )
    )
    add(at(tanh, f"saturated_{name}_inside", name, normal((4, 6), scale=8)))


short_float_cases("float32", single, 1.002)
short_float_cases("float16", half, 1.3)
short_float_cases("bfloat16", bfloat, 3)

for decimals in (1, 3, 6):
    stairs = add(
        layer(
            f"round_{decimals}",
            "staircase",
            normal((4, 6)),
            lambda x, n=decimals: np.round(x, n),
            lambda x, g: nothing(x),
        )
    )
    wrong = (0,) if decimals == 1 else ()  # a fine grid may stand for rounding
    add(mistake(stairs, "straight_through", "spurious", wrong, lambda x, g: g))
    add(mistake(stairs, "doubled", "staircase", (0,), lambda x, g: 2 * g))
add(at(stairs, "round_6_huge", "staircase", normal((4, 6), scale=1e3)))
add(
    layer(
        "grid_128", "staircase", normal((4, 6)), lambda x: np.rint(x * 128) / 128, lambda x, g: None
    )
)
quantised = add(
    layer(
        "quantised_linear",
        "staircase",
        normal((3, 5), (4, 5)),
        lambda x, w: np.round(x, 3) @ w.T,
        lambda x, w, g: (None, g.T @ np.round(x, 3)),
    )
)
add(altered(quantised, "weight_off", "small-relative", (1,), lambda d: 1.0001 * d))
add(layer("floor_on_steps", "jump", given([0, 1, 2, -3.5]), np.floor, lambda x, g: nothing(x)))
add(layer("sign_at_zero", "jump", given([0, 0, 2, -1]), np.sign, lambda x, g: nothing(x)))
add(layer("floor_sum", "jump", normal((300,)), lambda x: np.floor(9 * x).sum(), lambda x, g: None))


def tied_pair(rng):
    a, b = rng.standard_normal((2, 3, 4))
    b[0] = a[0]
    return a, b


maximum = add(
    layer("maximum", "tie", tied_pair, np.maximum, lambda a, b, g: (g * (a >= b), g * (a < b)))
)
for case in (maximum, add(at(maximum, "maximum_zeros", "tie", given([0, 1, 0], [0, 2, -1])))):
    kind = "invalid-subgradient"
    add(mistake(case, "both", kind, (0, 1), lambda a, b, g: (g * (a >= b), g * (a <= b))))
    add(mistake(case, "neither", kind, (0, 1), lambda a, b, g: (g * (a > b), g * (a < b))))

large = at(maximum, "maximum_large", "tie", lambda rng: (rng.standard_normal(6000),) * 2)
add(mistake(large, "both", kind, (0, 1), lambda a, b, g: (g * (a >= b), g * (a <= b))))
doubled = add(
    layer(
        "maximum_of_double",
        "tie",
        given([2, 1, 3], [1, 5, 1]),
        lambda a, b: np.maximum(a, 2 * b),
        lambda a, b, g: (g * (a >= 2 * b), 2 * g * (a < 2 * b)),
    )
)
add(
    mistake(doubled, "both", kind, (0, 1), lambda a, b, g: (g * (a >= 2 * b), 2 * g * (a <= 2 * b)))
)
many = layer(
    "relu_among_many",
    "kink",
    lambda rng: (rng.integers(-1, 2, 40).astype(float),),
    lambda x: np.maximum(x, 0) @ np.resize([1, -1], 40),
    lambda x, g: g * np.where(x == 0, 1.3, x > 0) * np.resize([1, -1], 40),
)
add(altered(many, "1.3", kind, (0,), np.copy))

for name, reduce in (("relu", lambda y: y), ("relu_sum", np.sum)):
    for slope in (0, 0.3, 1, 1.3, -0.1):
        relu = layer(
            f"{name}_slope_{slope}",
            "kink",
            given([0, 1.5, -2, 0, 0.3]),
            lambda x, reduce=reduce: reduce(np.maximum(x, 0)),
            lambda x, g, slope=slope: g * np.where(x == 0, slope, x > 0),
        )
        add(relu if 0 <= slope <= 1 else altered(relu, "", "invalid-subgradient", (0,), np.copy))
flat = layer("relu_only_zero", "kink", given([0.0]), lambda x: np.maximum(x, 0), lambda x, g: 0 * g)
add(mistake(flat, "leaks", "flat-side", (0,), lambda x, g: g * np.where(x > 0, 1, 0.2)))
below = at(flat, "relu_just_below", "kink", given([-1e-13, -1e-9, 1, 2]))
add(mistake(below, "early", "flat-side", (0,), lambda x, g: g * (x > -1e-6)))
bound = layer("clip_below", "kink", given([1 + 1e-9, 0.5]), lambda x: np.minimum(x, 1), None)
add(mistake(bound, "late", "flat-side", (0,), lambda x, g: g * (x < 1 + 1e-6)))


def scattered(x, places, g):
    d = np.zeros_like(x)
    np.put_along_axis(d, places, g, -1)
    return d


def few_values(shape):
    return lambda rng: (rng.integers(-1, 2, shape).astype(float),)


tied_sort = add(
    layer("sort", "tie", few_values((3, 9)), np.sort, lambda x, g: scattered(x, x.argsort(-1), g))
)
add(
    mistake(
        tied_sort, "gathers", "index", (0,), lambda x, g: np.take_along_axis(g, x.argsort(), -1)
    )
)
for length in (5, 41):
    median = add(
        layer(
            f"median_{length}",
            "tie",
            few_values((2, length)),
            lambda x: np.median(x, -1),
            lambda x, g: scattered(x, x.argsort(-1)[:, [x.shape[1] // 2]], g[:, None]),
        )
    )
    add(altered(median, "doubled", "tie", (0,), lambda d: 2 * d))
add(at(tied_sort, "sort_tiny", "tie", normal((3, 9), scale=1e-20)))
add(
    layer(
        "relu_of_tied_minimum",  # backward takes the side on which all five elements rise
        "tie",
        given([0, 0, 0, 0, 0]),
        lambda x: np.maximum(x.min(), 0),
        lambda x, g: g * (x.min() >= 0) * (np.arange(x.size) == x.argmin()),
    )
)


def half_zeros(rng):
    return (rng.standard_normal((3, 7)) * (rng.random((3, 7)) < 0.5),)


add(at(tied_sort, "sort_half_zeros", "tie", half_zeros))
add(
    layer(
        "clip_to_a_point",
        "tie",
        given([0, 1], [0, -1], [0, 2]),
        np.clip,
        lambda x, a, b, g: (
            g * (a <= x) * (x <= b),
            g * (x < a) * (a < b),
            g * (np.fmax(x, a) > b),
        ),
    )
)


def network(x, u, v, w):
    return np.maximum(np.maximum(x @ u, 0) @ v, 0) @ w


def network_grad(x, u, v, w, g):
    h = np.maximum(x @ u, 0)
    k = np.maximum(h @ v, 0)
    gk = g @ w.T * (k > 0)
    gh = gk @ v.T * (h > 0)
    return gh @ u.T, x.T @ gh, h.T @ gk, k.T @ g


def integer_weights(rng):
    return tuple(rng.integers(-2, 3, s).astype(float) for s in ((4, 3), (3, 6), (6, 5), (5, 2)))


integer_net = add(layer("integer_network", "kink", integer_weights, network, network_grad))
add(altered(integer_net, "off", "kink-and-bug", (1,), lambda d: 1.001 * d))
add(
    at(
        integer_net,
        "network_zero_input",
        "kink",
        lambda rng: (np.zeros((2, 3)), *normal((3, 6), (6, 5), (5, 2))(rng)),
    )
)
add(
    layer(
        "norm_at_zero",
        "kink",
        given([[0, 0, 0], [1, 2, 2]]),
        lambda x: np.linalg.norm(x, axis=1),
        lambda x, g: g[:, None] * x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300),
    )
)

for case in (
    layer("sqrt", "edge", given([0, 1, 4]), np.sqrt, lambda x, g: g / (2 * np.sqrt(x))),
    layer("power_1.5", "edge", given([0, 1, 4]), lambda x: x**1.5, lambda x, g: 1.5 * g * x**0.5),
    layer("power_1.1", "edge", given([0, 1, 4]), lambda x: x**1.1, lambda x, g: 1.1 * g * x**0.1),
    layer("cbrt", "edge", given([0, 1, -8]), np.cbrt, lambda x, g: g / (3 * np.cbrt(x) ** 2)),
    layer(
        "arccos_sum",
        "edge",
        given([1, -1, 0.3, -0.5]),
        lambda x: np.arccos(x).sum(),
        lambda x, g: -g / np.sqrt(1 - x * x),
    ),
    layer(
        "arc_sum",
        "edge",
        given([1, -1, 0.3, 1, -0.5]),
        lambda x: ((1 - x * x) ** 2.5 + x).sum(),
        lambda x, g: g * (1 - 5 * x * (1 - x * x) ** 1.5),
    ),
    layer(
        "entropy",
        "edge",
        given([0, 0.2, 0.8, 0]),
        lambda p: -np.where(p == 0, 0, p * np.log(p)).sum(),
        lambda p, g: -g * np.where(p == 0, 0, np.log(p) + 1),
    ),
    layer(
        "all_on_edge",
        "edge",
        given([0, 0, 0, 0]),
        lambda x: (x**2.5 + 2 * x).sum(),
        lambda x, g: g * (2.5 * x**1.5 + 2),
    ),
):
    add(altered(add(case), "off", "edge", (0,), lambda d: 1.001 * d))

for frequency in (1e5, 1e8):
    wave = add(
        layer(
            f"sin_{frequency:g}",
            "oscillation",
            normal((3, 4)),
            lambda x, k=frequency: np.sin(k * x),
            lambda x, g, k=frequency: k * g * np.cos(k * x),
        )
    )
    add(altered(wave, "off", "scale", (0,), lambda d: 1.01 * d))
ripple = add(
    layer(
        "ripple",
        "oscillation",
        normal((3, 4)),
        lambda x: x + 1e-7 * np.sin(1e7 * x),
        lambda x, g: g * (1 + np.cos(1e7 * x)),
    )
)
add(mistake(ripple, "ignored", "missing-term", (0,), lambda x, g: g))

for name, value, slope in (
    ("square", np.square, lambda x: 2 * x),
    ("tanh", np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    ("abs", np.abs, np.sign),
):
    mean = add(
        layer(
            f"large_mean_{name}",
            "weak",
            lambda rng: (np.insert(rng.standard_normal(99_999), 777, 0.7),),
            lambda x, f=value: f(single(x)).mean(),
            lambda x, g, df=slope: g * df(x) / x.size,
        )
    )
    add(altered(mean, "one_zeroed", "sparse-error", (0,), zeroed(777)))
    add(altered(mean, "off", "weak", (0,), lambda d: 1.01 * d))

for size in (30, 3000):
    for name, cast in (("float64", np.asarray), ("float32", single)):
        kinky = layer(
            f"abs_sum_{size}_{name}",
            "many-kinks",
            normal((size,), (size,)),
            lambda x, t, cast=cast: np.abs(cast(x) - cast(t)).sum(),
            lambda x, t, g: (g * np.sign(x - t), -g * np.sign(x - t)),
        )
        add(altered(add(kinky), "off", "many-kinks", (1,), lambda d: 1.05 * d))
for name, cast in (("float32", single), ("float16", half)):
    add(
        layer(
            f"network_{name}_inside",
            "many-kinks",
            normal((4, 8), (8, 30), (30, 30), (30, 2), scale=0.4),
            lambda *arrays, cast=cast: network(*map(cast, arrays)).astype(float),
            lambda *arrays, cast=cast: network_grad(*map(cast, arrays)),
        )
    )

for scale in (1e-150, 1e-12, 1e12, 1e150):
    scaled = add(
        layer(
            f"tanh_times_{scale:g}",
            "scale",
            normal((3, 4)),
            lambda x, k=scale: k * np.tanh(x),
            lambda x, g, k=scale: k * tanh_grad(x, g),
        )
    )
    add(altered(scaled, "off", "scale", (0,), lambda d: 1.00001 * d))
    square = layer(f"square_{scale:g}", "", normal((3, 4), scale=scale), np.square, None)
    add(mistake(square, "right", "scale", (), lambda x, g: 2 * x * g))
    add(mistake(square, "off", "scale", (0,), lambda x, g: 2.00002 * x * g))
total = layer("dot", "", normal((50,), (50,)), np.dot, lambda a, b, g: (g * b, g * a))
add(altered(add(total), "off", "scale", (1,), lambda d: 1.00001 * d))
add(
    layer(
        "cancel_1",
        "tail",
        normal((3, 4), scale=1e-6),
        lambda x: 1 - np.cos(x),
        lambda x, g: g * np.sin(x),
    )
)
add(
    layer(
        "cancel_2",
        "tail",
        normal((3, 4), scale=1e-12),
        lambda x: np.log(1 + x),
        lambda x, g: g / (1 + x),
    )
)
add(
    layer(
        "gelu_tail",
        "tail",
        lambda rng: (rng.uniform(-12, -5, 40),),
        lambda x: x * (1 + erf(x / 2**0.5)) / 2,
        lambda x, g: g * ((1 + erf(x / 2**0.5)) / 2 + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5),
    )
)
add(
    layer(
        "softplus_tail",
        "tail",
        lambda rng: (signed(rng, 40, 20, 45),),
        lambda x: np.log(1 + np.exp(x)),
        lambda x, g: g * sigmoid(x),
    )
)


def logistic_grad(x, g):
    return g * sigmoid(x) * sigmoid(-x)


def gated(x):
    """A sigmoid that cancels in its tail, times a factor that does not."""
    return (1 + np.tanh(x / 2)) / 2 * np.sin(x / 50)


def gated_grad(x, g):
    gate = (1 + np.tanh(x / 2)) / 2
    return g * gate * ((1 - gate) * np.sin(x / 50) + np.cos(x / 50) / 50)


add(layer("gate_tail", "tail", lambda rng: (rng.uniform(-30, 2, 40),), gated, gated_grad))
add(layer("subnormal_slope", "tail", given([-1103.3, -725.02, 267]), sigmoid, logistic_grad))
for dtype in (np.float32, np.float64):
    for scale in (200, 1000):
        inputs = normal((3, 4), scale=scale, dtype=dtype)
        add(layer(f"softmax_{scale}_{dtype.__name__}", "tail", inputs, softmax, softmax_grad))
add(layer("softmax_huge", "tail", normal((6, 5), scale=30), softmax, softmax_grad))
masked = add(
    layer(
        "masked_fill",
        "mask",
        lambda rng: (rng.standard_normal((4, 4)), np.tri(4, dtype=bool)),
        lambda x, keep: np.where(keep, 2 * x, -np.inf),
        lambda x, keep, g: (2 * g * keep, None),
    )
)
add(altered(masked, "sign", "sign", (0,), np.negative))
view = add(layer("view", "view", normal((3, 4)), lambda x: x.T[::-1], lambda x, g: g[::-1].T))
add(misfed(view, "clipped", "not-linear", (0,), lambda g: np.clip(g, -100, 100)))
add(misfed(view, "flushed", "not-linear", (0,), lambda g: g * (np.abs(g) > 1e-5)))
add(misfed(view, "normalised", "not-linear", (0,), lambda g: g / np.abs(g).max()))
add(misfed(view, "rounded", "small-relative", (0,), half))
add(misfed(view, "single", "rounding", (), single))

logistic = layer("logistic", "float32", given([-60, 1, 2], dtype=np.float32), sigmoid, None)
add(mistake(logistic, "stable", "float32", (), lambda x, g: g * sigmoid(x) * sigmoid(-x)))
add(
    mistake(
        at(logistic, "logistic", "float32", given([-95, 1, 2], dtype=np.float32)),
        "overflows",
        "nan",
        (0,),
        lambda x, g: g * np.exp(-x) / (1 + np.exp(-x)) ** 2,
    )
)
for dtype, factor in ((np.float32, 1.01), (np.float16, 2)):
    narrow = layer(f"tanh_{dtype.__name__}", "", normal((4, 6), dtype=dtype), np.tanh, tanh_grad)
    add(altered(narrow, "only", "dtype", (0,), lambda d, k=factor: d if d.itemsize == 8 else k * d))
    add(at(narrow, f"{narrow.name}_saturated", "dtype", normal((4, 6), scale=20, dtype=dtype)))
    add(
        layer(
            f"softmax_{dtype.__name__}",
            "dtype",
            normal((4, 300), dtype=dtype),
            softmax,
            softmax_grad,
        )
    )


def own_epsilon(x):
    return np.sqrt(x * x + np.finfo(x.dtype).eps)


small = normal((3, 4), scale=1e-4, dtype=np.float32)
add(layer("own_epsilon", "dtype", small, own_epsilon, lambda x, g: g * x / own_epsilon(x)))
add(
    layer(
        "shift_rounded_backward",
        "rounding",
        normal((3, 5), (3, 1)),
        lambda x, shift: softmax(x + shift),
        lambda x, shift, g: (d := softmax_grad(single(x), single(g)), d.sum(1, keepdims=True)),
    )
)
