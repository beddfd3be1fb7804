"""Layers exactly on their kinks and ties."""

import numpy as np

from tests.gradient_cases.common import altered, layer, mistake, normal, zeroed


def holding(values, shape=(12,)):
    """Normal values, the first few of them replaced by ``values``."""

    def draw(rng):
        x = rng.standard_normal(shape)
        x.flat[: len(values)] = values
        return (x,)

    return draw


def partly_equal(rng):
    a, b = rng.standard_normal((2, 10))
    return a, np.where(np.arange(10) % 3 == 0, a, b)


def smaller_grad(to_first, to_second):
    return lambda a, b, g: (
        g * np.where(a == b, to_first, a < b),
        g * np.where(a == b, to_second, b < a),
    )


def hard_swish_grad(at_three):
    return lambda x, g: g * np.select([x <= -3, x < 3, x == 3], [0, x / 3 + 0.5, at_three], 1)


def pool_grad(x, g, share=True):
    hit = x == x.max(1, keepdims=True)
    return g[:, None] * hit / (hit.sum(1, keepdims=True) if share else 1)


def flat_windows(rng):
    x = rng.integers(0, 4, (5, 4)) / 3
    x[0] = 1
    return (x,)


def variation_grad(x, g, at_zero=0.0):
    step = np.diff(x)
    s = np.where(step == 0, at_zero, np.sign(step))
    return -g * np.diff(np.pad(s, 1))


def sorted_grad(x, g, inverse=True):
    order = np.argsort(x, kind="stable")
    return g[np.argsort(order) if inverse else order]


def group_grad(w, g, guard=1e-300):
    return g * w / (np.sqrt((w * w).sum(1, keepdims=True)) + guard)


def integer_network(rng):
    x, w = rng.integers(-2, 3, (4, 3)), rng.integers(-2, 3, (3, 5))
    x[0], w[:, 0] = (1, 1, 2), (1, 1, -1)
    x[1] = 2, 1, 1
    return 1.0 * x, 1.0 * w, rng.choice([-2.0, -1.0, 1.0, 2.0], (5, 2))


def network_grad(x, w, v, g, masked=True):
    d = g @ v.T * ((x @ w > 0) if masked else 1)
    return d @ w.T, x.T @ d, np.maximum(x @ w, 0).T @ g


def shrink_grad(x, threshold, g, edge=(0, 0)):
    on, outside = np.abs(x) == threshold, np.abs(x) > threshold
    return g * (outside + edge[0] * on), -(g * np.sign(x) * (outside + edge[1] * on)).sum()


def policy_grad(ratio, advantage, g, by_sign=True):
    inside = (ratio >= 0.8) & (ratio <= 1.2)
    clipped = np.clip(ratio, 0.8, 1.2)
    free = ratio * advantage <= clipped * advantage
    return g * advantage * (free if by_sign else inside), g * np.where(free, ratio, clipped)


def sample_grad(table, position, g, reach=1):
    cell = np.floor(position).astype(int)
    weights = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(8)))
    return (
        g @ weights,
        g * (table[cell + reach] - table[cell]),
    )


smaller = layer(
    "unseen_twin_critics",
    "tie",
    partly_equal,
    lambda a, b: np.minimum(a, b),
    smaller_grad(0.3, 0.7),
)
hard_swish = layer(
    "unseen_hard_swish",
    "kink",
    holding([-3, 3, 0, 4, -4]),
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    hard_swish_grad(1.0),
)
leaky = layer(
    "unseen_leaky_at_zero",
    "kink",
    holding([0, 0]),
    lambda x: np.where(x > 0, x, 0.2 * x),
    lambda x, g: g * np.where(x == 0, 0.6, np.where(x > 0, 1, 0.2)),
)
pool = layer("unseen_pool_of_pixels", "tie", flat_windows, lambda x: x.max(1), pool_grad)
variation = layer(
    "unseen_total_variation",
    "tie",
    lambda rng: (np.repeat(rng.standard_normal(4), 3),),
    lambda x: np.abs(np.diff(x)).sum(),
    variation_grad,
)
ranked = layer(
    "unseen_sorted_ratings",
    "tie",
    lambda rng: (np.array([3.0, 1, 5, 3, 1, 4, 3, 2]) * rng.uniform(1, 2),),
    lambda x: np.sort(x),
    sorted_grad,
)
group_lasso = layer(
    "unseen_group_lasso",
    "kink",
    holding([0, 0, 0], (4, 3)),
    lambda w: np.sqrt((w * w).sum(1)).sum(),
    group_grad,
)
network = layer(
    "unseen_integer_network",
    "kink",
    integer_network,
    lambda x, w, v: np.maximum(x @ w, 0) @ v,
    network_grad,
)
shrink = layer(
    "unseen_soft_threshold",
    "kink",
    lambda rng: (*holding([0.5, 2, 0.1])(rng), np.array(0.5)),
    lambda x, t: np.sign(x) * np.maximum(np.abs(x) - t, 0),
    shrink_grad,
)
policy = layer(
    "unseen_clipped_policy",
    "kink",
    lambda rng: (
        np.array([1, 1, 0.8, 1.2, 0.5, 0.5, 1.5, 1.5]),
        rng.uniform(0.5, 2, 8) * np.resize([-1, 1], 8),
    ),
    lambda r, a: np.minimum(r * a, np.clip(r, 0.8, 1.2) * a),
    policy_grad,
)
sample = layer(
    "unseen_sampling_on_grid",
    "kink",
    lambda rng: (np.cumsum(rng.uniform(1, 1.5, 8)), np.array([1, 2, 3.4, 5, 0.7])),
    lambda table, p: np.maximum(0, 1 - np.abs(p[:, None] - np.arange(8))) @ table,
    sample_grad,
)
pinball = layer(
    "unseen_pinball",
    "kink",
    holding([0, 0, 0]),
    lambda r: np.maximum(0.9 * r, -0.1 * r).mean(),
    lambda r, g: g * (0.9 - (r < 0)) / r.size,
)
near_zero = layer(
    "unseen_relu_beside_zero",
    "near-kink",
    holding([-1e-9, 1e-9, -1e-7, 1e-7]),
    lambda x: np.maximum(x, 0),
    lambda x, g: g * (x > 0),
)
median = layer(
    "unseen_tied_median",
    "tie",
    lambda rng: (rng.permutation([-2.0, -1, 0.5, 0.5, 0.5, 1, 3]),),
    lambda x: np.median(x),
    lambda x, g: g * (x == np.median(x)) / (x == np.median(x)).sum(),
)
cancelling = layer(
    "unseen_stable_logistic_at_zero",
    "false-kink",
    holding([0, 0, 0]),
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda x, g: g / (1 + np.exp(-x)),
)
dead = layer(
    "unseen_dead_units",
    "zero-gradient",
    normal((3, 4)),
    lambda x: np.maximum(x - 10, 0) ** 2,
    lambda x, g: 2 * g * np.maximum(x - 10, 0),
)

RIGHT = [
    smaller,
    hard_swish,
    leaky,
    pool,
    variation,
    ranked,
    group_lasso,
    network,
    shrink,
    policy,
    sample,
    pinball,
    near_zero,
    median,
    cancelling,
    dead,
]

WRONG = [
    mistake(smaller, "both_whole", "invalid-subgradient", (0, 1), smaller_grad(1, 1)),
    mistake(smaller, "neither", "invalid-subgradient", (0, 1), smaller_grad(0, 0)),
    mistake(hard_swish, "gap_between_masks", "invalid-subgradient", (0,), hard_swish_grad(0.0)),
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
    mistake(pool, "unshared", "invalid-subgradient", (0,), lambda x, g: pool_grad(x, g, False)),
    altered(variation, "negated", "wrong-formula", (0,), np.negative),
    mistake(ranked, "not_inverted", "wrong-index", (0,), lambda x, g: sorted_grad(x, g, False)),
    mistake(group_lasso, "unguarded", "nan", (0,), lambda w, g: group_grad(w, g, 0)),
    mistake(network, "unmasked", "missing-term", (0, 1), lambda *a: network_grad(*a, False)),
    altered(shrink, "frozen_threshold", "wrong-formula", (1,), lambda d: None),
    mistake(policy, "masked_on_both_sides", "wrong-mask", (0,), lambda *a: policy_grad(*a, False)),
    altered(sample, "normalised_coordinates", "wrong-formula", (1,), lambda d: 3.5 * d),
    mistake(
        pinball,
        "sign_at_zero",
        "invalid-subgradient",
        (0,),
        lambda r, g: g * np.where(r == 0, -0.9, 0.9 - (r < 0)) / r.size,
    ),
    mistake(near_zero, "with_margin", "near-kink", (0,), lambda x, g: g * (x > -1e-8)),
    mistake(median, "unshared", "wrong-share", (0,), lambda x, g: g * (x == np.median(x))),
    mistake(
        cancelling,
        "piece_by_piece",
        "false-kink",
        (0,),
        lambda x, g: g * ((x > 0) - np.sign(x) / (1 + np.exp(np.abs(x)))),
    ),
    mistake(dead, "leaking", "wrong-mask", (0,), lambda x, g: 0.01 * g),
    altered(hard_swish, "first_only", "wrong-mask", (0,), zeroed(np.s_[1:])),
]
