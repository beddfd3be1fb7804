"""Claims at a kink that are no subgradient.

``kinks`` accepts any claim near the range of the gradients all around, because where several kinks
meet, backpropagation itself can leave the range of the one-sided slopes. At two kinds of kink the
range is exact, and a claim outside it is wrong:

- a simple kink, where one element of one output has just two slopes, as in ReLU at zero;
- a convex or concave kink, as a norm's at zero. There g is a subgradient just if ⟨g, v⟩ lies
  between the two one-sided slopes along every direction v.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .differences import Differences, Slopes
from .neighborhood import Neighborhood
from .point import Direction, Point
from .results import Overshoot
from .vectors import joined


def find_at_simple_kink(around: Neighborhood, position: int) -> Overshoot | None:
    """Look for an element whose gradient has two values around the point, and a third at it."""
    point, jitters = around.point, around.jitters()
    if not jitters:
        return None
    upstream = np.abs(point.random_upstream(around.rng))
    nearby = np.stack([jitter.vjp(upstream)[position].reshape(-1) for jitter in jitters])
    excess = _excess(point.vjp(upstream)[position].reshape(-1), nearby)
    candidates = np.flatnonzero(excess > 0)
    worst_first = candidates[np.argsort(-excess[candidates])]
    for index in worst_first[: thresholds.PLACES_TRIED].tolist():
        if found := _confirm_element(around, position, index):
            return found
    return None


def _confirm_element(around: Neighborhood, position: int, index: int) -> Overshoot | None:
    """Compare one element's claim with forward's one-sided slopes, an output at a time."""
    point = around.point
    movement = around.directions[position].single(index)
    unit = movement.flat[index]
    slopes = _one_sided(point, {position: movement})
    for output in _kinked_outputs(slopes)[: thresholds.PLACES_TRIED].tolist():
        upstream = point.unit_upstream(output)
        slope, kink = slopes.slope[output] / unit, slopes.kink[output] / unit
        sides = np.array([slope - kink, slope + kink])
        claimed = point.vjp(upstream)[position].flat[index]
        if not _excess(claimed, sides) > 0:
            continue
        # The kink is simple only if no third slope turns up around it.
        jitters = [*around.jitters(), *around.jitters(thresholds.MANY_PAIRS)]
        seen = [jitter.vjp(upstream)[position].flat[index] for jitter in jitters]
        if _excess(claimed, np.append(sides, seen)) > 0:
            noise = point.spacing[output] / (unit * slopes.step[output])
            return Overshoot(index, claimed, sides[0], sides[1], noise)
    return None


def find_at_convex_kink(around: Neighborhood) -> dict[int, Overshoot]:
    """Look for claims, by leaf, that together lie outside a convex kink's subgradients."""
    jitters = around.jitters()
    parting = {leaf.position: leaf.absolute() for leaf in around.directions}
    kinked = _kinked_outputs(_one_sided(around.point, parting))
    if not jitters:
        return {}
    for output in around.rng.permutation(kinked)[: thresholds.PLACES_TRIED].tolist():
        if found := _confirm_output(around, output):
            return found
    return {}


def _confirm_output(around: Neighborhood, output: int) -> dict[int, Overshoot]:
    """Test one output along the direction from the mean gradient around the point to the claim.

    If the claim lies outside the subgradients, that is the direction most likely to show it.
    """
    point = around.point
    upstream = point.unit_upstream(output)
    claim = joined(point.vjp(upstream))
    nearby = _gradient_rows(around.jitters(), upstream)
    varies = np.ptp(nearby, axis=0) > thresholds.SAME_SLOPE * np.abs(nearby).max()
    movement = np.where(varies, claim - nearby.mean(axis=0), 0.0)
    distance = np.abs(movement).max()
    if not 0 < distance < np.inf:
        return {}
    movement /= distance
    parts = np.split(movement, np.cumsum([array.size for array in point.arrays])[:-1])
    reach = min(leaf.scale for leaf in around.directions)
    direction = {i: reach * part.reshape(point.arrays[i].shape) for i, part in enumerate(parts)}

    slopes = _one_sided(point, direction)
    slope, kink = slopes.slope.item(output) / reach, slopes.kink.item(output) / reach
    claimed = float(claim[varies] @ movement[varies])
    slack = thresholds.DEVIATIONS * thresholds.SAME_SLOPE * (abs(slope) + distance)
    if abs(claimed - slope) <= abs(kink) + slack:  # left ≤ ⟨g, v⟩ ≤ right
        return {}

    wider = Differences(point, direction, thresholds.WIDER_KINK_STEPS).slopes_from_pair()
    drift = abs(wider.slope - slopes.slope)[output] + abs(wider.kink - slopes.kink)[output]
    is_kink = drift < thresholds.SAME_SLOPE * abs(slopes.kink[output])
    if not (is_kink and _is_convex(point, around.jitters(thresholds.MANY_PAIRS), upstream)):
        return {}
    noise = point.spacing.item(output) / (reach * slopes.step.item(output))
    return {
        i: Overshoot(
            int(np.abs(part).argmax()), claimed, slope - kink, slope + kink, noise, is_joint=True
        )
        for i, part in enumerate(parts)
        if part.any()
    }


def _one_sided(point: Point, direction: Direction) -> Slopes:
    return Differences(point, direction, thresholds.KINK_STEPS).slopes_from_pair()


def _kinked_outputs(slopes: Slopes) -> Array:
    return np.flatnonzero(slopes.is_kinked & np.isfinite(slopes.uncertainty))


def _gradient_rows(points: Sequence[Point], upstream: Array) -> Array:
    return np.stack([joined(point.vjp(upstream)) for point in points])


def _is_convex(point: Point, jitters: Sequence[Point], upstream: Array) -> bool:
    """Say whether ⟨gᵢ, dⱼ⟩ ≤ ⟨gⱼ, dⱼ⟩ for all jitters x + dⱼ with gradients gⱼ; or ≥ for all."""
    if not jitters:
        return False
    offsets = np.nan_to_num([joined(jitter.arrays) - joined(point.arrays) for jitter in jitters])
    rates = _gradient_rows(jitters, upstream) @ offsets.T
    excess = rates - np.diag(rates)
    slack = thresholds.SAME_SLOPE * np.abs(rates).max()
    return bool(excess.max() <= slack or excess.min() >= -slack)


def _excess(claimed: Array, nearby: Array) -> Array:
    """Return how far outside two values a claim lies, in their distance; 0 if there are not two."""
    low, high = nearby.min(axis=0), nearby.max(axis=0)
    width = high - low
    is_either = np.minimum(nearby - low, high - nearby) <= thresholds.SAME_SLOPE * width
    are_distinct = width > thresholds.SAME_SLOPE * np.maximum(np.abs(low), np.abs(high))
    outside = np.maximum(low - claimed, claimed - high) / width
    is_clear = outside > thresholds.DEVIATIONS * thresholds.SAME_SLOPE
    return np.where(is_either.all(axis=0) & are_distinct & is_clear, outside, 0.0)
