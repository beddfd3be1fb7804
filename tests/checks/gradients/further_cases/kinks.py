"""Ties, zeros, staircases and the edges of domains."""

import numpy as np

from tests.gradient_cases.common import altered, at, layer, mistake, normal


def given(*values):
    return lambda rng: tuple(np.array(v, float) for v in values)


def integers(*shapes):
    return lambda rng: tuple(rng.integers(-2, 3, s).astype(float) for s in shapes)


def relu(x):
    return np.maximum(x, 0)


def network_grad(x, w, v, u, g, at_zero=0.0):
    a = x @ w
    b = relu(a) @ v
    db = g @ u.T * np.heaviside(b, at_zero)
    da = db @ v.T * np.heaviside(a, at_zero)
    return da @ w.T, x.T @ da, relu(a).T @ db, relu(b).T @ g


def network_forward(x, w, v, u):
    return relu(relu(x @ w) @ v) @ u


def convex_network(rng):
    """Without negative middle weights, any slope in [0, 1] chains to a valid subgradient."""
    x, w, v, u = integers((3, 3), (3, 4), (4, 4), (4, 2))(rng)
    return x, w, np.abs(v), u


def pool_grad(x, g, share=True):
    top = x == x.max(1, keepdims=True)
    return g[:, None] * top / (top.sum(1, keepdims=True) if share else 1)


def sparsemax_forward(x):
    return relu(x - ((np.cumsum(np.sort(x)[::-1]) - 1) / np.arange(1, len(x) + 1)).max())


def sparsemax_grad(x, g):
    support = sparsemax_forward(x) > 0
    return support * (g - g[support].mean())


def distances(x):
    return np.sqrt(((x[:, None] - x) ** 2).sum(-1))


def distances_grad(x, g, guard=1.0):
    d = distances(x)
    return (((g + g.T) / np.where(d > 0, d, guard))[..., None] * (x[:, None] - x)).sum(1)


def overlap_grad(a, b, g, tie=0.5):
    g = g * (np.minimum(a[1], b[1]) > np.maximum(a[0], b[0]))
    return tuple(
        np.stack([-g * np.heaviside(p[0] - q[0], tie), g * np.heaviside(q[1] - p[1], tie)])
        for p, q in ((a, b), (b, a))
    )


def lookup_forward(table, t):
    i = np.floor(t).astype(int)
    return table[i] + (t - i) * (table[i + 1] - table[i])


def lookup_grad(table, t, g):
    i = np.floor(t).astype(int)
    d = np.zeros_like(table)
    np.add.at(d, i, g * (1 - t + i))
    np.add.at(d, i + 1, g * (t - i))
    return d, g * (table[i + 1] - table[i])


def surrogate_grad(ratio, advantage, g):
    clipped = np.clip(ratio, 0.8, 1.2)
    plain = ratio * advantage <= clipped * advantage
    return g * advantage * plain, g * np.where(plain, ratio, clipped)


def ranks(x):
    return np.argsort(np.argsort(x, kind="stable"))


def deviation_grad(x, g):
    s = x.std(1, keepdims=True)
    return g[:, None] * (x - x.mean(1, keepdims=True)) / np.where(s > 0, s, 1) / x.shape[1]


def wasserstein_grad(a, b, g):
    s = g * np.sign(np.sort(a) - np.sort(b))
    return s[ranks(a)], -s[ranks(b)]


def product_grad(x, g):
    return g[:, None] * np.where(np.eye(x.shape[1], dtype=bool), 1, x[:, None]).prod(-1)


network = layer(
    "integer_network",
    "ties",
    integers((3, 3), (3, 4), (4, 4), (4, 2)),
    network_forward,
    network_grad,
)
network_half = layer(
    "integer_network_half_slope",
    "ties",
    convex_network,
    network_forward,
    lambda *a: network_grad(*a, 0.5),
)
pool = layer(
    "max_pool_of_zeros",
    "ties",
    given([[0, 0, 0], [1, 3, 3], [2, -1, 0]]),
    lambda x: x.max(1),
    pool_grad,
)
twins = layer(
    "twin_critics",
    "ties",
    lambda rng: tuple(np.tile(rng.standard_normal(5), (2, 1))),
    lambda a, b: np.minimum(a, b),
    lambda a, b, g: (g * (a <= b), g * (a > b)),
)
swish = layer(
    "hard_swish_corners",
    "kink",
    given([-4, -3, -1, 0, 3, 5]),
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    lambda x, g: g * np.where(x < -3, 0, np.where(x > 3, 1, x / 3 + 0.5)),
)
shrink = layer(
    "soft_threshold",
    "kink",
    given([-2, -0.5, 0, 0.2, 0.5, 1], 0.5),
    lambda x, t: np.sign(x) * relu(np.abs(x) - t),
    lambda x, t, g: (g * (np.abs(x) > t), -(g * np.sign(x) * (np.abs(x) > t)).sum()),
)
relu6 = layer(
    "relu6_corners",
    "kink",
    given([-1, -1e-9, 0, 2, 6, 7]),
    lambda x: np.clip(x, 0, 6),
    lambda x, g: g * ((x >= 0) & (x < 6)),
)
sparsemax = layer(
    "sparsemax_on_threshold",
    "kink",
    given([1, 0.5, 0.25, 0.25, -1]),
    sparsemax_forward,
    sparsemax_grad,
)
pairs = layer(
    "distances_with_duplicates",
    "kink",
    lambda rng: (rng.standard_normal((3, 2))[[0, 1, 2, 0]],),
    distances,
    distances_grad,
)
overlap = layer(
    "overlap_of_equal_boxes",
    "ties",
    given([[0, 1, 2], [2, 3, 4]], [[0, 1, 5], [2, 4, 6]]),
    lambda a, b: relu(np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])),
    overlap_grad,
)
lookup = layer(
    "interpolation_on_knots",
    "kink",
    lambda rng: (rng.standard_normal(7), np.array([1, 2, 2.5, 4])),
    lookup_forward,
    lookup_grad,
)
policy = layer(
    "clipped_policy_objective",
    "ties",
    given([1, 1, 1.2, 0.8, 1.5, 0.5, 1.5], [1, -2, 1, -1, 2, 3, 0]),
    lambda r, a: np.minimum(r * a, np.clip(r, 0.8, 1.2) * a),
    surrogate_grad,
)
order = layer(
    "sort_of_ratings",
    "ties",
    given([3, 1, 3, 5, 1, 3, 2]),
    lambda x: np.sort(x),
    lambda x, g: g[ranks(x)],
)
deviation = layer(
    "deviation_of_constant_row",
    "kink",
    given([[2, 2, 2, 2], [1, 0, 3, 5]]),
    lambda x: x.std(1),
    deviation_grad,
)
wasserstein = layer(
    "wasserstein_of_counts",
    "ties",
    integers(7, 7),
    lambda a, b: np.abs(np.sort(a) - np.sort(b)).sum(),
    wasserstein_grad,
)
product = layer(
    "product_with_zeros",
    "zeros",
    given([[0, 2, 3], [0, 0, 4], [1, 2, -1]]),
    lambda x: x.prod(1),
    product_grad,
)
power = layer(
    "power_from_zero",
    "domain-edge",
    given([0, 0.3, 2, 0]),
    lambda x: x**1.5,
    lambda x, g: 1.5 * g * np.sqrt(x),
)
focal = layer(
    "focal_when_certain",
    "domain-edge",
    given([1, 0.9, 1e-9]),
    lambda p: -((1 - p) ** 2.5) * np.log(p),
    lambda p, g: g * (1 - p) ** 1.5 * (2.5 * np.log(p) - (1 - p) / p),
)
angle = layer(
    "arccos_near_one",
    "domain-edge",
    given([1 - 1e-12, -1 + 1e-7, 0.3]),
    lambda x: np.arccos(x),
    lambda x, g: -g / np.sqrt((1 - x) * (1 + x)),
)
cap = layer(
    "cap_on_both_edges",
    "domain-edge",
    given([-1, 0.2, 1]),
    lambda x: (1 - x * x) ** 1.5 + x,
    lambda x, g: g * (1 - 3 * x * np.sqrt(1 - x * x)),
)
quantiser = layer(
    "learned_step_exact",
    "staircase",
    lambda rng: (rng.standard_normal(8), np.array(0.05)),
    lambda x, s: s * np.round(x / s),
    lambda x, s, g: (0 * x, (g * np.round(x / s)).sum()),
)
residual = layer(
    "rounding_residual",
    "staircase",
    normal(8),
    lambda x: (x - np.round(x, 3)) ** 2,
    lambda x, g: 2 * g * (x - np.round(x, 3)),
)
phase = layer(
    "wrapped_phase", "staircase", normal(8, scale=1e4), lambda x: x % (2 * np.pi), lambda x, g: g
)
lasso = layer(
    "group_lasso_at_zero",
    "kink",
    given([[0, 0, 0], [1, -2, 2]]),
    lambda x: np.linalg.norm(x, axis=1),
    lambda x, g: g[:, None] * x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12),
)
nuclear = layer(
    "nuclear_norm_rank_one",
    "kink",
    given(np.outer([1, 2, -1], [2, 1, 3])),
    lambda x: np.linalg.norm(x, "nuc"),
    lambda x, g: g * np.matmul(*np.linalg.svd(x)[::2]),
)
radius = layer(
    "spectral_norm_of_identity",
    "ties",
    given(np.eye(3)),
    lambda x: np.linalg.norm(x, 2),
    lambda x, g: g * np.outer(np.linalg.svd(x)[0][:, 0], np.linalg.svd(x)[2][0]),
)
zero_start = at(
    network,
    "network_zero_first_layer",
    "zeros",
    normal((3, 3), (3, 4), (4, 4), (4, 2), scale=(1, 0, 1, 1)),
)

RIGHT = [
    network,
    network_half,
    pool,
    twins,
    swish,
    shrink,
    relu6,
    sparsemax,
    pairs,
    overlap,
    lookup,
    policy,
    order,
    deviation,
    wasserstein,
    product,
    power,
    focal,
    angle,
    cap,
    quantiser,
    residual,
    phase,
    lasso,
    nuclear,
    radius,
    zero_start,
]

WRONG = [
    altered(network, "last_layer_offset", "wrong-formula", (3,), lambda d: d + d[::-1] + 0.1),
    mistake(pool, "unshared", "invalid-subgradient", (0,), lambda x, g: pool_grad(x, g, False)),
    mistake(
        twins, "both", "invalid-subgradient", (0, 1), lambda a, b, g: (g * (a <= b), g * (a >= b))
    ),
    mistake(twins, "neither", "tie-dropped", (0, 1), lambda a, b, g: (g * (a < b), g * (a > b))),
    mistake(swish, "gate_only", "missing-term", (0,), lambda x, g: g * np.clip(x + 3, 0, 6) / 6),
    mistake(
        shrink,
        "dead_zone_leaks",
        "flat-side",
        (0,),
        lambda x, t, g: (g, -(g * np.sign(x) * (np.abs(x) >= t)).sum()),
    ),
    mistake(
        relu6,
        "steep_corner",
        "invalid-subgradient",
        (0,),
        lambda x, g: g * np.heaviside(x, 1.3) * (x < 6),
    ),
    mistake(relu6, "tolerant_mask", "flat-side", (0,), lambda x, g: g * ((x > -1e-6) & (x < 6))),
    mistake(
        sparsemax,
        "mean_of_all",
        "wrong-formula",
        (0,),
        lambda x, g: (sparsemax_forward(x) > 0) * (g - g.mean()),
    ),
    mistake(pairs, "unguarded", "nan", (0,), lambda x, g: distances_grad(x, g, 0.0)),
    mistake(
        overlap, "both", "invalid-subgradient", (0, 1), lambda a, b, g: overlap_grad(a, b, g, 1.0)
    ),
    altered(lookup, "grid_units", "wrong-formula", (1,), lambda d: 3 * d),
    mistake(
        policy,
        "unclipped",
        "missing-term",
        (0,),
        lambda r, a, g: (g * a, surrogate_grad(r, a, g)[1]),
    ),
    mistake(
        order, "not_inverted", "wrong-formula", (0,), lambda x, g: g[np.argsort(x, kind="stable")]
    ),
    altered(deviation, "bessel", "scale", (0,), lambda d: d * 4 / 3),
    mistake(
        product,
        "guarded_division",
        "zeros",
        (0,),
        lambda x, g: (g * x.prod(1))[:, None] / (x + 1e-30),
    ),
    mistake(power, "divided", "nan", (0,), lambda x, g: 1.5 * g * x**1.5 / x),
    mistake(focal, "detached_weight", "missing-term", (0,), lambda p, g: -g * (1 - p) ** 2.5 / p),
    mistake(angle, "guarded", "domain-edge", (0,), lambda x, g: -g / np.sqrt(1 - x * x + 1e-12)),
    mistake(
        cap,
        "edges_masked",
        "domain-edge",
        (0,),
        lambda x, g: g * (1 - 3 * x * np.sqrt(1 - x * x)) * (np.abs(x) < 1),
    ),
    altered(residual, "sign", "sign", (0,), np.negative),
    altered(phase, "turns", "scale", (0,), lambda d: d / (2 * np.pi)),
    mistake(
        lasso,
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
