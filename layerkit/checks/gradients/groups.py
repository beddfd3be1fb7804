"""Passing many gradients at once, so that the number of calls does not grow with their number.

When several leaves move together, the claim is a sum over them::

    ⟨Jᵀu, v⟩ = Σᵢ ⟨gᵢ, vᵢ⟩        where gᵢ is the gradient of leaf i

Tested alone, leaf i may err by 6 p ‖gᵢ ⊙ vᵢ‖. It passes with its group only if the error of the
*whole sum* is within that same allowance, for every u. So a mistake cannot hide behind the other
leaves, however many or large they are: it would have to cancel against them each time.

There is room for that, since float64 gives a smooth slope to about 1e-10, and p is 1e-7. To keep
that room for the weak leaves, the strong ones move less.

A group never fails a leaf. Those that do not pass form a new group, and if none passes, the group
is halved. What is left in the end is checked alone, with all that ``one_gradient`` does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from . import thresholds
from .assessment import Assessment
from .differences import Differences, Slopes
from .directions import Directions
from .neighborhood import Neighborhood
from .one_direction import are_two_steps_enough
from .point import Direction
from .vectors import norm
from .vjp_test import Comparison, VjpTest


def pass_in_groups(
    around: Neighborhood, positions: Sequence[int], fewest: int = thresholds.FEWEST_IN_GROUP
) -> dict[int, Assessment]:
    """Return the assessments of the leaves that pass. No group is cut below ``fewest`` leaves."""
    if len(positions) < fewest or around.point.epsilon > thresholds.EPSILON:
        return {}
    # A leaf whose effect is below the rounding, or is not finite, needs the tests of its own.
    longest_step = thresholds.QUICK_STEPS[0] * max(thresholds.COARSER_GROUP_STEPS)
    rounding = norm(around.upstream * around.point.spacing) / longest_step
    strengths = {i: norm(around.gradients[i] * around.directions[i].reach) for i in positions}
    usable = [i for i in positions if rounding < around.precision * strengths[i] < np.inf]

    passed: dict[int, Assessment] = {}
    groups = [sorted(usable, key=lambda i: strengths[i])]  # so each half is of similar leaves
    while groups:
        group = groups.pop()
        found = _check_group(around, group)
        passed |= found
        rest = [i for i in group if i not in found]
        if found and rest:
            groups.append(rest)
        elif (half := len(rest) // 2) >= fewest:
            groups += [group[:half], group[half:]]
    return passed


def _check_group(around: Neighborhood, group: Sequence[int]) -> dict[int, Assessment]:
    """Test along the two basic directions, and return the assessments of the leaves that pass."""
    found = {i: Assessment() for i in group}
    for draw in (Directions.absolute, Directions.relative):
        direction = _balanced(around, {i: draw(around.directions[i]) for i in found})
        if not direction:
            continue
        quick, slopes = _at_best_steps(around, direction)
        test = _test_of_all_outputs(around, quick, slopes)
        if not (are_two_steps_enough(quick, test) and np.isfinite(slopes.uncertainty).all()):
            return {}
        for comparison in test.run(around.rng):
            for i in found.keys() & direction.keys():
                if assessment := _assess(around, i, slopes, comparison):
                    found[i] += assessment
                else:
                    del found[i]
            if not found:
                return {}
    sharp = thresholds.SHARP_RESOLUTION * around.precision / thresholds.PRECISION
    return {i: assessment for i, assessment in found.items() if assessment.resolution <= sharp}


def _balanced(around: Neighborhood, movements: Direction) -> Direction:
    """Shorten each movement whose ‖gᵢ ⊙ vᵢ‖ is above the median, and drop those that are zero."""
    strengths = {i: norm(around.gradients[i] * v) for i, v in movements.items() if v.any()}
    median = float(np.median(list(strengths.values()))) if strengths else 0.0
    for i, strength in strengths.items():
        if strength > median > 0:
            movements[i] *= median / strength
    return {i: movements[i] for i in strengths}


def _at_best_steps(around: Neighborhood, direction: Direction) -> tuple[Differences, Slopes]:
    """Take the quick steps, and others until the slopes are sharp. Return the least uncertain."""

    def measure(factor: float) -> tuple[Differences, Slopes]:
        quick = Differences(around.point, direction, factor * thresholds.QUICK_STEPS)
        return quick, quick.slopes_from_pair()

    quick, slopes = measure(1)
    rounding = thresholds.SPACINGS_PER_SUM * around.point.spacing / quick.steps[0]
    is_curved = norm(slopes.uncertainty) > norm(rounding)
    sharp = thresholds.CANCELLED_SLOPE * around.precision
    for factor in thresholds.FINER_GROUP_STEPS if is_curved else thresholds.COARSER_GROUP_STEPS:
        if norm(slopes.uncertainty) <= sharp * norm(slopes.slope):
            break
        other_quick, other_slopes = measure(factor)
        if norm(other_slopes.uncertainty) < norm(slopes.uncertainty):
            quick, slopes = other_quick, other_slopes
    return quick, slopes


def _test_of_all_outputs(around: Neighborhood, quick: Differences, slopes: Slopes) -> VjpTest:
    """Return a test whose σ is just the rounding. Else u ≈ 1/σ would hide each kinked output."""
    rounding = around.point.spacing / quick.steps[0]
    uncertainty = np.where(quick.is_flat, slopes.uncertainty, rounding)
    return around.test(quick.direction, replace(slopes, uncertainty=uncertainty))


def _assess(
    around: Neighborhood, position: int, slopes: Slopes, comparison: Comparison
) -> Assessment | None:
    """Hold the whole group's error to one leaf's allowance. Return None if it is beyond that."""
    claimed, terms = comparison.by_leaf[position]
    least = thresholds.DEVIATIONS * around.precision
    allowed = least * terms  # 6 p ‖gᵢ ⊙ vᵢ‖
    if around.precision == thresholds.PRECISION:
        # Alone, it would be held more tightly in the outputs that it hardly moves.
        noise = thresholds.DEVIATIONS * norm(comparison.upstream * slopes.uncertainty)
        allowed = min(allowed, max(noise, thresholds.CANCELLED_SLOPE * allowed))
    is_smooth = norm(comparison.upstream * slopes.kink) <= thresholds.SMALLEST_KINK * terms
    if not (is_smooth and comparison.error <= allowed < np.inf):
        return None
    if not claimed:  # it does not reach this band of outputs
        return Assessment()
    return Assessment(
        resolution=max(least, allowed / abs(claimed)),
        agreement=comparison.error / abs(claimed),
        element_resolution=least * around.point.arrays[position].size ** 0.5,
    )
