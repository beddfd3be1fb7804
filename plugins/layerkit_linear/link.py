"""The parameters of the fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from .function import LinearFunction


class Linear(lk.Link):
    """A fully connected layer: ``y = x Wᵀ + b``, from ``(..., in_size)`` to ``(..., out_size)``.

    Args:
        in_size: The length of the input's last axis; None takes it from the first input.
        out_size: The length of the output's last axis.
        bias: Whether there is a bias.
        initial_weight: A number, an array or an initializer. By default the weight is normal
            with deviation ``sqrt(1 / in_size)``.
        initial_bias: A number, an array or an initializer; zero by default.
        wscale: The initial weight is multiplied by the square root of this.
        n_batch_axes: Flatten all axes after this many into one, and map that.
        dtype: The parameters' dtype.

    Attributes:
        weight: Of shape ``(out_size, in_size)``.
        bias: Of shape ``(out_size,)``, or None.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        bias: bool = True,
        *,
        initial_weight: Any = None,
        initial_bias: Any = None,
        wscale: float = 1,
        n_batch_axes: int | None = None,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if not isinstance(bias, bool | np.bool_):  # to Chainer's users, bias=0 is a zero bias
            raise TypeError(f"bias is True or False. For a value, pass initial_bias={bias!r}.")
        if initial_bias is not None and not bias:
            raise TypeError("initial_bias has no use with bias=False. Leave one of them out.")
        if out_size is None or wscale < 0 or (n_batch_axes or 0) < 0:
            raise ValueError("Linear needs an out_size, and no negative wscale or n_batch_axes.")
        if initial_weight is None:
            initial_weight = lk.initializers.LeCunNormal()
        fill = partial(_scaled, lk.initializers.as_initializer(initial_weight), math.sqrt(wscale))
        self.n_batch_axes = n_batch_axes
        self.weight = lk.Parameter.lazy((out_size, in_size), dtype, init=fill)
        start = 0 if initial_bias is None else initial_bias
        self.bias = lk.Parameter.lazy((out_size,), dtype, init=start) if bias else None

    def forward(self, x: Any) -> lk.Variable:
        """Map ``x``, an array or a Variable."""
        x = x if hasattr(x, "shape") else np.asarray(x, self.weight.dtype)
        if (n := self.n_batch_axes) is not None:
            if n >= x.ndim:
                raise lk.InputError(f"Linear: n_batch_axes={n} leaves nothing of shape {x.shape}.")
            x = x.reshape(*x.shape[:n], math.prod(x.shape[n:]))
        out_size, in_size = self.weight.shape
        if not self.weight.initialized and x.ndim:
            self.weight.materialize((out_size, x.shape[-1]))
        elif x.ndim > 2 and x.shape[-1] != in_size and math.prod(x.shape[1:]) == in_size:
            raise lk.InputError(
                f"Linear maps the last axis, which is {x.shape[-1]} in x of shape {x.shape}, not "
                f"{in_size}. To flatten all axes after the first, pass n_batch_axes=1."
            )
        return LinearFunction()(x, self.weight, self.bias)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls(4, 3), rng.standard_normal((5, 4), dtype=np.float32))
        lazy = cls(None, 2, bias=False, n_batch_axes=1)
        yield lk.Example(lazy, rng.standard_normal((4, 2, 3), dtype=np.float32), name="lazy")


def _scaled(fill: lk.initializers.Initializer, factor: float, array: lk.Array) -> None:
    fill(array)
    array *= factor
