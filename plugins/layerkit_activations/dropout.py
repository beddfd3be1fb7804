"""Dropout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk


class DropoutFunction(lk.Function):
    """Zeroes elements at random and scales up the rest: ``y = x m / (1 − p)``, of any shape.

    Each element of the mask ``m`` is 0 with probability ``p``, and otherwise 1.
    Gradient: ``gx = gy m / (1 − p)``, with the mask that forward drew.

    Args:
        p: The probability of dropping an element.
        training: False passes ``x`` on unchanged.
    """

    signature = "x: float ..."

    def __init__(self, p: float = 0.5, training: bool = True) -> None:
        self.p, self.training = _probability(p), training

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.factor = None
        if not self.training or self.p == 0:
            return x
        kept = self.xp.asarray(self.rng.random(x.shape, dtype=np.float32) >= self.p)
        self.factor = kept * x.dtype.type(1 / (1 - self.p) if self.p < 1 else 0)
        return x * self.factor

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return gy if self.factor is None else gy * self.factor

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((4, 5), dtype=np.float32)
        yield lk.Example(cls(0.3), x, name="training")
        yield lk.Example(cls(0.3, training=False), x, name="evaluation")


class Dropout(lk.Link):
    """In training mode, zeroes elements at random and divides the rest by ``1 − p``.

    In evaluation mode, ``y = x``. The input has any shape.

    Args:
        p: The probability of dropping an element.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = _probability(p)

    def forward(self, x: Any) -> lk.Variable:
        return DropoutFunction(self.p, self.training)(x)

    def extra_repr(self) -> str:
        return f"p={self.p}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(0.3), rng.standard_normal((4, 5), dtype=np.float32))


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p is the probability of dropping an element, from 0 to 1, not {p!r}.")
    return float(p)
