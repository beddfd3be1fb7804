"""The maths of the layer."""

import layerkit as lk


class MyStochasticFunction(lk.Function):
    """Multiplies each element by noise: ``y = x (1 + std n)``, where ``n`` is standard normal.

    Args:
        std: The deviation of the noise.
    """

    signature = "x: float ..."

    def __init__(self, std: float = 0.5) -> None:
        if not std >= 0:
            raise ValueError(f"std must be 0 or more, not {std}.")
        self.std = float(std)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute ``y``."""
        (x,) = inputs
        # Put your maths here. Draw from self.rng, which follows lk.seed; self.xp.asarray gives
        # the draw the input's dtype and device.
        self.factor = self.xp.asarray(self.rng.normal(1, self.std, x.shape), dtype=x.dtype)
        return x * self.factor

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        """Turn the gradient of ``y`` into that of ``x``."""
        (gy,) = grad_outputs
        # Change this to match forward. Use the draw that forward kept, and never draw again.
        return gy * self.factor
