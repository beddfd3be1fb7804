"""Finding the wrong elements of a convicted gradient, in a logarithmic number of calls."""

from dataclasses import dataclass, field

import numpy as np

from ...core.arrays import Array
from .inquiry import Conviction
from .interface import Evidence
from .ladder import QUICK_STEPS, Ladder, full_steps
from .limits import DEVIATIONS
from .trials import Trial, along, norm

#: Up to this many elements are each measured on their own.
_ALL = 256
#: Of a larger region, this many are sampled; that gives the wrong share to within a tenth.
_SAMPLE = 32

Box = tuple[range, ...]


@dataclass
class Fault:
    """Where a gradient is wrong, for one upstream gradient."""

    backward: Array
    #: By flat index, for the elements that were measured: the value and its uncertainty.
    measured: dict[int, tuple[float, float]] = field(default_factory=dict)
    #: The flat indices of those that are wrong, the worst first.
    wrong: list[int] = field(default_factory=list)
    #: For a few elements, the slope of each output that they reach, by output.
    columns: dict[int, dict[int, float]] = field(default_factory=dict)
    #: In a large array, the region that holds all wrong elements.
    box: Box | None = None
    count: int = 0
    #: The largest element of the upstream gradient, if the usual one did not show the fault.
    upstream_size: float | None = None
    is_estimate: bool = False
    evidence: Evidence | None = None


class Locator:
    """Measures single elements of the gradient that a conviction is about."""

    def __init__(self, conviction: Conviction, position: int) -> None:
        self.conviction, self.position = conviction, position
        self.scene, self.probe = conviction.scene, conviction.scene.probe
        self.compass = self.scene.compasses[position]
        self.shape = self.compass.x.shape
        self.steps, self.noise, self.is_rough = (
            QUICK_STEPS,
            np.zeros(self.probe.values.shape),
            False,
        )
        court, trial = conviction.court, conviction.trial
        if court is not None and trial is not None:
            reading = court.reading
            self.witness = court.narrowed(self.probe.gradients, trial)
            step = np.median(reading.step[self.witness.upstream != 0]) or QUICK_STEPS[0]
            self.steps = QUICK_STEPS / QUICK_STEPS[0] * step
            self.is_rough = bool(reading.stair)
            if self.is_rough:
                self.noise = np.nan_to_num(reading.uncertainty * reading.step, posinf=0.0)

    def locate(self) -> Fault:
        """Return the fault, with no wrong element if they are wrong only together."""
        conviction = self.conviction
        if conviction.trial is None:
            return self._located_by_backward()
        if conviction.kind == "not-linear":
            upstreams = [self.scene.upstream, conviction.trial.upstream]
        else:  # an even upstream gradient gives familiar numbers, but may hide small outputs
            upstreams = [self.scene.upstream, self.witness.upstream]
        is_small = self.compass.x.size <= _ALL
        first = 0 if is_small else self._bisect(self.witness)
        box = None if is_small else self._bounds(first, conviction.trial)
        for upstream in upstreams:
            fault = Fault(self.probe.gradients(upstream)[self.position], box=box)
            if box is None:
                self._measure(fault, upstream, range(self.compass.x.size))
                fault.count = len(fault.wrong)
            else:
                self._survey(fault, upstream, box, first)
            if fault.wrong:
                if upstream is not self.scene.upstream:
                    fault.upstream_size = float(np.abs(upstream).max())
                fault.evidence = self._evidence(fault, upstream)
                break
        return fault

    def _located_by_backward(self) -> Fault:
        upstream = self.scene.upstream
        fault = Fault(self.scene.gradients[self.position])
        if self.conviction.overshoot is not None:
            fault.wrong, fault.count = [self.conviction.overshoot.index], 1
            return fault
        bad = np.flatnonzero(~np.isfinite(fault.backward)).tolist()
        is_small = fault.backward.size <= _ALL
        self._measure(fault, upstream, range(fault.backward.size) if is_small else [])
        self._measure(fault, upstream, [self.conviction.index])
        fault.wrong = list(dict.fromkeys([self.conviction.index, *bad]))
        fault.count = len(bad)
        fault.evidence = self._evidence(fault, upstream)
        return fault

    def _movement(self, index: int) -> Array:
        """Move one element as far as the convicting direction did, for which the steps suit."""
        movement = self.compass.single(index)
        court = self.conviction.court
        if court is not None and (reach := abs(court.direction[self.position].flat[index])):
            movement.flat[index] = reach
        return movement

    def _measure(self, fault: Fault, upstream: Array, indices: range | list[int]) -> None:
        precision = self.conviction.court.precision if self.conviction.court else 0.0
        for index in indices:
            if index in fault.measured or not np.isfinite(
                self.probe.arrays[self.position].flat[index]
            ):
                continue
            movement = self._movement(index)
            ladder = Ladder(self.probe, {self.position: movement}, self.steps)
            reading, unit = ladder.read_pair(self.noise), float(movement.flat[index])
            moved = np.flatnonzero(~ladder.flat & (upstream != 0))
            terms = upstream[moved] * reading.slope[moved]
            error = max(norm(upstream[moved] * reading.uncertainty[moved]), precision * norm(terms))
            if self.is_rough or not moved.size:  # an output may have failed to climb a stair
                error += float(np.abs(upstream * reading.uncertainty)[ladder.flat].max(initial=0))
            value, error = float(terms.sum()) / unit, error / unit
            if error < np.inf:
                fault.measured[index] = value, error
                if not abs(fault.backward.flat[index] - value) <= DEVIATIONS * error:
                    fault.wrong.append(index)
                if moved.size <= _ALL:
                    real = moved[
                        np.abs(reading.slope[moved]) > DEVIATIONS * reading.uncertainty[moved]
                    ]
                    fault.columns[index] = dict(
                        zip(real.tolist(), reading.slope[real] / unit, strict=True)
                    )
        fault.wrong.sort(key=lambda i: -abs(fault.backward.flat[i] - fault.measured[i][0]))

    def _survey(self, fault: Fault, upstream: Array, box: Box, first: int) -> None:
        """Measure all of a small box, or a sample of a large one."""
        lengths = [len(axis) for axis in box]
        total = int(np.prod(lengths))
        fault.is_estimate = total > 2 * _SAMPLE
        places: Array = (
            np.arange(total)
            if not fault.is_estimate
            else self.scene.rng.choice(total, _SAMPLE, replace=False)
        )
        inside = np.unravel_index(places, lengths)
        coordinates = tuple(at + axis.start for at, axis in zip(inside, box, strict=True))
        self._measure(fault, upstream, np.ravel_multi_index(coordinates, self.shape).tolist())
        fault.count = round(len(fault.wrong) * total / len(places))
        self._measure(fault, upstream, [first])
        fault.count = max(fault.count, len(fault.wrong))

    def _part(self, elements: Array) -> dict[int, Array]:
        assert self.conviction.court is not None
        return {self.position: self.conviction.court.direction[self.position] * elements}

    def _bisect(self, trial: Trial) -> int:
        """Follow the larger half of a trial's error down to one element."""
        gradients, step = self.probe.gradients(trial.upstream), float(self.steps[0])
        low, high, error = 0, self.compass.x.size, trial.claimed - trial.measured
        used = trial.upstream != 0
        while high - low > 1:
            middle = (low + high) // 2
            half = np.zeros(self.shape, bool)
            half.reshape(-1)[low:middle] = True
            part = self._part(half)
            rise = self.probe.change(part, step)[used] - self.probe.change(part, -step)[used]
            share = along(gradients, part)[0] - float(trial.upstream[used] @ rise) / (2 * step)
            if abs(share) >= abs(error - share):
                high, error = middle, share
            else:
                low, error = middle, error - share
        return low

    def _bounds(self, first: int, trial: Trial) -> Box:
        """Find, on each axis, the first and the last place with a wrong element."""
        gradients = self.probe.gradients(trial.upstream)

        def holds_fault(elements: Array) -> bool:
            part = self._part(elements)
            reading = Ladder(self.probe, part, self.steps).read_pair(self.noise)
            return self.scene.court(part, reading).hold(lambda _: gradients, trial.upstream).fails

        centre = [int(at) for at in np.unravel_index(first, self.shape)]
        others = np.ones(self.shape, bool)
        others.flat[first] = False
        if not holds_fault(others):
            return tuple(range(at, at + 1) for at in centre)
        box = []
        grids: tuple[Array, ...] = np.indices(self.shape, sparse=True)
        for at, places in zip(centre, grids, strict=True):
            ends = []
            for sign, room in ((-1, at), (1, places.size - 1 - at)):
                # The fault reaches at least `near` places from the centre, and less than `far`.
                near, far, guesses = 0, room + 1, [1, room]  # a single slice, or up to the end
                while far - near > 1:
                    guess = guesses.pop(0) if guesses else (near + far) // 2
                    if near < guess < far:
                        if holds_fault(sign * (places - at) >= guess):
                            near = guess
                        else:
                            far = guess
                ends.append(at + sign * near)
            box.append(range(ends[0], ends[1] + 1))
        return tuple(box)

    def _evidence(self, fault: Fault, upstream: Array) -> Evidence:
        worst = fault.wrong[0]
        width = self.shape[-1] if self.shape else 1
        places: Array = np.arange(fault.backward.size).reshape(-1, width)
        top = left = 0
        if places.size > _ALL:
            top, left = max(0, worst // width - 1), max(0, worst % width - 2)
            places = places[top : top + 3, left : left + 5]
        window = Fault(fault.backward, dict(fault.measured))
        indices = places.reshape(-1).tolist()
        self._measure(window, upstream, indices)
        measured = [window.measured.get(index, (np.nan,))[0] for index in indices]

        movement, used = self._movement(worst), upstream != 0
        unit = float(movement.flat[worst])
        ladder = Ladder(self.probe, {self.position: movement}, full_steps(self.scene.rng)[::2])
        slopes = ladder.rises.mean(axis=0)[:, used] @ upstream[used] / (ladder.steps * unit)
        return Evidence(
            fault.backward.reshape(-1)[places],
            np.reshape(measured, places.shape),
            (top, left),
            (ladder.steps * unit).tolist(),
            np.abs(slopes - fault.backward.flat[worst]).tolist(),
        )
