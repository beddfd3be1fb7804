"""The verdict on every gradient of a layer at one point."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..layer.memory import raise_if_out_of_memory, tolerating_refusal
from ..layer.protocol import Differentiable, Gradient, Misshapen
from ..layer.transforms import FreshGraphs, Trainable, WithSurrogate
from . import results, subgradients, thresholds
from .accuracy import check_to_accuracy
from .assessment import Assessment, NoSubgradient
from .closeness import discrepancy
from .diagnosis import diagnose
from .directions import hash_key, share_a_value
from .given_dtype import differing_leaves
from .groups import pass_in_groups
from .neighborhood import Neighborhood
from .one_direction import LeafAtPoint, check_tied_direction
from .one_gradient import check_basic_directions, check_leaf
from .point import Point
from .results import Measurement, Result

#: By the position of each leaf that could be tested.
Assessments = dict[int, Assessment]


def check_all_gradients(
    layer: Differentiable,
    rng: np.random.Generator,
    *,
    with_diagnosis: bool = True,
    negligible: Sequence[float] | None = None,
    accuracy: float | None = None,
    without_float32: Differentiable | None = None,
) -> Measurement:
    """Check the gradient of each leaf that requires one, at the layer's point.

    Args:
        layer: The layer.
        rng: Draws every direction, step and upstream gradient.
        with_diagnosis: False gives the verdicts alone, which is quicker for a failure.
        negligible: For each of those leaves, an absolute error that is too small to matter.
        accuracy: The relative error that a solver's backward is allowed.
        without_float32: For a layer that computes in float32 inside, the same in float64.
    """
    # From here on, a leaf's position counts only those that have a gradient.
    function = Trainable(FreshGraphs(layer))
    shapes = [array.shape for array in function.point]
    with np.errstate(all="ignore"):
        as_given = _in_given_dtypes(function)
        if obstacle := _find_not_finite(as_given, rng):
            return Measurement(function.leaves, shapes, obstacle=obstacle)

        measured_at = _in_float64(as_given)
        around = Neighborhood(measured_at, rng, negligible=negligible)
        if not as_given.is_repeatable():
            return Measurement(function.leaves, shapes, obstacle=results.NotRepeatable())
        returned = around.returned
        well_shaped = [i for i, grad in enumerate(returned) if not isinstance(grad, Misshapen)]
        found = {}
        if without_float32 is not None:
            found = _pass_without_float32(around, layer, without_float32, well_shaped)
        found = _check_leaves(around, well_shaped, passed=found)
        if measured_at is not as_given:
            found |= _check_given_dtype(around, as_given, found)

        by_leaf = [
            _result(around, position, found, returned, accuracy, with_diagnosis=with_diagnosis)
            for position in range(len(shapes))
        ]
    return Measurement(function.leaves, shapes, by_leaf, accuracy=accuracy)


def _pass_without_float32(
    around: Neighborhood,
    layer: Differentiable,
    in_float64: Differentiable,
    positions: Sequence[int],
) -> Assessments:
    """Compare the layer's own backward with the slopes of a forward that has no stairs.

    Over stairs each direction needs a scan, and here two steps will do. This can only pass a leaf.
    """
    around.precision = max(around.precision, thresholds.FLOAT32_PRECISION)
    with tolerating_refusal():
        smooth = Point(
            Trainable(FreshGraphs(WithSurrogate(layer, in_float64))), around.point.arrays
        )
        if not discrepancy(smooth.values, around.point.values, thresholds.SAME_RESULT):
            return pass_in_groups(around.moved_to(smooth), positions, fewest=1)
    return {}


def _check_leaves(
    around: Neighborhood, positions: Sequence[int], passed: Assessments
) -> Assessments:
    """Check each of these leaves that has something to move, and then their kinks together."""
    if not around.point.is_finite.any():
        return {}
    positions = [i for i in positions if around.directions[i].is_free.any()]
    found = passed | pass_in_groups(around, [i for i in positions if i not in passed])
    positions = [i for i in positions if i not in found]
    leaves, precisions = {}, {}
    for i in positions:
        precisions[i] = around.precision
        leaves[i] = LeafAtPoint(around, i)
        found[i] = check_leaf(leaves[i])
    for i in positions:
        # A later leaf showed that the layer computes in a short float; so may this one's backward.
        if found[i].counterexample and precisions[i] < around.precision:
            leaves[i] = LeafAtPoint(around, i)
            found[i] = check_leaf(leaves[i])

    found |= _check_nearby(around, found)
    found |= _check_ties_across_leaves(leaves, found)
    found |= _check_convex_kinks(around, found)
    return found


def _result(
    around: Neighborhood,
    position: int,
    found: Assessments,
    returned: Sequence[Gradient],
    accuracy: float | None,
    *,
    with_diagnosis: bool,
) -> Result:
    """Turn all that is known of one gradient into its verdict."""
    if isinstance(gradient := returned[position], Misshapen):
        return _wrong_shape(around.point, gradient, returned)
    if position not in found:
        return _without_slopes(around, position)

    assessment = found[position]
    is_settled = assessment.has_power and not assessment.counterexample
    if accuracy and not is_settled and (lenient := check_to_accuracy(around, position, accuracy)):
        return lenient
    if assessment.counterexample:
        if with_diagnosis:
            also_wrong = [i for i in found if found[i].counterexample and i != position]
            with suppress(MemoryError):  # the verdict stands without a diagnosis
                proof = assessment.counterexample
                return results.Wrong(diagnose(proof, position, also_wrong, around))
        return results.Wrong()
    if assessment.resolution <= thresholds.WEAKEST_PASS:
        return results.Agrees(
            assessment.agreement,
            assessment.resolution,
            resolves_elements=assessment.element_resolution <= thresholds.WEAKEST_PASS,
            is_over_stairs=assessment.is_over_stairs,
        )
    if assessment.zero_within is not None:
        return results.Zero(assessment.zero_within)
    return results.TooNoisy()


def _wrong_shape(point: Point, gradient: Misshapen, returned: Sequence[Gradient]) -> Result:
    got, wanted = gradient.array.shape, gradient.wanted
    for leaf, other in zip(point.function.leaves, returned, strict=True):
        if isinstance(other, Misshapen) and (other.wanted, other.array.shape) == (got, wanted):
            return results.WrongShape(got, wanted, swapped_with=leaf)
    return results.WrongShape(got, wanted)


def _without_slopes(around: Neighborhood, position: int) -> Result:
    """Judge a gradient that has no finite element to move, or no output to move it by."""
    gradient = around.gradients[position]
    if not np.isfinite(gradient).all():
        return results.Spurious(is_finite=False)
    if gradient.any() and not around.point.values.size:
        return results.Spurious(is_finite=True)
    return results.NothingToMeasure()


# Before measuring


def _in_given_dtypes(function: Trainable) -> Point:
    dtypes = [array.dtype for array in function.point]
    is_double = all(dtype == np.float64 for dtype in dtypes)
    return Point(function, function.point, None if is_double else dtypes)


def _find_not_finite(point: Point, rng: np.random.Generator) -> results.NotFiniteAtPoint | None:
    if not point.is_finite.all() and not _is_masked(point, rng):
        return results.NotFiniteAtPoint(int(np.count_nonzero(~point.is_finite)), point.values.size)
    return None


def _is_masked(point: Point, rng: np.random.Generator) -> bool:
    """Say whether the infinite outputs are a mask, and not an overflow or a pole."""
    not_finite = point.values[~point.is_finite]
    if np.isnan(not_finite).any() or not point.is_finite.any():
        return False
    if any(np.isinf(array).any() for array in point.arrays):
        return True
    shift = {i: np.ones(array.shape) for i, array in enumerate(point.arrays)}
    stays = (not_finite < 0).all() and point.moved(shift, thresholds.MASK_STEP) is not None
    gradients = point.vjp(point.random_upstream(rng))
    return bool(stays and all(np.isfinite(gradient).all() for gradient in gradients))


def _in_float64(as_given: Point) -> Point:
    """Return the same point in float64, where differences are sharpest.

    A layer that refuses float64 keeps the point as given, and is measured as a noisy one.
    """
    if as_given.dtypes is None:  # it is in float64 already
        return as_given
    try:
        point = Point(as_given.function, as_given.arrays)
        point.vjp(np.where(point.is_finite, 1.0, 0.0))
    except Exception as error:
        raise_if_out_of_memory(error)
        return as_given
    return point if np.array_equal(point.is_finite, as_given.is_finite) else as_given


# After each leaf on its own. Each function returns the assessments that it changes.


def _check_nearby(around: Neighborhood, found: Assessments) -> Assessments:
    """A kink hides mistakes on either side of it, so test again where there is none."""
    doubtful = {
        position: assessment
        for position, assessment in found.items()
        if not assessment.counterexample and (assessment.is_kinked or not assessment.has_power)
    }
    if not doubtful:
        return {}
    is_small = all(around.point.arrays[i].size <= thresholds.SMALL_ARRAY for i in doubtful)
    for other in around.nearby(thresholds.NEARBY, both_sides=is_small):
        for position, here in doubtful.items():
            if here.counterexample:
                continue
            there = check_basic_directions(LeafAtPoint(other, position), one_is_enough=True)
            if there.counterexample or (there.has_power and not here.has_power):
                doubtful[position] = replace(there, is_kinked=here.is_kinked)
    return doubtful


def _check_ties_across_leaves(leaves: dict[int, LeafAtPoint], found: Assessments) -> Assessments:
    """Move tied leaves together, as in ``maximum(a, b)``: their shares must add up."""
    kinked = [
        i
        for i, assessment in found.items()
        if not assessment.counterexample and (assessment.is_kinked or assessment.is_over_stairs)
    ]
    tied: dict[int, LeafAtPoint] = {}
    for a, b in combinations(kinked, 2):
        if share_a_value(leaves[a].directions, leaves[b].directions):
            tied |= {a: leaves[a], b: leaves[b]}
    if not tied:
        return {}

    first = next(iter(tied.values()))
    key = hash_key(first.around.rng)
    reach = max(leaf.directions.scale for leaf in tied.values())
    direction = {i: leaf.directions.keeping_ties(key, reach) for i, leaf in tied.items()}
    together = check_tied_direction(first, direction).without_power()
    changed = {i: found[i] + Assessment(together.counterexample) for i in tied}
    changed[first.position] += together
    return changed


def _check_convex_kinks(around: Neighborhood, found: Assessments) -> Assessments:
    """Test the claims at a kink together, where each of them alone has held."""
    if len(found) < len(around.directions) or around.point.size > thresholds.SMALL_ARRAY:
        return {}
    total = sum(found.values(), Assessment())
    if total.counterexample or total.is_over_stairs or not total.is_kinked:
        return {}
    return {
        position: found[position] + Assessment(NoSubgradient(around, overshoot))
        for position, overshoot in subgradients.find_at_convex_kink(around).items()
    }


def _check_given_dtype(around: Neighborhood, as_given: Point, found: Assessments) -> Assessments:
    """Measure again, in the dtype given, each gradient that is another one there."""
    right = [i for i, assessment in found.items() if not assessment.counterexample]
    differing = differing_leaves(around, as_given, right)
    if not differing:
        return {}
    again = _check_leaves(around.moved_to(as_given), differing, passed={})
    return {i: assessment for i, assessment in again.items() if assessment.counterexample}
