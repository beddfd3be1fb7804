"""Maxima, minima, sorts and medians, at and away from ties."""

from dataclasses import replace

import numpy as np

from .case import Case
from .common import (
    altered,
    at,
    compared,
    exactly,
    given,
    layer,
    misfed,
    mistake,
    normal,
    slip,
    spaced,
)
from .maths import ranks

CASES: list[Case] = []


def tied_pair(rng):
    a, b = rng.standard_normal((2, 3, 4))
    b[0] = a[0]
    return a, b


maximum = layer(
    "maximum", "tie", tied_pair, np.maximum, lambda a, b, g: (g * (a >= b), g * (a < b))
)
maximum_zeros = at(maximum, "maximum_zeros", "tie", exactly([0, 1, 0], [0, 2, -1]))
CASES += [maximum, maximum_zeros]
for case in (maximum, maximum_zeros):
    CASES += [
        mistake(
            case,
            "both",
            "invalid-subgradient",
            (0, 1),
            lambda a, b, g: (g * (a >= b), g * (a <= b)),
        ),
        mistake(
            case,
            "neither",
            "invalid-subgradient",
            (0, 1),
            lambda a, b, g: (g * (a > b), g * (a < b)),
        ),
    ]
large = at(maximum, "maximum_large", "tie", lambda rng: (rng.standard_normal(6000),) * 2)
CASES += [
    mistake(
        large, "both", "invalid-subgradient", (0, 1), lambda a, b, g: (g * (a >= b), g * (a <= b))
    )
]

doubled = layer(
    "maximum_of_double",
    "tie",
    exactly([2, 1, 3], [1, 5, 1]),
    lambda a, b: np.maximum(a, 2 * b),
    lambda a, b, g: (g * (a >= 2 * b), 2 * g * (a < 2 * b)),
)
CASES += [
    doubled,
    mistake(
        doubled,
        "both",
        "invalid-subgradient",
        (0, 1),
        lambda a, b, g: (g * (a >= 2 * b), 2 * g * (a <= 2 * b)),
    ),
]

twins = layer(
    "twin_critics_equal",
    "ties",
    lambda rng: tuple(np.tile(rng.standard_normal(5), (2, 1))),
    lambda a, b: np.minimum(a, b),
    lambda a, b, g: (g * (a <= b), g * (a > b)),
)
CASES += [
    twins,
    mistake(
        twins, "both", "invalid-subgradient", (0, 1), lambda a, b, g: (g * (a <= b), g * (a >= b))
    ),
    mistake(twins, "neither", "tie-dropped", (0, 1), lambda a, b, g: (g * (a < b), g * (a > b))),
]


def partly_equal(rng):
    a, b = rng.standard_normal((2, 10))
    return a, np.where(np.arange(10) % 3 == 0, a, b)


def smaller_grad(to_first, to_second):
    return lambda a, b, g: (
        g * np.where(a == b, to_first, a < b),
        g * np.where(a == b, to_second, b < a),
    )


smaller = layer(
    "twin_critics_partly_equal",
    "tie",
    partly_equal,
    lambda a, b: np.minimum(a, b),
    smaller_grad(0.3, 0.7),
)
CASES += [
    smaller,
    mistake(smaller, "both_whole", "invalid-subgradient", (0, 1), smaller_grad(1, 1)),
    mistake(smaller, "neither", "invalid-subgradient", (0, 1), smaller_grad(0, 0)),
]


def tied(rng):
    """Rows whose maximum occurs one, two, three and four times."""
    x = spaced(rng, (4, 6))
    x = np.where(np.tri(4, 6, dtype=bool), x.max(-1, keepdims=True) + 0.5, x)
    return (rng.permuted(x, axis=-1),)


def is_max(x):
    return x == x.max(-1, keepdims=True)


def scatter(x, index, g):
    d = np.zeros_like(x)
    np.put_along_axis(d, index, g, -1)
    return d


max_shared = layer(
    "max_ties_shared",
    "kink",
    tied,
    lambda x: x.max(-1),
    lambda x, g: g[:, None] * is_max(x) / is_max(x).sum(-1, keepdims=True),
)
max_first = replace(
    max_shared,
    name="max_ties_first",
    backward=lambda xs, gs: (scatter(xs[0], xs[0].argmax(-1)[:, None], gs[0][:, None]),),
)
CASES += compared(
    max_shared,
    # Raising all tied elements together raises the maximum at rate 1: shares must sum to 1.
    mistake(
        max_shared, "all_full", "invalid-subgradient", (0,), lambda x, g: g[:, None] * is_max(x)
    ),
    max_first,
    mistake(
        max_first,
        "strict",
        "invalid-subgradient",
        (0,),
        lambda x, g: g[:, None] * (x > np.sort(x)[:, [-2]]),
    ),
)


def pool_grad(x, g, share=True):
    top = x == x.max(1, keepdims=True)
    return g[:, None] * top / (top.sum(1, keepdims=True) if share else 1)


max_pool_of_zeros = layer(
    "max_pool_of_zeros",
    "ties",
    exactly([[0, 0, 0], [1, 3, 3], [2, -1, 0]]),
    lambda x: x.max(1),
    pool_grad,
)
CASES += [
    max_pool_of_zeros,
    mistake(
        max_pool_of_zeros,
        "unshared",
        "invalid-subgradient",
        (0,),
        lambda x, g: pool_grad(x, g, False),
    ),
]


def flat_windows(rng):
    x = rng.integers(0, 4, (5, 4)) / 3
    x[0] = 1
    return (x,)


pool_of_pixels = layer("pool_of_pixels", "tie", flat_windows, lambda x: x.max(1), pool_grad)
CASES += [
    pool_of_pixels,
    mistake(
        pool_of_pixels, "unshared", "invalid-subgradient", (0,), lambda x, g: pool_grad(x, g, False)
    ),
]


def segment_max_forward(x, ids):
    return np.array([x[ids == i].max() for i in range(3)])


def segment_max_grad(x, ids, g, share=True):
    hit = x == segment_max_forward(x, ids)[ids]
    return g[ids] * hit / (np.bincount(ids, hit)[ids] if share else 1), None


segment = layer(
    "segment_max",
    "tie",
    lambda rng: (np.repeat(rng.standard_normal(6), 2), np.arange(12) // 4),
    segment_max_forward,
    segment_max_grad,
)
CASES += [
    segment,
    slip(segment, "unshared", (0,), segment_max_grad, "invalid-subgradient", share=False),
    given(segment, np.float16),
    slip(
        given(segment, np.float16),
        "unshared",
        (0,),
        segment_max_grad,
        "invalid-subgradient",
        share=False,
    ),
]

CASES += [
    layer(
        "relu_of_tied_minimum",  # backward takes the side on which all five elements rise
        "tie",
        exactly([0, 0, 0, 0, 0]),
        lambda x: np.maximum(x.min(), 0),
        lambda x, g: g * (x.min() >= 0) * (np.arange(x.size) == x.argmin()),
    )
]


def nearly_tied(rng):
    """Pairs of values between 1e-8 and 1e-7 apart."""
    x = spaced(rng, (3, 3))
    return (rng.permuted(np.hstack([x, x + rng.uniform(1e-8, 1e-7, x.shape)]), axis=-1),)


def top_indices(x):
    return np.argsort(-x, -1)[:, :3]


sort = layer(
    "sort",
    "plain",
    lambda rng: (spaced(rng, (4, 7)),),
    np.sort,
    lambda x, g: scatter(x, x.argsort(-1), g),
)
sort_near = at(sort, "sort_near_ties", "near-kink", nearly_tied)
top_k = layer(
    "top_k",
    "integer-output",
    sort.inputs,
    lambda x: (np.take_along_axis(x, top_indices(x), -1), top_indices(x)),
    lambda x, g, _: scatter(x, top_indices(x), g),
)
CASES += compared(
    sort,
    mistake(
        sort, "gathers", "wrong-index", (0,), lambda x, g: np.take_along_axis(g, x.argsort(-1), -1)
    ),
    sort_near,
    top_k,
    misfed(top_k, "reversed", "wrong-index", (0,), np.fliplr),
)


def few_values(shape):
    return lambda rng: (rng.integers(-1, 2, shape).astype(float),)


def half_zeros(rng):
    return (rng.standard_normal((3, 7)) * (rng.random((3, 7)) < 0.5),)


tied_sort = layer(
    "sort_three_values",
    "tie",
    few_values((3, 9)),
    np.sort,
    lambda x, g: scatter(x, x.argsort(-1), g),
)
CASES += [
    tied_sort,
    mistake(
        tied_sort, "gathers", "index", (0,), lambda x, g: np.take_along_axis(g, x.argsort(), -1)
    ),
    at(tied_sort, "sort_tiny", "tie", normal((3, 9), scale=1e-20)),
    at(tied_sort, "sort_half_zeros", "tie", half_zeros),
]

order = layer(
    "sort_of_ratings",
    "ties",
    exactly([3, 1, 3, 5, 1, 3, 2]),
    lambda x: np.sort(x),
    lambda x, g: g[ranks(x)],
)
CASES += [
    order,
    mistake(
        order, "not_inverted", "wrong-formula", (0,), lambda x, g: g[np.argsort(x, kind="stable")]
    ),
]


def sorted_grad(x, g, inverse=True):
    order = np.argsort(x, kind="stable")
    return g[np.argsort(order) if inverse else order]


ranked = layer(
    "sorted_ratings",
    "tie",
    lambda rng: (np.array([3.0, 1, 5, 3, 1, 4, 3, 2]) * rng.uniform(1, 2),),
    lambda x: np.sort(x),
    sorted_grad,
)
CASES += [
    ranked,
    mistake(ranked, "not_inverted", "wrong-index", (0,), lambda x, g: sorted_grad(x, g, False)),
]

for length in (5, 41):
    median = layer(
        f"median_{length}",
        "tie",
        few_values((2, length)),
        lambda x: np.median(x, -1),
        lambda x, g: scatter(x, x.argsort(-1)[:, [x.shape[1] // 2]], g[:, None]),
    )
    CASES += [median, altered(median, "doubled", "tie", (0,), lambda d: 2 * d)]

tied_median = layer(
    "tied_median",
    "tie",
    lambda rng: (rng.permutation([-2.0, -1, 0.5, 0.5, 0.5, 1, 3]),),
    lambda x: np.median(x),
    lambda x, g: g * (x == np.median(x)) / (x == np.median(x)).sum(),
)
CASES += [
    tied_median,
    mistake(tied_median, "unshared", "wrong-share", (0,), lambda x, g: g * (x == np.median(x))),
]
