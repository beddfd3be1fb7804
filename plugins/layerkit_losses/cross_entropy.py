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
        label_smoothing: The share ``ε`` of each label that is spread evenly over all classes: the
            loss is ``1 − ε`` times the above, plus ``ε`` times its mean over every possible label.
    """

    signature = "logits, labels: int ..., weight?: float classes"
    label_smoothing = 0.0  # for an instance that 0.1.0 has pickled

    def __init__(
        self, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
    ) -> None:
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing is a share, from 0 to 1, not {label_smoothing!r}.")
        self.label_smoothing = float(label_smoothing)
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
        if smoothing := self.label_smoothing:
            # −log softmax, for every class of the samples that count
            self.surprises = xp.where(
                self.counts[:, None], xp.log(self.totals)[:, None] - shifted, 0
            )
            classes = rows.shape[1]
            weights = xp.ones(classes, rows.dtype) if weight is None else weight.astype(rows.dtype)
            self.spread = weights * (smoothing / classes)
            losses = (1 - smoothing) * losses + self.surprises @ self.spread
        if self.reduction == "none":
            self.loss = losses.reshape(labels.shape)
        else:
            self.loss = losses.sum() / self.divisor
        return self.loss.astype(logits.dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        logits, _, weight = inputs
        need_logits, _, need_weight = self.needs_grad
        gy = grad_outputs[0].reshape(-1) / self.divisor
        smoothing = self.label_smoothing
        g_logits = g_weight = None
        if need_logits:
            # With a mass m on each class, the loss is −Σ m log softmax, and its slope is
            # softmax Σ m − m.
            on_label = total = gy * self.shares * (1 - smoothing)
            if smoothing:
                on_all = (gy * self.counts)[:, None] * self.spread
                total = on_label + on_all.sum(axis=1)
            g_rows = self.powers * (total / self.totals)[:, None]
            g_rows[self.at_labels] -= on_label
            g_logits = from_rows(g_rows - on_all if smoothing else g_rows, logits.shape)
        if need_weight:
            excess = self.surprise * (1 - smoothing)
            if self.reduction == "mean":  # a weight is in the divisor too
                excess = excess - self.loss
            g_weight = self.xp.zeros(weight.shape, excess.dtype)
            self.xp.add.at(g_weight, self.labels, gy * excess * self.counts)
            if smoothing:
                g_weight += (gy * self.counts) @ self.surprises * (smoothing / len(weight))
        return g_logits, None, g_weight

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        logits = rng.standard_normal((5, 4), dtype=np.float32)
        yield lk.Example(cls(), logits, rng.integers(4, size=5))
        labels, weight = np.array([0, 3, -100, 3, 1]), rng.uniform(0.5, 2, 4).astype(np.float32)
        yield lk.Example(cls(label_smoothing=0.2), logits, labels, weight, name="weighted")
        pixels = rng.standard_normal((2, 4, 3), dtype=np.float32)
        each = cls(ignore_index=2, reduction="none")
        yield lk.Example(each, pixels, np.array([[0, 2, 1], [3, 3, 0]]), weight, name="per-pixel")
