"""A cheap look at a point, to choose among many the few that get the whole check.

It is the vector-Jacobian test at its plainest: one direction that moves all leaves, one upstream
gradient, and one central difference. That takes three calls, where the whole check takes dozens
for each leaf. It never fails a layer, since a kink or noise disagrees just as a mistake does.
"""

import numpy as np

from ..layer.protocol import Differentiable, Misshapen
from ..layer.transforms import FreshGraphs, Trainable
from . import thresholds
from .point import Point
from .vectors import inner_and_terms, norm, random_signed, typical


def discrepancy_at(
    layer: Differentiable, rng: np.random.Generator, epsilon: float, accuracy: float = 0.0
) -> float | None:
    """Return the relative error of ⟨Jᵀu, v⟩: 0 if rounding explains it, None if f is not finite.

    Args:
        layer: The layer at the point.
        rng: Draws u and v.
        epsilon: The spacing at 1 of the shortest float that forward is known to use.
        accuracy: The relative error that backward is allowed.
    """
    function = Trainable(FreshGraphs(layer))
    dtypes = [array.dtype for array in function.point]
    with np.errstate(all="ignore"):
        point = Point(function, function.point, dtypes)
        if np.isnan(point.values).any() or (point.values.size and not point.is_finite.any()):
            return None
        upstream = point.random_upstream(rng)
        returned = point.raw_vjp(upstream)
        if any(isinstance(gradient, Misshapen) for gradient in returned):
            return np.inf

        direction = {}
        for position, x in enumerate(point.arrays):
            reach = np.where(x == 0, typical(x) or 1.0, np.where(np.isfinite(x), np.abs(x), 0.0))
            direction[position] = reach * random_signed(rng, x.shape)
        claimed, terms = inner_and_terms(point.dense(returned), direction)
        if not np.isfinite(claimed):
            return np.inf if point.is_finite.all() else None

        epsilon = max(epsilon, point.epsilon)
        tolerance = max(accuracy, thresholds.SCREEN_ERROR, thresholds.SCREEN_MARGIN * epsilon**0.5)
        rounding = thresholds.SPACINGS_PER_LAYER * epsilon * norm(upstream * (point.sizes + 1))
        errors = []
        for factor in thresholds.SCREEN_STEPS:
            step = factor * epsilon ** (1 / 3)  # there, truncation and noise are about equal
            measured = float(upstream @ point.rise(direction, step)) / (2 * step)
            error, size = abs(claimed - measured), max(terms, abs(measured))
            if error <= tolerance * size + rounding / step:
                return 0.0
            if error < np.inf:  # else the step has left the domain
                errors.append(error / size)
    return min(errors, default=tolerance)
