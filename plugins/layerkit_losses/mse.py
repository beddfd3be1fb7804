"""The loss for regression."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import layerkit as lk

from .reduction import checked


class MSELossFunction(lk.Function):
    """The mean squared error: ``loss = Σ (x − target)² / n``, over all ``n`` elements.

    The two have the same shape. They are not broadcast, since ``(n, 1)`` against ``(n,)`` would
    compare every sample with every other. Gradients: ``±2 (x − target) / n``.

    Args:
        reduction: ``"mean"``, which is zero for no elements; ``"sum"``; or ``"none"``, which
            gives each square.
    """

    signature = "x: float ..., target: ..."

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = checked(reduction)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, target = inputs
        self.error = x - (target if target.dtype.kind == "f" else target.astype(x.dtype))
        squares = self.error * self.error
        if self.reduction == "none":
            return squares
        return squares.mean() if self.reduction == "mean" and x.size else squares.sum()

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        n = max(self.error.size, 1) if self.reduction == "mean" else 1
        gx = self.error * (gy * (2 / n))
        return gx, -gx if self.needs_grad[1] else None

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x, target = rng.standard_normal((2, 4, 3), dtype=np.float32)
        for reduction in ("mean", "sum", "none"):
            yield lk.Example(cls(reduction=reduction), x, target, name=reduction)
