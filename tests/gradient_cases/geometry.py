"""Coordinates, distances, interpolation and rendering."""

import numpy as np

from .case import Case
from .common import altered, exactly, given, inside, layer, mistake, moved, normal, slip, zeroed
from .maths import relu

CASES: list[Case] = []


cross = layer(
    "cross_product",
    "plain",
    normal((2, 3), (2, 3)),
    lambda a, b: np.cross(a, b),
    lambda a, b, g: (np.cross(b, g), np.cross(g, a)),
)
CASES += [
    cross,
    mistake(cross, "swapped", "swapped", (0, 1), lambda a, b, g: (np.cross(g, a), np.cross(b, g))),
]

polar = layer(
    "polar_0d",
    "0-d",
    normal((), ()),
    lambda r, t: (r * np.cos(t), r * np.sin(t)),
    lambda r, t, g, h: (g * np.cos(t) + h * np.sin(t), r * (h * np.cos(t) - g * np.sin(t))),
)
CASES += [polar, altered(polar, "degrees", "scale", (1,), lambda d: np.deg2rad(d))]


def distances(x):
    return np.sqrt(((x[:, None] - x) ** 2).sum(-1))


def distances_grad(x, g, guard=1.0):
    d = distances(x)
    return (((g + g.T) / np.where(d > 0, d, guard))[..., None] * (x[:, None] - x)).sum(1)


pairs = layer(
    "distances_with_duplicates",
    "kink",
    lambda rng: (rng.standard_normal((3, 2))[[0, 1, 2, 0]],),
    distances,
    distances_grad,
)
CASES += [pairs, mistake(pairs, "unguarded", "nan", (0,), lambda x, g: distances_grad(x, g, 0.0))]


def overlap_grad(a, b, g, tie=0.5):
    g = g * (np.minimum(a[1], b[1]) > np.maximum(a[0], b[0]))
    return tuple(
        np.stack([-g * np.heaviside(p[0] - q[0], tie), g * np.heaviside(q[1] - p[1], tie)])
        for p, q in ((a, b), (b, a))
    )


overlap = layer(
    "overlap_of_equal_boxes",
    "ties",
    exactly([[0, 1, 2], [2, 3, 4]], [[0, 1, 5], [2, 4, 6]]),
    lambda a, b: relu(np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])),
    overlap_grad,
)
CASES += [
    overlap,
    mistake(
        overlap, "both", "invalid-subgradient", (0, 1), lambda a, b, g: overlap_grad(a, b, g, 1.0)
    ),
]


def cell(table, x):
    low = np.clip(np.floor(x), 0, len(table) - 2).astype(int)
    return low, np.clip(x, 0, len(table) - 1) - low.astype(x.dtype)


def sample_forward(table, x):
    low, f = cell(table, x)
    return table[low] * (1 - f) + table[low + 1] * f


def linear_sampler_grad(table, x, g, accumulate=True, border=True):
    low, f = cell(table, x)
    d, index, shares = np.zeros_like(table), np.r_[low, low + 1], np.r_[g * (1 - f), g * f]
    if accumulate:
        np.add.at(d, index, shares)
    else:
        d[index] += shares
    within = (x >= 0) & (x <= len(table) - 1) if border else 1
    return d, g * (table[low + 1] - table[low]) * within


linear_sampler = layer(
    "linear_sampler",
    "plain",
    lambda rng: (rng.standard_normal(5), np.r_[-0.7, rng.uniform(0, 4, 9), 4.6]),
    sample_forward,
    linear_sampler_grad,
)
on_grid = moved(linear_sampler, "on_grid", lambda t, x: (t, np.arange(5.0)))
CASES += [
    linear_sampler,
    slip(linear_sampler, "overwrites", (0,), linear_sampler_grad, accumulate=False),
    slip(linear_sampler, "no_border", (1,), linear_sampler_grad, border=False),
    on_grid,
    altered(on_grid, "grid_units", "slip", (1,), lambda d: 2 * d),
    given(linear_sampler, np.float16),
    slip(given(linear_sampler, np.float16), "no_border", (1,), linear_sampler_grad, border=False),
    inside(linear_sampler, np.float32),
    altered(inside(linear_sampler, np.float32), "grid_units", "scale", (1,), lambda d: 2 * d),
]


def lookup_forward(table, t):
    i = np.floor(t).astype(int)
    return table[i] + (t - i) * (table[i + 1] - table[i])


def lookup_grad(table, t, g):
    i = np.floor(t).astype(int)
    d = np.zeros_like(table)
    np.add.at(d, i, g * (1 - t + i))
    np.add.at(d, i + 1, g * (t - i))
    return d, g * (table[i + 1] - table[i])


lookup = layer(
    "interpolation_on_knots",
    "kink",
    lambda rng: (rng.standard_normal(7), np.array([1, 2, 2.5, 4])),
    lookup_forward,
    lookup_grad,
)
CASES += [lookup, altered(lookup, "grid_units", "wrong-formula", (1,), lambda d: 3 * d)]


def sampling_on_grid_grad(table, position, g, reach=1):
    cell = np.floor(position).astype(int)
    weights = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(8)))
    return (g @ weights, g * (table[cell + reach] - table[cell]))


sampling_on_grid = layer(
    "sampling_on_grid",
    "kink",
    lambda rng: (np.cumsum(rng.uniform(1, 1.5, 8)), np.array([1, 2, 3.4, 5, 0.7])),
    lambda table, p: np.maximum(0, 1 - np.abs(p[:, None] - np.arange(8))) @ table,
    sampling_on_grid_grad,
)
CASES += [
    sampling_on_grid,
    altered(sampling_on_grid, "normalised_coordinates", "wrong-formula", (1,), lambda d: 3.5 * d),
]


def composite(density, colour):
    return (np.exp(density - np.cumsum(density, 1)) * -np.expm1(-density) * colour).sum(1)


def composite_grad(density, colour, g, occlusion=1):
    after = np.exp(-np.cumsum(density, 1))
    weight = after * np.expm1(density)
    behind = (weight * colour).sum(1, keepdims=True) - np.cumsum(weight * colour, 1)
    return g[:, None] * (after * colour - occlusion * behind), g[:, None] * weight


rendering = layer(
    "alpha_compositing",
    "plain",
    lambda rng: (rng.exponential(2, (2, 10)), rng.random((2, 10))),
    composite,
    composite_grad,
)
CASES += [
    rendering,
    mistake(rendering, "no_occlusion", "missing-term", (0,), lambda *a: composite_grad(*a, 0)),
    altered(rendering, "last_sample", "tiny-gradient", (1,), zeroed(np.s_[:, -1])),
]
