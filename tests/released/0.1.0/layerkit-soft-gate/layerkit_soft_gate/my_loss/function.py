"""The maths of the loss. It has no parameters, so it needs no Link."""

from collections.abc import Iterator

import layerkit as lk
import numpy as np


class MyLossFunction(lk.Function):
    """The pseudo-Huber loss: the mean of ``delta² (sqrt(1 + (error / delta)²) - 1)``.

    ``error`` is ``prediction - target``, which have one shape. The result is one number.

    Args:
        delta: The size of error at which the loss turns from quadratic to linear.
    """

    # Class labels would read "logits: ... n, labels: int[n] ...", and get None for a gradient.
    signature = "prediction: float ..., target: float ..."

    def __init__(self, delta: float = 1.0) -> None:
        if not delta > 0:
            raise ValueError(f"delta must be above 0, not {delta}.")
        self.delta = float(delta)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute the loss."""
        prediction, target = inputs
        error = prediction - target
        # Put your maths here. What is stored on self is there in this call's backward.
        self.root = self.xp.sqrt(1 + (error / self.delta) ** 2)
        losses = error**2 / (self.root + 1)  # the formula above, but exact for a small error
        self.count = max(error.size, 1)  # an empty batch has a loss of 0
        return losses.sum() / self.count

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        """Turn the gradient of the loss into those of the prediction and the target."""
        prediction, target = inputs
        (gloss,) = grad_outputs
        # Change this to match forward. Keep gloss: it is not 1 where the loss is weighted.
        gerror = gloss * (prediction - target) / (self.root * self.count)
        return gerror, -gerror

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries. A setting of 1 would hide a forgotten factor."""
        prediction, target = rng.standard_normal((2, 5, 4), dtype=np.float32)
        yield lk.Example(cls(delta=0.7), prediction, target)
