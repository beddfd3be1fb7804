"""A layer at one point, with all of its outputs laid out as one float64 vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from .interface import Misshapen, Target
from .limits import EPSILON

#: How far each element moves per unit of step, for the arrays that move at all.
Direction = dict[int, Array]


def typical(values: Array) -> float:
    """Return the median magnitude of the finite, non-zero values; of a sample, if they are many."""
    flat = values.reshape(-1)
    sample = np.abs(flat[:: flat.size // 500 | 1])
    if not sample.any():
        sample = np.abs(flat)
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    return float(sample[sample.size // 2]) if sample.size else 0.0


class Probe:
    """Runs forward near a point, and backward at it.

    Args:
        target: The layer.
        arrays: The point, in float64.
        dtypes: What the arrays are converted to before the layer sees them, if anything.
    """

    def __init__(
        self, target: Target, arrays: Sequence[Array], dtypes: Sequence[Any] | None = None
    ) -> None:
        self.target, self.dtypes = target, dtypes
        self.arrays = [np.asarray(array, np.float64) for array in self._converted(arrays)]
        self._evaluation = target.record(self._converted(self.arrays))
        self.outputs = list(self._evaluation.outputs)
        self.values = np.array(_flat(self.outputs))
        #: Outputs that are infinite or NaN have no slope, and are left out of everything.
        self.live = np.isfinite(self.values)
        self._all_live = bool(self.live.all())
        self.sizes = np.where(self.live, np.abs(self.values), 0.0)
        #: The least rounding error of each output: the spacing of its dtype.
        formats = [(np.finfo(y.dtype), y.size) for y in self.outputs]
        self.epsilon = max((float(info.eps) for info, _ in formats), default=EPSILON)
        relative = _flat([np.full(size, info.eps) for info, size in formats])
        least = _flat([np.full(size, info.smallest_subnormal) for info, size in formats])
        self.spacing = relative * self.sizes + least
        #: A sum such as 1 + erf(x) rounds at the size of its terms, however small the result.
        self.hidden_spacing = self.epsilon * max(1.0, self.sizes.max(initial=0.0))

    def _converted(self, arrays: Sequence[Array]) -> list[Array]:
        if self.dtypes is None:
            return list(arrays)
        return [np.asarray(a, dtype) for a, dtype in zip(arrays, self.dtypes, strict=True)]

    def moved(self, direction: Direction, step: float) -> list[Array]:
        """Return the point after a step."""
        arrays = list(self.arrays)
        for position, movement in direction.items():
            arrays[position] = np.asarray(arrays[position] + step * movement)
        return arrays

    def at(self, arrays: Sequence[Array]) -> Probe | None:
        """Return a probe at another point, or None if that is outside the layer's domain."""
        try:
            other = Probe(self.target, arrays, self.dtypes)
        except Exception:
            return None
        return other if np.array_equal(other.live, self.live) else None

    def change(self, direction: Direction, step: float) -> Array:
        """Return how much each output changes over a step; NaN where forward gives no number."""
        try:
            values = _flat(self.target.forward(self._converted(self.moved(direction, step))))
        except Exception:  # the step left the layer's domain
            return np.full(self.values.shape, np.nan)
        if values.shape != self.values.shape:
            return np.full(self.values.shape, np.nan)
        change: Array = values - self.values
        if not self._all_live:
            change[~self.live] = 0.0
        return change

    def repeats(self) -> bool:
        """Say whether forward gives the same outputs again, to within rounding."""
        again = _flat(self.target.forward(self._converted(self.arrays)))
        if again.shape != self.values.shape:
            return False
        # A threaded sum may add in another order each time; the ladder measures that as noise.
        allowed = 16 * self.epsilon * self.sizes.max(initial=0.0)
        return bool((np.abs(again - self.values)[self.live] <= allowed).all())

    def split(self, vector: Array) -> list[Array]:
        """Cut a vector into arrays of the outputs' shapes and dtypes."""
        parts, start = [], 0
        for y in self.outputs:
            parts.append(vector[start : start + y.size].reshape(y.shape).astype(y.dtype))
            start += y.size
        return parts

    def representable(self, upstream: Array) -> Array:
        """Round an upstream gradient as handing it to backward will."""
        return upstream if self.epsilon < 1e-15 else _flat(self.split(upstream))

    def pull_back(self, upstream: Array) -> Sequence[Array | Misshapen | None]:
        """Return what backward returns for an upstream gradient, given as one vector."""
        return self._evaluation.pull_back(self.split(upstream))

    def gradients(self, upstream: Array) -> list[Array]:
        """Return the same as float64 arrays, with zeros where there is no usable gradient."""
        return [
            np.zeros(x.shape)
            if grad is None or isinstance(grad, Misshapen)
            else np.asarray(grad, np.float64)
            for x, grad in zip(self.arrays, self.pull_back(upstream), strict=True)
        ]

    def random_upstream(self, rng: np.random.Generator) -> Array:
        """Draw an upstream gradient whose elements all matter about equally."""
        return self.representable(signed(rng, self.values.shape) * self.live)


def signed(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw magnitudes between ½ and 1, with random signs."""
    draw = rng.random(shape) - 0.5
    return np.asarray(draw + np.copysign(0.5, draw))


def _flat(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return np.asarray(arrays[0], np.float64).reshape(-1)
    return np.concatenate([np.zeros(0), *(np.reshape(array, -1) for array in arrays)])
