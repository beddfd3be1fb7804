"""The directions that the gradient of one leaf is tested along.

Every gradient gets the two or three basic directions. The others follow only where those leave a
doubt: at a kink, or where noise kept the resolution coarse.
"""

from dataclasses import replace

import numpy as np

from ...core.arrays import Array
from . import subgradients, thresholds
from .assessment import Assessment, NoSubgradient, NotFinite
from .directions import hash_key
from .one_direction import LeafAtPoint, check_direction, check_tied_direction


def check_leaf(leaf: LeafAtPoint) -> Assessment:
    """Test one gradient along every direction that it needs."""
    found = check_basic_directions(leaf)
    reserved_scans = thresholds.SCANS_PER_KINK if found.is_kinked else 0
    if found.is_kinked:
        found = _check_kink(leaf, found)

    is_element_vague = found.element_resolution > thresholds.SHARP_ELEMENT_RESOLUTION
    can_be_noisy = leaf.gradient.any() or found.is_over_stairs
    if is_element_vague and can_be_noisy and _can_afford(leaf, found, reserved_scans + 1):
        # Single elements drown in the others' noise. So those that backward says do not matter
        # move alone, and as far as they can.
        signs = np.sign(leaf.directions.x) * (leaf.gradient == 0)
        movement = thresholds.LONGEST_REACH * leaf.directions.with_signs(signs)
        found += _along(leaf, movement, found).without_power()

    is_vague = found.resolution > thresholds.SHARP_RESOLUTION
    is_reduction = leaf.around.point.values.size < leaf.gradient.size
    if is_vague and is_reduction and _can_afford(leaf, found, reserved_scans + 1):
        # In a long sum, the terms of a random direction cancel. Along the gradient they add up.
        movement = leaf.directions.with_signs(np.sign(np.nan_to_num(leaf.gradient)))
        found += _along(leaf, movement, found)
    return found


def check_basic_directions(leaf: LeafAtPoint, *, one_is_enough: bool = False) -> Assessment:
    """Test along a direction that keeps zeros and ties, and one that breaks them."""
    directions = leaf.directions
    found = _check_finite(leaf)
    found += _along(leaf, directions.relative(), found)

    # A second scan of a large, noisy leaf is dear, and adds little if every element has moved.
    is_dear = found.has_stairs and directions.x.size > thresholds.SMALL_ARRAY
    may_stop = one_is_enough or (is_dear and not directions.has_zeros)
    if not (may_stop and found.resolution <= thresholds.WEAKEST_PASS):
        found += _along(leaf, directions.absolute(), found, absolute=True)

    if directions.inward is not None:  # some elements lie on the edge of the domain
        found += Assessment(is_kinked=True)
        found += _along(leaf, directions.inward, found, absolute=True)

    # Kinks that are too crowded to be told apart show only as a coarse resolution.
    is_crowded = thresholds.SHARP_RESOLUTION < found.resolution < np.inf and leaf.around.has_ties
    can_follow_kink = _can_afford(leaf, found, thresholds.SCANS_PER_KINK)
    return replace(found, is_kinked=(found.is_kinked or is_crowded) and can_follow_kink)


def _along(
    leaf: LeafAtPoint, movement: Array, so_far: Assessment, *, absolute: bool = False
) -> Assessment:
    """Test along one movement, unless the gradient has failed already or nothing would move."""
    if so_far.counterexample or not movement.any():
        return Assessment()
    direction = {leaf.position: movement}
    return check_direction(leaf, direction, absolute=absolute, try_quick=not so_far.has_stairs)


def _can_afford(leaf: LeafAtPoint, so_far: Assessment, scans: int) -> bool:
    is_small = leaf.directions.x.size <= thresholds.SMALL_ARRAY
    return is_small or so_far.scans + scans <= thresholds.SCANS_PER_LARGE_LEAF


def _check_finite(leaf: LeafAtPoint) -> Assessment:
    """Fail a NaN or infinite gradient, unless the true slope is infinite there."""
    around, directions = leaf.around, leaf.directions
    is_bad = np.asarray(~np.isfinite(leaf.gradient))
    if not is_bad.any():
        return Assessment()
    for index in around.rng.permutation(np.flatnonzero(is_bad))[: thresholds.PLACES_TRIED].tolist():
        scan = around.scan({leaf.position: directions.single(index)})
        if np.isfinite(leaf.stairs.admissible_slopes(scan)[-1].uncertainty).all():
            return Assessment(NotFinite(around, index))
    directions.find_edges()
    directions.hold(is_bad)
    return Assessment(is_kinked=True)


def _check_kink(leaf: LeafAtPoint, found: Assessment) -> Assessment:
    """Add the two tests that a wrong subgradient cannot pass."""
    around, directions = leaf.around, leaf.directions
    if directions.has_zeros:
        # Tied zeros that move together stay on their kink, so their shares must add up.
        movement = directions.keeping_ties(hash_key(around.rng), directions.scale)
        if not found.counterexample:
            found += check_tied_direction(leaf, {leaf.position: movement})
    if found.counterexample or found.is_over_stairs:
        return found
    if overshoot := subgradients.find_at_simple_kink(around, leaf.position):
        found += Assessment(NoSubgradient(around, overshoot))
    return found
