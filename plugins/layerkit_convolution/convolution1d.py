"""Convolution along a sequence, which is that of an image one pixel high."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from . import definitions
from ._windows import Size, check_sequence, single
from .convolution import Conv2dFunction, check_channels, margins


class Conv1dFunction(lk.Function):
    """Slides filters along sequences: ``y[o, i] = b[o] + Σ W[o, c, u] x[c, si + du]``.

    The sum runs over the kernel and over the channels in the group of ``o``; ``s`` is the stride,
    ``d`` the dilation, and ``x`` is padded with zeros. As in PyTorch, the kernel is not flipped.

    Shapes: ``x`` is ``(batch, in, L)`` or ``(in, L)``, ``weight`` is ``(out, in / groups, k)``,
    the optional ``bias`` is ``(out,)``, and ``y`` is ``(batch, out, L')`` with
    ``L' = ⌊(L + 2 padding − d (k − 1) − 1) / s⌋ + 1``. The gradients are those of ``conv2d``.

    Args:
        stride: The step between windows.
        padding: The zeros at each end. ``"valid"`` is none, and ``"same"`` keeps the length. For a
            causal convolution, pad the start alone, with ``F.pad(x, (k - 1, 0))``.
        dilation: The step between the elements of a window.
        groups: Split the channels into this many groups, each with its own filters.
    """

    signature = "x: ... in length, weight: out in_per_group taps, bias?: out"

    def __init__(
        self, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1, groups: int = 1
    ) -> None:
        self.stride, self.dilation = single("stride", stride), single("dilation", dilation)
        self.padding = padding if isinstance(padding, str) else single("padding", padding, 0)
        self.groups = groups
        self._of_images()  # which checks the rest

    def _of_images(self) -> Conv2dFunction:
        padding = self.padding if isinstance(self.padding, str) else (0, *self.padding)
        function = Conv2dFunction((1, *self.stride), padding, (1, *self.dilation), self.groups)
        function.xp, function.needs_grad = self.xp, self.needs_grad
        return function

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        x, weight, _ = inputs
        check_sequence("conv1d", x.shape)
        check_channels(x.shape, weight.shape, self.groups)
        span = self.dilation[0] * (weight.shape[2] - 1) + 1
        (margin,) = margins(self.padding, weight.shape[2:], self.dilation)
        if span > x.shape[-1] + sum(margin):
            raise lk.InputError(
                f"conv1d: a window of {span} does not fit a sequence of {x.shape[-1]} and its "
                "padding. Use a smaller kernel, or pad more."
            )

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        y: Any = self._of_images().forward(_as_images(inputs))
        return y[..., 0, :]

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        gy = lk.Arrays([grad_outputs[0][..., None, :]])
        gradients: Any = self._of_images().backward(_as_images(inputs), gy)
        gx, gweight, gbias = gradients
        return *(None if g is None else g[..., 0, :] for g in (gx, gweight)), gbias

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        arrays = [rng.standard_normal(s, dtype=np.float32) for s in [(2, 4, 7), (6, 2, 3), (6,)]]
        layer = cls(stride=2, padding=1, dilation=2, groups=2)
        if cls is not Conv1dFunction:  # a subclass may have other maths
            yield lk.Example(layer, *arrays)
        else:
            reference = partial(definitions.conv1d, stride=2, padding=1, dilation=2, groups=2)
            yield lk.Example(layer, *arrays, reference=reference)


def _as_images(inputs: lk.Arrays) -> lk.Arrays:
    x, weight, bias = inputs
    return lk.Arrays([x[..., None, :], weight[..., None, :], bias])
