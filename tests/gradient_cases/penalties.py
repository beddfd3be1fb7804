"""Losses and penalties with kinks: hinges, absolute values and norms at zero."""

import numpy as np

from .case import Case
from .common import (
    altered,
    compared,
    exactly,
    holding,
    integers,
    layer,
    mistake,
    moved,
    normal,
    signed,
    slip,
    zeroed,
)
from .maths import length, ranks, single

CASES: list[Case] = []


def residuals(rng):
    """Rows inside, outside and within 1e-7 of the joins, where the curvature jumps."""
    spans = (0.1, 0.9), (1.5, 3), (1 - 1e-7, 1 + 1e-7)
    return (np.stack([signed(rng, 6, *span) for span in spans]),)


def huber_forward(r):
    return np.where(np.abs(r) <= 1, r * r / 2, np.abs(r) - 0.5).sum()


huber = layer(
    "huber_near_joins", "near-kink", residuals, huber_forward, lambda r, g: g * np.clip(r, -1, 1)
)
CASES += compared(huber, mistake(huber, "unclipped", "missing-term", (0,), lambda r, g: g * r))

pinball = layer(
    "pinball",
    "kink",
    holding([0, 0, 0]),
    lambda r: np.maximum(0.9 * r, -0.1 * r).mean(),
    lambda r, g: g * (0.9 - (r < 0)) / r.size,
)
CASES += [
    pinball,
    mistake(
        pinball,
        "sign_at_zero",
        "invalid-subgradient",
        (0,),
        lambda r, g: g * np.where(r == 0, -0.9, 0.9 - (r < 0)) / r.size,
    ),
]


def triplet_forward(a, p, n):
    return np.maximum(((a - p) ** 2 - (a - n) ** 2).sum(-1) + 1, 0)


def triplet_grad(a, p, n, g, hinge=True):
    h = 2 * (g * (triplet_forward(a, p, n) > 0 if hinge else 1))[:, None]
    return h * (n - p), h * (p - a), h * (a - n)


triplet = layer(
    "triplet", "plain", normal((16, 3), (16, 3), (16, 3)), triplet_forward, triplet_grad
)
on_margin = moved(triplet, "on_margin", lambda a, p, n: (0 * a[:3], 0 * p[:3], np.eye(3)))
CASES += [
    triplet,
    slip(triplet, "no_hinge", (0, 1, 2), triplet_grad, hinge=False),
    on_margin,
    mistake(
        on_margin,
        "pulls_negative",
        "slip",
        (2,),
        lambda a, p, n, g: (0 * a, 0 * p, 2 * g[:, None] * (n - a)),
    ),
]


def surrogate_grad(ratio, advantage, g):
    clipped = np.clip(ratio, 0.8, 1.2)
    plain = ratio * advantage <= clipped * advantage
    return g * advantage * plain, g * np.where(plain, ratio, clipped)


clipped_policy_objective = layer(
    "clipped_policy_objective",
    "ties",
    exactly([1, 1, 1.2, 0.8, 1.5, 0.5, 1.5], [1, -2, 1, -1, 2, 3, 0]),
    lambda r, a: np.minimum(r * a, np.clip(r, 0.8, 1.2) * a),
    surrogate_grad,
)
CASES += [
    clipped_policy_objective,
    mistake(
        clipped_policy_objective,
        "unclipped",
        "missing-term",
        (0,),
        lambda r, a, g: (g * a, surrogate_grad(r, a, g)[1]),
    ),
]


def policy_grad(ratio, advantage, g, by_sign=True):
    inside = (ratio >= 0.8) & (ratio <= 1.2)
    clipped = np.clip(ratio, 0.8, 1.2)
    free = ratio * advantage <= clipped * advantage
    return g * advantage * (free if by_sign else inside), g * np.where(free, ratio, clipped)


clipped_policy_on_bounds = layer(
    "clipped_policy_on_bounds",
    "kink",
    lambda rng: (
        np.array([1, 1, 0.8, 1.2, 0.5, 0.5, 1.5, 1.5]),
        rng.uniform(0.5, 2, 8) * np.resize([-1, 1], 8),
    ),
    lambda r, a: np.minimum(r * a, np.clip(r, 0.8, 1.2) * a),
    policy_grad,
)
CASES += [
    clipped_policy_on_bounds,
    mistake(
        clipped_policy_on_bounds,
        "masked_on_both_sides",
        "wrong-mask",
        (0,),
        lambda *a: policy_grad(*a, False),
    ),
]

for size in (30, 3000):
    for name, cast in (("float64", np.asarray), ("float32", single)):
        kinky = layer(
            f"abs_sum_{size}_{name}",
            "many-kinks",
            normal((size,), (size,)),
            lambda x, t, cast=cast: np.abs(cast(x) - cast(t)).sum(),
            lambda x, t, g: (g * np.sign(x - t), -g * np.sign(x - t)),
        )
        CASES += [kinky, altered(kinky, "off", "many-kinks", (1,), lambda d: 1.05 * d)]


def wasserstein_grad(a, b, g):
    s = g * np.sign(np.sort(a) - np.sort(b))
    return s[ranks(a)], -s[ranks(b)]


wasserstein = layer(
    "wasserstein_of_counts",
    "ties",
    integers(7, 7),
    lambda a, b: np.abs(np.sort(a) - np.sort(b)).sum(),
    wasserstein_grad,
)
CASES += [wasserstein]


def total_variation_last_step_grad(x, g, closing=1):
    s = g * np.sign(np.diff(x))
    return np.r_[0, s] - np.r_[s[:-1], closing * s[-1], 0]


total_variation_last_step = layer(
    "total_variation_last_step",
    "tie",
    lambda rng: (np.r_[np.repeat(rng.standard_normal(3), 3), 5],),
    lambda x: np.abs(np.diff(x)).sum(),
    total_variation_last_step_grad,
)
CASES += [
    total_variation_last_step,
    slip(total_variation_last_step, "border", (0,), total_variation_last_step_grad, closing=0),
]


def total_variation_plateaus_grad(x, g, at_zero=0.0):
    step = np.diff(x)
    s = np.where(step == 0, at_zero, np.sign(step))
    return -g * np.diff(np.pad(s, 1))


total_variation_plateaus = layer(
    "total_variation_plateaus",
    "tie",
    lambda rng: (np.repeat(rng.standard_normal(4), 3),),
    lambda x: np.abs(np.diff(x)).sum(),
    total_variation_plateaus_grad,
)
CASES += [
    total_variation_plateaus,
    altered(total_variation_plateaus, "negated", "wrong-formula", (0,), np.negative),
]

CASES += [
    layer(
        "norm_at_zero",
        "kink",
        exactly([[0, 0, 0], [1, 2, 2]]),
        lambda x: np.linalg.norm(x, axis=1),
        lambda x, g: g[:, None] * x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300),
    )
]


def lasso_grad(x, g, guard=1e-300):
    with np.errstate(invalid="ignore"):
        return g * x / np.maximum(length(x), guard)


group_lasso_per_row = layer(
    "group_lasso_per_row",
    "kink",
    lambda rng: (zeroed(2)(rng.standard_normal((4, 3))),),
    length,
    lasso_grad,
)
CASES += [
    group_lasso_per_row,
    slip(group_lasso_per_row, "unguarded", (0,), lasso_grad, "nan", guard=0),
    mistake(
        group_lasso_per_row,
        "ones_at_zero",
        "invalid-subgradient",
        (0,),
        lambda x, g: lasso_grad(x, g) + g * (length(x) == 0),
    ),
]

group_lasso_at_zero = layer(
    "group_lasso_at_zero",
    "kink",
    exactly([[0, 0, 0], [1, -2, 2]]),
    lambda x: np.linalg.norm(x, axis=1),
    lambda x, g: g[:, None] * x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12),
)
CASES += [
    group_lasso_at_zero,
    mistake(
        group_lasso_at_zero,
        "ones_at_zero",
        "invalid-subgradient",
        (0,),
        lambda x, g: (
            g[:, None]
            * np.where(
                x.any(1)[:, None],
                x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12),
                1,
            )
        ),
    ),
]


def group_grad(w, g, guard=1e-300):
    return g * w / (np.sqrt((w * w).sum(1, keepdims=True)) + guard)


group_lasso = layer(
    "group_lasso_summed",
    "kink",
    holding([0, 0, 0], (4, 3)),
    lambda w: np.sqrt((w * w).sum(1)).sum(),
    group_grad,
)
CASES += [
    group_lasso,
    mistake(group_lasso, "unguarded", "nan", (0,), lambda w, g: group_grad(w, g, 0)),
]


def deviation_grad(x, g):
    s = x.std(1, keepdims=True)
    return g[:, None] * (x - x.mean(1, keepdims=True)) / np.where(s > 0, s, 1) / x.shape[1]


deviation = layer(
    "deviation_of_constant_row",
    "kink",
    exactly([[2, 2, 2, 2], [1, 0, 3, 5]]),
    lambda x: x.std(1),
    deviation_grad,
)
CASES += [deviation, altered(deviation, "bessel", "scale", (0,), lambda d: d * 4 / 3)]
