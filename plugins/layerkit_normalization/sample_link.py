"""The parameters of LayerNorm and RMSNorm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import layerkit as lk

from .moments import checked_eps
from .sample_function import as_shape, layer_norm, rms_norm


class _SampleNorm(lk.Link):
    def __init__(self, normalized_shape: int | Sequence[int], affine: bool, dtype: Any) -> None:
        super().__init__()
        self.normalized_shape = as_shape(normalized_shape)
        self.weight = lk.Parameter.lazy(self.normalized_shape, dtype, init=1) if affine else None

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class LayerNorm(_SampleNorm):
    """Normalizes each sample alone: ``y = (x − mean) / sqrt(var + eps) weight + bias``.

    ``x`` and ``y`` are ``(..., *normalized_shape)``.

    Args:
        normalized_shape: The lengths of the axes of the mean and the biased variance.
        eps: Is added to the variance.
        elementwise_affine: Whether there are a weight and a bias.
        bias: False leaves out the bias alone.
        dtype: The parameters' dtype.

    Attributes:
        weight: Of shape ``normalized_shape`` and one at first, or None.
        bias: Of shape ``normalized_shape`` and zero at first, or None.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, dtype)
        self.eps = checked_eps(eps)
        shifts = elementwise_affine and bias
        self.bias = lk.Parameter.lazy(self.normalized_shape, dtype, init=0) if shifts else None

    def forward(self, x: Any) -> lk.Variable:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 3, 5), dtype=np.float32)
        yield lk.Example(cls(5), x)
        yield lk.Example(cls((3, 5), bias=False), x, name="two-axes")


class RMSNorm(_SampleNorm):
    """Divides each sample by its root mean square: ``y = x / sqrt(mean(x²) + eps) weight``.

    ``x`` and ``y`` are ``(..., *normalized_shape)``.

    Args:
        normalized_shape: The lengths of the axes of the mean.
        eps: Is added to the mean; None takes the machine epsilon of ``x``, at most float32's.
        elementwise_affine: Whether there is a weight.
        dtype: The weight's dtype.

    Attributes:
        weight: Of shape ``normalized_shape`` and one at first, or None.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, dtype)
        self.eps = None if eps is None else checked_eps(eps)

    def forward(self, x: Any) -> lk.Variable:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 3, 5), dtype=np.float32)
        yield lk.Example(cls(5), x)
        yield lk.Example(cls((3, 5), eps=0.01), x, name="two-axes")
