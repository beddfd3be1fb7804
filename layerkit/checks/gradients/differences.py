"""Measuring J v, the slope of every output along a direction, each with its own uncertainty.

Forward runs on both sides of x at several steps h, which gives two one-sided slopes for each::

    right(h) = (f(x + h v) − f(x)) / h
    left(h)  = (f(x) − f(x − h v)) / h

Their mean is the central difference, and half their difference shows a kink. By Taylor's theorem::

    D(h) = (right + left) / 2 = J v + c h² + O(h⁴)
    G(h) = (right − left) / 2 = k + b h + O(h³)

where k is zero unless there is a kink at x. Richardson extrapolation takes each two neighbouring
steps h and r h to h = 0, which gives one estimate of J v and one of k for each pair of steps.

Fine pairs suffer from noise and coarse ones from truncation, and where that changes differs from
one output to the next. So each output keeps its least uncertain estimate among those that agree
with its finer ones.

Nothing here looks at backward, which therefore cannot influence what it is compared with.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .point import Direction, Point

#: A parabola is fixed by three points, so the fourth shows how far the outputs stray from it.
_POINTS_PER_WINDOW = 4


@dataclass(frozen=True)
class Slopes:
    """The measured J v. Each array has one element per output."""

    slope: Array
    #: σ: about one deviation of the slope's error; infinite where there is no slope.
    uncertainty: Array
    #: k: half the difference between the slopes on the two sides.
    kink: Array
    #: The step at which the slope was taken.
    step: Array
    #: The relative width of the stairs that were taken for noise; 0 if there were none.
    stair_width: float = 0.0

    @classmethod
    def unknown(cls, count: int) -> Slopes:
        """Return slopes of infinite uncertainty, to be filled in."""
        return cls(np.zeros(count), np.full(count, np.inf), np.zeros(count), np.zeros(count))

    @property
    def is_kinked(self) -> Array:
        """Which outputs have a kink, a jump or an infinite slope at the point."""
        kink = np.abs(self.kink)
        is_clear = (kink >= self.uncertainty) & (
            kink > thresholds.SMALLEST_KINK * np.abs(self.slope)
        )
        return np.asarray(is_clear | np.isinf(self.uncertainty))

    def merged(self, other: Slopes) -> Slopes:
        """Average two measurements, and trust neither further than they agree."""
        apart = np.abs(self.slope - other.slope)
        widest = np.maximum(np.maximum(self.uncertainty, other.uncertainty), apart)
        return replace(self, slope=(self.slope + other.slope) / 2, uncertainty=widest)


class Extrapolation(NamedTuple):
    """Estimates at step zero, by pair of neighbouring steps and by output."""

    slope: Array
    kink: Array
    #: D(h) − D(r h) = c (h² − r²h²), which bounds the truncation error that is left.
    step_effect: Array


def richardson(one_sided: Array, steps: Array) -> Extrapolation:
    """Extrapolate one-sided slopes, given by side, step and output, to step zero."""
    right, left = one_sided
    central = (right + left) / 2  # D(h)
    half_jump = (right - left) / 2  # G(h)
    ratio = (steps[1:] / steps[:-1])[:, None]  # r
    step_effect = central[:-1] - central[1:]
    # J v = D(h) + (D(h) − D(r h)) / (r² − 1)
    slope = central[:-1] + step_effect / (ratio**2 - 1)
    # k = G(h) + (G(h) − G(r h)) / (r − 1)
    kink = half_jump[:-1] + (half_jump[:-1] - half_jump[1:]) / (ratio - 1)
    return Extrapolation(slope, kink, step_effect)


def all_steps(rng: np.random.Generator) -> Array:
    """Return the steps of a whole scan, from the finest to the coarsest."""
    variation = rng.uniform(*thresholds.STEP_VARIATION, thresholds.STEP_EXPONENTS.size)
    return np.asarray(2.0**thresholds.STEP_EXPONENTS * variation)


class Differences:
    """The changes of all outputs over several steps, to both sides along a direction.

    Attributes:
        rises: By side, step and output: f(x + h v) − f(x), and f(x) − f(x − h v). So both sides
            are slope × step.
        is_on_edge: Whether even the finest step left the domain.
        is_flat: Which outputs never changed.
    """

    def __init__(self, point: Point, direction: Direction, steps: Array) -> None:
        self.point = point
        self.direction = direction
        self.steps = steps
        self.rises = np.empty((2, len(steps), point.values.size))
        for index, step in enumerate(steps.tolist()):
            self.rises[0, index] = point.change(direction, step)
            self.rises[1, index] = -point.change(direction, -step)
        self.is_on_edge = not np.isfinite(self.rises[:, 0]).all()
        self.is_flat = np.asarray(~self.rises.any(axis=(0, 1)))

    def slopes_from_pair(self, noise: Array | float = 0.0) -> Slopes:
        """Estimate J v from just two steps, with σ = max(|D(h) − D(r h)|, |k|, ε / h)."""
        rounding = self.point.spacing + noise
        # An output that did not move may have lost its change beside a larger term.
        np.add(rounding, thresholds.EPSILON * self.point.sizes.max(), rounding, where=self.is_flat)
        uncertainty = rounding / self.steps[0]
        slope, kink = np.zeros((2, uncertainty.size))
        for block in self.blocks():
            if self.is_flat[block].all():  # where one element moves, most outputs do not
                continue
            found = richardson(self.rises[:, :, block] / self.steps[:, None], self.steps)
            slope[block], kink[block] = found.slope[0], found.kink[0]
            bend = np.maximum(np.abs(found.step_effect[0]), np.abs(found.kink[0]))
            uncertainty[block] = np.maximum(uncertainty[block], bend)
        is_unknown = ~np.isfinite(uncertainty)
        slope[is_unknown] = kink[is_unknown] = 0.0
        uncertainty[is_unknown] = np.inf
        return Slopes(slope, uncertainty, kink, np.broadcast_to(self.steps[0], slope.shape))

    def slopes_from_scan(self, noise: Array, first_pair: Array | None = None) -> Slopes:
        """Estimate J v from all steps, with the best pair of them for each output.

        Args:
            noise: The least rounding error ε of each output.
            first_pair: For each output, the finest pair of steps that may be used.
        """
        found = Slopes.unknown(noise.size)
        for block in self.blocks():
            first = None if first_pair is None else first_pair[block]
            best = self._scan_block(self.rises[:, :, block], noise[block], first)
            found.slope[block] = best.slope
            found.uncertainty[block] = best.uncertainty
            found.kink[block] = best.kink
            found.step[block] = best.step
        return found

    def blocks(self) -> list[slice]:
        """Cut the outputs into blocks that fit the cache."""
        size = thresholds.OUTPUTS_PER_BLOCK
        return [slice(start, start + size) for start in range(0, self.point.values.size, size)]

    def _scan_block(self, rises: Array, noise: Array, first_pair: Array | None) -> Slopes:
        rises = np.where(np.isfinite(rises), rises, np.nan)
        one_sided = rises / self.steps[:, None]
        # Where one side has left the domain, the other stands in for it.
        is_missing = np.isnan(one_sided)
        estimates = richardson(np.where(is_missing, one_sided[::-1], one_sided), self.steps)
        is_central = np.all(~is_missing[:, 1:], axis=0)
        errors = self._errors(estimates, rises, noise, is_central=np.asarray(is_central))
        if first_pair is not None:
            errors[np.arange(len(errors))[:, None] < first_pair] = np.inf
        best = _best_pair(estimates, errors, self.steps)
        if first_pair is None:
            best.uncertainty[_diverges(rises, one_sided)] = np.inf
        return best

    def _errors(
        self, estimates: Extrapolation, rises: Array, least_noise: Array, is_central: Array
    ) -> Array:
        """Return σ by pair of steps and output: the largest of truncation, noise and kink."""
        steps = self.steps

        # Truncation. Between close steps, extrapolating central differences removes most of it.
        is_close = (steps[1:] < thresholds.CLOSE_STEP_RATIO * steps[:-1])[:, None] & is_central
        share = np.where(is_close, thresholds.CLOSE_STEP_TRUNCATION, 1.0)
        truncation = np.abs(share * estimates.step_effect)

        # Noise, ε / h. Rounding that shows at one fine step is there at the finer ones too.
        seen_noise = self._measured_noise(rises)
        most_rounding = thresholds.SPACINGS_PER_SUM * self.point.hidden_spacing
        rounding = np.minimum(seen_noise[thresholds.LAST_FINE_PAIR], most_rounding)
        rounding = np.maximum(least_noise, rounding)
        rounding = rounding + thresholds.EPSILON * np.abs(estimates.slope)  # x + h v is rounded too
        noise = np.maximum(seen_noise, rounding) / steps[:-1, None]

        errors = np.maximum(np.maximum(truncation, noise), np.abs(estimates.kink))

        # What the prediction from the next pair misses counts for both pairs.
        missed = np.nan_to_num(np.where(is_close[:-1], self._unpredicted(estimates, rounding), 0.0))
        errors[:-1] = np.maximum(errors[:-1], missed)
        errors[1:] = np.maximum(errors[1:], missed)

        # An output that oscillates over much of its range has no slope that could be measured.
        output_range = np.fmax(self.point.sizes.max(), np.fmax(*np.abs(rises[:, 1:])))
        errors[seen_noise > thresholds.LARGEST_NOISE * output_range] = np.inf
        return np.asarray(errors)

    def _unpredicted(self, estimates: Extrapolation, rounding: Array) -> Array:
        """Return the truncation error that extrapolation cannot remove, by pair of steps.

        Where f is smooth, D(h) − D(r h) = c (h² − r²h²), so each pair predicts the one before it.
        Over many small kinks it does not.
        """
        growth = np.diff(self.steps**2)[:, None]
        predicted = estimates.step_effect[1:] * growth[:-1] / growth[1:]
        noise = 2 * rounding[:-1] / self.steps[:-2, None]  # ε / h, in each of two differences
        missed = np.abs(estimates.step_effect[:-1] - predicted) - noise
        return np.asarray(thresholds.UNPREDICTED_MARGIN * missed)

    def _measured_noise(self, rises: Array) -> Array:
        """Return ε by pair of steps: the most that an output has strayed from a parabola so far.

        Each parabola goes through points of one side and not through x itself, so a kink at x does
        not count as noise.
        """
        weights = self._third_differences
        count = len(weights)
        strays = sum(
            weights[:, i, None] * rises[:, i : i + count] for i in range(_POINTS_PER_WINDOW)
        )
        worst_so_far = np.fmax.accumulate(np.fmax(*np.abs(strays)), axis=0)
        # Window i spans the steps i to i + 3, and pair p the steps p and p + 1.
        window_ending_at_pair = np.maximum(np.arange(len(self.steps) - 1) - 2, 0)
        return np.asarray(np.nan_to_num(worst_so_far[window_ending_at_pair], nan=0.0))

    @cached_property
    def _third_differences(self) -> Array:
        """Weights wᵢ = 1 / Πⱼ(hᵢ − hⱼ) for each four neighbouring steps.

        They turn any parabola into zero. Scaled to ‖w‖ = 1, they pass noise at its own size.
        """
        windows = np.lib.stride_tricks.sliding_window_view(self.steps, _POINTS_PER_WINDOW)
        windows = windows / windows[:, :1]
        distances = windows[:, :, None] - windows[:, None, :] + np.eye(_POINTS_PER_WINDOW)
        weights = 1 / distances.prod(axis=2)
        return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _best_pair(estimates: Extrapolation, errors: Array, steps: Array) -> Slopes:
    """Go from fine to coarse, and take each estimate that is tighter and agrees with the last.

    Without the agreement, a coarse step that strides over a ripple would look best of all.
    """
    best = Slopes.unknown(errors.shape[1])
    for pair, error in enumerate(errors):
        distance = np.abs(estimates.slope[pair] - best.slope)
        agrees = distance <= thresholds.STEP_AGREEMENT * (error + best.uncertainty)
        is_better = agrees & (error < best.uncertainty)
        np.copyto(best.slope, estimates.slope[pair], where=is_better)
        np.copyto(best.uncertainty, error, where=is_better)
        np.copyto(best.kink, estimates.kink[pair], where=is_better)
        np.copyto(best.step, steps[pair], where=is_better)
    return best


def _diverges(rises: Array, one_sided: Array) -> Array:
    """Find slopes that keep growing as the step shrinks: a jump at the point, or √x at zero."""
    finer = slice(0, thresholds.DIVERGENCE_PAIRS)
    coarser = slice(1, thresholds.DIVERGENCE_PAIRS + 1)
    steepens = one_sided[:, finer] / one_sided[:, coarser] > thresholds.DIVERGENCE_GROWTH
    is_steady = rises[:, coarser] / rises[:, finer] > thresholds.DIVERGENCE_STEADINESS
    return np.asarray((steepens & is_steady).all(axis=1).any(axis=0))
