"""Saturated tails, and forwards that lose their digits to cancellation."""

import numpy as np

from .case import Case
from .common import altered, compared, exactly, layer, mistake, normal, signed, uniform
from .maths import erf, sigmoid, softmax, softmax_grad

CASES: list[Case] = []


saturated = layer(
    "sigmoid_saturated",
    "saturated",
    lambda rng: (signed(rng, (4, 6), 14, 30),),
    sigmoid,
    lambda x, g: g * sigmoid(x) * (1 - sigmoid(x)),
)
CASES += compared(saturated, altered(saturated, "flushed", "tiny-gradient", (0,), np.zeros_like))

gate = layer(
    "sigmoid_rounds_to_one",
    "saturation",
    uniform(30, 45),
    sigmoid,
    lambda x, g: g * sigmoid(x) * (1 - sigmoid(x)),
)
CASES += [gate]

tail = layer(
    "sigmoid_tail",
    "tiny-gradient",
    lambda rng: (rng.uniform(-60, -30, 8),),
    lambda x: sigmoid(x),
    lambda x, g: g * sigmoid(x) * sigmoid(-x),
)
CASES += [tail, altered(tail, "flushed", "tiny-gradient", (0,), lambda d: np.zeros_like(d))]


def logistic_grad(x, g):
    return g * sigmoid(x) * sigmoid(-x)


CASES += [
    layer("subnormal_slope", "tail", exactly([-1103.3, -725.02, 267]), sigmoid, logistic_grad)
]


def gated(x):
    """A sigmoid that cancels in its tail, times a factor that does not."""
    return (1 + np.tanh(x / 2)) / 2 * np.sin(x / 50)


def gated_grad(x, g):
    gate = (1 + np.tanh(x / 2)) / 2
    return g * gate * ((1 - gate) * np.sin(x / 50) + np.cos(x / 50) / 50)


CASES += [layer("gate_tail", "tail", lambda rng: (rng.uniform(-30, 2, 40),), gated, gated_grad)]

CASES += [
    layer(
        "gelu_tail",
        "tail",
        lambda rng: (rng.uniform(-12, -5, 40),),
        lambda x: x * (1 + erf(x / 2**0.5)) / 2,
        lambda x, g: g * ((1 + erf(x / 2**0.5)) / 2 + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5),
    )
]

CASES += [
    layer(
        "softplus_tail",
        "tail",
        lambda rng: (signed(rng, 40, 20, 45),),
        lambda x: np.log(1 + np.exp(x)),
        lambda x, g: g * sigmoid(x),
    )
]

naive = layer(
    "naive_softplus_tail",
    "cancellation",
    uniform(-30, -20),
    lambda x: np.log(1 + np.exp(x)),
    lambda x, g: g * sigmoid(x),
)
CASES += [naive, altered(naive, "flushed", "missing", (0,), np.zeros_like)]

for dtype in (np.float32, np.float64):
    for scale in (200, 1000):
        inputs = normal((3, 4), scale=scale, dtype=dtype)
        CASES += [layer(f"softmax_{scale}_{dtype.__name__}", "tail", inputs, softmax, softmax_grad)]

CASES += [layer("softmax_huge", "tail", normal((6, 5), scale=30), softmax, softmax_grad)]

cold = layer(
    "cold_logsumexp",
    "saturation",
    normal((3, 4)),
    lambda x: 1e-4 * np.logaddexp.reduce(x / 1e-4, -1),
    lambda x, g: g[:, None] * softmax(x / 1e-4),
)
CASES += [
    cold,
    mistake(cold, "no_temperature", "wrong-formula", (0,), lambda x, g: g[:, None] * softmax(x)),
]

lattice = layer(
    "log_add_of_impossible_paths",
    "infinite-mask",
    lambda rng: (np.where([1, 0, 1, 0], -np.inf, rng.standard_normal(4)), rng.standard_normal(4)),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b, g: (g * sigmoid(a - b), g * sigmoid(b - a)),
)
CASES += [
    lattice,
    mistake(
        lattice,
        "swapped",
        "swapped",
        (0, 1),
        lambda a, b, g: (g * sigmoid(b - a), g * sigmoid(a - b)),
    ),
]

CASES += [
    layer(
        "cancel_1",
        "tail",
        normal((3, 4), scale=1e-6),
        lambda x: 1 - np.cos(x),
        lambda x, g: g * np.sin(x),
    )
]

CASES += [
    layer(
        "cancel_2",
        "tail",
        normal((3, 4), scale=1e-12),
        lambda x: np.log(1 + x),
        lambda x, g: g / (1 + x),
    )
]

moments = layer(
    "variance_by_moments",
    "cancellation",
    uniform(1e5, 1e5 + 1),
    lambda x: (x * x).mean() - x.mean() ** 2,
    lambda x, g: 2 * g * (x - x.mean()) / x.size,
)
CASES += [moments, altered(moments, "bessel", "scale", (0,), lambda d: 1.2 * d)]
