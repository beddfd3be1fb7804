"""The parameters of LayerNorm and RMSNorm."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from . import definitions
from .examples import example, of_parameters
from .moments import checked_eps
from .sample_function import as_shape, layer_norm, rms_norm


class _SampleNorm(lk.Link):
    def __init__(self, normalized_shape: int | Sequence[int], affine: bool, dtype: Any) -> None:
        super().__init__()
        self.normalized_shape = as_shape(normalized_shape)
        self.weight = lk.Parameter.lazy(self.normalized_shape, dtype, init=1) if affine else None

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"

    def _example(
        self, x: lk.Array, definition: Callable[..., lk.Array], name: str | None = None
    ) -> lk.Example:
        axes = tuple(range(-len(self.normalized_shape), 0))
        reference = of_parameters(self, partial(definition, axes=axes, eps=self.eps))
        return example(self, x, reference=reference, independent=0, name=name)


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
        yield cls(5)._example(x, definitions.layer_norm)
        yield cls((3, 5), bias=False)._example(x, definitions.layer_norm, name="two-axes")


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
        yield cls(5)._example(x, definitions.rms_norm)
        yield cls((3, 5), eps=0.01)._example(x, definitions.rms_norm, name="two-axes")
