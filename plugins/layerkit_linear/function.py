"""The maths of the fully connected layer."""

import math

import layerkit as lk


class LinearFunction(lk.Function):
    """Maps the last axis of ``x``: ``y = x Wᵀ + b``.

    Shapes: ``x`` is ``(..., in)``, ``weight`` is ``(out, in)``, the optional ``bias`` is
    ``(out,)``, and ``y`` is ``(..., out)``.

    Gradients: ``gx = gy W``, ``gW = gyᵀ x`` and ``gb = Σ gy``; the last two sum over the batch.
    """

    signature = "x: ... in, weight: out in, bias?: out"

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, weight, bias = inputs
        y = _rows(x) @ weight.T
        if bias is not None:
            y = y + bias
        return y.reshape(*x.shape[:-1], len(weight))

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x, weight, _ = inputs
        gy = _rows(grad_outputs[0])
        need_x, need_weight, need_bias = self.needs_grad
        wide = self.xp.promote_types(gy.dtype, "float32")
        return (
            (gy @ weight).reshape(x.shape) if need_x else None,
            gy.T @ _rows(x) if need_weight else None,
            # In float16, a running sum would stop growing after 2,048 rows.
            gy.sum(axis=0, dtype=wide).astype(gy.dtype, copy=False) if need_bias else None,
        )


def _rows(array: lk.Array) -> lk.Array:
    """Fold the batch axes into one. A length of -1 would be ambiguous for an empty array."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
