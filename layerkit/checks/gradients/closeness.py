"""Comparing two arrays that should agree but for rounding."""

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .results import ElementsDiffer, ShapesDiffer
from .vectors import largest


def discrepancy(
    got: Array, wanted: Array, tolerance: float, nearby: Array | None = None, floor: float = 0.0
) -> ElementsDiffer | ShapesDiffer | None:
    """Return where ``got`` differs from ``wanted``, or None if it does not.

    An element may differ by ``tolerance × max |wanted| + NUDGE_MARGIN × noise``.

    Args:
        got: The array in doubt.
        wanted: The array to compare it with.
        tolerance: The relative error to allow. It is raised to what the dtype's sums may lose.
        nearby: ``wanted`` at inputs that differ by rounding, which shows its noise.
        floor: The size of the terms that the elements may be small differences of.
    """
    if got.shape != wanted.shape:
        return ShapesDiffer(got.shape, wanted.shape)
    epsilon = float(np.finfo(got.dtype).eps) if got.dtype.kind == "f" else 0.0
    rounding = thresholds.SPACINGS_PER_SUM * epsilon
    got, wanted = got.astype(float), wanted.astype(float)

    allowed = max(tolerance, rounding) * largest(wanted) + rounding * floor
    if nearby is not None:
        noise = largest(nearby - wanted) if nearby.shape == wanted.shape else np.inf
        allowed += thresholds.NUDGE_MARGIN * noise
    is_close = np.isclose(got, wanted, rtol=0, atol=allowed, equal_nan=True)
    if is_close.all():
        return None
    worst = np.unravel_index(np.argmax(np.where(is_close, 0, abs(got - wanted))), got.shape)
    count = int(np.count_nonzero(~is_close))
    return ElementsDiffer(
        count, got.size, [int(i) for i in worst], float(got[worst]), float(wanted[worst])
    )


def nudged(array: Array, rng: np.random.Generator) -> Array:
    """Move each float by about as much as float32, or its own shorter dtype, rounds it."""
    if array.dtype.kind != "f":
        return array
    size = max(thresholds.NUDGE, float(np.finfo(array.dtype).eps))
    return np.asarray(array * (1 + size * rng.standard_normal(array.shape)), array.dtype)
