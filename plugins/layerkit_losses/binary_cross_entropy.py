"""The loss for labels that are each yes or no."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import layerkit as lk

from .reduction import checked


class BinaryCrossEntropyWithLogitsFunction(lk.Function):
    """A sigmoid and its log-loss in one: ``loss = −w (p t log σ(x) + (1 − t) log σ(−x))``.

    Shapes: the ``logits``, ``x``, and the ``target``, ``t``, have the same shape. A target is the
    probability of a yes; integers and booleans do too. The optional ``weight``, ``w``, and
    ``pos_weight``, ``p``, broadcast to that shape.

    Gradient, for each element: ``gx = w ((1 − t) σ(x) − p t σ(−x))``.

    Args:
        reduction: ``"mean"`` divides the sum by the number of elements, and is zero for none.
            ``"sum"`` does not divide, and ``"none"`` gives each loss.
    """

    signature = "logits: float ..., target: ..., weight?, pos_weight?"

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = checked(reduction)

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        logits, _, weight, pos_weight = inputs
        for name, array in (("weight", weight), ("pos_weight", pos_weight)):
            if array is not None and not _broadcasts_to(array.shape, logits.shape):
                raise lk.InputError(
                    f"binary_cross_entropy_with_logits: {name} of shape {array.shape} does not "
                    f"broadcast to the logits' shape {logits.shape}."
                )
        if pos_weight is not None and pos_weight.dtype.kind == "b":
            raise TypeError("The fourth argument is pos_weight. For size_average, pass reduction=.")

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        xp = self.xp
        x, t, w, p = _widened(inputs)
        # −log σ(∓x) = max(±x, 0) + log(1 + exp(−|x|)), in which no exponent is positive.
        tail = xp.log1p(xp.exp(-abs(x)))
        self.if_no, self.if_yes = xp.maximum(x, 0) + tail, xp.maximum(-x, 0) + tail
        self.unweighted = p * t * self.if_yes + (1 - t) * self.if_no
        self.divisor = max(x.size, 1) if self.reduction == "mean" else 1
        losses = w * self.unweighted
        loss = losses if self.reduction == "none" else losses.sum() / self.divisor
        return loss.astype(inputs[0].dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x, t, w, p = _widened(inputs)
        need_x, need_t, need_w, need_p = self.needs_grad
        gy = grad_outputs[0].astype(x.dtype, copy=False) / self.divisor
        scale = gy * w
        gx = None
        if need_x:
            yes, no = self.xp.exp(-self.if_yes), self.xp.exp(-self.if_no)  # σ(x) and σ(−x)
            gx = scale * ((1 - t) * yes - p * t * no)
        return (
            gx,
            scale * (p * self.if_yes - self.if_no) if need_t else None,
            lk.unbroadcast(gy * self.unweighted, w.shape) if need_w else None,
            lk.unbroadcast(scale * t * self.if_yes, p.shape) if need_p else None,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        logits = 2 * rng.standard_normal((4, 3), dtype=np.float32)
        target = rng.random((4, 3), dtype=np.float32)
        weight, pos_weight = (rng.uniform(0.5, 2, s).astype(np.float32) for s in [(4, 1), (3,)])
        yield lk.Example(cls(), logits, target, weight, pos_weight)


def _broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(n in (1, m) for n, m in pairs)


def _widened(inputs: lk.Arrays) -> list[lk.Array]:
    """Return the inputs in the logits' dtype, but at least float32, with 1 for an absent weight."""
    xp, dtype = lk.array_module(inputs[0]), np.promote_types(inputs[0].dtype, np.float32)
    return [xp.ones((), dtype) if x is None else x.astype(dtype, copy=False) for x in inputs]
