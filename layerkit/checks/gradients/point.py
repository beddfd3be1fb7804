"""A layer at one point x: forward and backward, with all outputs as one float64 vector."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..layer.memory import raise_if_out_of_memory, tolerating_refusal
from ..layer.protocol import Gradient, Misshapen
from ..layer.transforms import Trainable
from . import thresholds
from .vectors import joined, random_signed

#: A direction v: by leaf, how far each element moves per unit of step. Other leaves stay.
Direction = dict[int, Array]


class Point:
    """Evaluates f near x, and Jᵀu at it.

    Args:
        function: The layer, as a function of the leaves that have a gradient.
        arrays: The point x.
        dtypes: What the layer gets the arrays in; float64 by default.

    Attributes:
        arrays: The point x, in float64.
        outputs: f(x), as the layer returns it.
        values: f(x), as one vector. The arrays below have its shape.
        is_finite: Which outputs have a slope at all. The others are left out of everything.
        sizes: The magnitude of each finite output.
        spacing: The least rounding error of each output: the spacing of its dtype there.
        epsilon: The spacing at 1 of the outputs' shortest dtype.
        hidden_spacing: The rounding error that any output may have. A sum such as 1 + erf(x)
            rounds at the size of its terms, however small the result.
    """

    def __init__(
        self, function: Trainable, arrays: Sequence[Array], dtypes: Sequence[Any] | None = None
    ) -> None:
        self.function = function
        self.dtypes = dtypes
        self.arrays = [np.asarray(array, np.float64) for array in self._cast(arrays)]
        outputs, self._pull_back = function.vjp(self._cast(self.arrays))
        self.outputs = list(outputs)
        self.values = joined(outputs).copy()
        self.is_finite = np.isfinite(self.values)
        self.sizes = np.where(self.is_finite, np.abs(self.values), 0.0)

        formats = [(np.finfo(y.dtype), y.size) for y in outputs]
        relative = joined([np.full(size, info.eps) for info, size in formats])
        least = joined([np.full(size, info.smallest_subnormal) for info, size in formats])
        self.spacing = relative * self.sizes + least
        self.epsilon = max((float(info.eps) for info, _ in formats), default=thresholds.EPSILON)
        self.hidden_spacing = self.epsilon * max(1.0, self.sizes.max(initial=0.0))

    @property
    def size(self) -> int:
        """The number of elements in x."""
        return sum(array.size for array in self.arrays)

    def _cast(self, arrays: Sequence[Array]) -> list[Array]:
        if self.dtypes is None:
            return list(arrays)
        return [np.asarray(a, dtype) for a, dtype in zip(arrays, self.dtypes, strict=True)]

    def _forward(self, arrays: Sequence[Array]) -> Array:
        return joined(self.function.forward(self._cast(arrays)))

    @cached_property
    def _centre(self) -> Array:
        """f(x) from forward itself: a rule that records a graph may round its value otherwise."""
        return self._forward(self.arrays)

    def _moved(self, direction: Direction, step: float) -> list[Array]:
        arrays = list(self.arrays)
        for position, movement in direction.items():
            arrays[position] = np.asarray(arrays[position] + step * movement)
        return arrays

    def change(self, direction: Direction, step: float) -> Array:
        """Return f(x + h v) − f(x), with NaN where forward gives no number."""
        try:
            values, centre = self._forward(self._moved(direction, step)), self._centre
        except Exception as error:  # the step left the layer's domain
            raise_if_out_of_memory(error)
            return np.full(self.values.shape, np.nan)
        if not values.shape == centre.shape == self.values.shape:
            return np.full(self.values.shape, np.nan)
        change: Array = values - centre
        change[~self.is_finite] = 0.0
        return change

    def rise(self, direction: Direction, step: float) -> Array:
        """Return f(x + h v) − f(x − h v), with NaN where forward gives no number."""
        with tolerating_refusal():
            above, below = (self._forward(self._moved(direction, h)) for h in (step, -step))
            return np.where(self.is_finite, above - below, 0.0)
        return np.full(self.values.shape, np.nan)

    def moved(self, direction: Direction, step: float) -> Point | None:
        """Return the point x + h v, or None if that is outside the layer's domain."""
        try:
            other = Point(self.function, self._moved(direction, step), self.dtypes)
        except Exception as error:
            raise_if_out_of_memory(error)
            return None
        return other if np.array_equal(other.is_finite, self.is_finite) else None

    def is_repeatable(self) -> bool:
        """Say whether forward gives the same outputs again, to within rounding."""
        first, again = self._centre, self._forward(self.arrays)
        if not first.shape == again.shape == self.values.shape:
            return False
        # A threaded sum may add in another order each time, which is measured as noise.
        allowed = thresholds.SPACINGS_PER_SUM * self.epsilon * self.sizes.max(initial=0.0)
        return bool((np.abs(again - first)[self.is_finite] <= allowed).all())

    def vjp(self, upstream: Array) -> list[Array]:
        """Return backward's Jᵀu in float64, with zeros for a leaf that gets no usable gradient."""
        return self.dense(self.raw_vjp(upstream))

    def dense(self, gradients: Sequence[Gradient]) -> list[Array]:
        """Return gradients in float64, with zeros in place of any that is absent or misshapen."""
        return [
            np.zeros(x.shape)
            if gradient is None or isinstance(gradient, Misshapen)
            else np.asarray(gradient, np.float64)
            for x, gradient in zip(self.arrays, gradients, strict=True)
        ]

    def raw_vjp(self, upstream: Array) -> Sequence[Gradient]:
        """Return Jᵀu just as backward does."""
        return self._pull_back(self.split(upstream))

    def split(self, vector: Array) -> list[Array]:
        """Cut a vector into arrays of the outputs' shapes and dtypes."""
        parts, start = [], 0
        for y in self.outputs:
            parts.append(vector[start : start + y.size].reshape(y.shape).astype(y.dtype))
            start += y.size
        return parts

    def rounded(self, upstream: Array) -> Array:
        """Round u to the outputs' dtypes, so that both sides of the identity use the same u."""
        return upstream if self.epsilon <= thresholds.EPSILON else joined(self.split(upstream))

    def random_upstream(self, rng: np.random.Generator) -> Array:
        """Draw a u whose elements all matter about equally."""
        return self.rounded(random_signed(rng, self.values.shape) * self.is_finite)

    def unit_upstream(self, output: int) -> Array:
        """Return the u that picks one output, for which Jᵀu is a row of the Jacobian."""
        upstream = np.zeros(self.values.shape)
        upstream[output] = 1.0
        return upstream
