"""Comparing backward with a reading.

For any upstream gradient g, backward's result along the direction must equal Σ g · slope. The
upstream gradients are chosen after measuring, so that every output counts by how well it is known.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array
from .ladder import Reading
from .limits import DEVIATIONS, PRECISION
from .probe import Direction, signed, typical

#: Takes an upstream gradient as one vector, and returns a gradient per array of the point.
Backward = Callable[[Array], Sequence[Array]]

#: Far enough from 1 to trip a clipped or flushed gradient, and still safe in float32.
_WIDE_SCALE = 2.0**20
#: The same for half precision, which would overflow.
_NARROW_SCALE = 2.0**3
#: More groups of outputs than this would cost many calls for outputs that hardly matter.
_MOST_BANDS = 6
#: Up to this many outputs, a trial of each one alone costs about as much as a ladder.
_FEW_OUTPUTS = 64


@dataclass(frozen=True, eq=False)
class Trial:
    """One upstream gradient, with backward's claim and the measurement for it."""

    upstream: Array
    claimed: float
    measured: float
    allowed: float
    #: The share that each moving element has in the claim, as a root sum of squares.
    magnitude: float
    #: Whether the signs follow the slopes, so that all outputs pull the same way.
    aligned: bool = False

    @property
    def error(self) -> float:
        """How far the claim is from the measurement; infinite if it is not a number."""
        error = abs(self.claimed - self.measured)
        return error if error == error else np.inf

    @property
    def fails(self) -> bool:
        """Whether the error is more than is allowed."""
        return self.error > self.allowed


def norm(values: Array) -> float:
    """Return the root sum of squares, without overflow or underflow."""
    flat = values.reshape(-1)
    squares = float(flat @ flat)
    if 1e-280 < squares < 1e280:
        return float(squares**0.5)
    largest = float(np.abs(flat).max(initial=0.0))
    return largest * float(np.linalg.norm(flat / largest)) if 0 < largest < np.inf else largest


def along(gradients: Sequence[Array], direction: Direction) -> tuple[float, float]:
    """Return the gradients' component along a direction, and the size of the terms in it."""
    total = magnitude = 0.0
    for position, movement in direction.items():
        terms = gradients[position] * movement
        part = float(terms.sum())
        if part != part:  # an infinite gradient counts only where the element moves
            terms = np.where(movement != 0, terms, 0.0)
            part = float(terms.sum())
        total, magnitude = total + part, magnitude + norm(terms)
    return total, magnitude


def trusted_size(reading: Reading, sizes: Array) -> Array:
    """Return the size against which each slope is judged.

    A slope that is small only because its terms cancel is not known better than the others. Its
    output is of ordinary size, unlike that of a slope that is small by nature.
    """
    slopes = np.abs(reading.slope)
    return np.asarray(np.maximum(slopes, np.minimum(sizes, typical(slopes)) / 32))


class Court:
    """Holds trials of a backward against one reading."""

    def __init__(
        self,
        direction: Direction,
        reading: Reading,
        sizes: Array,
        precision: float,
        representable: Callable[[Array], Array],
    ) -> None:
        self.direction, self.reading, self.precision = direction, reading, precision
        self.size = trusted_size(reading, sizes)
        self.uncertainty = np.maximum(reading.uncertainty, precision * self.size)
        self._known = np.where(np.isfinite(self.uncertainty), self.uncertainty, 0.0)
        self._representable = representable
        # Terms that underflow inside backward are lost, and later factors may magnify the loss.
        least = 2.0**10 * float(np.finfo(np.float64 if precision == PRECISION else np.float32).tiny)
        self.underflow = max(least * sum(map(norm, direction.values())), 2.0**-1060)

    def hold(self, backward: Backward, upstream: Array, *, aligned: bool = False) -> Trial:
        """Compare backward with the measurement for one upstream gradient."""
        claimed, magnitude = along(backward(upstream), self.direction)
        errors = upstream * self._known
        allowed = max(DEVIATIONS * norm(errors), self.underflow)
        if aligned:  # then errors that outputs share add up too, instead of cancelling
            allowed = max(allowed, 1.5 * float(np.abs(errors).sum()))
        if magnitude < np.inf:
            allowed = max(allowed, DEVIATIONS * self.precision * magnitude)
        measured = float(upstream @ self.reading.slope)
        return Trial(upstream, claimed, measured, allowed, magnitude, aligned)

    def trials(self, backward: Backward, live: Array, rng: np.random.Generator) -> Iterator[Trial]:
        """Try each band of outputs with aligned signs, with random ones, and with those negated."""
        scale = _WIDE_SCALE if self.precision < 100 * PRECISION else _NARROW_SCALE
        for weights in self._bands(live, scale):
            draw = signed(rng, weights.shape) * weights
            signs = np.where(self.reading.slope == 0, draw, self.reading.slope)
            yield self.hold(backward, self._representable(np.copysign(draw, signs)), aligned=True)
            other = draw * np.abs(signed(rng, weights.shape))
            for upstream in (draw / scale, -other * scale):
                trial = self.hold(backward, self._representable(upstream))
                # Overflow in backward at a scale that the checker chose is not a mistake.
                yield trial if trial.magnitude < np.inf else replace(trial, allowed=np.inf)
        if self.reading.stair and live.size <= _FEW_OUTPUTS:
            # In such noise, an error in a few outputs would drown among the others.
            for output in np.flatnonzero(live & np.isfinite(self.uncertainty)):
                yield self.hold(backward, (np.arange(live.size) == output).astype(float))

    def _bands(self, live: Array, scale: float) -> Iterator[Array]:
        """Weight each output by 1 / uncertainty, in groups that backward can hold side by side."""
        usable = live & np.isfinite(self.uncertainty)
        if not usable.any():
            return
        spread = np.where(usable, self.uncertainty, np.inf)
        least, most = float(spread.min()), float(self.uncertainty[usable].max())
        width = max(scale, 2.0**8, np.exp((np.log(most) - np.log(least) + 1) / _MOST_BANDS))
        while least < np.inf:
            inside = spread <= min(least * width, most)
            yield np.where(inside, least / spread, 0.0)
            spread = np.where(inside, np.inf, spread)
            least = float(spread.min())

    def narrowed(self, backward: Backward, trial: Trial) -> Trial:
        """Bisect a failed trial's outputs, with backward alone, while one half still fails."""
        while (outputs := np.flatnonzero(trial.upstream)).size > 1:
            halves = []
            for half in np.array_split(outputs, 2):
                upstream = np.zeros_like(trial.upstream)
                upstream[half] = trial.upstream[half]
                halves.append(self.hold(backward, upstream, aligned=trial.aligned))
            worse = max(halves, key=lambda half: half.error / (half.allowed or np.inf))
            if not worse.fails:
                break
            trial = worse
        return trial


def rounding_of(backward: Backward, trial: Trial, direction: Direction) -> float:
    """Measure backward's own rounding, by scaling the upstream gradient by odd factors."""
    return max(
        abs(along(backward(trial.upstream * factor), direction)[0] / factor - trial.claimed)
        for factor in (0.53, 0.61, 0.67, 0.71, 0.79, 0.83, 0.89, 0.97)
    )


def breaks_scaling(backward: Backward, trial: Trial, direction: Direction) -> bool:
    """Say whether the error comes from the upstream gradient's sign or size.

    A power of two changes no rounding, so a linear backward gives exactly the scaled result.
    """
    to_one = 2.0 ** -np.ceil(np.log2(np.abs(trial.upstream).max()))
    return any(
        abs(along(backward(trial.upstream * factor), direction)[0] / factor - trial.claimed)
        > trial.error / 4
        for factor in {-1.0, 0.25, 4.0, to_one}
    )


def breaks_addition(
    backward: Backward, trial: Trial, direction: Direction, rng: np.random.Generator
) -> bool:
    """Say whether the error comes from backward's result not being the sum over the outputs."""
    part = trial.upstream * (rng.random(trial.upstream.shape) < 0.5)
    first, second = (along(backward(g), direction)[0] for g in (part, trial.upstream - part))
    return abs(first + second - trial.claimed) > max(trial.error / 8, trial.magnitude / 32)
