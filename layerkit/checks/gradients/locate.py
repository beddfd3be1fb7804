"""Finding the wrong elements of a gradient, in a logarithmic number of calls.

A small array is measured an element at a time. In a large one, the error ⟨Jᵀu, v⟩ − ⟨u, J v⟩ is a
sum over the elements that v moves, so bisecting v leads to one wrong element. A search along each
axis from there finds the box that holds them all, and a sample of that box gives their number.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .assessment import BrokenIdentity, Counterexample, NoSubgradient, NotFinite
from .differences import Differences, all_steps
from .point import Direction
from .results import Box, Evidence, WrongElements
from .vectors import inner, norm
from .vjp_test import Comparison


class Element(NamedTuple):
    """One element of Jᵀu, as measured."""

    value: float
    uncertainty: float
    #: Its column of the Jacobian, by output, without the zeros; empty if that is long.
    column: dict[int, float]


@dataclass(frozen=True)
class WrongRegion:
    """Where a gradient is wrong, for one upstream gradient."""

    upstream: Array
    #: Backward's gradient for it.
    claimed: Array
    wrong: WrongElements
    #: The elements that were measured, by flat index.
    measured: dict[int, Element] = field(default_factory=dict)
    evidence: Evidence | None = None


def locate(counterexample: Counterexample, position: int) -> WrongRegion:
    """Find the wrong elements of a leaf's gradient; none, if they are wrong only together."""
    around = counterexample.around
    if isinstance(counterexample, NoSubgradient):
        wrong = WrongElements([counterexample.overshoot.index], count=1)
        return WrongRegion(around.upstream, around.gradients[position], wrong)
    if isinstance(counterexample, NotFinite):
        return _locate_not_finite(counterexample, position)
    return _locate_error(counterexample, position)


def _locate_not_finite(counterexample: NotFinite, position: int) -> WrongRegion:
    upstream = counterexample.around.upstream
    claimed = counterexample.around.gradients[position]
    elements = _Elements(counterexample, position)
    is_small = claimed.size <= thresholds.ELEMENTS_MEASURED
    measured = elements.measure(
        upstream, range(claimed.size) if is_small else [counterexample.index]
    )
    not_finite = np.flatnonzero(~np.isfinite(claimed)).tolist()
    indices = list(dict.fromkeys([counterexample.index, *not_finite]))
    evidence = elements.evidence(upstream, claimed, measured, counterexample.index)
    return WrongRegion(
        upstream, claimed, WrongElements(indices, len(not_finite)), measured, evidence
    )


def _locate_error(broken: BrokenIdentity, position: int) -> WrongRegion:
    around = broken.around
    narrowest = broken.test.narrowed(broken.comparison)
    elements = _Elements(broken, position, narrowest)
    size = around.point.arrays[position].size
    first, box = 0, None
    if size > thresholds.ELEMENTS_MEASURED:
        first = _bisect(broken, elements, narrowest)
        box = _find_box(broken, elements, first)

    # An ordinary upstream gradient gives familiar numbers, but may hide small outputs.
    revealing = narrowest if broken.is_linear else broken.comparison
    for upstream in (around.upstream, revealing.upstream):
        claimed = around.point.vjp(upstream)[position]
        if box is None:
            measured = elements.measure(upstream, range(size))
            indices = _wrong_among(measured, claimed)
            wrong = WrongElements(indices, len(indices))
        else:
            measured, wrong = _sample_box(elements, upstream, claimed, box, first)
        if wrong.indices:
            evidence = elements.evidence(upstream, claimed, measured, wrong.indices[0])
            return WrongRegion(upstream, claimed, wrong, measured, evidence)
    return WrongRegion(upstream, claimed, wrong, measured)


class _Elements:
    """Measures single elements of one leaf, at the steps and noise at which its error showed."""

    def __init__(
        self, counterexample: Counterexample, position: int, narrowest: Comparison | None = None
    ) -> None:
        self.around = counterexample.around
        self.point = self.around.point
        self.position = position
        self.shape = self.point.arrays[position].shape
        self.test = counterexample.test if isinstance(counterexample, BrokenIdentity) else None
        self.steps = thresholds.QUICK_STEPS
        self.noise = np.zeros(self.point.values.shape)
        if self.test is not None and narrowest is not None:
            slopes = self.test.slopes
            step = np.median(slopes.step[narrowest.upstream != 0]) or self.steps[0]
            self.steps = self.steps / self.steps[0] * step
            if slopes.stair_width:
                self.noise = np.nan_to_num(slopes.uncertainty * slopes.step, posinf=0.0)

    def _movement(self, index: int) -> Array:
        """Move one element as far as the failed direction did, for which the steps suit."""
        movement = self.around.directions[self.position].single(index)
        if self.test is not None and (reach := self.test.direction[self.position].flat[index]):
            movement.flat[index] = abs(reach)
        return movement

    def measure(self, upstream: Array, indices: Iterable[int]) -> dict[int, Element]:
        """Measure Σᵢ uᵢ ∂fᵢ/∂xⱼ for each flat index j at which that can be done."""
        x = self.point.arrays[self.position]
        found = {j: self._measure_one(upstream, j) for j in indices if np.isfinite(x.flat[j])}
        return {j: element for j, element in found.items() if element.uncertainty < np.inf}

    def _measure_one(self, upstream: Array, index: int) -> Element:
        movement = self._movement(index)
        unit = float(movement.flat[index])
        differences = Differences(self.point, {self.position: movement}, self.steps)
        slopes = differences.slopes_from_pair(self.noise)

        moved = np.flatnonzero(~differences.is_flat & (upstream != 0))
        terms = upstream[moved] * slopes.slope[moved]
        precision = self.test.precision if self.test else 0.0
        error = max(norm(upstream[moved] * slopes.uncertainty[moved]), precision * norm(terms))
        if (self.test and self.test.slopes.stair_width) or not moved.size:
            # An output that stayed flat may just have failed to climb a stair.
            unseen = np.abs(upstream * slopes.uncertainty)[differences.is_flat]
            error += float(unseen.max(initial=0))

        column = {}
        if moved.size <= thresholds.ELEMENTS_MEASURED:
            least = thresholds.DEVIATIONS * slopes.uncertainty[moved]
            clear = moved[np.abs(slopes.slope[moved]) > least]
            column = {int(i): slopes.slope[i] / unit for i in clear}
        return Element(float(terms.sum()) / unit, error / unit, column)

    def evidence(
        self, upstream: Array, claimed: Array, measured: dict[int, Element], worst: int
    ) -> Evidence:
        """Measure a window around the worst element, and that element's error at each step."""
        width = self.shape[-1] if self.shape else 1
        window: Array = np.arange(claimed.size).reshape(-1, width)
        top = left = 0
        if claimed.size > thresholds.ELEMENTS_MEASURED:
            rows, columns = thresholds.WINDOW
            top = max(0, worst // width - rows // 2)
            left = max(0, worst % width - columns // 2)
            window = window[top : top + rows, left : left + columns]
        indices = window.reshape(-1).tolist()
        measured = measured | self.measure(upstream, [j for j in indices if j not in measured])
        values = [measured[j].value if j in measured else np.nan for j in indices]

        movement = self._movement(worst)
        relative_steps = all_steps(self.around.rng)[::2]
        steps = relative_steps * float(movement.flat[worst])
        is_used = upstream != 0
        rises = (self.point.rise({self.position: movement}, h) for h in relative_steps.tolist())
        central_differences = [rise[is_used] @ upstream[is_used] for rise in rises] / (2 * steps)
        return Evidence(
            claimed.reshape(-1)[window],
            np.reshape(values, window.shape),
            (top, left),
            steps.tolist(),
            np.abs(central_differences - claimed.flat[worst]).tolist(),
        )


def _wrong_among(measured: dict[int, Element], claimed: Array) -> list[int]:
    """Return the indices at which backward disagrees with the measurement, the worst first."""
    errors = {j: abs(claimed.flat[j] - element.value) for j, element in measured.items()}
    wrong = [j for j in errors if not errors[j] <= thresholds.DEVIATIONS * measured[j].uncertainty]
    return sorted(wrong, key=lambda j: -errors[j])


def _sample_box(
    elements: _Elements, upstream: Array, claimed: Array, box: Box, first: int
) -> tuple[dict[int, Element], WrongElements]:
    """Measure all of a small box, or a sample of a large one, and the element ``first``."""
    lengths = [len(axis) for axis in box]
    total = int(np.prod(lengths))
    is_estimate = total > thresholds.REGION_MEASURED
    places: Array
    if is_estimate:
        places = elements.around.rng.choice(total, thresholds.ELEMENTS_SAMPLED, replace=False)
    else:
        places = np.arange(total)
    inside = np.unravel_index(places, lengths)
    coordinates = tuple(at + axis.start for at, axis in zip(inside, box, strict=True))
    sample = elements.measure(upstream, np.ravel_multi_index(coordinates, elements.shape).tolist())
    count = round(len(_wrong_among(sample, claimed)) * total / len(places))

    measured = sample if first in sample else sample | elements.measure(upstream, [first])
    indices = _wrong_among(measured, claimed)
    return measured, WrongElements(indices, max(count, len(indices)), is_estimate, box)


def _restricted(broken: BrokenIdentity, position: int, is_moved: Array) -> Direction:
    """Return the failed direction, with only some elements moving."""
    return {position: broken.test.direction[position] * is_moved}


def _bisect(broken: BrokenIdentity, elements: _Elements, failed: Comparison) -> int:
    """Follow the larger half of the error down to one element, and return its flat index."""
    point, step = elements.point, float(elements.steps[0])
    gradients = point.vjp(failed.upstream)
    is_used = failed.upstream != 0
    low, high = 0, point.arrays[elements.position].size
    error = failed.claimed - failed.measured
    while high - low > 1:
        middle = (low + high) // 2
        is_moved = np.zeros(elements.shape, bool)
        is_moved.reshape(-1)[low:middle] = True
        half = _restricted(broken, elements.position, is_moved)
        rise = point.change(half, step)[is_used] - point.change(half, -step)[is_used]
        lower_error = inner(gradients, half) - float(failed.upstream[is_used] @ rise) / (2 * step)
        upper_error = error - lower_error
        if abs(lower_error) >= abs(upper_error):
            high, error = middle, lower_error
        else:
            low, error = middle, upper_error
    return low


def _find_box(broken: BrokenIdentity, elements: _Elements, first: int) -> Box:
    """Find, on each axis, the first and the last place with a wrong element."""
    upstream = broken.comparison.upstream
    gradients = elements.point.vjp(upstream)

    def has_error(is_moved: Array) -> bool:
        direction = _restricted(broken, elements.position, is_moved)
        differences = Differences(elements.point, direction, elements.steps)
        test = broken.around.test(direction, differences.slopes_from_pair(elements.noise))
        return test.compare(upstream, lambda _: gradients).fails

    def extent(distances: Array) -> int:
        """Return the largest distance from ``first`` at which an element is wrong."""
        room = int(distances.max())
        reached, beyond = 0, room + 1
        guesses = [1, room]  # most errors fill a single slice, or go on to the end
        while beyond - reached > 1:
            guess = guesses.pop(0) if guesses else (reached + beyond) // 2
            if not reached < guess < beyond:
                continue
            if has_error(distances >= guess):
                reached = guess
            else:
                beyond = guess
        return reached

    centre = [int(at) for at in np.unravel_index(first, elements.shape)]
    all_others = np.ones(elements.shape, bool)
    all_others.flat[first] = False
    if not has_error(all_others):
        return tuple(range(at, at + 1) for at in centre)
    grids: tuple[Array, ...] = np.indices(elements.shape, sparse=True)
    return tuple(
        range(at - extent(at - places), at + extent(places - at) + 1)
        for at, places in zip(centre, grids, strict=True)
    )
