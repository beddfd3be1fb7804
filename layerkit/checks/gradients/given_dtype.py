"""Is backward in the dtype given the same as the float64 one, which has been checked?

A difference may be rounding, or a forward that depends on the dtype. So it fails nothing, and only
decides which gradients are measured again in that dtype.

That measurement is costly for a whole model, where two harmless differences are common. A deep
model magnifies each rounding. And one of its many ReLUs may round to the other side of its kink.
The first is allowed for, and the second is gone at the next point, where a mistake is still there.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .neighborhood import Neighborhood
from .point import Direction, Point
from .vectors import largest


def differing_leaves(around: Neighborhood, as_given: Point, positions: Sequence[int]) -> list[int]:
    """Return those of the leaves whose gradient at ``as_given`` differs by more than rounding."""
    is_model = len(as_given.arrays) >= thresholds.FEWEST_IN_GROUP
    if not (is_model and _epsilon(as_given) == thresholds.PRECISION):
        upstream = as_given.random_upstream(around.rng)
        return list(_differences(around, as_given, around.point, upstream, positions))

    differing = _differing_in_model(around, as_given, around.point, positions)
    for _ in range(thresholds.FURTHER_FLOAT32_POINTS):
        if not differing:
            break
        short = as_given.moved(_relative(around), thresholds.FURTHER_FLOAT32_STEP)
        if short is not None:
            double = Point(short.function, short.arrays)
            differing = _differing_in_model(around, short, double, differing)
    return differing


def _differences(
    around: Neighborhood, short: Point, double: Point, upstream: Array, positions: Sequence[int]
) -> dict[int, float]:
    """Return max |g_short − g_double| for each leaf where one sum's rounding cannot explain it."""
    assert short.dtypes is not None
    in_short, in_double = short.vjp(upstream), double.vjp(upstream)
    epsilon = _epsilon(short)
    differences = {}
    for i in positions:
        is_finite = np.isfinite(in_double[i])
        size = largest(in_double[i])
        may_overflow = size > np.finfo(short.dtypes[i]).max / thresholds.OVERFLOW_HEADROOM
        # A saturated layer's gradient is a small difference of terms as large as its outputs.
        terms = min(1.0, short.sizes.max()) / max(1.0, around.directions[i].scale)
        allowed = thresholds.SPACINGS_PER_SUM * epsilon * max(size, terms)
        difference = np.abs(in_short[i] - in_double[i])[is_finite].max(initial=0.0)
        if not (may_overflow or difference <= allowed):
            differences[i] = difference
    return differences


def _differing_in_model(
    around: Neighborhood, short: Point, double: Point, positions: Sequence[int]
) -> list[int]:
    """Allow also for how far each gradient moves when all leaves move by float32's spacing p.

    That is max |g(x + 2 p v) − g(x + p v)|; both points lie on the same side of any kink at x.
    Forward magnifies its rounding as much, so no measurement in float32 could show such an error.
    """
    upstream = short.random_upstream(around.rng)
    differences = _differences(around, short, double, upstream, positions)
    if not differences:
        return []
    direction = _relative(around)
    near, far = (double.moved(direction, n * thresholds.PRECISION) for n in (1, 2))
    if near is None or far is None:
        return list(differences)
    effects = [largest(a - b) for a, b in zip(near.vjp(upstream), far.vjp(upstream), strict=True)]
    return [i for i, d in differences.items() if not d <= thresholds.SPACINGS_PER_SUM * effects[i]]


def _relative(around: Neighborhood) -> Direction:
    """Move all leaves so that zeros stay, and tied elements stay tied."""
    return {leaf.position: leaf.relative() for leaf in around.directions}


def _epsilon(short: Point) -> float:
    assert short.dtypes is not None
    return max(float(np.finfo(dtype).eps) for dtype in short.dtypes)
