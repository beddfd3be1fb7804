"""Huge and tiny scales, fast oscillation and the edges of domains."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    layer,
    mistake,
    normal,
    sigmoid,
    softmax,
    softmax_grad,
    zeroed,
)

BANDS = np.pi * 2.0 ** np.arange(16)


def fourier_grad(x, g, bands=16):
    return (g * BANDS * np.cos(x[:, None] * BANDS))[:, :bands].sum(1)


def standardise(x):
    centred = x - x.mean(0)
    return centred / np.sqrt((centred**2).mean(0) + 1e-5)


def standardise_grad(x, g, count=8):
    y = standardise(x)
    return (g - g.mean(0) - y * (g * y).sum(0) / count) / np.sqrt(x.var(0) + 1e-5)


def masked_scores(rng):
    x = rng.standard_normal((3, 5))
    x[:, 3:] = -np.inf
    return (x,)


def with_ends(*ends):
    return lambda rng: (np.concatenate([ends, rng.uniform(0.1, 0.9, 6)]),)


def pair_grad(r, g, attraction=6):
    return 4 * g * (attraction * (3.4e-10 / r) ** 6 - 12 * (3.4e-10 / r) ** 12) / r * 1.65e-21


def product_grad(x, g):
    return g * np.array([np.delete(x, i).prod() for i in range(len(x))])


fourier = layer(
    "unseen_fourier_features",
    "oscillation",
    normal((6,)),
    lambda x: np.sin(x[:, None] * BANDS),
    fourier_grad,
)
chirp = layer(
    "unseen_chirp",
    "oscillation",
    lambda rng: (rng.uniform(1, 2, 8),),
    lambda t: np.cos(1e5 * t * t),
    lambda t, g: -2e5 * g * t * np.sin(1e5 * t * t),
)
offset = layer(
    "unseen_standardised_timestamps",
    "offset",
    lambda rng: (1e7 + rng.standard_normal((8, 3)),),
    standardise,
    standardise_grad,
)
masked = layer(
    "unseen_masked_scores", "infinite-input", masked_scores, lambda x: softmax(x), softmax_grad
)
power = layer(
    "unseen_power_from_zero",
    "domain-edge",
    with_ends(0.0, 0.0),
    lambda x: x + x**2.5,
    lambda x, g: g * (1 + 2.5 * x**1.5),
)
arc = layer(
    "unseen_angle_near_one",
    "domain-edge",
    with_ends(1 - 1e-9, 1e-9 - 1),
    lambda c: np.arccos(c),
    lambda c, g: -g / np.sqrt((1 - c) * (1 + c)),
)
ball = layer(
    "unseen_poincare_distance",
    "domain-edge",
    with_ends(1 - 1e-6, 0.0),
    lambda r: 2 * np.arctanh(r),
    lambda r, g: 2 * g / (1 - r * r),
)
both_ends = layer(
    "unseen_beta_kernel_on_ends",
    "domain-edge",
    with_ends(0.0, 1.0),
    lambda p: np.sqrt(p * (1 - p)) ** 5 + 2 * p,
    lambda p, g: g * (2.5 * (p * (1 - p)) ** 1.5 * (1 - 2 * p) + 2),
)
pair = layer(
    "unseen_pair_potential_si",
    "tiny-scale",
    lambda rng: (rng.uniform(3e-10, 8e-10, 7),),
    lambda r: (4 * 1.65e-21 * ((3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6)).sum(),
    pair_grad,
)
gravity = layer(
    "unseen_gravity_si",
    "huge-scale",
    lambda rng: (rng.uniform(1e24, 1e30, 5), rng.uniform(1e10, 1e12, 5)),
    lambda m, r: -6.674e-11 * m / r,
    lambda m, r, g: (-6.674e-11 * g / r, 6.674e-11 * g * m / r**2),
)
tail = layer(
    "unseen_sigmoid_tail",
    "tiny-gradient",
    lambda rng: (rng.uniform(-60, -30, 8),),
    lambda x: sigmoid(x),
    lambda x, g: g * sigmoid(x) * sigmoid(-x),
)
spectrum = layer(
    "unseen_log_spectrum",
    "mixed-scales",
    lambda rng: (rng.uniform(1, 2, 11) * np.logspace(-14, 6, 11),),
    lambda x: np.log(x + 1e-12),
    lambda x, g: g / (x + 1e-12),
)
product = layer(
    "unseen_product_with_zero", "zero-input", with_ends(0.0), lambda x: x.prod(), product_grad
)
layer_scale = layer(
    "unseen_layer_scale",
    "mixed-scales",
    normal((3, 4), (3, 4), (4,), scale=(1, 1, 1e-6)),
    lambda x, f, s: x + s * np.tanh(f),
    lambda x, f, s, g: (g, g * s / np.cosh(f) ** 2, (g * np.tanh(f)).sum(0)),
)
cap = layer(
    "unseen_soft_cap",
    "nearly-linear",
    normal((10,), scale=0.5),
    lambda x: 50 * np.tanh(x / 50),
    lambda x, g: g / np.cosh(x / 50) ** 2,
)

RIGHT = [
    fourier,
    chirp,
    offset,
    masked,
    power,
    arc,
    ball,
    both_ends,
    pair,
    gravity,
    tail,
    spectrum,
    product,
    layer_scale,
    cap,
]

WRONG = [
    mistake(fourier, "last_band", "missing-term", (0,), lambda x, g: fourier_grad(x, g, 15)),
    altered(chirp, "no_factor_two", "scale", (0,), lambda d: d / 2),
    mistake(offset, "unbiased", "wrong-formula", (0,), lambda x, g: standardise_grad(x, g, 7)),
    mistake(
        masked,
        "diagonal_only",
        "missing-term",
        (0,),
        lambda x, g: g * softmax(x) * (1 - softmax(x)),
    ),
    mistake(
        power, "zeroed_on_edge", "domain-edge", (0,), lambda x, g: g * (1 + 2.5 * x**1.5) * (x > 0)
    ),
    mistake(power, "divided_by_input", "nan", (0,), lambda x, g: g * (1 + 2.5 * x**2.5 / x)),
    mistake(arc, "guarded", "domain-edge", (0,), lambda c, g: -g / np.sqrt(1 - c * c + 1e-10)),
    mistake(ball, "clamped", "domain-edge", (0,), lambda r, g: 2 * g / np.maximum(1 - r * r, 1e-5)),
    altered(both_ends, "zeroed_at_one", "domain-edge", (0,), zeroed(1)),
    mistake(pair, "attraction_sign", "wrong-formula", (0,), lambda r, g: pair_grad(r, g, -6)),
    altered(gravity, "rounded_constant", "scale", (0, 1), lambda d: d * 6.6743 / 6.674),
    altered(tail, "flushed", "tiny-gradient", (0,), lambda d: np.zeros_like(d)),
    mistake(spectrum, "no_eps", "mixed-scales", (0,), lambda x, g: g / x),
    mistake(
        product, "guarded_division", "zero-input", (0,), lambda x, g: g * x.prod() / (x + 1e-12)
    ),
    altered(layer_scale, "branch_sign", "sign", (1,), np.negative),
    mistake(cap, "passed_through", "small-error", (0,), lambda x, g: g),
]
