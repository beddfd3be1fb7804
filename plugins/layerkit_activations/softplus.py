"""The softplus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk

from .elementwise import logistic


class _Settings:
    """The arguments and the examples that the Function and the Link share."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        if beta == 0:
            raise ValueError("softplus divides by beta, so it cannot be 0. The default is 1.")
        self.beta, self.threshold = float(beta), float(threshold)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(1.5), 2 * rng.standard_normal((4, 5), dtype=np.float32))


class SoftplusFunction(_Settings, lk.Function):
    """A smooth rectifier: ``y = log(1 + exp(β x)) / β``, for each element of any shape.

    Gradient: ``gx = gy σ(β x)``, where ``σ`` is the sigmoid.

    Args:
        beta: The sharpness ``β`` of the bend.
        threshold: Where ``β x`` is above this, ``y = x``.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        xp = self.xp
        z = self.beta * x
        # log(1 + exp(z)), with no positive exponent
        smooth = xp.maximum(z, 0) + xp.log1p(xp.exp(-abs(z)))
        return xp.where(z > self.threshold, x, smooth / self.beta)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        z = self.beta * x
        return self.xp.where(z > self.threshold, gy, gy * logistic(z))


class Softplus(_Settings, lk.Link):
    """A smooth rectifier: ``y = log(1 + exp(β x)) / β``, for each element of any shape.

    Args:
        beta: The sharpness ``β`` of the bend.
        threshold: Where ``β x`` is above this, ``y = x``.
    """

    def forward(self, x: Any) -> lk.Variable:
        return SoftplusFunction(self.beta, self.threshold)(x)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, threshold={self.threshold}"
