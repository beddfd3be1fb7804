"""The parameters and running statistics of batch normalization."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

import layerkit as lk

from . import definitions
from .batch_function import batch_norm
from .examples import example, of_parameters
from .moments import checked_eps


class _BatchNorm(lk.Link):
    #: The layouts of the input that a subclass takes, by their number of axes.
    _layouts: ClassVar[Mapping[int, str]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if not isinstance(num_features, int | np.integer) or num_features < 0:
            raise ValueError(f"num_features is the number of channels, not {num_features!r}.")
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"momentum is from 0 to 1, or None for an average, not {momentum!r}.")
        self.num_features, self.eps, self.momentum = num_features, checked_eps(eps), momentum
        self.track_running_stats = track_running_stats
        shape = (num_features,)
        self.weight = lk.Parameter.lazy(shape, dtype, init=1) if affine else None
        self.bias = lk.Parameter.lazy(shape, dtype, init=0) if affine and bias else None
        for name, start in [
            ("running_mean", np.zeros(shape, dtype)),
            ("running_var", np.ones(shape, dtype)),
            ("num_batches_tracked", np.zeros((), np.int64)),
        ]:
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, x: Any) -> lk.Variable:
        shape = x.shape if hasattr(x, "shape") else np.shape(x)
        if len(shape) not in self._layouts or shape[1] != self.num_features:
            raise lk.InputError(
                f"{type(self).__name__} takes {' or '.join(self._layouts.values())} with "
                f"{self.num_features} channels, but x has shape {shape}."
            )
        from_batch = self.training or self.running_mean is None
        tracking = self.training and self.track_running_stats and self.running_mean is not None
        mean, var = self.running_mean, self.running_var
        if from_batch and not tracking:
            mean = var = None
        momentum = self.momentum
        if momentum is None:  # every batch so far gets the same share
            momentum = 1 / (int(self.num_batches_tracked) + 1) if tracking else 0
        y = batch_norm(x, mean, var, self.weight, self.bias, from_batch, momentum, self.eps)
        if tracking and y.size:
            self.num_batches_tracked[...] += 1
        return y

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            self.running_mean[...] = self.num_batches_tracked[...] = 0
            self.running_var[...] = 1

    def reset_parameters(self) -> None:
        """Reset the parameters and the running statistics."""
        super().reset_parameters()
        self.reset_running_stats()

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        for ndim in cls._layouts:
            x = rng.standard_normal((5, 3, 2, 4)[:ndim], dtype=np.float32)
            yield cls(3)._example(x, name=f"{ndim}-axes")
        yield cls(3, affine=False, track_running_stats=False)._example(x, name="bare")

    def _example(self, x: lk.Array, name: str) -> lk.Example:
        def in_training(*arrays: lk.Array) -> lk.Array:
            return definitions.batch_norm(*arrays, eps=self.eps)[0]

        return example(self, x, reference=of_parameters(self, in_training), name=name)


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of ``(batch, channels)`` or ``(batch, channels, length)``.

    ``y = (x − mean) / sqrt(var + eps) weight + bias``. Training mode takes the batch's mean and
    biased variance, and moves the running statistics toward them; evaluation mode takes those.

    Args:
        num_features: The number of channels.
        eps: Is added to the variance.
        momentum: A batch's share in the running statistics; None averages all batches evenly.
        affine: Whether there are a weight and a bias.
        track_running_stats: False keeps no statistics, and takes the batch's in both modes.
        bias: False leaves out the bias alone.
        dtype: That of the parameters and the statistics.

    Attributes:
        weight: Of shape ``(channels,)`` and one at first, or None.
        bias: Of shape ``(channels,)`` and zero at first, or None.
        running_mean: A buffer of shape ``(channels,)``.
        running_var: A buffer of shape ``(channels,)``, which tracks the unbiased variance.
        num_batches_tracked: A buffer that counts the training batches that were not empty.
    """

    _layouts: ClassVar = {2: "(batch, channels)", 3: "(batch, channels, length)"}


class BatchNorm2d(_BatchNorm):
    """Normalizes each channel of ``(batch, channels, height, width)``.

    ``y = (x − mean) / sqrt(var + eps) weight + bias``, with the statistics taken over the batch
    and all pixels. The arguments, attributes and modes are those of ``BatchNorm1d``.
    """

    _layouts: ClassVar = {4: "(batch, channels, height, width)"}
