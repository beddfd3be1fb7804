"""Huge, tiny and mixed scales, saturation, cancellation and oscillation."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    at,
    layer,
    mistake,
    normal,
    sigmoid,
    softmax,
    zeroed,
)

OCTAVES = np.pi * 2.0 ** np.arange(20)


def uniform(low, high):
    return lambda rng: (rng.uniform(low, high, 6),)


def encoding_grad(x, g, first=0):
    return (g * OCTAVES * np.cos(x[:, None] * OCTAVES))[:, first:].sum(1)


def gelu_grad(x, g, cubic=0.134145):
    t = np.tanh(0.7978845608 * (x + 0.044715 * x**3))
    return g * (1 + t + x * (1 - t * t) * 0.7978845608 * (1 + cubic * x * x)) / 2


def unit_grad(x, g):
    n = np.linalg.norm(x)
    return (g - x / n * (g @ (x / n))) / n


encoding = layer(
    "positional_encoding",
    "oscillation",
    normal(3),
    lambda x: np.sin(x[:, None] * OCTAVES),
    encoding_grad,
)
ripple = layer(
    "ripple_on_a_slope",
    "oscillation",
    normal(6),
    lambda x: x + 1e-6 * np.sin(1e6 * x),
    lambda x, g: g * (1 + np.cos(1e6 * x)),
)
chirp = layer(
    "sine_of_reciprocal",
    "oscillation",
    uniform(1e-5, 1e-4),
    lambda x: np.sin(1 / x),
    lambda x, g: -g * np.cos(1 / x) / x**2,
)
clock = layer(
    "timestamp_phase",
    "oscillation",
    uniform(1.6e9, 1.7e9),
    lambda t: np.sin(t / 10),
    lambda t, g: g * np.cos(t / 10) / 10,
)
gelu = layer(
    "gelu_tanh",
    "plain",
    normal(8),
    lambda x: x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2,
    gelu_grad,
)
tail = at(gelu, "gelu_far_tail", "saturation", uniform(-8, -6))
gate = layer(
    "sigmoid_saturated",
    "saturation",
    uniform(30, 45),
    sigmoid,
    lambda x, g: g * sigmoid(x) * (1 - sigmoid(x)),
)
underflow = layer(
    "exp_subnormal",
    "tiny-outputs",
    uniform(-735, -715),
    lambda x: np.exp(x),
    lambda x, g: g * np.exp(x),
)
overflow = at(underflow, "exp_near_overflow", "huge-outputs", uniform(680, 700))
naive = layer(
    "naive_softplus_tail",
    "cancellation",
    uniform(-30, -20),
    lambda x: np.log(1 + np.exp(x)),
    lambda x, g: g * sigmoid(x),
)
moments = layer(
    "variance_by_moments",
    "cancellation",
    uniform(1e5, 1e5 + 1),
    lambda x: (x * x).mean() - x.mean() ** 2,
    lambda x, g: 2 * g * (x - x.mean()) / x.size,
)
unit = layer(
    "unit_vector_tiny",
    "tiny-inputs",
    normal(4, scale=1e-100),
    lambda x: x / np.linalg.norm(x),
    unit_grad,
)
unit_mixed = at(
    unit,
    "unit_vector_mixed",
    "mixed-scales",
    lambda rng: (rng.standard_normal(4) * [1e8, 1, 1e-8, 0],),
)
decay = layer(
    "loss_with_faint_decay",
    "mixed-scales",
    normal(5, 5),
    lambda x, w: (x * x).sum() + 1e-9 * (w * w).sum(),
    lambda x, w, g: (2 * g * x, 2e-9 * g * w),
)
gravity = layer(
    "gravity_in_si_units",
    "mixed-scales",
    lambda rng: (rng.uniform(1e29, 1e30, 3), rng.uniform(1e10, 1e11, 3)),
    lambda m, r: 6.674e-11 * m / r**2,
    lambda m, r, g: (g * 6.674e-11 / r**2, -2 * g * 6.674e-11 * m / r**3),
)
cold = layer(
    "cold_logsumexp",
    "saturation",
    normal((3, 4)),
    lambda x: 1e-4 * np.logaddexp.reduce(x / 1e-4, -1),
    lambda x, g: g[:, None] * softmax(x / 1e-4),
)
lattice = layer(
    "log_add_of_impossible_paths",
    "infinite-mask",
    lambda rng: (np.where([1, 0, 1, 0], -np.inf, rng.standard_normal(4)), rng.standard_normal(4)),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b, g: (g * sigmoid(a - b), g * sigmoid(b - a)),
)
constant = layer(
    "softmax_total",
    "zero-gradient",
    normal((3, 5)),
    lambda x: softmax(x).sum(-1),
    lambda x, g: np.zeros_like(x),
)

RIGHT = [
    encoding,
    ripple,
    chirp,
    clock,
    gelu,
    tail,
    gate,
    underflow,
    overflow,
    naive,
    moments,
    unit,
    unit_mixed,
    decay,
    gravity,
    cold,
    lattice,
    constant,
]

WRONG = [
    mistake(
        encoding, "lowest_octave_skipped", "off-by-one", (0,), lambda x, g: encoding_grad(x, g, 1)
    ),
    mistake(ripple, "slope_only", "missing-term", (0,), lambda x, g: g),
    altered(chirp, "sign", "sign", (0,), np.negative),
    altered(clock, "no_period", "scale", (0,), lambda d: 10 * d),
    mistake(gelu, "short_constant", "small-error", (0,), lambda x, g: gelu_grad(x, g, 0.134)),
    altered(overflow, "capped", "huge-outputs", (0,), lambda d: np.clip(d, -1e30, 1e30)),
    altered(naive, "flushed", "missing", (0,), np.zeros_like),
    altered(moments, "bessel", "scale", (0,), lambda d: 1.2 * d),
    mistake(unit, "unprojected", "missing-term", (0,), lambda x, g: g / np.linalg.norm(x)),
    altered(unit_mixed, "zero_skipped", "one-element", (0,), zeroed(3)),
    altered(decay, "no_factor_two", "scale", (1,), lambda d: d / 2),
    altered(gravity, "short_constant", "scale", (0,), lambda d: d * 6.6741 / 6.674),
    mistake(cold, "no_temperature", "wrong-formula", (0,), lambda x, g: g[:, None] * softmax(x)),
    mistake(
        lattice,
        "swapped",
        "swapped",
        (0, 1),
        lambda a, b, g: (g * sigmoid(b - a), g * sigmoid(a - b)),
    ),
    mistake(
        constant,
        "diagonal",
        "missing-term",
        (0,),
        lambda x, g: g[:, None] * softmax(x) * (1 - softmax(x)),
    ),
]
