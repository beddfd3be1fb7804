"""Naming the mistake behind a wrong gradient.

Most guesses imply a corrected backward: negated, rescaled, conjugated, transposed or swapped. A
guess is accepted only if the corrected backward passes the test that the real one failed, one along
a fresh direction, and one at another point. A wrong guess is worse than none.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from ...core.arrays import Array
from ..layer.complex_pairs import conjugated
from ..layer.memory import raise_if_out_of_memory
from . import thresholds
from .assessment import BrokenIdentity, Counterexample, NoSubgradient, NotFinite
from .differences import Differences
from .locate import WrongRegion
from .neighborhood import Neighborhood
from .one_direction import are_two_steps_enough
from .point import Point
from .results import Cause, Length, Scaled, Swapped, Transposed
from .stairs import Stairs
from .vectors import inner, joined, norm
from .vjp_test import Comparison, VjpTest

#: Takes a point and an upstream gradient, and returns the leaf's corrected gradient.
Correction = Callable[[Point, Array], Array]
Axes = tuple[int, int]


def find_cause(
    counterexample: Counterexample, position: int, located: WrongRegion, also_wrong: Sequence[int]
) -> Cause | None:
    """Return the most specific mistake whose pattern fits the gradient of one leaf."""
    if isinstance(counterexample, NotFinite):
        return Cause("nan")
    if isinstance(counterexample, NoSubgradient):
        return Cause("invalid-subgradient")

    around = counterexample.around
    gradient = around.gradients[position]
    if not counterexample.is_linear:
        other = around.point.vjp(around.point.random_upstream(around.rng))[position]
        is_constant = gradient.any() and np.array_equal(gradient, other, equal_nan=True)
        return Cause("ignores-grad-output" if is_constant else "not-linear")
    if _is_wrong_only_at_kink(counterexample):
        return Cause("invalid-subgradient")

    tests = _Retests(counterexample, position)
    if tests.pass_with(lambda point, u: -point.vjp(u)[position]):
        return Cause("sign")
    if swapped := _find_swap(tests, also_wrong):
        return swapped
    if not gradient.any():
        return Cause("missing") if tests.is_zero_everywhere() else None
    if cause := _find_scale(tests) or _find_conjugate(tests) or _find_transpose(tests):
        return cause
    if _overwrites(around.point, position, located):
        return Cause("overwrite-not-accumulate")
    return None


class _Retests:
    """The tests that a corrected backward must pass."""

    def __init__(self, broken: BrokenIdentity, position: int) -> None:
        self.point = broken.around.point
        self.position = position
        self._rng = broken.around.rng
        self._places = [broken.around, *broken.around.nearby(thresholds.ELSEWHERE)]
        self._tests = [broken.test, *map(self._fresh_test, self._places)]

    def _fresh_test(self, around: Neighborhood) -> VjpTest:
        directions = around.directions[self.position]
        movement = directions.absolute() if directions.has_zeros else directions.relative()
        direction = {self.position: movement}
        quick = Differences(around.point, direction, thresholds.QUICK_STEPS)
        test = around.test(direction, quick.slopes_from_pair())
        if are_two_steps_enough(quick, test):
            return test
        return around.test(direction, Stairs().admissible_slopes(around.scan(direction))[-1])

    @cached_property
    def uncorrected(self) -> list[Comparison]:
        """How the real backward fares in them."""
        return [comparison for test in self._tests for comparison in test.run(self._rng)]

    def is_zero_everywhere(self) -> bool:
        """Say whether backward gives the leaf zeros at each of the points."""
        return not any(around.gradients[self.position].any() for around in self._places)

    def pass_with(self, correction: Correction) -> bool:
        """Say whether the corrected backward passes them all, and the real one clearly does not."""
        if not any(c.error > thresholds.CLEAR_ERROR * c.allowed for c in self.uncorrected):
            return False

        def corrected(point: Point, upstream: Array) -> list[Array]:
            gradients = point.vjp(upstream)
            gradients[self.position] = correction(point, upstream)
            return gradients

        try:
            return not any(
                comparison.fails
                for test in self._tests
                for comparison in test.run(self._rng, partial(corrected, test.point))
            )
        except Exception as error:  # the layer refuses the rearranged arrays
            raise_if_out_of_memory(error)
            return False


def _is_wrong_only_at_kink(broken: BrokenIdentity) -> bool:
    """Say whether backward is right all around the point, and forward has a kink at it."""
    around, test, failed = broken.around, broken.test, broken.comparison
    size = thresholds.STAIR_JITTER * test.slopes.stair_width or thresholds.JITTER
    jitters = around.each_jitter(thresholds.FEW_PAIRS, size)
    claims = np.array([inner(jitter.vjp(failed.upstream), test.direction) for jitter in jitters])
    allowed = thresholds.RIGHT_AROUND_KINK * failed.error
    if not claims.size or np.abs(claims - failed.measured).max() > allowed:
        return False
    parting = {i: around.directions[i].absolute() for i in test.direction}
    slopes = Differences(around.point, parting, thresholds.QUICK_STEPS).slopes_from_pair()
    return bool(slopes.is_kinked[failed.upstream != 0].any())


# Swapped gradients


def _find_swap(tests: _Retests, also_wrong: Sequence[int]) -> Cause | None:
    arrays = tests.point.arrays
    for other in also_wrong:
        is_alike = arrays[other].shape == arrays[tests.position].shape
        if is_alike and tests.pass_with(partial(_gradient_of, other)):
            return Swapped("swapped", tests.point.function.leaves[other])
    return None


def _gradient_of(position: int, point: Point, upstream: Array) -> Array:
    return point.vjp(upstream)[position]


# A constant factor


def _find_scale(tests: _Retests) -> Cause | None:
    clear = [c for c in tests.uncorrected if c.is_aligned and abs(c.measured) > c.allowed]
    if not clear:
        return None
    best = min(clear, key=lambda comparison: comparison.resolution)
    ratio = best.claimed / best.measured
    if not (ratio and tests.pass_with(lambda point, u: point.vjp(u)[tests.position] / ratio)):
        return None
    uncertainty = best.allowed / max(abs(best.measured), abs(best.claimed))
    return _recognise_factor(ratio, uncertainty, _lengths(tests.point))


def _recognise_factor(ratio: float, uncertainty: float, lengths: Sequence[Length]) -> Scaled:
    """Match a ratio, or its inverse, with a length, a whole number, or the root of a length."""
    factor = max(abs(ratio), 1 / abs(ratio))

    def matches(value: float) -> bool:
        is_sharp = uncertainty < thresholds.LENGTH_MATCH / value if value > 1 else False
        return is_sharp and abs(factor / value - 1) <= uncertainty

    for length in lengths:
        if matches(length.value):
            return Scaled("scale", ratio, length.value, length=length)
    if matches(round(factor)):
        return Scaled("scale", ratio, round(factor))
    for length in lengths:
        if matches(math.sqrt(length.value)):
            return Scaled("scale", ratio, length.value, is_root=True, length=length)
    return Scaled("scale", ratio)


def _lengths(point: Point) -> list[Length]:
    """List the length of each axis of the leaves and the first output, and then their sizes."""
    arrays = [*zip(point.function.leaves, point.arrays, strict=True), (None, point.outputs[0])]
    of_axes = [Length(n, leaf, axis) for leaf, x in arrays for axis, n in enumerate(x.shape)]
    return of_axes + [Length(x.size, leaf, None) for leaf, x in arrays]


# A conjugate too many or too few


def _find_conjugate(tests: _Retests) -> Cause | None:
    """For y = f(z), backward multiplies by conj(f′) or by f′, as the framework has it.

    The one follows from the other by conjugating both the upstream gradient and the result.
    """
    leaves = tests.point.function.leaves
    if not any(leaf.is_complex for leaf in leaves):
        return None
    for of_upstream, of_result in ((True, True), (False, True), (True, False)):
        of_result = of_result and leaves[tests.position].is_complex
        if tests.pass_with(partial(_with_conjugates, tests.position, of_upstream, of_result)):
            return Cause("conjugate")
    return None


def _with_conjugates(
    position: int, of_upstream: bool, of_result: bool, point: Point, upstream: Array
) -> Array:
    if of_upstream:
        parts = point.split(upstream)
        upstream = joined([conjugated(u) if u.shape[-1:] == (2,) else u for u in parts])
    gradient = point.vjp(upstream)[position]
    return conjugated(gradient) if of_result else gradient


# A transpose too many or too few


def _find_transpose(tests: _Retests) -> Cause | None:
    point, position = tests.point, tests.position
    for axes in _equal_axes(point.arrays[position]):
        if tests.pass_with(partial(_with_transposed_result, position, axes)):
            return Transposed("transposed", axes, "result")
    for other, leaf in enumerate(point.function.leaves):
        for axes in _equal_axes(point.arrays[other]):
            if tests.pass_with(partial(_with_transposed_leaf, position, other, axes)):
                return Transposed("transposed", axes, leaf)
    if len(point.outputs) == 1:
        for axes in _equal_axes(point.outputs[0]):
            if tests.pass_with(partial(_with_transposed_upstream, position, axes)):
                return Transposed("transposed", axes, "upstream")
    return None


def _equal_axes(array: Array) -> Iterator[Axes]:
    for a, b in combinations(range(array.ndim), 2):
        if array.shape[a] == array.shape[b] > 1:
            yield a, b


def _with_transposed_result(position: int, axes: Axes, point: Point, upstream: Array) -> Array:
    return point.vjp(upstream)[position].swapaxes(*axes)


def _with_transposed_leaf(
    position: int, other: int, axes: Axes, point: Point, upstream: Array
) -> Array:
    arrays = list(point.arrays)
    arrays[other] = arrays[other].swapaxes(*axes)
    return Point(point.function, arrays, point.dtypes).vjp(upstream)[position]


def _with_transposed_upstream(position: int, axes: Axes, point: Point, upstream: Array) -> Array:
    transposed = upstream.reshape(point.outputs[0].shape).swapaxes(*axes)
    return point.vjp(transposed.reshape(-1))[position]


# An assignment where a sum is needed


def _overwrites(point: Point, position: int, located: WrongRegion) -> bool:
    """Say whether elements that are used several times keep the share of just one use.

    The Jacobian's column for an element lists the outputs that use it. An element that is used
    once is right, and shows how many outputs one use reaches. Backward's column for a wrong
    element must have just that many of the true entries, and nothing else.
    """
    columns = {j: element.column for j, element in located.measured.items() if element.column}
    wrong = [j for j in located.wrong.indices if j in columns][: thresholds.OVERWRITTEN_ELEMENTS]
    right_lengths = {len(columns[j]) for j in columns if j not in located.wrong.indices}
    is_indexed = _lie_at_repeated_indices(point, position, located.wrong.indices)
    if not wrong or not (right_lengths or is_indexed) or len(right_lengths) > 1:
        return False
    if len(point.outputs) > 1:  # a dropped output would look the same
        return False
    if _is_scan(columns, located.claimed.shape) and not is_indexed:
        return False
    if not is_indexed and all(_is_mirrored(columns[j]) for j in wrong):
        return False
    outputs_per_use = min(right_lengths, default=1)
    is_square = point.values.size == located.claimed.size

    kept_ends, is_share_whole = set(), []
    for j in wrong:
        column = columns[j]
        claims = {i: point.vjp(point.unit_upstream(i))[position].flat[j] for i in column}
        kept = [i for i in column if claims[i]]
        # Keeping only the diagonal looks the same, but is a forgotten term.
        if len(kept) != outputs_per_use or (is_square and kept == [j] and not is_indexed):
            return False
        shares = np.array([located.upstream[i] * claims[i] for i in kept])
        if abs(located.claimed.flat[j] - shares.sum()) > thresholds.WHOLE_SHARE * norm(shares):
            return False  # backward adds a term that forward lacks
        kept_ends.add((min(column) in kept, max(column) in kept))
        for i in kept:
            allowed = thresholds.WHOLE_SHARE * abs(column[i])
            is_share_whole.append(abs(claims[i] - column[i]) <= allowed)

    if is_indexed:
        # An index may repeat within one output too, of whose share only a part is then kept.
        return any(is_share_whole)
    # Without an index array, the write that survives is always the last or always the first.
    return all(is_share_whole) and kept_ends in ({(True, False)}, {(False, True)})


def _lie_at_repeated_indices(point: Point, position: int, wrong: Sequence[int]) -> bool:
    """Say whether, along some axis, every wrong element is at an index that an input repeats."""
    shape = point.arrays[position].shape
    flat = np.array(wrong, int)
    axes = [(flat, math.prod(shape))]
    if shape:
        axes += zip(np.unravel_index(flat, shape), shape, strict=True)
    for indices in point.function.integer_inputs:
        for places, length in axes:
            values, counts = np.unique(
                np.where(indices < 0, indices + np.int64(length), indices), return_counts=True
            )
            if np.isin(places, values[counts > 1]).all():
                return True
    return False


def _is_mirrored(column: dict[int, float]) -> bool:
    """Say whether an element has just two uses, and equal ones, as a lost factor of 2 has."""
    shares = np.abs(list(column.values()))
    return len(shares) == 2 and np.ptp(shares) <= thresholds.WHOLE_SHARE * shares.max()


def _is_scan(columns: dict[int, dict[int, float]], shape: tuple[int, ...]) -> bool:
    """Say whether the outputs that use an element grow in number with each step along an axis.

    A backward that drops a scan's carry keeps one use too, but is another mistake.
    """
    uses = np.zeros(shape, int)
    uses.flat[list(columns)] = [len(column) for column in columns.values()]
    for axis in range(len(shape)):
        growth = np.diff(uses, axis=axis)
        if growth.any() and ((growth >= 0).all() or (growth <= 0).all()):
            return True
    return False
