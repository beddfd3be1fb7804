"""The maths of the layer. It has no parameters, so it needs no Link."""

from collections.abc import Iterator

import layerkit as lk
import numpy as np


class MyActivationFunction(lk.Function):
    """Gates each element by itself: ``y = x sigmoid(beta x)``, for ``x`` of any shape.

    Args:
        beta: How sharply the gate opens.
    """

    signature = "x: float ..."

    def __init__(self, beta: float = 1.0) -> None:
        # Settings go here. A Python float leaves float32 as it is; a NumPy one would widen it.
        self.beta = float(beta)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute ``y``."""
        (x,) = inputs
        # Put your maths here. What is stored on self is there in this call's backward.
        self.gate = self.xp.exp(-self.xp.logaddexp(0, -self.beta * x))  # cannot overflow
        return x * self.gate

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        """Turn the gradient of ``y`` into that of ``x``."""
        (x,) = inputs
        (gy,) = grad_outputs
        # Change the slope, dy/dx, to match forward.
        slope = self.gate + self.beta * x * self.gate * (1 - self.gate)
        return gy * slope

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries. A setting of 1 would hide a forgotten factor."""
        yield lk.Example(cls(beta=1.7), rng.standard_normal((5, 4), dtype=np.float32))
