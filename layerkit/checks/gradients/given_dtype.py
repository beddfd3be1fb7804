"""Is backward in the dtype given the same as the float64 one, which has been checked?

A difference may be rounding, or a forward that depends on the dtype. So it fails nothing, and only
decides which gradients are measured again in that dtype.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .neighborhood import Neighborhood
from .point import Point
from .vectors import largest


def differing_leaves(around: Neighborhood, as_given: Point, positions: Sequence[int]) -> list[int]:
    """Return those of the leaves whose gradient at ``as_given`` differs by more than rounding."""
    assert as_given.dtypes is not None
    upstream = as_given.random_upstream(around.rng)
    short, double = as_given.vjp(upstream), around.point.vjp(upstream)
    epsilon = max(float(np.finfo(dtype).eps) for dtype in as_given.dtypes)
    differences = {}
    for i in positions:
        is_finite = np.isfinite(double[i])
        size = largest(double[i])
        may_overflow = size > np.finfo(as_given.dtypes[i]).max / thresholds.OVERFLOW_HEADROOM
        # A saturated layer's gradient is a small difference of terms as large as its outputs.
        terms = min(1.0, as_given.sizes.max()) / max(1.0, around.directions[i].scale)
        allowed = thresholds.SPACINGS_PER_SUM * epsilon * max(size, terms)
        difference = np.abs(short[i] - double[i])[is_finite].max(initial=0.0)
        if not (may_overflow or difference <= allowed):
            differences[i] = difference

    is_model = len(as_given.arrays) >= thresholds.FEWEST_IN_GROUP
    if not (differences and is_model and epsilon == thresholds.PRECISION):
        return list(differences)
    # A deep model magnifies each rounding. It does so in forward too, so no measurement in float32
    # could show an error of that size.
    effects = _effects_of_rounding(around, upstream)
    return [i for i, d in differences.items() if not d <= thresholds.SPACINGS_PER_SUM * effects[i]]


def _effects_of_rounding(around: Neighborhood, upstream: Array) -> list[float]:
    """Return how far each gradient moves when all leaves move by float32's spacing p.

    That is max |g(x + 2 p v) − g(x + p v)|. Both points lie on the same side of any kink at x.
    """
    direction = {leaf.position: leaf.relative() for leaf in around.directions}
    near, far = (around.point.moved(direction, n * thresholds.PRECISION) for n in (1, 2))
    if near is None or far is None:
        return [0.0] * len(direction)
    return [largest(a - b) for a, b in zip(near.vjp(upstream), far.vjp(upstream), strict=True)]
