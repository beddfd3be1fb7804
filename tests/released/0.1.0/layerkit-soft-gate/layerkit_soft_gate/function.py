"""The maths of the layer."""

import math

import layerkit as lk


class SoftGateFunction(lk.Function):
    """Maps the last axis of ``x``: ``y = x Wᵀ + b``.

    Shapes: ``x`` is ``(..., in)``, ``weight`` is ``(out, in)``, the optional ``bias`` is
    ``(out,)``, and ``y`` is ``(..., out)``.
    """

    # Change this with the inputs: shape errors, the names in reports and test inputs come from it.
    signature = "x: ... in, weight: out in, bias?: out"

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute ``y``."""
        x, weight, bias = inputs
        # Put your maths here. Write self.xp for np, as in self.xp.tanh, and it runs on a GPU too.
        y = x @ weight.T
        return y if bias is None else y + bias

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        """Turn the gradient of ``y`` into one gradient per input."""
        x, weight, _ = inputs
        (gy,) = grad_outputs
        need_x, need_weight, need_bias = self.needs_grad
        # Change these to match forward; `layerkit check` says which of them is still wrong.
        gx = gy @ weight if need_x else None
        gweight = _rows(gy).T @ _rows(x) if need_weight else None
        gbias = _rows(gy).sum(axis=0) if need_bias else None
        return gx, gweight, gbias


def _rows(array: lk.Array) -> lk.Array:
    """Fold the batch axes into one, over which a parameter's gradient is summed."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
