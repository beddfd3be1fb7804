"""The Gaussian error linear unit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk

from . import normal

_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


class _Settings:
    """The argument and the examples that the Function and the Link share."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        if approximate not in ("none", "tanh"):
            raise ValueError(f'approximate is "none" or "tanh", not {approximate!r}.')
        self.approximate = approximate

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = 2 * rng.standard_normal((4, 5), dtype=np.float32)
        yield lk.Example(cls(), x, name="exact")
        yield lk.Example(cls("tanh"), x, name="tanh")


class GELUFunction(_Settings, lk.Function):
    """The Gaussian error linear unit: ``y = x Φ(x)``, for each element of any shape.

    ``Φ`` is the standard normal distribution function. Gradient: ``gx = gy (Φ(x) + x Φ′(x))``.

    Args:
        approximate: ``"tanh"`` takes ``Φ(x) = (1 + tanh(sqrt(2 / π) (x + 0.044715 x³))) / 2``.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        if self.approximate == "tanh":
            near = self.xp.clip(x, -20, 20)  # tanh is ±1 there, and x³ cannot overflow
            self.near = near
            self.gate = 0.5 + 0.5 * self.xp.tanh(near * (_LINEAR + _CUBIC * near * near))
        else:
            self.gate = normal.cumulative(x)
        return x * self.gate

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        if self.approximate == "tanh":
            slope = 2 * self.gate * (1 - self.gate) * (_LINEAR + 3 * _CUBIC * self.near**2)
        else:
            slope = normal.density(x)
        return gy * (self.gate + x * slope)


class GELU(_Settings, lk.Link):
    """The Gaussian error linear unit: ``y = x Φ(x)``, for each element of any shape.

    Args:
        approximate: ``"none"`` for the normal distribution function ``Φ`` itself, or ``"tanh"``
            for ``Φ(x) = (1 + tanh(sqrt(2 / π) (x + 0.044715 x³))) / 2``.
    """

    def forward(self, x: Any) -> lk.Variable:
        return GELUFunction(self.approximate)(x)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"
