"""Piecewise activations, on and beside their kinks."""

import numpy as np

from .case import Case
from .common import (
    altered,
    at,
    compared,
    exactly,
    holding,
    layer,
    misfed,
    mistake,
    near_zero,
    normal,
    signed,
    slip,
    zeroed,
)
from .maths import relu

CASES: list[Case] = []


def on_zero(rng):
    """A first row of exact zeros; the other rows are well clear of zero."""
    x = signed(rng, (4, 6), 0.2, 2)
    x[0] = 0
    return (x,)


relu_on = layer(
    "relu_at_zero", "kink", on_zero, lambda x: np.maximum(x, 0), lambda x, g: g * (x > 0)
)
relu_near = at(relu_on, "relu_near_zero", "near-kink", near_zero)
CASES += compared(
    relu_on,
    misfed(relu_on, "guided", "negative-grad-output", (0,), lambda g: np.maximum(g, 0)),
    mistake(relu_on, "leaks", "kink-and-bug", (0,), lambda x, g: np.where(x > 0, g, 0.01 * g)),
    relu_near,
    # Wrong only for the inputs between 1e-8 and 1e-7.
    mistake(relu_near, "dead_zone", "near-kink", (0,), lambda x, g: g * (x > 1e-6)),
)

for name, reduce in (("relu", lambda y: y), ("relu_sum", np.sum)):
    for slope in (0, 0.3, 1, 1.3, -0.1):
        sloped = layer(
            f"{name}_slope_{slope}",
            "kink",
            exactly([0, 1.5, -2, 0, 0.3]),
            lambda x, reduce=reduce: reduce(np.maximum(x, 0)),
            lambda x, g, slope=slope: g * np.where(x == 0, slope, x > 0),
        )
        CASES += [
            sloped if 0 <= slope <= 1 else altered(sloped, "", "invalid-subgradient", (0,), np.copy)
        ]

many = layer(
    "relu_among_many",
    "kink",
    lambda rng: (rng.integers(-1, 2, 40).astype(float),),
    lambda x: np.maximum(x, 0) @ np.resize([1, -1], 40),
    lambda x, g: g * np.where(x == 0, 1.3, x > 0) * np.resize([1, -1], 40),
)
CASES += [altered(many, "1.3", "invalid-subgradient", (0,), np.copy)]

flat = layer(
    "relu_only_zero", "kink", exactly([0.0]), lambda x: np.maximum(x, 0), lambda x, g: 0 * g
)
below = at(flat, "relu_just_below", "kink", exactly([-1e-13, -1e-9, 1, 2]))
CASES += [
    mistake(flat, "leaks", "flat-side", (0,), lambda x, g: g * np.where(x > 0, 1, 0.2)),
    mistake(below, "early", "flat-side", (0,), lambda x, g: g * (x > -1e-6)),
]

relu_beside_zero = layer(
    "relu_beside_zero",
    "near-kink",
    holding([-1e-9, 1e-9, -1e-7, 1e-7]),
    lambda x: np.maximum(x, 0),
    lambda x, g: g * (x > 0),
)
CASES += [
    relu_beside_zero,
    mistake(relu_beside_zero, "with_margin", "near-kink", (0,), lambda x, g: g * (x > -1e-8)),
]

dead = layer(
    "dead_units",
    "zero-gradient",
    normal((3, 4)),
    lambda x: np.maximum(x - 10, 0) ** 2,
    lambda x, g: 2 * g * np.maximum(x - 10, 0),
)
CASES += [dead, mistake(dead, "leaking", "wrong-mask", (0,), lambda x, g: 0.01 * g)]

leaky = layer(
    "leaky_at_zero",
    "kink",
    holding([0, 0]),
    lambda x: np.where(x > 0, x, 0.2 * x),
    lambda x, g: g * np.where(x == 0, 0.6, np.where(x > 0, 1, 0.2)),
)
CASES += [
    leaky,
    mistake(
        leaky,
        "both_masks",
        "invalid-subgradient",
        (0,),
        lambda x, g: g * ((x >= 0) + 0.2 * (x <= 0)),
    ),
    mistake(
        leaky,
        "neither_mask",
        "invalid-subgradient",
        (0,),
        lambda x, g: g * ((x > 0) + 0.2 * (x < 0)),
    ),
]

large_leaky = layer(
    "large_leaky_relu",
    "large",
    normal((1000, 1000)),
    lambda x: np.maximum(x, 0.1 * x),
    lambda x, g: np.where(x > 0, g, 0.1 * g),
)
CASES += compared(
    large_leaky, altered(large_leaky, "last_element", "sparse-error", (0,), zeroed((-1, -1)))
)

prelu = layer(
    "prelu_at_zero",
    "kink",
    lambda rng: (*on_zero(rng), rng.uniform(0.1, 0.4, 1)),
    lambda x, a: np.where(x > 0, x, a * x),
    lambda x, a, g: (np.where(x > 0, g, a * g), (g * np.minimum(x, 0)).sum().reshape(1)),
)
CASES += compared(prelu, altered(prelu, "slope_averaged", "kink-and-bug", (1,), lambda d: d / 24))


def abs_grad_by_division(x, g):
    with np.errstate(invalid="ignore"):
        return g * x / np.abs(x)


abs_on = layer("abs_at_zero", "kink", on_zero, np.abs, lambda x, g: g * np.sign(x))
CASES += compared(abs_on, mistake(abs_on, "divides", "nan", (0,), abs_grad_by_division))


def around_bounds(rng):
    """Rows on, within 1e-7 of, inside and outside the bounds -1 and 1."""
    on = np.resize([1.0, -1.0], 6)
    near = np.repeat([1.0, -1.0], 3) + signed(rng, 6, 1e-8, 1e-7)
    return (np.stack([on, near, signed(rng, 6, 0.1, 0.9), signed(rng, 6, 1.1, 2)]),)


clip = layer(
    "clip_at_bounds",
    "kink",
    around_bounds,
    lambda x: np.clip(x, -1, 1),
    lambda x, g: g * (np.abs(x) <= 1),
)
CASES += compared(
    clip, mistake(clip, "no_lower_bound", "kink-and-bug", (0,), lambda x, g: g * (x <= 1))
)

bound = layer("clip_below", "kink", exactly([1 + 1e-9, 0.5]), lambda x: np.minimum(x, 1), None)
CASES += [mistake(bound, "late", "flat-side", (0,), lambda x, g: g * (x < 1 + 1e-6))]

CASES += [
    layer(
        "clip_to_a_point",
        "tie",
        exactly([0, 1], [0, -1], [0, 2]),
        np.clip,
        lambda x, a, b, g: (
            g * (a <= x) * (x <= b),
            g * (x < a) * (a < b),
            g * (np.fmax(x, a) > b),
        ),
    )
]

relu6 = layer(
    "relu6_corners",
    "kink",
    exactly([-1, -1e-9, 0, 2, 6, 7]),
    lambda x: np.clip(x, 0, 6),
    lambda x, g: g * ((x >= 0) & (x < 6)),
)
CASES += [
    relu6,
    mistake(
        relu6,
        "steep_corner",
        "invalid-subgradient",
        (0,),
        lambda x, g: g * np.heaviside(x, 1.3) * (x < 6),
    ),
    mistake(relu6, "tolerant_mask", "flat-side", (0,), lambda x, g: g * ((x > -1e-6) & (x < 6))),
]


def pact_grad(x, a, g, both=False):
    return g * ((x > 0) & ((x <= a) if both else (x < a))), (g * (x >= a)).sum()


pact = layer(
    "pact",
    "tie",
    lambda rng: (np.r_[0, 1.5, 2.5, 0.7, rng.standard_normal(6)], np.array(1.5)),
    lambda x, a: np.minimum(np.maximum(x, 0), a),
    pact_grad,
)
CASES += [
    pact,
    slip(pact, "tie_counted_twice", (0, 1), pact_grad, "invalid-subgradient", both=True),
    altered(pact, "no_clip_gradient", "missing", (1,), lambda d: None),
]

swish = layer(
    "hard_swish_corners",
    "kink",
    exactly([-4, -3, -1, 0, 3, 5]),
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    lambda x, g: g * np.where(x < -3, 0, np.where(x > 3, 1, x / 3 + 0.5)),
)
CASES += [
    swish,
    mistake(swish, "gate_only", "missing-term", (0,), lambda x, g: g * np.clip(x + 3, 0, 6) / 6),
]


def hard_swish_grad(at_three):
    return lambda x, g: g * np.select([x <= -3, x < 3, x == 3], [0, x / 3 + 0.5, at_three], 1)


hard_swish = layer(
    "hard_swish",
    "kink",
    holding([-3, 3, 0, 4, -4]),
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    hard_swish_grad(1.0),
)
CASES += [
    hard_swish,
    mistake(hard_swish, "gap_between_masks", "invalid-subgradient", (0,), hard_swish_grad(0.0)),
    altered(hard_swish, "first_only", "wrong-mask", (0,), zeroed(np.s_[1:])),
]

soft_threshold_both_corners = layer(
    "soft_threshold_both_corners",
    "kink",
    exactly([-2, -0.5, 0, 0.2, 0.5, 1], 0.5),
    lambda x, t: np.sign(x) * relu(np.abs(x) - t),
    lambda x, t, g: (g * (np.abs(x) > t), -(g * np.sign(x) * (np.abs(x) > t)).sum()),
)
CASES += [
    soft_threshold_both_corners,
    mistake(
        soft_threshold_both_corners,
        "dead_zone_leaks",
        "flat-side",
        (0,),
        lambda x, t, g: (g, -(g * np.sign(x) * (np.abs(x) >= t)).sum()),
    ),
]


def shrink_grad(x, threshold, g, edge=(0, 0)):
    on, outside = np.abs(x) == threshold, np.abs(x) > threshold
    return g * (outside + edge[0] * on), -(g * np.sign(x) * (outside + edge[1] * on)).sum()


soft_threshold_one_corner = layer(
    "soft_threshold_one_corner",
    "kink",
    lambda rng: (*holding([0.5, 2, 0.1])(rng), np.array(0.5)),
    lambda x, t: np.sign(x) * np.maximum(np.abs(x) - t, 0),
    shrink_grad,
)
CASES += [
    soft_threshold_one_corner,
    altered(soft_threshold_one_corner, "frozen_threshold", "wrong-formula", (1,), lambda d: None),
]


def sparsemax_forward(x):
    return relu(x - ((np.cumsum(np.sort(x)[::-1]) - 1) / np.arange(1, len(x) + 1)).max())


def sparsemax_grad(x, g):
    support = sparsemax_forward(x) > 0
    return support * (g - g[support].mean())


sparsemax = layer(
    "sparsemax_on_threshold",
    "kink",
    exactly([1, 0.5, 0.25, 0.25, -1]),
    sparsemax_forward,
    sparsemax_grad,
)
CASES += [
    sparsemax,
    mistake(
        sparsemax,
        "mean_of_all",
        "wrong-formula",
        (0,),
        lambda x, g: (sparsemax_forward(x) > 0) * (g - g.mean()),
    ),
]

cancelling = layer(
    "stable_logistic_at_zero",
    "false-kink",
    holding([0, 0, 0]),
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda x, g: g / (1 + np.exp(-x)),
)
CASES += [
    cancelling,
    mistake(
        cancelling,
        "piece_by_piece",
        "false-kink",
        (0,),
        lambda x, g: g * ((x > 0) - np.sign(x) / (1 + np.exp(np.abs(x)))),
    ),
]
