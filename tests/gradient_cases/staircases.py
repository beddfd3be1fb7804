"""Steps, rounding and quantisers."""

import numpy as np

from .case import Case
from .common import altered, at, compared, exactly, given, layer, mistake, near_zero, normal, slip
from .maths import sigmoid

CASES: list[Case] = []


step = layer(
    "step_near_zero",
    "piecewise-constant",
    near_zero,
    lambda x: (x > 0).astype(x.dtype),
    lambda x, g: np.zeros_like(x),
)
CASES += compared(step)

CASES += [
    layer("sign_at_zero", "jump", exactly([0, 0, 2, -1]), np.sign, lambda x, g: np.zeros_like(x))
]

CASES += [
    layer(
        "floor_on_steps", "jump", exactly([0, 1, 2, -3.5]), np.floor, lambda x, g: np.zeros_like(x)
    )
]

CASES += [
    layer("floor_sum", "jump", normal((300,)), lambda x: np.floor(9 * x).sum(), lambda x, g: None)
]

rounding = layer(
    "round",
    "piecewise-constant",
    lambda rng: (rng.integers(-3, 4, (4, 6)) + rng.uniform(-0.4, 0.4, (4, 6)),),
    np.round,
    lambda x, g: np.zeros_like(x),
)
CASES += compared(
    rounding, mistake(rounding, "straight_through", "spurious", (0,), lambda x, g: g.copy())
)

for decimals in (1, 3, 6):
    stairs = layer(
        f"round_{decimals}",
        "staircase",
        normal((4, 6)),
        lambda x, n=decimals: np.round(x, n),
        lambda x, g: np.zeros_like(x),
    )
    CASES += [stairs]
    wrong = (0,) if decimals == 1 else ()  # a fine grid may stand for rounding
    CASES += [
        mistake(stairs, "straight_through", "spurious", wrong, lambda x, g: g),
        mistake(stairs, "doubled", "staircase", (0,), lambda x, g: 2 * g),
    ]
CASES += [at(stairs, "round_6_huge", "staircase", normal((4, 6), scale=1e3))]

CASES += [
    layer(
        "grid_128", "staircase", normal((4, 6)), lambda x: np.rint(x * 128) / 128, lambda x, g: None
    )
]


def three_decimals(x):
    return np.round(x, 3)


staircase = layer(
    "three_decimals",
    "staircase",
    normal((10,)),
    lambda x: three_decimals(np.logaddexp(0, 2 * x)),
    lambda x, g: 2 * g * sigmoid(2 * x),
)
CASES += [staircase, altered(staircase, "no_chain_rule", "scale", (0,), lambda d: d / 2)]

residual = layer(
    "rounding_residual",
    "staircase",
    normal(8),
    lambda x: (x - np.round(x, 3)) ** 2,
    lambda x, g: 2 * g * (x - np.round(x, 3)),
)
CASES += [residual, altered(residual, "sign", "sign", (0,), np.negative)]

quantised = layer(
    "quantised_linear",
    "staircase",
    normal((3, 5), (4, 5)),
    lambda x, w: np.round(x, 3) @ w.T,
    lambda x, w, g: (None, g.T @ np.round(x, 3)),
)
CASES += [quantised, altered(quantised, "weight_off", "small-relative", (1,), lambda d: 1.0001 * d)]


def dequantise_grad(x, step, g, through=0):
    return through * g, (g * np.round(x / step)).sum()


quantiser_exact = layer(
    "quantiser_exact",
    "staircase",
    lambda rng: (rng.standard_normal(12), np.array(0.25)),
    lambda x, s: s * np.round(x / s),
    dequantise_grad,
)
CASES += [
    quantiser_exact,
    slip(quantiser_exact, "straight_through", (0,), dequantise_grad, through=1),
    given(quantiser_exact, np.float32),
]

learned_step_exact = layer(
    "learned_step_exact",
    "staircase",
    lambda rng: (rng.standard_normal(8), np.array(0.05)),
    lambda x, s: s * np.round(x / s),
    lambda x, s, g: (0 * x, (g * np.round(x / s)).sum()),
)
CASES += [learned_step_exact]

phase = layer(
    "wrapped_phase", "staircase", normal(8, scale=1e4), lambda x: x % (2 * np.pi), lambda x, g: g
)
CASES += [phase, altered(phase, "turns", "scale", (0,), lambda d: d / (2 * np.pi))]
