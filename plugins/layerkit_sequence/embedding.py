"""A table of vectors, looked up by index."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk


class EmbeddingFunction(lk.Function):
    """Looks rows up in a table: ``y = weight[indices]``.

    Shapes: ``indices`` is ``(...)``, ``weight`` is ``(n, size)`` and ``y`` is ``(..., size)``. An
    index that is negative, or ``n`` or more, is an error.

    Gradient: each row gets the sum of ``gy`` over the places that read it.

    Args:
        padding_idx: A row that is read like any other but gets no gradient. A negative one counts
            from the end.
    """

    signature = "indices: int[n] ..., weight: n size"

    def __init__(self, padding_idx: int | None = None) -> None:
        self.padding_idx = padding_idx

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        indices, weight = inputs
        self.padding = _row(self.padding_idx, len(weight))
        return weight.take(indices.astype(np.intp, copy=False), axis=0)

    def surrogate_forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Read the padding row as a constant, zero, which is what backward differentiates."""
        indices, _ = inputs
        y = self.forward(inputs)
        if self.padding is None:
            return y
        return self.xp.where((indices.astype(np.intp) == self.padding)[..., None], 0, y)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        indices, weight = inputs
        (gy,) = grad_outputs
        g_weight = self.xp.zeros(weight.shape, np.promote_types(gy.dtype, np.float32))
        # `g_weight[indices] += gy` would count a repeated index only once.
        self.xp.add.at(g_weight, indices.astype(np.intp, copy=False), gy)
        if self.padding is not None:
            g_weight[self.padding] = 0
        return None, g_weight

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        weight = rng.standard_normal((5, 4), dtype=np.float32)
        indices = np.array([[0, 3, 3], [4, 0, 1]])
        yield lk.Example(cls(), indices, weight)
        yield lk.Example(cls(padding_idx=0), indices, weight, name="padding")


class Embedding(lk.Link):
    """A table of trained vectors: ``y = weight[indices]``, from ``(...)`` to ``(..., size)``.

    Args:
        num_embeddings: The number of rows. An index outside them is an error.
        embedding_dim: The size of each row.
        padding_idx: A row that starts at zero and gets no gradient.
        dtype: The weight's dtype.

    Attributes:
        weight: Of shape ``(num_embeddings, embedding_dim)``, and standard normal at first.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if num_embeddings is None or embedding_dim is None:
            raise ValueError("Embedding needs both its sizes: the indices tell it neither.")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = _row(padding_idx, num_embeddings)
        fill = partial(_fill, self.padding_idx)
        self.weight = lk.Parameter.lazy((num_embeddings, embedding_dim), dtype, init=fill)

    def forward(self, indices: Any) -> lk.Variable:
        return EmbeddingFunction(self.padding_idx)(indices, self.weight)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(5, 4), rng.integers(5, size=(2, 3)))
        yield lk.Example(cls(5, 4, padding_idx=-1), np.array([4, 2, 2, 0]), name="padding")


def _row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not isinstance(padding_idx, int | np.integer) or not -rows <= padding_idx < rows:
        raise lk.InputError(f"padding_idx is one of the {rows} rows, not {padding_idx!r}.")
    return int(padding_idx) % rows


def _fill(padding_idx: int | None, weight: lk.Array) -> None:
    lk.initializers.Normal()(weight)
    if padding_idx is not None:
        weight[padding_idx] = 0
