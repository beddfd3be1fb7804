"""A layer with only some of its output elements, to prove a mistake among millions of them.

A scan keeps 38 numbers for each output, and its time goes into reading them. But one wrong output
is enough to fail a layer, and backward alone can find a few thousand that hold one.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ..layer.protocol import Gradient, PullBack
from ..layer.transforms import Trainable
from .point import Point
from .vectors import joined


def with_only(point: Point, outputs: Array) -> Point:
    """Return the same point of a layer that has just these outputs, given by flat index."""
    return Point(Trainable(_SomeOutputs(point, outputs)), point.arrays, point.dtypes)


class _SomeOutputs:
    def __init__(self, point: Point, outputs: Array) -> None:
        self._whole, self._outputs = point, outputs
        self.leaves, self.point = point.function.leaves, point.function.point

    def forward(self, arrays: Sequence[Array]) -> list[Array]:
        return [joined(self._whole.function.forward(arrays))[self._outputs]]

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[list[Array], PullBack]:
        outputs, pull_back = self._whole.function.vjp(arrays)

        def from_some(upstream: Sequence[Array | None]) -> Sequence[Gradient]:
            padded = np.zeros(self._whole.values.shape)
            padded[self._outputs] = upstream[0]
            return pull_back(self._whole.split(padded))

        return [joined(outputs)[self._outputs]], from_some
