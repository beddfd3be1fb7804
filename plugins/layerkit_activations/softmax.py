"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk


class _AlongAxis:
    """The argument and the examples of every layer here, Function or Link."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        if not isinstance(axis, int | np.integer):
            raise TypeError(f"axis is one integer, such as -1 for the last, not {axis!r}.")
        self.axis = axis

    def extra_repr(self) -> str:
        return f"axis={self.axis}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(), rng.standard_normal((4, 5), dtype=np.float32))
        yield lk.Example(cls(1), rng.standard_normal((2, 4, 3), dtype=np.float32), name="axis-1")


class SoftmaxFunction(_AlongAxis, lk.Function):
    """Turns scores into probabilities: ``y = exp(x) / Σ exp(x)``, of the shape of ``x``.

    Gradient: ``gx = y (gy − Σ gy y)``.

    Args:
        axis: The axis of the sums.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        powers = self.xp.exp(_below_peak(x, self.axis))
        self.y = powers / powers.sum(self.axis, keepdims=True)
        return self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return self.y * (gy - (gy * self.y).sum(self.axis, keepdims=True))


class LogSoftmaxFunction(_AlongAxis, lk.Function):
    """Turns scores into log-probabilities: ``y = x − log Σ exp(x)``, of the shape of ``x``.

    Gradient: ``gx = gy − exp(y) Σ gy``.

    Args:
        axis: The axis of the sums.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        shifted = _below_peak(x, self.axis)
        total = self.xp.exp(shifted).sum(self.axis, keepdims=True)
        self.y = shifted - self.xp.log(total) if x.size else x
        return self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        total = gy.sum(self.axis, np.promote_types(gy.dtype, np.float32), keepdims=True)
        return gy - self.xp.exp(self.y) * total.astype(gy.dtype, copy=False)


class Softmax(_AlongAxis, lk.Link):
    """Turns scores into probabilities: ``y = exp(x) / Σ exp(x)``, of the shape of ``x``.

    Args:
        axis: The axis of the sum.
    """

    def forward(self, x: Any) -> lk.Variable:
        return SoftmaxFunction(self.axis)(x)


class LogSoftmax(_AlongAxis, lk.Link):
    """Turns scores into log-probabilities: ``y = x − log Σ exp(x)``, of the shape of ``x``.

    Args:
        axis: The axis of the sum.
    """

    def forward(self, x: Any) -> lk.Variable:
        return LogSoftmaxFunction(self.axis)(x)


def _below_peak(x: lk.Array, axis: int) -> lk.Array:
    """Subtract the largest score. That changes no probability, and keeps exp from overflowing."""
    return x - x.max(axis, keepdims=True) if x.size else x
