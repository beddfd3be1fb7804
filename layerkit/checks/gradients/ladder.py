"""Measuring the slope of every output along a direction, each with its own uncertainty.

No step suits all outputs, so forward runs on a ladder of steps. Each output keeps the tightest
estimate that agrees with its finer ones. Nothing here looks at backward.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Array
from .limits import EPSILON
from .probe import Direction, Probe

#: Powers of two. The finest moves a float64 by a few hundred spacings. The coarse ones lie close
#: together, because half precision leaves little room between its rounding and the curvature.
_RUNGS = np.array([*range(-44, -15, 4), -13, *range(-11, -1)], float)
#: Up to this pair of steps, near 1e-6, curvature is far below float64's rounding.
_FINE_PAIRS = 5
#: Two steps at which float64's rounding and an ordinary curvature both stay near 1e-10.
QUICK_STEPS = np.array([2.0**-18, 2.3 * 2.0**-18])
#: A coarser estimate must lie within this many summed uncertainties of the finer one.
_AGREEMENT = 4.0
#: Outputs are read in blocks of this many, which keeps the temporaries in the cache.
_BLOCK = 4096


@dataclass(frozen=True)
class Reading:
    """The measured slope of each output along one direction."""

    slope: Array
    #: About one deviation of the slope's error; infinite where there is no slope.
    uncertainty: Array
    #: Half the difference between the slopes on the two sides, which is large at a kink.
    gap: Array
    #: The step at which the slope was read.
    step: Array
    #: The relative width of the stairs that were read as rounding; 0 if there were none.
    stair: float = 0.0

    @property
    def kinked(self) -> Array:
        """Which outputs have a kink, a jump or an infinite slope at the point."""
        gap = np.abs(self.gap)
        bent = (gap >= self.uncertainty) & (gap > np.abs(self.slope) / 10_000)
        return np.asarray(bent | np.isinf(self.uncertainty))

    def merged(self, other: "Reading") -> "Reading":
        """Combine two readings, and trust neither further than they agree."""
        apart = np.abs(self.slope - other.slope)
        widest = np.maximum(np.maximum(self.uncertainty, other.uncertainty), apart)
        return replace(self, slope=(self.slope + other.slope) / 2, uncertainty=widest)


def full_steps(rng: np.random.Generator) -> Array:
    """Return the whole ladder, a little uneven so that it cannot keep time with a staircase."""
    return np.asarray(2.0**_RUNGS * rng.uniform(0.85, 1.15, _RUNGS.size))


class Ladder:
    """The changes of all outputs over several steps, up and down a direction."""

    def __init__(self, probe: Probe, direction: Direction, steps: Array) -> None:
        self.probe, self.direction, self.steps = probe, direction, steps
        #: By side, step and output. The way down is negated, so both sides are slope × step.
        self.rises = np.empty((2, len(steps), probe.values.size))
        for rung, step in enumerate(steps.tolist()):
            self.rises[0, rung] = probe.change(direction, step)
            np.negative(probe.change(direction, -step), out=self.rises[1, rung])
        #: Whether even the finest step left the domain, so that the point is on its edge.
        self.on_edge = not np.isfinite(self.rises[:, 0]).all()
        #: The outputs that never changed.
        self.flat = ~self.rises.any(axis=(0, 1))

    def blocks(self) -> list[slice]:
        """Cut the outputs into blocks."""
        return [slice(at, at + _BLOCK) for at in range(0, self.rises.shape[2], _BLOCK)]

    def read_pair(self, noise: Array | float = 0.0) -> Reading:
        """Read a ladder of two steps, which takes all that they disagree about as error."""
        slopes = self.rises / self.steps[:, None]
        slope, bend, gap = (part[0] for part in _extrapolated(slopes, self.steps))
        floor = self.probe.spacing + noise
        floor[self.flat] += EPSILON * self.probe.sizes.max()
        uncertainty = np.maximum(np.maximum(np.abs(bend), np.abs(gap)), floor / self.steps[0])
        if not (known := np.isfinite(uncertainty)).all():
            slope, gap = np.where(known, slope, 0.0), np.where(known, gap, 0.0)
            uncertainty[~known] = np.inf
        return Reading(slope, uncertainty, gap, np.broadcast_to(self.steps[0], slope.shape))

    def read(self, noise: Array, start: Array | None = None) -> Reading:
        """Read the whole ladder, given the least noise and the first usable rung of each output."""
        found = np.empty((4, noise.size))
        for block in self.blocks():
            first = None if start is None else start[block]
            found[:, block] = self._read_block(self.rises[:, :, block], noise[block], first)
        return Reading(found[0], found[1], found[2], found[3])

    def _read_block(self, rises: Array, least: Array, start: Array | None) -> list[Array]:
        steps = self.steps
        rises = np.where(np.isfinite(rises), rises, np.nan)
        slopes = rises / steps[:, None]
        one_sided = np.isnan(slopes)
        slope, bend, gap = _extrapolated(np.where(one_sided, slopes[::-1], slopes), steps)
        # Extrapolation removes most of the bend between close steps, but only from both sides.
        close = (steps[1:] < 3 * steps[:-1])[:, None] & ~one_sided[:, 1:].any(axis=0)
        roughness = self._roughness(rises)
        # Rounding that shows at one fine step is there at the finer ones too, seen or not.
        least = np.maximum(
            least, np.minimum(roughness[_FINE_PAIRS], 16 * self.probe.hidden_spacing)
        )
        floor = least + EPSILON * np.abs(slope)  # the moved input is rounded too
        errors = np.abs(np.where(close, bend / 2, bend))
        errors = np.maximum(errors, np.maximum(roughness, floor) / steps[:-1, None])
        errors = np.maximum(errors, np.abs(gap))
        # Nor does it remove a bend that fails to grow with the step squared, as over many kinks.
        growth = np.diff(steps**2)[:, None]
        smooth = bend[1:] * growth[:-1] / growth[1:]
        irregular = np.abs(bend[:-1] - smooth) - 2 * floor[:-1] / steps[:-2, None]
        irregular = np.where(close[:-1], 2 * irregular, 0.0)
        errors[:-1] = np.maximum(errors[:-1], np.nan_to_num(irregular))
        errors[1:] = np.maximum(errors[1:], np.nan_to_num(irregular))
        # Straying as far as the outputs reach is no noise to average over, but a fast oscillation.
        reach = np.fmax(self.probe.sizes.max(), np.fmax(*np.abs(rises[:, 1:])))
        errors[roughness > reach / 8] = np.inf
        if start is not None:
            errors[np.arange(len(errors))[:, None] < start] = np.inf

        best = [np.zeros(least.size), np.full(least.size, np.inf), *np.zeros((2, least.size))]
        for rung, error in enumerate(errors):
            agrees = np.abs(slope[rung] - best[0]) <= _AGREEMENT * (error + best[1])
            better = agrees & (error < best[1])
            for kept, value in zip(best, (slope[rung], error, gap[rung], steps[rung]), strict=True):
                np.copyto(kept, value, where=better)
        if start is None:
            best[1][_diverges(rises, slopes)] = np.inf
        return best

    def _roughness(self, rises: Array) -> Array:
        """Return, for each pair of steps, the most that the outputs have strayed from a parabola.

        Each parabola goes through points of one side and not through the centre, so a kink at the
        point does not count as noise.
        """
        weights = self._parabola_weights
        count = len(weights)
        strays = sum(weights[:, i, None] * rises[:, i : i + count] for i in range(4))
        worst = np.fmax.accumulate(np.fmax(*np.abs(strays)), axis=0)
        windows = np.maximum(np.arange(len(self.steps) - 1) - 2, 0)  # k - 2 ends with pair k
        return np.asarray(np.nan_to_num(worst[windows], nan=0.0))

    @cached_property
    def _parabola_weights(self) -> Array:
        """Third divided differences over four neighbouring steps, scaled to pass noise as it is."""
        points = np.lib.stride_tricks.sliding_window_view(self.steps, 4)
        points = points / points[:, :1]
        weights = 1 / (points[:, :, None] - points[:, None, :] + np.eye(4)).prod(axis=2)
        return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _extrapolated(slopes: Array, steps: Array) -> tuple[Array, Array, Array]:
    """Take each pair of steps to step zero, and return the slope, the bend and the gap.

    The mean of the two sides errs with the square of the step, and their gap grows with the step.
    """
    central, gap = (slopes[0] + slopes[1]) / 2, (slopes[0] - slopes[1]) / 2
    ratio = (steps[1:] / steps[:-1])[:, None]
    bend = central[:-1] - central[1:]
    slope = central[:-1] + bend / (ratio**2 - 1)
    return slope, bend, gap[:-1] + (gap[:-1] - gap[1:]) / (ratio - 1)


def _diverges(rises: Array, slopes: Array) -> Array:
    """Find slopes that keep growing as the step shrinks: a jump at the point, or √x at zero."""
    finer, coarser = slice(0, 4), slice(1, 5)
    steepens = slopes[:, finer] / slopes[:, coarser] > 1.02  # as x log x does, the slowest in use
    steady = rises[:, coarser] / rises[:, finer] > 0.999  # noise would go up and down
    return np.asarray((steepens & steady).all(axis=1).any(axis=0))
