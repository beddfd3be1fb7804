"""The share of samples that a classifier gets right."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import layerkit as lk

from .labels import as_rows


class AccuracyFunction(lk.Function):
    """The share of samples whose largest logit is at their label: ``mean(argmax == label)``.

    Shapes: ``logits`` is ``(batch, classes, ...)`` and ``labels`` is ``(batch, ...)``, as for
    ``cross_entropy``. Of tied logits the first counts, and a sample with a NaN is wrong. The
    result moves in steps, so its gradient is zero.

    Args:
        ignore_index: A sample with this label is left out. With none left, the result is zero.
    """

    signature = "logits, labels: int ..."

    def __init__(self, *, ignore_index: int = -100) -> None:
        self.ignore_index = ignore_index

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        logits, labels = inputs
        rows, labels, counts = as_rows("accuracy", logits, labels, self.ignore_index)
        right = (rows.argmax(axis=1) == labels) & counts & ~self.xp.isnan(rows).any(axis=1)
        return (right.sum() / self.xp.maximum(counts.sum(), 1)).astype(logits.dtype)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        return None, None

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        logits = rng.standard_normal((6, 3), dtype=np.float32)
        yield lk.Example(cls(), logits, rng.integers(3, size=6))
