"""The maths of the quantiser. It has no parameters, so it needs no Link."""

from collections.abc import Iterator

import layerkit as lk
import numpy as np


class MySurrogateFunction(lk.Function):
    """Clips ``x`` to ``[-1, 1]`` and rounds it to a multiple of ``step``, for any shape.

    Rounding has no useful gradient, so backward goes straight through it: it is the gradient of
    the clipping alone.

    Args:
        step: The distance between two levels.
    """

    signature = "x: float ..."

    def __init__(self, step: float = 0.25) -> None:
        if not step > 0:
            raise ValueError(f"step must be above 0, not {step}.")
        self.step = float(step)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute the quantised values."""
        (x,) = inputs
        # Put your maths here. It need not be differentiable.
        return self.xp.rint(self.xp.clip(x, -1, 1) / self.step) * self.step

    def surrogate_forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute what backward claims to differentiate. Only the checks call this."""
        (x,) = inputs
        return self.xp.clip(x, -1, 1)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        """Turn the gradient of the output into that of ``x``."""
        (x,) = inputs
        (gy,) = grad_outputs
        # Change this and surrogate_forward together.
        return gy * (abs(x) <= 1)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries: values on both sides of the clipping."""
        yield lk.Example(cls(), rng.uniform(-2, 2, (5, 4)).astype(np.float32))
