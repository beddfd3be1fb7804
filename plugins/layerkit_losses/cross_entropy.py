"""The loss for classification."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import layerkit as lk

from .labels import as_rows, from_rows
from .reduction import checked


class CrossEntropyFunction(lk.Function):
    """The negative log-probability of each label: ``loss = −w[label] log softmax(logits)[label]``.

    Shapes: ``logits`` is ``(batch, classes, ...)`` and ``labels`` is ``(batch, ...)``, or they are
    ``(classes,)`` and ``()``. The optional ``weight``, ``w``, is ``(classes,)``.

    Gradient, for each sample: ``w[label] (softmax(logits) − onehot(label))``.

    Args:
        ignore_index: A sample with this label has no loss and no gradient. Any other label
            outside ``0 … classes − 1`` is an error.
        reduction: ``"mean"`` divides the sum by that of ``w[label]`` over the samples that count,
            and is zero if none does. ``"sum"`` does not divide, and ``"none"`` gives each loss.
    """

    signature = "logits, labels: int ..., weight?: float classes"

    def __init__(self, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self.ignore_index, self.reduction = ignore_index, checked(reduction)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        logits, labels, weight = inputs
        xp = self.xp
        rows, self.labels, self.counts = as_rows("cross_entropy", logits, labels, self.ignore_index)
        if weight is not None and len(weight) != rows.shape[1]:
            raise lk.InputError(
                f"cross_entropy: weight has {len(weight)} values for {rows.shape[1]} classes."
            )
        rows = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)  # sums can be big
        shifted = rows - rows.max(axis=1, keepdims=True)  # so that exp cannot overflow
        self.powers = xp.exp(shifted)
        self.totals = self.powers.sum(axis=1)
        self.at_labels = (xp.arange(len(rows)), self.labels)
        self.surprise = xp.where(self.counts, xp.log(self.totals) - shifted[self.at_labels], 0)

        self.shares = self.counts.astype(rows.dtype)
        if weight is not None:
            self.shares *= weight[self.labels]
        self.divisor = 1
        if self.reduction == "mean":
            self.divisor = self.shares.sum() or 1
        losses = self.shares * self.surprise
        if self.reduction == "none":
            self.loss = losses.reshape(labels.shape)
        else:
            self.loss = losses.sum() / self.divisor
        return self.loss.astype(logits.dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        logits, _, weight = inputs
        need_logits, _, need_weight = self.needs_grad
        gy = grad_outputs[0].reshape(-1) / self.divisor
        g_logits = g_weight = None
        if need_logits:
            scale = gy * self.shares
            g_rows = self.powers * (scale / self.totals)[:, None]
            g_rows[self.at_labels] -= scale
            g_logits = from_rows(g_rows, logits.shape)
        if need_weight:  # in a mean, a weight is in the divisor too
            excess = self.surprise - self.loss if self.reduction == "mean" else self.surprise
            g_weight = self.xp.zeros(weight.shape, excess.dtype)
            self.xp.add.at(g_weight, self.labels, gy * excess * self.counts)
        return g_logits, None, g_weight

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        logits = rng.standard_normal((5, 4), dtype=np.float32)
        yield lk.Example(cls(), logits, rng.integers(4, size=5))
        labels, weight = np.array([0, 3, -100, 3, 1]), rng.uniform(0.5, 2, 4).astype(np.float32)
        yield lk.Example(cls(), logits, labels, weight, name="weighted")
        pixels = rng.standard_normal((2, 4, 3), dtype=np.float32)
        each = cls(ignore_index=2, reduction="none")
        yield lk.Example(each, pixels, np.array([[0, 2, 1], [3, 3, 0]]), weight, name="per-pixel")
