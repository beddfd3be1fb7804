"""The maths of batch normalization: each channel is normalized over the batch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from . import definitions
from .examples import example
from .moments import Axes, average, centre, checked_eps, result_type, scale_and_shift, working


class BatchNormFunction(lk.Function):
    """Normalizes by the batch's own statistics: ``y = x̂ weight + bias``, ``x̂ = (x − mean) r``.

    Here ``r = 1 / sqrt(var + eps)``. Shapes: ``x`` and ``y`` are ``(batch, channels, ...)``, and
    the rest ``(channels,)``. The outputs are ``y``, ``mean`` and ``var``, the biased variance.

    Gradient through ``y``, with ``E`` the mean over a channel:
    ``gx = weight r (gy − E[gy] − x̂ E[gy x̂])``.
    """

    signature = "x: float batch channels ..., weight?: channels, bias?: channels"

    def __init__(self, eps: float = 1e-5) -> None:
        self.eps = checked_eps(eps)

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        if _count(inputs[0]) == 1:
            raise lk.InputError(
                f"Batch normalization needs more than one value per channel in training, but x "
                f"has shape {inputs[0].shape}. Use a batch of two or more, or running statistics: "
                "call eval() on the link."
            )

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, weight, bias = inputs
        self.centred, mean = centre(working(x), _others(x))
        var = average(self.centred * self.centred, _others(x))
        self.r = 1 / self.xp.sqrt(var + self.eps)
        self.gain = scale_and_shift(self.r, _spread(weight, x), None)
        y = scale_and_shift(self.centred, self.gain, _spread(bias, x))
        return y.astype(result_type(*inputs), copy=False), mean.ravel(), var.ravel()

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x = inputs[0]
        gy, g_mean, g_var = grad_outputs
        gy = working(gy)
        # The gradient of x needs both sums too.
        g_bias = gy.sum(_others(x), keepdims=True)
        g_weight = (gy * self.centred).sum(_others(x), keepdims=True) * self.r
        gx = None
        if self.needs_grad[0]:
            n = max(_count(x), 1)
            via_mean = (_spread(g_mean, x) - self.gain * g_bias) / n
            via_var = (2 * _spread(g_var, x) - self.gain * self.r * g_weight) / n
            gx = gy * self.gain + self.centred * via_var + via_mean
        return gx, g_weight.ravel(), g_bias.ravel()

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((4, 3, 2), dtype=np.float32)
        weight, bias = rng.standard_normal((2, 3), dtype=np.float32)
        plain = partial(definitions.batch_norm, eps=1e-5)
        yield example(cls(), x, weight, bias, reference=plain, name="batch")


class FixedBatchNormFunction(lk.Function):
    """Normalizes by given statistics: ``y = (x − mean) r weight + bias``.

    Here ``r = 1 / sqrt(var + eps)``. Shapes: ``x`` and ``y`` are ``(batch, channels, ...)``, and
    the rest ``(channels,)``. Gradient: ``gx = gy r weight``.
    """

    signature = (
        "x: float batch channels ..., mean: channels, var: channels, "
        "weight?: channels, bias?: channels"
    )

    def __init__(self, eps: float = 1e-5) -> None:
        self.eps = checked_eps(eps)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x = inputs[0]
        mean, var, weight, bias = (_spread(array, x) for array in inputs[1:])
        self.centred = working(x) - mean
        self.r = 1 / self.xp.sqrt(working(var) + self.eps)
        self.gain = scale_and_shift(self.r, weight, None)
        y = scale_and_shift(self.centred, self.gain, bias)
        return y.astype(result_type(x, weight, bias), copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        gy = working(grad_outputs[0])
        need_x, need_mean, need_var, need_weight, need_bias = self.needs_grad
        r, gain = self.r.ravel(), self.gain.ravel()
        g_mean = g_var = g_weight = g_bias = None
        if need_bias or need_mean:
            g_bias = gy.sum(_others(gy))
            g_mean = -gain * g_bias
        if need_weight or need_var:
            g_weight = (gy * self.centred).sum(_others(gy)) * r
            g_var = -0.5 * gain * r * g_weight
        return gy * self.gain if need_x else None, g_mean, g_var, g_weight, g_bias

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((4, 3, 2), dtype=np.float32)
        mean, weight, bias = rng.standard_normal((3, 3), dtype=np.float32)
        var = rng.uniform(0.5, 2, 3).astype(np.float32)
        plain = partial(definitions.fixed_batch_norm, eps=1e-5)
        yield example(
            cls(), x, mean, var, weight, bias, reference=plain, independent=0, name="fixed"
        )


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> lk.Variable:
    """Normalize each channel: ``y = (x − mean) / sqrt(var + eps) weight + bias``.

    Args:
        x: Of shape ``(batch, channels, ...)``, as the result is.
        running_mean: Of shape ``(channels,)``. In training it may be None; an array is updated
            in place, unless the batch is empty.
        running_var: The same for the variance, which it tracks without bias.
        weight: Of shape ``(channels,)``, or None.
        bias: Of shape ``(channels,)``, or None.
        training: Use the batch's mean and biased variance, and not the running ones.
        momentum: The batch's share in the new running statistics.
        eps: Is added to the variance.
    """
    y: lk.Variable
    if not training:
        y = FixedBatchNormFunction(eps)(x, running_mean, running_var, weight, bias)
        return y
    y, mean, var = BatchNormFunction(eps)(x, weight, bias)
    if running_mean is not None or running_var is not None:
        running = [_updatable(array, mean.data) for array in (running_mean, running_var)]
        if n := _count(y.data):
            for old, new in zip(running, (mean.data, var.data * (n / (n - 1))), strict=True):
                old[...] = (1 - momentum) * old + momentum * new
    return y


def batch_norm_examples(rng: np.random.Generator) -> Iterator[lk.Example]:
    """Yield the examples of both Functions behind :func:`batch_norm`."""
    yield from BatchNormFunction.examples(rng)
    yield from FixedBatchNormFunction.examples(rng)


def _updatable(running: Any, like: lk.Array) -> lk.Array:
    array = running.data if isinstance(running, lk.Variable) else running
    if not (isinstance(array, type(like)) and array.dtype.kind == "f"):
        raise lk.InputError(
            "batch_norm updates running_mean and running_var in place in training. Pass two float "
            "arrays on the device of x, or None for both."
        )
    if array.shape != like.shape:
        raise lk.InputError(
            f"batch_norm: x has {len(like)} channels on axis 1, but a running statistic has shape "
            f"{array.shape}."
        )
    return array


def _others(x: lk.Array) -> Axes:
    """Return every axis but the channels'."""
    return (0, *range(2, x.ndim))


def _count(x: lk.Array) -> int:
    """Return the number of values per channel."""
    return len(x) * math.prod(x.shape[2:])


def _spread(per_channel: lk.Array | None, x: lk.Array) -> Any:
    """Reshape one value per channel, so that it broadcasts against ``x``."""
    if per_channel is None:
        return None
    trailing = (1,) * (x.ndim - 2)
    return per_channel.reshape(x.shape[1], *trailing)
