"""The verdict on one gradient at one point.

Two steps clear most right layers. Anything else gets the whole ladder, and a disagreement
convicts only when rounding, a kink and a second measurement have all failed to explain it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array
from . import kinks, subgradients, trials
from .ladder import QUICK_STEPS, Ladder, full_steps
from .limits import DEVIATIONS, HALF_PRECISION, PRECISION, SATURATING, SMALL, WEAKEST_PASS
from .probe import Direction, typical
from .scene import Scene
from .staircases import Surveyor
from .trials import Court, Trial

#: Errors of 1e-5 must show, so a result that is weaker than a fifth of that is followed up.
_SHARP = 2e-6
#: Whole ladders for one large input; with their trials they stay within 150 calls of forward.
_LADDERS = 3


@dataclass(frozen=True)
class Conviction:
    """The proof that a gradient is wrong."""

    scene: Scene
    #: "slope", "not-linear", "not-finite" or "overshoot".
    kind: str = "slope"
    court: Court | None = None
    trial: Trial | None = None
    overshoot: subgradients.Overshoot | None = None
    #: For "not-finite", the flat index of an element whose true gradient is finite.
    index: int = 0


@dataclass
class Outcome:
    """What has been learnt about one gradient."""

    conviction: Conviction | None = None
    #: The smallest relative error that would have shown in the whole gradient, and in one element.
    resolution: float = np.inf
    element_resolution: float = np.inf
    agreement: float = 0.0
    #: Where no slope was found, the largest that could have been missed.
    zero_within: float | None = None
    kinked: bool = False
    #: Whether it was judged by reading over forward's stairs.
    rounded: bool = False

    @property
    def has_power(self) -> bool:
        """Whether a mistake would have shown."""
        return self.resolution <= WEAKEST_PASS or self.zero_within is not None


class Inquiry:
    """Looks into the gradient of one array of the point."""

    def __init__(self, scene: Scene, position: int) -> None:
        self.scene, self.position, self.probe = scene, position, scene.probe
        self.compass = scene.compasses[position]
        self.outcome = Outcome()
        self.surveyor = Surveyor()
        self._needs_ladder = self._follows_kink = False
        self._ladders = 0
        self._inside: Array | None = None

    def run(self, *, briefly: bool = False) -> Outcome:
        """Try the directions that this gradient needs; ``briefly``, one with power is enough."""
        compass, outcome, scene = self.compass, self.outcome, self.scene
        self._check_finite()
        self._try(compass.relative(scene.key()))
        is_enough = self._needs_ladder and compass.x.size > SMALL and not compass.has_zeros
        if not ((briefly or is_enough) and outcome.resolution <= WEAKEST_PASS):
            self._try(compass.uniform(), uniform=True)
        if self._inside is not None:
            outcome.kinked = True
            self._try(self._inside, uniform=True)
        # Kinks that are too crowded to be told apart show only as a weak result.
        outcome.kinked |= _SHARP < outcome.resolution < np.inf and self.scene.has_ties
        if not self._can_afford(2):  # a kink costs a ladder nearby, and as much again in jitters
            outcome.kinked = False
        self._follows_kink = outcome.kinked
        if briefly:
            return outcome
        if outcome.kinked and compass.has_zeros:
            movement = compass.together(scene.key(), compass.scale)
            self.follow({self.position: movement}, uniform=True, only_if_suspect=True)
        if outcome.kinked:
            self._check_simple_kinks()
        gradient = scene.gradients[self.position]
        is_noisy = gradient.any() or outcome.rounded
        if outcome.element_resolution > WEAKEST_PASS / 8 and is_noisy and self._can_afford(1):
            # Single elements drown in the others' noise. Those said not to matter move alone,
            # and as far as they can without reaching zero.
            self._try(3 * compass.along(np.sign(compass.x) * (gradient == 0)), credit=False)
        is_reduced = self.probe.values.size < gradient.size
        if outcome.resolution > _SHARP and is_reduced and self._can_afford(1):
            self._try(compass.along(np.sign(np.nan_to_num(gradient))))  # all terms add up
        return outcome

    def _can_afford(self, ladders: int) -> bool:
        spent = self._ladders + 2 * self._follows_kink
        return self.compass.x.size <= SMALL or spent + ladders <= _LADDERS

    def _try(self, movement: Array, *, uniform: bool = False, credit: bool = True) -> None:
        if self.outcome.conviction is None and movement.any():
            self.follow({self.position: movement}, uniform=uniform, credit=credit)

    def follow(
        self,
        direction: Direction,
        *,
        uniform: bool,
        credit: bool = True,
        only_if_suspect: bool = False,
    ) -> None:
        """Measure along one direction, and record a conviction or the power of the test."""
        if self.outcome.conviction is not None:
            return
        if only_if_suspect or not self._needs_ladder:
            quick = Ladder(self.probe, direction, QUICK_STEPS)
            court = self.scene.court(direction, quick.read_pair())
            if only_if_suspect or is_settled(quick, court):
                held = self._trials(court)
                if not any(trial.fails for trial in held):
                    self.outcome.kinked |= bool(court.reading.kinked.any())
                    if credit and not only_if_suspect:
                        self._credit(court, held)
                    return
        self._ladders += 1
        ladder = Ladder(self.probe, direction, full_steps(self.scene.rng))
        if ladder.on_edge and self.compass.inward is None:
            self._inside = self.compass.find_edges()
            direction = {**direction, self.position: direction[self.position] * self.compass.free}
            ladder = Ladder(self.probe, direction, ladder.steps)
        self._judge(ladder, uniform=uniform, credit=credit)

    def _judge(self, ladder: Ladder, *, uniform: bool, credit: bool) -> None:
        outcome, direction = self.outcome, ladder.direction
        readings = self.surveyor.readings(ladder)
        self._needs_ladder |= bool(readings[-1].stair)
        for reading in readings:
            court = self.scene.court(direction, reading)
            held = self._trials(court)
            if not any(trial.fails for trial in held):
                break
        else:
            held = self._appeal(court, held, uniform=uniform)
        if reading.stair:
            outcome.rounded = True
            self.scene.precision = max(self.scene.precision, court.precision)
        if outcome.conviction is not None:
            return
        outcome.kinked |= bool((reading.kinked & self.probe.live).any()) and not reading.stair
        outcome.kinked |= bool(reading.stair) and uniform and self.compass.has_zeros
        if credit and held:
            self._credit(court, held)
            self._credit_zero(ladder, court, held)

    def _trials(self, court: Court) -> list[Trial]:
        return list(court.trials(self.probe.gradients, self.probe.live, self.scene.rng))

    def _appeal(self, court: Court, held: list[Trial], *, uniform: bool) -> list[Trial]:
        """Convict, or return the trials with what explains them allowed for; none after a kink."""
        backward, direction, scene = self.probe.gradients, court.direction, self.scene
        second: Court | None = None
        cleared, crossed_kink = [], False
        for trial in held:
            if trial.fails and trials.breaks_scaling(backward, trial, direction):
                self.outcome.conviction = Conviction(scene, "not-linear", court, trial)
                return []
            rounding = self._rounding(court, trial) if trial.fails else 0.0
            trial = replace(trial, allowed=max(trial.allowed, rounding))
            if trial.fails and trials.breaks_addition(backward, trial, direction, scene.rng):
                self.outcome.conviction = Conviction(scene, "not-linear", court, trial)
                return []
            if trial.fails and (
                self._is_subgradient(court, trial, uniform=uniform)
                or kinks.blur_explains(self.probe, court, trial)
            ):
                self.outcome.kinked = crossed_kink = True
            elif trial.fails:
                second = second or self._measured_again(court)
                # An output that came out far less certain this time would drown all the others.
                confirmed = second.uncertainty <= 8 * court.uncertainty
                again = second.hold(backward, trial.upstream * confirmed, aligned=trial.aligned)
                if again.error > max(again.allowed, rounding):
                    self.outcome.conviction = Conviction(scene, "slope", second, again)
                    return []
                trial = replace(trial, allowed=max(again.allowed, trial.error))
            cleared.append(trial)
        return [] if crossed_kink else cleared

    def _rounding(self, court: Court, trial: Trial) -> float:
        """Return the error that backward's own rounding explains, if that is no worse than fair."""
        rounding = trials.rounding_of(self.probe.gradients, trial, court.direction)
        # Terms that cancel inside backward are as large as the outputs, whatever is left of them.
        terms = max(trial.magnitude, trials.norm(trial.upstream * self.probe.sizes))
        is_fair = rounding <= 32 * court.precision * terms or court.reading.stair
        # A gate such as 1 + tanh(x) may be stuck on its last digit while the output moves on.
        last_digit = self.probe.epsilon * min(1.0, self.probe.sizes.max())
        reach = max(float(np.abs(movement).max()) for movement in court.direction.values())
        stuck = min(last_digit * min(reach, SATURATING), 4 * HALF_PRECISION)
        return DEVIATIONS * max(stuck * trials.norm(trial.upstream), rounding if is_fair else 0.0)

    def _is_subgradient(self, court: Court, trial: Trial, *, uniform: bool) -> bool:
        stair = court.reading.stair
        # Over a stair's width the gradient changes smoothly too, so a wide margin would hide much.
        size, margin = (2 * stair, 0.5) if stair else (kinks.JITTER, 2.0)
        scene, pairs = self.scene, [kinks.FEW_PAIRS]
        is_cheap = not stair and sum(array.size for array in self.probe.arrays) <= SMALL
        if is_cheap:
            # A backward may also jump where forward is smooth, as one with a guarded division does.
            smooth = court.hold(self.probe.gradients, trial.upstream * scene.smooth_outputs)
            if smooth.error > max(smooth.allowed, smooth.magnitude * HALF_PRECISION):
                return False
        if scene.has_ties:
            # Where many ways meet, a few jitters may miss the one that backward took.
            pairs += [kinks.MANY_PAIRS, kinks.MOST_PAIRS] if is_cheap else [kinks.MANY_PAIRS]
        found = (scene.jitters(size, uniform=uniform, pairs=count) for count in pairs)
        return any(kinks.spans(jitters, trial, court.direction, margin) for jitters in found)

    def _measured_again(self, court: Court) -> Court:
        ladder = Ladder(self.probe, court.direction, full_steps(self.scene.rng))
        merged = court.reading.merged(self.surveyor.readings(ladder)[-1])
        return self.scene.court(court.direction, merged)

    def _credit(self, court: Court, held: list[Trial]) -> None:
        """Record how small an error these trials would have shown."""
        outcome = self.outcome
        aligned = [trial for trial in held if trial.aligned and trial.measured]
        if not aligned:
            return
        best = min(aligned, key=lambda trial: trial.allowed / abs(trial.measured))
        if (resolution := best.allowed / abs(best.measured)) < outcome.resolution:
            outcome.resolution, outcome.agreement = resolution, best.error / abs(best.measured)
        moving = np.count_nonzero(court.direction[self.position])
        mixed = held[held.index(best) + 1]
        if mixed.magnitude:
            share = mixed.allowed * moving**0.5 / mixed.magnitude
            outcome.element_resolution = min(outcome.element_resolution, share)

    def _credit_zero(self, ladder: Ladder, court: Court, held: list[Trial]) -> None:
        """Record that the gradient is zero, if any slope that matters would have shown."""
        reach, largest = typical(court.direction[self.position]), self.probe.sizes.max()
        slopes = np.abs(court.reading.slope)
        shown = slopes[slopes > DEVIATIONS * np.maximum(court.uncertainty, court.underflow)]
        if not reach or (shown > PRECISION * min(reach, largest)).any():
            return
        bound = DEVIATIONS * float(np.median(court.uncertainty[self.probe.live]))
        bound = max(bound, shown.max(initial=0.0))
        # To matter, a slope is a fair share of 1, or else moves the output by that of itself.
        is_still = ladder.flat.mean() >= 1 / 2 or not largest or bound < PRECISION * reach
        is_level = not court.reading.stair and not ladder.rises[:, 0].any()
        if is_level and not any(trial.claimed for trial in held):
            self.outcome.zero_within = 0.0
        elif bound <= WEAKEST_PASS / 4 * (reach if is_still else min(reach, largest)):
            self.outcome.zero_within = bound / reach

    def _check_finite(self) -> None:
        """Convict a NaN or infinite gradient, unless the true slope is infinite there."""
        bad = np.asarray(~np.isfinite(self.scene.gradients[self.position]))
        indices = np.flatnonzero(bad)
        for index in self.scene.rng.permutation(indices)[:3].tolist():
            ladder = Ladder(
                self.probe, {self.position: self.compass.single(index)}, full_steps(self.scene.rng)
            )
            reading = self.surveyor.readings(ladder)[-1]
            if np.isfinite(reading.uncertainty).all():
                self.outcome.conviction = Conviction(self.scene, "not-finite", index=index)
                return
        if indices.size:
            self._inside = self.compass.find_edges()
            self._inside = None if self._inside is None else self._inside * ~bad
            self.compass.hold(bad)
            self.outcome.kinked = True

    def _check_simple_kinks(self) -> None:
        if self.outcome.conviction is None and not self.outcome.rounded:
            scene = self.scene
            jitters = scene.jitters()
            found = subgradients.find_overshoot(self.compass, jitters, scene.more_jitters)
            if found is not None:
                self.outcome.conviction = Conviction(scene, "overshoot", overshoot=found)


def is_settled(quick: Ladder, court: Court) -> bool:
    """Say whether two steps measured nearly every output as well as the whole ladder could use."""
    settled = quick.flat | (court.reading.uncertainty <= 8 * PRECISION * court.size)
    moving = np.count_nonzero(settled & ~quick.flat)
    # Outputs that hardly ever move may stand on stairs that are wider than these steps.
    return bool(not quick.on_edge and moving >= settled.size / 10 and settled.mean() >= 0.999)
