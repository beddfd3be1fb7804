"""Flattening, which joins the image layers to fully connected ones."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import layerkit as lk


class FlattenFunction(lk.Function):
    """Joins the axes from ``start_axis`` to ``end_axis``, both included, into one.

    Shapes: with ``start_axis=1``, ``(a, b, c)`` becomes ``(a, b * c)``. A 0-d ``x`` gives ``(1,)``.

    Gradients: ``gx`` is ``gy`` in the shape of ``x``.
    """

    signature = "x: ..."

    def __init__(self, start_axis: int = 0, end_axis: int = -1) -> None:
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        shape = x.shape or (1,)
        n, start, end = len(shape), self.start_axis, self.end_axis
        if not (-n <= start < n and -n <= end < n and start % n <= end % n):
            raise lk.InputError(
                f"flatten: start_axis={start} and end_axis={end} must be axes of x, in this order, "
                f"but x has shape {x.shape}."
            )
        start, stop = start % n, end % n + 1
        return x.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return gy.reshape(x.shape)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls(), rng.standard_normal((2, 3)))
        yield lk.Example(cls(1, -2), rng.standard_normal((2, 3, 2, 4)), name="middle")
