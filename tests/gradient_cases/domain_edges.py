"""Points on or beside the edge of a function's domain."""

import numpy as np

from .case import Case
from .common import altered, compared, exactly, layer, mistake, with_ends, zeroed

CASES: list[Case] = []


sqrt = layer(
    "sqrt_near_zero",
    "domain-edge",
    lambda rng: (rng.uniform(1e-7, 2e-7, 12),),
    np.sqrt,
    lambda x, g: g / (2 * np.sqrt(x)),
)
CASES += compared(
    sqrt, mistake(sqrt, "guarded", "domain-edge", (0,), lambda x, g: g / (2 * np.sqrt(x + 1e-8)))
)


def decades(rng):
    """One value per decade, from 1e-7 to 1e6."""
    return (rng.uniform(1, 2, 14) * 10.0 ** np.arange(-7, 7),)


log = layer("log_many_decades", "domain-edge", decades, np.log, lambda x, g: g / x)
CASES += compared(
    log,
    # Wrong only where the slope is under 1e-5, beside slopes of 1e7.
    mistake(log, "capped", "dynamic-range", (0,), lambda x, g: g / np.minimum(x, 1e5)),
)

for case in (
    layer("sqrt", "edge", exactly([0, 1, 4]), np.sqrt, lambda x, g: g / (2 * np.sqrt(x))),
    layer("power_1.5", "edge", exactly([0, 1, 4]), lambda x: x**1.5, lambda x, g: 1.5 * g * x**0.5),
    layer("power_1.1", "edge", exactly([0, 1, 4]), lambda x: x**1.1, lambda x, g: 1.1 * g * x**0.1),
    layer("cbrt", "edge", exactly([0, 1, -8]), np.cbrt, lambda x, g: g / (3 * np.cbrt(x) ** 2)),
    layer(
        "arccos_sum",
        "edge",
        exactly([1, -1, 0.3, -0.5]),
        lambda x: np.arccos(x).sum(),
        lambda x, g: -g / np.sqrt(1 - x * x),
    ),
    layer(
        "arc_sum",
        "edge",
        exactly([1, -1, 0.3, 1, -0.5]),
        lambda x: ((1 - x * x) ** 2.5 + x).sum(),
        lambda x, g: g * (1 - 5 * x * (1 - x * x) ** 1.5),
    ),
    layer(
        "entropy",
        "edge",
        exactly([0, 0.2, 0.8, 0]),
        lambda p: -np.where(p == 0, 0, p * np.log(p)).sum(),
        lambda p, g: -g * np.where(p == 0, 0, np.log(p) + 1),
    ),
    layer(
        "all_on_edge",
        "edge",
        exactly([0, 0, 0, 0]),
        lambda x: (x**2.5 + 2 * x).sum(),
        lambda x, g: g * (2.5 * x**1.5 + 2),
    ),
):
    CASES += [case, altered(case, "off", "edge", (0,), lambda d: 1.001 * d)]

power_from_zero = layer(
    "power_from_zero",
    "domain-edge",
    exactly([0, 0.3, 2, 0]),
    lambda x: x**1.5,
    lambda x, g: 1.5 * g * np.sqrt(x),
)
CASES += [
    power_from_zero,
    mistake(power_from_zero, "divided", "nan", (0,), lambda x, g: 1.5 * g * x**1.5 / x),
]

line_plus_power_from_zero = layer(
    "line_plus_power_from_zero",
    "domain-edge",
    with_ends(0.0, 0.0),
    lambda x: x + x**2.5,
    lambda x, g: g * (1 + 2.5 * x**1.5),
)
CASES += [
    line_plus_power_from_zero,
    mistake(
        line_plus_power_from_zero,
        "zeroed_on_edge",
        "domain-edge",
        (0,),
        lambda x, g: g * (1 + 2.5 * x**1.5) * (x > 0),
    ),
    mistake(
        line_plus_power_from_zero,
        "divided_by_input",
        "nan",
        (0,),
        lambda x, g: g * (1 + 2.5 * x**2.5 / x),
    ),
]

cap = layer(
    "cap_on_both_edges",
    "domain-edge",
    exactly([-1, 0.2, 1]),
    lambda x: (1 - x * x) ** 1.5 + x,
    lambda x, g: g * (1 - 3 * x * np.sqrt(1 - x * x)),
)
CASES += [
    cap,
    mistake(
        cap,
        "edges_masked",
        "domain-edge",
        (0,),
        lambda x, g: g * (1 - 3 * x * np.sqrt(1 - x * x)) * (np.abs(x) < 1),
    ),
]

both_ends = layer(
    "beta_kernel_on_ends",
    "domain-edge",
    with_ends(0.0, 1.0),
    lambda p: np.sqrt(p * (1 - p)) ** 5 + 2 * p,
    lambda p, g: g * (2.5 * (p * (1 - p)) ** 1.5 * (1 - 2 * p) + 2),
)
CASES += [both_ends, altered(both_ends, "zeroed_at_one", "domain-edge", (0,), zeroed(1))]

angle = layer(
    "arccos_near_one",
    "domain-edge",
    exactly([1 - 1e-12, -1 + 1e-7, 0.3]),
    lambda x: np.arccos(x),
    lambda x, g: -g / np.sqrt((1 - x) * (1 + x)),
)
CASES += [
    angle,
    mistake(angle, "guarded", "domain-edge", (0,), lambda x, g: -g / np.sqrt(1 - x * x + 1e-12)),
]

arc = layer(
    "angle_near_one",
    "domain-edge",
    with_ends(1 - 1e-9, 1e-9 - 1),
    lambda c: np.arccos(c),
    lambda c, g: -g / np.sqrt((1 - c) * (1 + c)),
)
CASES += [
    arc,
    mistake(arc, "guarded", "domain-edge", (0,), lambda c, g: -g / np.sqrt(1 - c * c + 1e-10)),
]

ball = layer(
    "poincare_distance",
    "domain-edge",
    with_ends(1 - 1e-6, 0.0),
    lambda r: 2 * np.arctanh(r),
    lambda r, g: 2 * g / (1 - r * r),
)
CASES += [
    ball,
    mistake(ball, "clamped", "domain-edge", (0,), lambda r, g: 2 * g / np.maximum(1 - r * r, 1e-5)),
]

focal = layer(
    "focal_when_certain",
    "domain-edge",
    exactly([1, 0.9, 1e-9]),
    lambda p: -((1 - p) ** 2.5) * np.log(p),
    lambda p, g: g * (1 - p) ** 1.5 * (2.5 * np.log(p) - (1 - p) / p),
)
CASES += [
    focal,
    mistake(focal, "detached_weight", "missing-term", (0,), lambda p, g: -g * (1 - p) ** 2.5 / p),
]
