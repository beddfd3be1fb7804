"""Functions of one array, element by element."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import layerkit as lk


class _Elementwise(lk.Function):
    signature = "x: ..."
    #: The range of the example's values.
    _range = (-2.0, 2.0)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(), rng.uniform(*cls._range, (4, 5)).astype(np.float32))


class ExpFunction(_Elementwise):
    """The exponential: ``y = exp(x)``, for each element of any shape.

    Gradient: ``gx = gy y``.
    """

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.y = self.xp.exp(x)
        return self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return gy * self.y


class LogFunction(_Elementwise):
    """The natural logarithm: ``y = log(x)``, for each element of any shape.

    Gradient: ``gx = gy / x``.
    """

    _range = (0.2, 3.0)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        return self.xp.log(x)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return gy / x


class Log1pFunction(_Elementwise):
    """The logarithm ``y = log(1 + x)``, accurate near zero too, for each element of any shape.

    Gradient: ``gx = gy / (1 + x)``.
    """

    _range = (-0.8, 2.0)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        return self.xp.log1p(x)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return gy / (1 + x)


class SqrtFunction(_Elementwise):
    """The square root: ``y = sqrt(x)``, for each element of any shape.

    Gradient: ``gx = gy / (2 y)``, which is infinite at zero.
    """

    _range = (0.2, 3.0)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.y = self.xp.sqrt(x)
        return self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return gy / (2 * self.y)


class AbsFunction(_Elementwise):
    """The absolute value: ``y = |x|``, for each element of any shape.

    Gradient: ``gx = gy sign(x)``, which is zero at zero.
    """

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        return abs(x)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return gy * self.xp.sign(x)


class SinFunction(_Elementwise):
    """The sine: ``y = sin(x)``, in radians, for each element of any shape.

    Gradient: ``gx = gy cos(x)``.
    """

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        return self.xp.sin(x)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return gy * self.xp.cos(x)


class CosFunction(_Elementwise):
    """The cosine: ``y = cos(x)``, in radians, for each element of any shape.

    Gradient: ``gx = −gy sin(x)``.
    """

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        return self.xp.cos(x)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        return -gy * self.xp.sin(x)
