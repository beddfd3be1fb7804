"""The maths of convolution: unfold the windows into columns, and multiply by the weight."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from . import definitions
from ._windows import Pair, Size, Slide, Windows, check_image, is_count, pair

#: The batch is unfolded a few images at a time: enough windows for an efficient matrix product,
#: and, where windows are small, as many more as stay in the cache. A GPU wants far more at once.
_BLOCK_WINDOWS = 1024
_BLOCK_ELEMENTS = 2**18
_BLOCK_ELEMENTS_ON_GPU = 2**26


class Conv2dFunction(lk.Function):
    """Slides filters over images: ``y[o, i, j] = b[o] + Σ W[o, c, u, v] x[c, si + du, sj + dv]``.

    The sum runs over the kernel and over the channels in the group of ``o``; ``s`` is the stride,
    ``d`` the dilation, and ``x`` is padded with zeros. As in PyTorch, the kernel is not flipped.

    Shapes: ``x`` is ``(batch, in, H, W)`` or ``(in, H, W)``, ``weight`` is
    ``(out, in / groups, kH, kW)``, the optional ``bias`` is ``(out,)``, and ``y`` is
    ``(batch, out, H', W')`` with ``H' = ⌊(H + 2 padding − d (kH − 1) − 1) / s⌋ + 1``.

    Gradients: with the windows of ``x`` as the columns of a matrix ``X``, this is ``y = W X + b``.
    So ``gW = gy Xᵀ`` and ``gb = Σ gy``, and ``gx`` is ``Wᵀ gy`` with each column added back to
    the pixels that it came from.

    Args:
        stride: The step between windows. Each size is one number or ``(height, width)``.
        padding: The zeros on each side. ``"valid"`` is none, and ``"same"`` keeps the size.
        dilation: The step between the pixels of a window.
        groups: Split the channels into this many groups, each with its own filters.
    """

    signature = "x: ... in height width, weight: out in_per_group rows columns, bias?: out"

    def __init__(
        self, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1, groups: int = 1
    ) -> None:
        self.stride, self.dilation = pair("stride", stride), pair("dilation", dilation)
        self.padding = padding if isinstance(padding, str) else pair("padding", padding, 0)
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise lk.InputError(f'padding is "same", "valid" or a size, not {padding!r}.')
        if self.padding == "same" and self.stride != (1, 1):
            raise lk.InputError('padding="same" needs a stride of 1. Give the padding as a size.')
        if not is_count(groups, 1):
            raise lk.InputError(f"groups is an integer of 1 or more, not {groups!r}.")
        self.groups = groups

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        x, weight, _ = inputs
        check_image("conv2d", x.shape)
        check_channels(x.shape, weight.shape, self.groups)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, weight, bias = inputs
        windows = self._windows(x, weight)
        dtype = np.result_type(*(array.dtype for array in inputs if array is not None))
        y = self.xp.empty((*x.shape[:-3], len(weight), *windows.shape), dtype)
        filters = self._bands(windows, weight)
        for images, outputs in self._blocks(windows, x, y):
            _store(outputs, filters, self._unfold(windows, images, len(filters)))
            if bias is not None:
                outputs += bias[:, None, None, None]
        return y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x, weight, _ = inputs
        (gy,) = grad_outputs
        need_x, need_weight, need_bias = self.needs_grad
        windows = self._windows(x, weight)
        # Unfolding gy saves folding, which is slow. But it takes a column per pixel of x, each as
        # long as gy's channels make it, so it pays only where neither of those is much larger.
        alike = gy.shape[-2:] == x.shape[-2:] and gy.shape[-3] <= 3 * x.shape[-3]
        if need_x and alike and self.stride == (1, 1):
            gx, gweight = self._by_unfolding_gy(windows.mirrored(), x, weight, gy)
        else:
            gx = self._fold_gx(windows, x, weight, gy) if need_x else None
            gweight = self._gweight(windows, x, weight, gy) if need_weight else None
        gbias = gy.sum(axis=(*range(gy.ndim - 3), -2, -1)) if need_bias else None
        return gx, gweight, gbias

    def _gweight(self, windows: Windows, x: lk.Array, weight: lk.Array, gy: lk.Array) -> Any:
        totals = self._bands(windows, self.xp.zeros(weight.shape, gy.dtype))
        for images, upstream in self._blocks(windows, x, gy):
            _add_products(
                totals, self._columns(upstream), self._unfold(windows, images, len(totals))
            )
        return _joined(totals, weight.shape)

    def _fold_gx(self, windows: Windows, x: lk.Array, weight: lk.Array, gy: lk.Array) -> Any:
        gx = self.xp.empty(x.shape, gy.dtype)
        filters = self._grouped(weight).swapaxes(1, 2)
        for gimages, upstream in self._blocks(windows, gx, gy):
            columns = filters @ self._columns(upstream)
            columns = columns.reshape(len(gimages), -1, *upstream.swapaxes(1, 2).shape[1:])
            padded = windows.blank(gimages)
            for place, tap in enumerate(windows.taps):
                padded[tap] += columns[:, place].swapaxes(1, 2)
            gimages[...] = padded[windows.inside]
        return gx

    def _by_unfolding_gy(
        self, windows: Windows, x: lk.Array, weight: lk.Array, gy: lk.Array
    ) -> tuple[Any, Any]:
        """Get both gradients from the windows of ``gy``, for a convolution that keeps the size.

        ``gx`` is then itself a convolution: of ``gy``, with the weight's mirror image.
        """
        need_weight = self.needs_grad[1]
        mirrored = self._mirrored(weight)
        filters = self._bands(windows, mirrored)
        totals = [self.xp.zeros(band.shape, gy.dtype) for band in filters]
        gx = self.xp.empty(x.shape, gy.dtype)
        for upstream, images, gimages in self._blocks(windows, gy, x, gx):
            bands = self._unfold(windows, upstream, len(filters))
            _store(gimages, filters, bands)
            if need_weight:
                _add_products(totals, self._columns(images), bands)
        gweight = self._mirrored(_joined(totals, mirrored.shape)) if need_weight else None
        return gx, gweight

    def _mirrored(self, weight: lk.Array) -> lk.Array:
        """Flip each kernel, and swap inputs with outputs in each group. Twice undoes it."""
        kernel = weight.shape[2:]
        swapped = weight.reshape(self.groups, -1, weight.shape[1], *kernel).swapaxes(1, 2)
        return swapped[..., ::-1, ::-1].reshape(-1, len(weight) // self.groups, *kernel).copy()

    def _windows(self, x: lk.Array, weight: lk.Array) -> Windows:
        kernel = weight.shape[2:]
        before, after = zip(*margins(self.padding, kernel, self.dilation), strict=True)
        slides = map(Slide, x.shape[-2:], kernel, self.stride, self.dilation, before, after)
        return Windows("conv2d", *slides)

    def _blocks(self, windows: Windows, *arrays: lk.Array) -> Iterator[list[lk.Array]]:
        """Yield views ``(channels, images, H, W)`` of a few images; the first is to be unfolded."""
        batches = [array if array.ndim == 4 else array[None] for array in arrays]
        count, channels = batches[0].shape[:2]
        elements = _BLOCK_ELEMENTS if self.xp is np else _BLOCK_ELEMENTS_ON_GPU
        wanted = max(_BLOCK_WINDOWS, elements // (channels * len(windows.taps)))
        step = max(1, wanted // math.prod(windows.shape))
        for start in range(0, count, step):
            yield [batch[start : start + step].swapaxes(0, 1) for batch in batches]

    def _bands(self, windows: Windows, weight: lk.Array) -> list[lk.Array]:
        """Return the weight as matrices: one for the whole kernel, or one for each of its rows.

        Rows need far less unfolding, but their products must be added up, so they must be long.
        """
        outputs, channels, rows, columns = weight.shape
        if windows.down.stride > 1 or channels * columns < outputs // self.groups:
            return [self._grouped(weight)]
        return [self._grouped(weight[:, :, row].copy()) for row in range(rows)]

    def _unfold(self, windows: Windows, images: lk.Array, bands: int) -> list[lk.Array]:
        """Return, for each band of the kernel, a matrix per group with a column for each window.

        The columns run by height, then image, then width. So each row of the kernel meets the same
        matrix, only further along, and that is unfolded just once.
        """
        channels, count = images.shape[:2]
        height, width = windows.shape
        taps = windows.taps
        if bands > 1:
            height = windows.extent[0]
            taps = [(..., slice(None), across) for across in windows.across.taps()]
        columns = self.xp.empty((channels, len(taps), height, count, width), images.dtype)
        padded = windows.pad(images)
        for place, tap in enumerate(taps):
            columns[:, place] = padded[tap].swapaxes(1, 2)
        line = count * width
        matrices = columns.reshape(self.groups, -1, height * line)
        starts = [band * windows.down.dilation * line for band in range(bands)]
        return [matrices[..., start : start + windows.shape[0] * line] for start in starts]

    def _columns(self, block: lk.Array) -> lk.Array:
        """Return a matrix per group with a column for each pixel, in the order of ``_unfold``."""
        return self._grouped(block.swapaxes(1, 2))

    def _grouped(self, array: lk.Array) -> lk.Array:
        """Return one matrix per group, with a row for each entry of the first axis."""
        return array.reshape(self.groups, len(array) // self.groups, -1)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        normal = rng.standard_normal
        yield cls(padding=1)._example(normal((2, 2, 4, 5)), normal((3, 2, 3, 3)), normal(3))
        strided = cls(stride=(2, 3), padding=(1, 0), dilation=(2, 1), groups=2)
        yield strided._example(normal((2, 4, 6, 6)), normal((6, 2, 2, 3)), name="strided")
        same = cls(padding="same", groups=2)
        yield same._example(normal((2, 4, 3)), normal((4, 1, 2, 3)), normal(4), name="same")

    def _example(self, x: lk.Array, *others: lk.Array, name: str | None = None) -> lk.Example:
        if type(self) is not Conv2dFunction:  # a subclass may have other maths
            return lk.Example(self, x, *others, name=name)
        reference = partial(
            definitions.conv2d,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        batch = 0 if x.ndim == 4 else None
        return lk.Example(self, x, *others, name=name, reference=reference, independent=batch)


def check_channels(x: tuple[int, ...], weight: tuple[int, ...], groups: int) -> None:
    """Refuse shapes of an input and a weight that do not go together."""
    axes = len(weight) - 2
    if 0 in weight or weight[0] % groups:
        raise lk.InputError(
            f"conv{axes}d: weight of shape {weight} needs no empty axis, and a first axis "
            f"that groups={groups} divides."
        )
    channels, given = weight[1] * groups, x[-1 - axes]
    if given != channels:
        following = "length" if axes == 1 else "height"
        hint = f" Move the channels before the {following}." if x[-1] == channels else ""
        raise lk.InputError(
            f"conv{axes}d: x of shape {x} has {given} channels, but weight of shape "
            f"{weight} with groups={groups} takes {channels}.{hint}"
        )


def margins(
    padding: tuple[int, ...] | str, kernel: tuple[int, ...], dilation: tuple[int, ...]
) -> list[Pair]:
    """Return the padding ``(before, after)`` of each axis. An odd pixel goes after."""
    if not isinstance(padding, str):
        return [(n, n) for n in padding]
    lost = [d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilation, strict=True)]
    return [(n // 2, n - n // 2) for n in lost]


def _store(block: lk.Array, filters: list[lk.Array], bands: list[lk.Array]) -> None:
    """Write the sum over the bands of filters × windows into a block of images."""
    total = filters[0] @ bands[0]
    for matrices, columns in zip(filters[1:], bands[1:], strict=True):
        total += matrices @ columns
    target = block.swapaxes(1, 2)
    target[...] = total.reshape(target.shape)


def _add_products(totals: list[lk.Array], pixels: lk.Array, bands: list[lk.Array]) -> None:
    for total, columns in zip(totals, bands, strict=True):
        total += (columns @ pixels.swapaxes(1, 2)).swapaxes(1, 2)  # BLAS prefers the tall one first


def _joined(bands: list[lk.Array], shape: tuple[int, ...]) -> Any:
    """Put the matrices of ``_bands`` together again as a weight."""
    parts = [band.reshape(*shape[:2], -1, shape[3]) for band in bands]
    return lk.array_module(bands[0]).concatenate(parts, axis=2)
