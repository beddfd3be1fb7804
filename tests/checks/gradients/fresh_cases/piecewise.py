"""Sampling, pooling, segments and quantisers."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    layer,
    zeroed,
)

from .variants import given, inside, moved, slip


def cell(table, x):
    low = np.clip(np.floor(x), 0, len(table) - 2).astype(int)
    return low, np.clip(x, 0, len(table) - 1) - low.astype(x.dtype)


def sample_forward(table, x):
    low, f = cell(table, x)
    return table[low] * (1 - f) + table[low + 1] * f


def sample_grad(table, x, g, accumulate=True, border=True):
    low, f = cell(table, x)
    d, index, shares = np.zeros_like(table), np.r_[low, low + 1], np.r_[g * (1 - f), g * f]
    if accumulate:
        np.add.at(d, index, shares)
    else:
        d[index] += shares
    within = (x >= 0) & (x <= len(table) - 1) if border else 1
    return d, g * (table[low + 1] - table[low]) * within


def segment_max_forward(x, ids):
    return np.array([x[ids == i].max() for i in range(3)])


def segment_max_grad(x, ids, g, share=True):
    hit = x == segment_max_forward(x, ids)[ids]
    return g[ids] * hit / (np.bincount(ids, hit)[ids] if share else 1), None


def gather_grad(x, ids, g, accumulate=True):
    d = np.zeros_like(x)
    if accumulate:
        np.add.at(d, ids, g)
    else:
        d[ids] = g
    return d, None


def gem_forward(x, p):
    return (x**p).mean(-1) ** (1 / p)


def gem_grad(x, p, g, guard=1e-300):
    y, m = gem_forward(x, p), (x**p).mean(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = (x**p * np.log(np.maximum(x, guard))).mean(-1)
    return (g * y / m)[:, None] * x ** (p - 1) / x.shape[-1], (
        g * y * (logs / m - np.log(y)) / p
    ).sum()


def dequantise_grad(x, step, g, through=0):
    return through * g, (g * np.round(x / step)).sum()


def pact_grad(x, a, g, both=False):
    return g * ((x > 0) & ((x <= a) if both else (x < a))), (g * (x >= a)).sum()


def variation_grad(x, g, closing=1):
    s = g * np.sign(np.diff(x))
    return np.r_[0, s] - np.r_[s[:-1], closing * s[-1], 0]


sample = layer(
    "linear_sampler",
    "plain",
    lambda rng: (rng.standard_normal(5), np.r_[-0.7, rng.uniform(0, 4, 9), 4.6]),
    sample_forward,
    sample_grad,
)
on_grid = moved(sample, "on_grid", lambda t, x: (t, np.arange(5.0)))
segment = layer(
    "segment_max",
    "tie",
    lambda rng: (np.repeat(rng.standard_normal(6), 2), np.arange(12) // 4),
    segment_max_forward,
    segment_max_grad,
)
gather = layer(
    "codebook_lookup",
    "integer-input",
    lambda rng: (rng.standard_normal((4, 3)), rng.integers(0, 4, 9)),
    lambda x, ids: x[ids],
    gather_grad,
)
gem = layer(
    "gem_pooling",
    "plain",
    lambda rng: (rng.uniform(0.1, 2, (3, 6)), np.array(2.5)),
    gem_forward,
    gem_grad,
)
gem_zero = moved(gem, "zeros", lambda x, p: (zeroed(np.s_[:, ::3])(x), p))
quantiser = layer(
    "quantiser_exact",
    "staircase",
    lambda rng: (rng.standard_normal(12), np.array(0.25)),
    lambda x, s: s * np.round(x / s),
    dequantise_grad,
)
pact = layer(
    "pact",
    "tie",
    lambda rng: (np.r_[0, 1.5, 2.5, 0.7, rng.standard_normal(6)], np.array(1.5)),
    lambda x, a: np.minimum(np.maximum(x, 0), a),
    pact_grad,
)
variation = layer(
    "total_variation",
    "tie",
    lambda rng: (np.r_[np.repeat(rng.standard_normal(3), 3), 5],),
    lambda x: np.abs(np.diff(x)).sum(),
    variation_grad,
)

RIGHT = [
    sample,
    on_grid,
    given(sample, np.float16),
    inside(sample, np.float32),
    segment,
    given(segment, np.float16),
    gather,
    moved(gather, "no_ids", lambda x, ids: (x, ids[:0])),
    gem,
    gem_zero,
    quantiser,
    given(quantiser, np.float32),
    pact,
    variation,
]

WRONG = [
    slip(sample, "overwrites", (0,), sample_grad, accumulate=False),
    slip(sample, "no_border", (1,), sample_grad, border=False),
    slip(given(sample, np.float16), "no_border", (1,), sample_grad, border=False),
    altered(inside(sample, np.float32), "grid_units", "scale", (1,), lambda d: 2 * d),
    altered(on_grid, "grid_units", "slip", (1,), lambda d: 2 * d),
    slip(segment, "unshared", (0,), segment_max_grad, "invalid-subgradient", share=False),
    slip(
        given(segment, np.float16),
        "unshared",
        (0,),
        segment_max_grad,
        "invalid-subgradient",
        share=False,
    ),
    slip(gather, "overwrites", (0,), gather_grad, "overwrite-not-accumulate", accumulate=False),
    slip(gem_zero, "log_of_zero", (1,), gem_grad, "nan", guard=0),
    altered(gem_zero, "sum_not_mean", "scale", (0,), lambda d: 6 * d),
    altered(gem, "slightly_off", "scale", (1,), lambda d: d * (1 + 3e-5)),
    slip(quantiser, "straight_through", (0,), dequantise_grad, through=1),
    slip(pact, "tie_counted_twice", (0, 1), pact_grad, "invalid-subgradient", both=True),
    altered(pact, "no_clip_gradient", "missing", (1,), lambda d: None),
    slip(variation, "border", (0,), variation_grad, closing=0),
]
