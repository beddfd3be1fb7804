"""Huge, tiny and mixed scales, and fast oscillation."""

import numpy as np

from .case import Case
from .common import altered, at, compared, layer, mistake, normal, uniform, zeroed
from .maths import tanh_grad

CASES: list[Case] = []


exp = layer(
    "exp_wide_range",
    "dynamic-range",
    lambda rng: (np.linspace(-20, 20, 21) + rng.uniform(-0.5, 0.5, 21),),
    np.exp,
    lambda x, g: g * np.exp(x),
)
CASES += compared(
    exp,
    # Wrong only where the slope is under 1e-6, beside slopes of 1e8.
    mistake(exp, "floored", "dynamic-range", (0,), lambda x, g: g * np.exp(np.maximum(x, -15))),
)

underflow = layer(
    "exp_subnormal",
    "tiny-outputs",
    uniform(-735, -715),
    lambda x: np.exp(x),
    lambda x, g: g * np.exp(x),
)
overflow = at(underflow, "exp_near_overflow", "huge-outputs", uniform(680, 700))
CASES += [
    underflow,
    overflow,
    altered(overflow, "capped", "huge-outputs", (0,), lambda d: np.clip(d, -1e30, 1e30)),
]

for scale in (1e-150, 1e-12, 1e12, 1e150):
    scaled = layer(
        f"tanh_times_{scale:g}",
        "scale",
        normal((3, 4)),
        lambda x, k=scale: k * np.tanh(x),
        lambda x, g, k=scale: k * tanh_grad(x, g),
    )
    CASES += [scaled, altered(scaled, "off", "scale", (0,), lambda d: 1.00001 * d)]
    square = layer(f"square_{scale:g}", "", normal((3, 4), scale=scale), np.square, None)
    CASES += [
        mistake(square, "right", "scale", (), lambda x, g: 2 * x * g),
        mistake(square, "off", "scale", (0,), lambda x, g: 2.00002 * x * g),
    ]

tanh_offset = layer("tanh_offset", "offset", normal((4, 6)), lambda x: np.tanh(x) + 1e8, tanh_grad)
CASES += compared(
    tanh_offset, altered(tanh_offset, "one_percent", "offset", (0,), lambda d: 1.01 * d)
)


def unit_grad(x, g):
    n = np.linalg.norm(x)
    return (g - x / n * (g @ (x / n))) / n


unit = layer(
    "unit_vector_tiny",
    "tiny-inputs",
    normal(4, scale=1e-100),
    lambda x: x / np.linalg.norm(x),
    unit_grad,
)
unit_mixed = at(
    unit,
    "unit_vector_mixed",
    "mixed-scales",
    lambda rng: (rng.standard_normal(4) * [1e8, 1, 1e-8, 0],),
)
CASES += [
    unit,
    mistake(unit, "unprojected", "missing-term", (0,), lambda x, g: g / np.linalg.norm(x)),
    unit_mixed,
    altered(unit_mixed, "zero_skipped", "one-element", (0,), zeroed(3)),
]

decay = layer(
    "loss_with_faint_decay",
    "mixed-scales",
    normal(5, 5),
    lambda x, w: (x * x).sum() + 1e-9 * (w * w).sum(),
    lambda x, w, g: (2 * g * x, 2e-9 * g * w),
)
CASES += [decay, altered(decay, "no_factor_two", "scale", (1,), lambda d: d / 2)]

layer_scale = layer(
    "layer_scale",
    "mixed-scales",
    normal((3, 4), (3, 4), (4,), scale=(1, 1, 1e-6)),
    lambda x, f, s: x + s * np.tanh(f),
    lambda x, f, s, g: (g, g * s / np.cosh(f) ** 2, (g * np.tanh(f)).sum(0)),
)
CASES += [layer_scale, altered(layer_scale, "branch_sign", "sign", (1,), np.negative)]

spectrum = layer(
    "log_spectrum",
    "mixed-scales",
    lambda rng: (rng.uniform(1, 2, 11) * np.logspace(-14, 6, 11),),
    lambda x: np.log(x + 1e-12),
    lambda x, g: g / (x + 1e-12),
)
CASES += [spectrum, mistake(spectrum, "no_eps", "mixed-scales", (0,), lambda x, g: g / x)]

gravity_in_si_units = layer(
    "gravity_in_si_units",
    "mixed-scales",
    lambda rng: (rng.uniform(1e29, 1e30, 3), rng.uniform(1e10, 1e11, 3)),
    lambda m, r: 6.674e-11 * m / r**2,
    lambda m, r, g: (g * 6.674e-11 / r**2, -2 * g * 6.674e-11 * m / r**3),
)
CASES += [
    gravity_in_si_units,
    altered(gravity_in_si_units, "short_constant", "scale", (0,), lambda d: d * 6.6741 / 6.674),
]

gravity_si = layer(
    "gravity_si",
    "huge-scale",
    lambda rng: (rng.uniform(1e24, 1e30, 5), rng.uniform(1e10, 1e12, 5)),
    lambda m, r: -6.674e-11 * m / r,
    lambda m, r, g: (-6.674e-11 * g / r, 6.674e-11 * g * m / r**2),
)
CASES += [
    gravity_si,
    altered(gravity_si, "rounded_constant", "scale", (0, 1), lambda d: d * 6.6743 / 6.674),
]


def pair_grad(r, g, attraction=6):
    return 4 * g * (attraction * (3.4e-10 / r) ** 6 - 12 * (3.4e-10 / r) ** 12) / r * 1.65e-21


pair = layer(
    "pair_potential_si",
    "tiny-scale",
    lambda rng: (rng.uniform(3e-10, 8e-10, 7),),
    lambda r: (4 * 1.65e-21 * ((3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6)).sum(),
    pair_grad,
)
CASES += [
    pair,
    mistake(pair, "attraction_sign", "wrong-formula", (0,), lambda r, g: pair_grad(r, g, -6)),
]

sine = layer(
    "sin_1000x",
    "curvature",
    normal((4, 6)),
    lambda x: np.sin(1000 * x),
    lambda x, g: 1000 * g * np.cos(1000 * x),
)
CASES += compared(sine, altered(sine, "off_by_1e-4", "small-relative", (0,), lambda d: 1.0001 * d))

for frequency in (1e5, 1e8):
    wave = layer(
        f"sin_{frequency:g}",
        "oscillation",
        normal((3, 4)),
        lambda x, k=frequency: np.sin(k * x),
        lambda x, g, k=frequency: k * g * np.cos(k * x),
    )
    CASES += [wave, altered(wave, "off", "scale", (0,), lambda d: 1.01 * d)]

ripple = layer(
    "ripple",
    "oscillation",
    normal((3, 4)),
    lambda x: x + 1e-7 * np.sin(1e7 * x),
    lambda x, g: g * (1 + np.cos(1e7 * x)),
)
CASES += [ripple, mistake(ripple, "ignored", "missing-term", (0,), lambda x, g: g)]

ripple_on_a_slope = layer(
    "ripple_on_a_slope",
    "oscillation",
    normal(6),
    lambda x: x + 1e-6 * np.sin(1e6 * x),
    lambda x, g: g * (1 + np.cos(1e6 * x)),
)
CASES += [
    ripple_on_a_slope,
    mistake(ripple_on_a_slope, "slope_only", "missing-term", (0,), lambda x, g: g),
]

OCTAVES = np.pi * 2.0 ** np.arange(20)


def encoding_grad(x, g, first=0):
    return (g * OCTAVES * np.cos(x[:, None] * OCTAVES))[:, first:].sum(1)


encoding = layer(
    "positional_encoding",
    "oscillation",
    normal(3),
    lambda x: np.sin(x[:, None] * OCTAVES),
    encoding_grad,
)
CASES += [
    encoding,
    mistake(
        encoding, "lowest_octave_skipped", "off-by-one", (0,), lambda x, g: encoding_grad(x, g, 1)
    ),
]

BANDS = np.pi * 2.0 ** np.arange(16)


def fourier_grad(x, g, bands=16):
    return (g * BANDS * np.cos(x[:, None] * BANDS))[:, :bands].sum(1)


fourier = layer(
    "fourier_features",
    "oscillation",
    normal((6,)),
    lambda x: np.sin(x[:, None] * BANDS),
    fourier_grad,
)
CASES += [
    fourier,
    mistake(fourier, "last_band", "missing-term", (0,), lambda x, g: fourier_grad(x, g, 15)),
]

sine_of_reciprocal = layer(
    "sine_of_reciprocal",
    "oscillation",
    uniform(1e-5, 1e-4),
    lambda x: np.sin(1 / x),
    lambda x, g: -g * np.cos(1 / x) / x**2,
)
CASES += [sine_of_reciprocal, altered(sine_of_reciprocal, "sign", "sign", (0,), np.negative)]

chirp = layer(
    "chirp",
    "oscillation",
    lambda rng: (rng.uniform(1, 2, 8),),
    lambda t: np.cos(1e5 * t * t),
    lambda t, g: -2e5 * g * t * np.sin(1e5 * t * t),
)
CASES += [chirp, altered(chirp, "no_factor_two", "scale", (0,), lambda d: d / 2)]

clock = layer(
    "timestamp_phase",
    "oscillation",
    uniform(1.6e9, 1.7e9),
    lambda t: np.sin(t / 10),
    lambda t, g: g * np.cos(t / 10) / 10,
)
CASES += [clock, altered(clock, "no_period", "scale", (0,), lambda d: 10 * d)]
