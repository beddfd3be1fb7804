"""The maths of LayerNorm and RMSNorm: each sample is normalized alone, over its last axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from . import definitions
from .examples import example
from .moments import Axes, average, centre, checked_eps, result_type, scale_and_shift, working


class _OverLastAxes(lk.Function):
    def __init__(self, normalized_shape: int | Sequence[int]) -> None:
        self.shape = as_shape(normalized_shape)
        self.axes: Axes = tuple(range(-len(self.shape), 0))

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        x, *parameters = inputs
        owner = f"{type(self).__name__}: normalized_shape is {self.shape}"
        if x.shape[-len(self.shape) :] != self.shape:
            raise lk.InputError(f"{owner}, but x of shape {x.shape} does not end in it.")
        for name, array in zip(("weight", "bias"), parameters, strict=False):
            if array is not None and array.shape != self.shape:
                raise lk.InputError(f"{owner}, but {name} has shape {array.shape}.")


class LayerNormFunction(_OverLastAxes):
    """The Function behind :func:`layer_norm`: ``y = x̂ weight + bias``, ``x̂ = (x − E[x]) r``.

    ``E`` is the mean over the last axes, and ``r = 1 / sqrt(var + eps)``.
    Gradient, with ``g = gy weight``: ``gx = r (g − E[g] − x̂ E[g x̂])``.
    """

    signature = "x: float ..., weight?, bias?"

    def __init__(self, normalized_shape: int | Sequence[int], eps: float = 1e-5) -> None:
        super().__init__(normalized_shape)
        self.eps = checked_eps(eps)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, weight, bias = inputs
        centred, _ = centre(working(x), self.axes)
        self.r = 1 / self.xp.sqrt(average(centred * centred, self.axes) + self.eps)
        self.unit = centred * self.r
        return scale_and_shift(self.unit, weight, bias).astype(result_type(*inputs), copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        _, weight, _ = inputs
        gy = working(grad_outputs[0])
        need_x, need_weight, need_bias = self.needs_grad
        gx = None
        if need_x:
            g = gy if weight is None else gy * weight
            along = self.unit * average(g * self.unit, self.axes)
            gx = self.r * (g - average(g, self.axes) - along)
        return (
            gx,
            lk.unbroadcast(gy * self.unit, self.shape) if need_weight else None,
            lk.unbroadcast(gy, self.shape) if need_bias else None,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 3, 5), dtype=np.float32)
        weight, bias = rng.standard_normal((2, 5), dtype=np.float32)
        plain = partial(definitions.layer_norm, axes=(-1,), eps=1e-5)
        yield example(cls(5), x, weight, bias, reference=plain, independent=0)
        plain = partial(definitions.layer_norm, axes=(-2, -1), eps=1e-5)
        yield example(cls((3, 5)), x, reference=plain, independent=0, name="bare")


class RMSNormFunction(_OverLastAxes):
    """The Function behind :func:`rms_norm`: ``y = x̂ weight``, ``x̂ = x r``.

    ``E`` is the mean over the last axes, and ``r = 1 / sqrt(E[x²] + eps)``.
    Gradient, with ``g = gy weight``: ``gx = r (g − x̂ E[g x̂])``.
    """

    signature = "x: float ..., weight?"

    def __init__(self, normalized_shape: int | Sequence[int], eps: float | None = None) -> None:
        super().__init__(normalized_shape)
        self.eps = None if eps is None else checked_eps(eps)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, weight = inputs
        x = working(x)
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        self.r = 1 / self.xp.sqrt(average(x * x, self.axes) + eps)
        self.unit = x * self.r
        return scale_and_shift(self.unit, weight, None).astype(result_type(*inputs), copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        _, weight = inputs
        gy = working(grad_outputs[0])
        need_x, need_weight = self.needs_grad
        gx = None
        if need_x:
            g = gy if weight is None else gy * weight
            gx = self.r * (g - self.unit * average(g * self.unit, self.axes))
        return gx, lk.unbroadcast(gy * self.unit, self.shape) if need_weight else None

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 3, 5), dtype=np.float32)
        weight = rng.standard_normal(5, dtype=np.float32)
        plain = partial(definitions.rms_norm, axes=(-1,), eps=None)
        yield example(cls(5), x, weight, reference=plain, independent=0)
        plain = partial(definitions.rms_norm, axes=(-2, -1), eps=0.01)
        yield example(cls((3, 5), eps=0.01), x, reference=plain, independent=0, name="bare")


def layer_norm(
    x: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> lk.Variable:
    """Normalize each sample over its last axes: ``y = (x − mean) / sqrt(var + eps) weight + bias``.

    Args:
        x: Of shape ``(..., *normalized_shape)``, as the result is.
        normalized_shape: The lengths of the axes of the mean and the biased variance.
        weight: Of shape ``normalized_shape``, or None.
        bias: Of shape ``normalized_shape``, or None.
        eps: Is added to the variance.
    """
    return LayerNormFunction(normalized_shape, eps)(x, weight, bias)


def rms_norm(
    x: Any, normalized_shape: int | Sequence[int], weight: Any = None, eps: float | None = None
) -> lk.Variable:
    """Divide each sample by its root mean square: ``y = x / sqrt(mean(x²) + eps) weight``.

    Args:
        x: Of shape ``(..., *normalized_shape)``, as the result is.
        normalized_shape: The lengths of the axes of the mean.
        weight: Of shape ``normalized_shape``, or None.
        eps: Is added to the mean; None takes the machine epsilon of ``x``, at most float32's.
    """
    return RMSNormFunction(normalized_shape, eps)(x, weight)


def as_shape(normalized_shape: Any) -> tuple[int, ...]:
    """Return a length, or several, as a tuple."""
    shape = tuple(normalized_shape) if np.iterable(normalized_shape) else (normalized_shape,)
    if not shape or not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
        raise ValueError(
            "normalized_shape is the length of the last axis, or the lengths of the last axes, "
            f"not {normalized_shape!r}."
        )
    return tuple(map(int, shape))
