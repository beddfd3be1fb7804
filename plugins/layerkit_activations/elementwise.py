"""The activations that have no settings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk


class _Examples:
    """The examples of any layer here, Function or Link."""

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(), 2 * rng.standard_normal((4, 5), dtype=np.float32))


class IdentityFunction(_Examples, lk.Function):
    """Passes its input on: ``y = x``, of any shape.

    Gradient: ``gx = gy``.
    """

    signature = "x: ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        return x

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return gy


class ReLUFunction(_Examples, lk.Function):
    """The rectifier: ``y = max(x, 0)``, for each element of any shape.

    Gradient: ``gx = gy`` where ``x > 0``, and zero elsewhere.
    """

    signature = "x: ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        # NumPy clips floats faster than it takes their maximum with a number.
        return x.clip(0, np.inf) if x.dtype.kind == "f" else self.xp.maximum(x, 0)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return _where_or_zero(x > 0, gy)


class SigmoidFunction(_Examples, lk.Function):
    """The logistic function: ``y = 1 / (1 + exp(−x))``, for each element of any shape.

    Gradient: ``gx = gy y (1 − y)``.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.y = logistic(x)
        return self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return gy * self.y * (1 - self.y)


class SiLUFunction(_Examples, lk.Function):
    """The sigmoid linear unit, or swish: ``y = x σ(x)``, for each element of any shape.

    Gradient: ``gx = gy σ(x) (1 + x (1 − σ(x)))``.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.gate = logistic(x)
        return x * self.gate

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return gy * self.gate * (1 + x * (1 - self.gate))


class TanhFunction(_Examples, lk.Function):
    """The hyperbolic tangent: ``y = tanh(x)``, for each element of any shape.

    Gradient: ``gx = gy (1 − y²)``.
    """

    signature = "x: float ..."

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.y = self.xp.tanh(x)
        return self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return gy * (1 - self.y * self.y)


class Identity(_Examples, lk.Link):
    """Passes its input on, to stand where a layer was: ``y = x``, of any shape."""

    def forward(self, x: Any) -> lk.Variable:
        return IdentityFunction()(x)


class ReLU(_Examples, lk.Link):
    """The rectifier: ``y = max(x, 0)``, for each element of any shape."""

    def forward(self, x: Any) -> lk.Variable:
        return ReLUFunction()(x)


class Sigmoid(_Examples, lk.Link):
    """The logistic function: ``y = 1 / (1 + exp(−x))``, for each element of any shape."""

    def forward(self, x: Any) -> lk.Variable:
        return SigmoidFunction()(x)


class SiLU(_Examples, lk.Link):
    """The sigmoid linear unit, or swish: ``y = x σ(x)``, for each element of any shape."""

    def forward(self, x: Any) -> lk.Variable:
        return SiLUFunction()(x)


class Tanh(_Examples, lk.Link):
    """The hyperbolic tangent: ``y = tanh(x)``, for each element of any shape."""

    def forward(self, x: Any) -> lk.Variable:
        return TanhFunction()(x)


def logistic(x: lk.Array) -> Any:
    """Return ``σ(x) = 1 / (1 + exp(−x))``. No exponent is positive, so nothing overflows."""
    xp = lk.array_module(x)
    return xp.exp(xp.minimum(x, 0)) / (1 + xp.exp(-abs(x)))


def _where_or_zero(mask: lk.Array, array: lk.Array) -> Any:
    """Return ``where(mask, array, 0)`` in a tenth of the time: multiply the bits, as integers.

    ``array * mask`` would turn an infinity into NaN, as in the gradient of ``sqrt(relu(x))``.
    """
    # No integer is as wide as a long double, and a second derivative cannot follow bits.
    if array.itemsize > 8 or type(array) is not np.ndarray:
        return lk.array_module(array).where(mask, array, 0)
    bits = array.view(f"i{array.itemsize}")
    return (bits * mask).view(array.dtype)
