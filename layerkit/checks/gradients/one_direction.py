"""The test of one gradient along one direction: measure J v, call backward, and compare.

Two steps may pass a layer, but only a scan may fail one. A scan takes all steps, and so finds each
output's noise, kinks and stairs.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ...core.arrays import Array
from . import disagreement, thresholds
from .assessment import Assessment, BrokenIdentity
from .differences import Differences, Slopes
from .directions import Directions
from .neighborhood import Neighborhood
from .point import Direction
from .some_outputs import with_only
from .stairs import Stairs
from .vectors import typical
from .vjp_test import Comparison, VjpTest


@dataclass(frozen=True)
class LeafAtPoint:
    """The leaf whose gradient is being checked, at one point."""

    around: Neighborhood
    position: int
    stairs: Stairs = field(default_factory=Stairs)

    @property
    def directions(self) -> Directions:
        """The source of its directions."""
        return self.around.directions[self.position]

    @property
    def gradient(self) -> Array:
        """What backward gives it for an ordinary upstream gradient."""
        return self.around.gradients[self.position]


def check_direction(
    leaf: LeafAtPoint, direction: Direction, *, absolute: bool, try_quick: bool = True
) -> Assessment:
    """Test the identity along ``direction``.

    Args:
        leaf: Whose gradient is tested.
        direction: The direction v.
        absolute: Whether v moves small elements as far as large ones. Jitters then do too.
        try_quick: False goes straight to the scan.
    """
    around = leaf.around
    if try_quick:
        quick = Differences(around.point, direction, thresholds.QUICK_STEPS)
        test = around.test(direction, quick.slopes_from_pair())
        if are_two_steps_enough(quick, test):
            comparisons = list(test.run(around.rng))
            if _all_hold(comparisons):
                kinks = Assessment(is_kinked=bool(test.slopes.is_kinked.any()))
                return kinks + _resolution(leaf, test, comparisons)
            if proof := _proof_on_some_outputs(leaf, test, comparisons, absolute=absolute):
                return Assessment(proof)
    return _check_by_scan(leaf, direction, absolute=absolute)


def check_tied_direction(leaf: LeafAtPoint, direction: Direction) -> Assessment:
    """Test along a direction that keeps ties, and scan only if two steps show a disagreement."""
    around = leaf.around
    quick = Differences(around.point, direction, thresholds.QUICK_STEPS)
    test = around.test(direction, quick.slopes_from_pair())
    if _all_hold(list(test.run(around.rng))):
        return Assessment(is_kinked=bool(test.slopes.is_kinked.any()))
    return _check_by_scan(leaf, direction, absolute=True)


def are_two_steps_enough(quick: Differences, test: VjpTest) -> bool:
    """Say whether two steps measured nearly every output as well as the test could use."""
    is_precise = test.slopes.uncertainty <= thresholds.QUICK_UNCERTAINTY * test.size
    is_settled = quick.is_flat | is_precise
    moving = np.count_nonzero(is_precise & ~quick.is_flat)
    return bool(
        not quick.is_on_edge
        and moving >= is_settled.size / thresholds.OUTPUTS_PER_MOVING_ONE
        and is_settled.mean() >= thresholds.QUICK_OUTPUTS
    )


def _proof_on_some_outputs(
    leaf: LeafAtPoint, test: VjpTest, comparisons: list[Comparison], *, absolute: bool
) -> BrokenIdentity | None:
    """Confirm a clear failure of the quick test by a scan of a few among very many outputs."""
    around = leaf.around
    if around.point.values.size < thresholds.MANY_OUTPUTS:
        return None
    failed = next(comparison for comparison in comparisons if comparison.fails)
    narrow = test.narrowed(failed, down_to=thresholds.OUTPUTS_PER_BLOCK)
    if narrow.error <= thresholds.FAIR_ROUNDING * narrow.allowed:
        return None

    part = around.moved_to(with_only(around.point, np.flatnonzero(narrow.upstream)))
    found = _check_by_scan(LeafAtPoint(part, leaf.position), test.direction, absolute=absolute)
    if not isinstance(found.counterexample, BrokenIdentity) or found.has_stairs:
        return None
    # The diagnosis is of all outputs.
    return BrokenIdentity(around, test, failed, found.counterexample.is_linear)


def _check_by_scan(leaf: LeafAtPoint, direction: Direction, *, absolute: bool) -> Assessment:
    around = leaf.around
    scan = _scan_inside_domain(leaf, direction)
    admissible = leaf.stairs.admissible_slopes(scan)
    found = Assessment(has_stairs=bool(admissible[-1].stair_width), scans=1)

    test, comparisons = _first_that_holds(around, scan.direction, admissible)
    if not _all_hold(comparisons):
        explanation, comparisons = disagreement.explain(
            around, leaf.stairs, test, comparisons, absolute=absolute
        )
        found += explanation

    slopes = test.slopes
    if slopes.stair_width:
        around.precision = max(around.precision, test.precision)
        found = replace(found, is_over_stairs=True)
    if found.counterexample:
        return found

    if slopes.stair_width:  # stairs hide kinks, so a zero that moved is taken for one
        is_kinked = absolute and leaf.directions.has_zeros
    else:
        is_kinked = bool((slopes.is_kinked & around.point.is_finite).any())
    found += Assessment(is_kinked=is_kinked)
    if comparisons:
        found += _resolution(leaf, test, comparisons)
        found += Assessment(zero_within=_zero_within(leaf, scan, test, comparisons))
    return found


def _first_that_holds(
    around: Neighborhood, direction: Direction, admissible: list[Slopes]
) -> tuple[VjpTest, list[Comparison]]:
    """Return the test against the first slopes that backward agrees with; else against the last."""
    for slopes in admissible:
        test = around.test(direction, slopes)
        comparisons = list(test.run(around.rng))
        if _all_hold(comparisons):
            break
    return test, comparisons


def _scan_inside_domain(leaf: LeafAtPoint, direction: Direction) -> Differences:
    """Scan all steps; if the point is on the edge of the domain, without the elements on it."""
    scan = leaf.around.scan(direction)
    if not scan.is_on_edge or leaf.directions.inward_signs is not None:
        return scan
    leaf.directions.find_edges()
    inside = {**direction, leaf.position: direction[leaf.position] * leaf.directions.is_free}
    return Differences(scan.point, inside, scan.steps)


def _all_hold(comparisons: list[Comparison]) -> bool:
    return not any(comparison.fails for comparison in comparisons)


def _resolution(leaf: LeafAtPoint, test: VjpTest, comparisons: list[Comparison]) -> Assessment:
    """Work out how small an error these comparisons, which all hold, would have shown."""
    # VjpTest.run follows each aligned comparison with one of random signs, on the same outputs.
    pairs = [pair for pair in pairwise(comparisons) if pair[0].is_aligned and pair[0].measured]
    if not pairs:
        return Assessment()
    best, random_signs = min(pairs, key=lambda pair: pair[0].resolution)

    # With random signs, each of the n elements that move adds about ‖Jᵀu ⊙ v‖ / √n to the claim.
    # So the element resolution is allowed / (‖Jᵀu ⊙ v‖ / √n).
    moving = np.count_nonzero(test.direction[leaf.position])
    element_resolution = np.inf
    if random_signs.terms:
        element_resolution = random_signs.allowed * moving**0.5 / random_signs.terms
    return Assessment(
        resolution=best.resolution,
        agreement=best.error / abs(best.measured),
        element_resolution=element_resolution,
    )


def _zero_within(
    leaf: LeafAtPoint, scan: Differences, test: VjpTest, comparisons: list[Comparison]
) -> float | None:
    """If the gradient is zero, return the largest slope that could have been missed.

    Return None if there is a slope, or if one that matters could hide in the noise.
    """
    point = scan.point
    typical_move = typical(test.direction[leaf.position])
    largest_output = point.sizes.max()
    slopes = np.abs(test.slopes.slope)
    seen = slopes[slopes > thresholds.DEVIATIONS * np.maximum(test.uncertainty, test.underflow)]
    if not typical_move or (seen > thresholds.PRECISION * min(typical_move, largest_output)).any():
        return None

    is_level = not test.slopes.stair_width and not scan.rises[:, 0].any()
    if is_level and not any(comparison.claimed for comparison in comparisons):
        return 0.0

    bound = thresholds.DEVIATIONS * float(np.median(test.uncertainty[point.is_finite]))
    bound = max(bound, seen.max(initial=0.0))
    # A missed slope matters if it exceeds 1/8, or if it moves a small output by 1/8 of itself.
    is_still = (
        scan.is_flat.mean() >= thresholds.STILL_OUTPUTS
        or not largest_output
        or bound < thresholds.PRECISION * typical_move
    )
    unit = typical_move if is_still else min(typical_move, largest_output)
    return bound / typical_move if bound <= thresholds.LARGEST_UNSEEN_SLOPE * unit else None
