"""Naming the mistake behind a wrong gradient.

Each guess implies a corrected backward. It is reported only if that passes on the measurement that
convicted, on a fresh direction, and at another point.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ...core.arrays import Array
from . import kinks
from .inquiry import Conviction, Outcome, is_settled
from .ladder import QUICK_STEPS, Ladder, full_steps
from .locate import Fault, Locator
from .probe import Probe
from .scene import Scene
from .staircases import Surveyor
from .trials import Court, Trial, along

#: Takes a probe and an upstream gradient, and returns the corrected gradient.
Correction = Callable[[Probe, Array], Array]

#: Far enough that a ratio which fits by chance at one point no longer does.
_ELSEWHERE = 2.0**-3


@dataclass(frozen=True)
class Guess:
    """A cause that fits the numbers, with the particulars that its wording needs."""

    cause: str
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Diagnosis:
    """All that is known about one wrong gradient."""

    position: int
    conviction: Conviction
    fault: Fault
    guess: Guess | None
    #: The scene at the point and dtypes that were examined first.
    origin: Scene
    #: The float outputs whose upstream gradients are handled wrongly, by their number.
    through: Sequence[int]


def diagnose(position: int, outcomes: Mapping[int, Outcome], origin: Scene) -> Diagnosis:
    """Locate the fault in a convicted gradient, and look for its cause."""
    conviction = outcomes[position].conviction
    assert conviction is not None
    fault = Locator(conviction, position).locate()
    accomplices = [i for i, outcome in outcomes.items() if outcome.conviction and i != position]
    guess = next(_Detective(conviction, position, fault, accomplices).guesses(), None)
    return Diagnosis(position, conviction, fault, guess, origin, list(_faulty_outputs(conviction)))


def _faulty_outputs(conviction: Conviction) -> Iterator[int]:
    probe, court = conviction.scene.probe, conviction.court
    if court is not None and conviction.kind == "slope" and len(probe.outputs) > 1:
        owners = np.repeat(np.arange(len(probe.outputs)), [y.size for y in probe.outputs])
        for number in range(len(probe.outputs)):
            alone = probe.live & (owners == number)
            if any(t.fails for t in court.trials(probe.gradients, alone, conviction.scene.rng)):
                yield number


class _Detective:
    def __init__(
        self, conviction: Conviction, position: int, fault: Fault, accomplices: Sequence[int]
    ) -> None:
        self.conviction, self.position, self.fault = conviction, position, fault
        self.accomplices = accomplices
        self.scene, self.probe = conviction.scene, conviction.scene.probe

    def guesses(self) -> Iterator[Guess]:
        """Yield the causes that fit, the most specific first."""
        kind, i = self.conviction.kind, self.position
        gradient = self.scene.gradients[i]
        if kind == "not-finite":
            yield Guess("nan")
        elif kind == "overshoot" or (kind == "slope" and self._is_wrong_only_at_kink()):
            yield Guess("invalid-subgradient")
        elif kind == "not-linear":
            other = self.probe.gradients(self.probe.random_upstream(self.scene.rng))[i]
            ignores = gradient.any() and np.array_equal(gradient, other, equal_nan=True)
            yield Guess("ignores-grad-output" if ignores else "not-linear")
        else:
            if self._fits(lambda probe, g: -probe.gradients(g)[i]):
                yield Guess("sign")
            yield from self._swapped()
            if not gradient.any():
                if not any(scene.gradients[i].any() for scene, _ in self._courts):
                    yield Guess("missing")
                return
            yield from self._scale()
            yield from self._transposed()
            if self._overwrites():
                yield Guess("overwrite-not-accumulate")

    @cached_property
    def _courts(self) -> list[tuple[Scene, Court]]:
        assert self.conviction.court is not None
        found = [(self.scene, self.conviction.court)]
        for scene in (self.scene, *self.scene.nearby(_ELSEWHERE)):
            compass = scene.compasses[self.position]
            movement = compass.uniform() if compass.has_zeros else compass.relative(scene.key())
            direction = {self.position: movement}
            quick = Ladder(scene.probe, direction, QUICK_STEPS)
            court = scene.court(direction, quick.read_pair())
            if not is_settled(quick, court):
                ladder = Ladder(scene.probe, direction, full_steps(scene.rng))
                court = scene.court(direction, Surveyor().readings(ladder)[-1])
            found.append((scene, court))
        return found

    @cached_property
    def _trials(self) -> list[Trial]:
        return [
            trial
            for scene, court in self._courts
            for trial in court.trials(scene.probe.gradients, scene.probe.live, scene.rng)
        ]

    def _fits(self, correction: Correction) -> bool:
        if not any(trial.error > 2 * trial.allowed for trial in self._trials):
            return False  # the error is barely out of the noise, so that anything would fit
        for scene, court in self._courts:

            def backward(upstream: Array, probe: Probe = scene.probe) -> list[Array]:
                gradients = probe.gradients(upstream)
                gradients[self.position] = correction(probe, upstream)
                return gradients

            try:
                if any(t.fails for t in court.trials(backward, scene.probe.live, scene.rng)):
                    return False
            except Exception:  # the layer refuses the rearranged arrays
                return False
        return True

    def _swapped(self) -> Iterator[Guess]:
        shapes = [array.shape for array in self.probe.arrays]
        for other in self.accomplices:
            if shapes[other] == shapes[self.position] and self._fits(
                lambda probe, g, other=other: probe.gradients(g)[other]  # type: ignore[misc]
            ):
                yield Guess("swapped", {"other": other})

    def _scale(self) -> Iterator[Guess]:
        i = self.position
        aligned = [
            trial for trial in self._trials if trial.aligned and abs(trial.measured) > trial.allowed
        ]
        if aligned:
            best = min(aligned, key=lambda trial: trial.allowed / abs(trial.measured))
            ratio = best.claimed / best.measured
            within = best.allowed / max(abs(best.measured), abs(best.claimed))
            if ratio and self._fits(lambda probe, g: probe.gradients(g)[i] / ratio):
                yield Guess("scale", {"ratio": ratio, "within": within})

    def _transposed(self) -> Iterator[Guess]:
        i = self.position
        for axes in _equal_axes(self.probe.arrays[i]):
            if self._fits(lambda probe, g, axes=axes: probe.gradients(g)[i].swapaxes(*axes)):  # type: ignore[misc]
                yield Guess("transposed", {"axes": axes, "of": None})
        for other, array in enumerate(self.probe.arrays):
            for axes in _equal_axes(array):
                if self._fits(_with_transposed_input(i, other, axes)):
                    yield Guess("transposed", {"axes": axes, "of": other})
        for axes in _equal_axes(self.probe.outputs[0]) if len(self.probe.outputs) == 1 else ():
            if self._fits(_with_transposed_upstream(i, axes)):
                yield Guess("transposed", {"axes": axes, "of": "upstream"})

    def _is_wrong_only_at_kink(self) -> bool:
        """Say whether backward is right all around the point, and forward has a kink at it."""
        court, trial = self.conviction.court, self.conviction.trial
        assert court is not None
        assert trial is not None
        size = 2 * court.reading.stair or kinks.JITTER
        around = [
            along(other.gradients(trial.upstream), court.direction)[0]
            for other in self.scene.jitters(size, uniform=False)
        ]
        if not around or np.abs(np.array(around) - trial.measured).max() > trial.error / 4:
            return False
        parting = {i: self.scene.compasses[i].uniform() for i in court.direction}
        reading = Ladder(self.probe, parting, QUICK_STEPS).read_pair()
        return bool(reading.kinked[trial.upstream != 0].any())

    def _overwrites(self) -> bool:
        """Say whether elements that are used several times keep the share of just one use."""
        columns = {index: column for index, column in self.fault.columns.items() if column}
        wrong = [index for index in self.fault.wrong if index in columns][:6]
        right = [len(columns[index]) for index in columns if index not in self.fault.wrong]
        repeats = any(np.unique(array).size < array.size for array in self.probe.target.indices)
        if not wrong or not (right or repeats) or len(self.probe.outputs) > 1:
            return False  # with several outputs, a dropped one looks the same
        per_use = min(right, default=1)
        is_square = self.probe.values.size == self.fault.backward.size
        sides, whole_shares = set(), []
        for index in wrong:
            kept = []
            for output, slope in columns[index].items():
                upstream = np.zeros(self.probe.values.shape)
                upstream[output] = 1.0
                claimed = self.probe.gradients(upstream)[self.position].flat[index]
                if claimed:
                    kept.append(output)
                    whole_shares.append(abs(claimed - slope) <= abs(slope) / 100)
            # Keeping only the diagonal looks the same, but is a forgotten term.
            if len(kept) != per_use or (is_square and kept == [index] and not repeats):
                return False
            sides.add((min(columns[index]) in kept, max(columns[index]) in kept))
        # Without an index array, the write that survives is always the last or always the first.
        is_ordered = repeats or sides in ({(True, False)}, {(False, True)})
        # An index may repeat within one output too, of whose share only a part is then kept.
        is_kept = any(whole_shares) if repeats else all(whole_shares)
        return is_kept and is_ordered and max(right, default=1) == per_use


def _equal_axes(array: Array) -> list[tuple[int, int]]:
    shape = array.shape
    return [(a, b) for a, b in combinations(range(len(shape)), 2) if shape[a] == shape[b] > 1]


def _with_transposed_input(position: int, other: int, axes: tuple[int, int]) -> Correction:
    def correction(probe: Probe, upstream: Array) -> Array:
        arrays = list(probe.arrays)
        arrays[other] = arrays[other].swapaxes(*axes)
        return Probe(probe.target, arrays, probe.dtypes).gradients(upstream)[position]

    return correction


def _with_transposed_upstream(position: int, axes: tuple[int, int]) -> Correction:
    def correction(probe: Probe, upstream: Array) -> Array:
        turned = upstream.reshape(probe.outputs[0].shape).swapaxes(*axes)
        return probe.gradients(turned.reshape(-1))[position]

    return correction
