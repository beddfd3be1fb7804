"""The maths of pooling: the maximum or the mean of each window, channel by channel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import layerkit as lk

from ._windows import Size, Slide, Windows, both, check_image, is_count, pair


class _PoolFunction(lk.Function):
    """The settings that place the windows."""

    signature = "x: float ... channels height width"
    _name: str

    def __init__(
        self, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil_mode: bool
    ) -> None:
        self.kernel_size = pair("kernel_size", kernel_size)
        self.stride = self.kernel_size if stride is None else pair("stride", stride)
        self.padding, self.dilation = pair("padding", padding, 0), pair("dilation", dilation)
        self.ceil_mode = ceil_mode
        if any(2 * p > k for p, k in zip(self.padding, self.kernel_size, strict=True)):
            raise lk.InputError(
                f"padding={padding} is more than half of kernel_size={kernel_size}, so a window "
                "could hold only padding. Pad less."
            )

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        (x,) = inputs
        check_image(self._name, x.shape)

    def _windows(self, x: lk.Array) -> Windows:
        axes = zip(
            x.shape[-2:], self.kernel_size, self.stride, self.dilation, self.padding, strict=True
        )
        slides = (Slide(n, k, s, d, p, p, self.ceil_mode) for n, k, s, d, p in axes)
        return Windows(self._name, *slides)


class MaxPool2dFunction(_PoolFunction):
    """Takes the maximum of each window: ``y[c, i, j] = max x[c, si + du, sj + dv]``.

    Padding counts as ``−∞``, so it never wins. A NaN always does.

    Shapes: ``x`` is ``(batch, channels, H, W)`` or ``(channels, H, W)``, and ``y`` has
    ``H' = ⌊(H + 2 padding − d (kH − 1) − 1) / s⌋ + 1`` in place of ``H``, and ``W'`` likewise.

    Gradients: each ``gy`` goes to the pixel that won; of equal ones, to the first, row by row.

    Args:
        kernel_size: The size of a window. Each size is one number or ``(height, width)``.
        stride: The step ``s`` between windows; ``kernel_size`` by default.
        padding: The margin on each side, at most half the kernel.
        dilation: The step ``d`` between the pixels of a window.
        ceil_mode: Round ``H'`` up, which keeps a last window that overhangs the edge.
        return_indices: Also return where each winner lies, as ``row * W + column``.
    """

    _name = "max_pool2d"

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)
        self.return_indices = return_indices

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        xp, windows = self.xp, self._windows(x)
        padded = windows.pad(x, -math.inf)
        y = xp.full((*x.shape[:-2], *windows.shape), -math.inf, x.dtype)
        winner = xp.empty(y.shape, np.min_scalar_type(len(windows.taps)))
        winner[...] = xp.asarray(_first_real_place(windows))  # so padding loses even to -inf
        for place, tap in enumerate(windows.taps):
            values = padded[tap].copy()
            wins = (values > y) | xp.isnan(values)
            _record_winners(winner, wins, place)
            xp.maximum(y, values, out=y)
        corners, offsets = map(xp.asarray, _pixel_numbers(windows))
        self.indices = corners + offsets.take(winner)
        return (y, self.indices.copy()) if self.return_indices else y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        gy = grad_outputs[0]
        planes = self.xp.arange(0, x.size, math.prod(x.shape[-2:])).reshape(*x.shape[:-2], 1, 1)
        gx = self.xp.zeros(x.size, gy.dtype)
        # Where windows overlap, one pixel can win several times; `+=` would count it once.
        self.xp.add.at(gx, (planes + self.indices).ravel(), gy.ravel())
        return gx.reshape(x.shape)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        normal = rng.standard_normal
        yield lk.Example(cls(2), normal((2, 2, 4, 5)))
        yield lk.Example(cls(3, 2, 1, ceil_mode=True), normal((2, 2, 6, 5)) - 3, name="overhang")
        dilated = cls((2, 3), 1, dilation=(2, 1), return_indices=True)
        yield lk.Example(dilated, normal((2, 4, 5)), name="indices")


def _record_winners(winner: lk.Array, wins: lk.Array, place: int) -> None:
    """Do ``winner[wins] = place``, for places that only grow, many times faster than that does."""
    lk.array_module(winner).maximum(winner, wins * winner.dtype.type(place), out=winner)


def _first_real_place(windows: Windows) -> Any:
    """Return, for each window, the first place in the kernel that is not padding."""
    rows, columns = windows.down.within(), windows.across.within()
    if not (rows.any(axis=1).all() and columns.any(axis=1).all()):
        raise lk.InputError(
            "max_pool2d: a window steps over the whole image and holds only padding. "
            "Use less dilation or padding."
        )
    return rows.argmax(axis=1)[:, None] * windows.across.kernel + columns.argmax(axis=1)


def _pixel_numbers(windows: Windows) -> tuple[Any, Any]:
    """Return ``row * W + column`` of each window's corner, and what each place adds to that."""
    rows, columns = windows.down.pixels() * windows.across.length, windows.across.pixels()
    corners = rows[:, :1] + columns[:, 0]
    return corners, (rows[0, :, None] + columns[0] - corners[0, 0]).ravel()


class AvgPool2dFunction(_PoolFunction):
    """Takes the mean of each window: ``y[c, i, j] = Σ x[c, si + u, sj + v] / n[i, j]``.

    ``n`` is the number of pixels in the window. What overhangs the padding is never counted.

    Shapes: ``x`` is ``(batch, channels, H, W)`` or ``(channels, H, W)``, and ``y`` has
    ``H' = ⌊(H + 2 padding − kH) / s⌋ + 1`` in place of ``H``, and ``W'`` likewise.

    Gradients: each pixel gets ``gy / n`` from every window that holds it.

    Args:
        kernel_size: The size of a window. Each size is one number or ``(height, width)``.
        stride: The step ``s`` between windows; ``kernel_size`` by default.
        padding: The zeros on each side, at most half the kernel.
        ceil_mode: Round ``H'`` up, which keeps a last window that overhangs the edge.
        count_include_pad: Whether ``n`` counts the padding.
        divisor_override: Use this number for ``n``.
    """

    _name = "avg_pool2d"

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is not None and not is_count(divisor_override, 1):
            raise lk.InputError(
                f"divisor_override is None or an integer of 1 or more, not {divisor_override!r}."
            )
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        windows = self._windows(x)
        divisors = self._divisors(windows, x)
        padded = windows.pad(x)
        total = self.xp.zeros((*x.shape[:-2], *windows.shape), divisors.dtype)
        for tap in windows.taps:
            total += padded[tap]
        return (total / divisors).astype(x.dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        windows = self._windows(x)
        share = gy / self._divisors(windows, x)
        padded = windows.blank(share)
        for tap in windows.taps:
            padded[tap] += share
        return padded[windows.inside]

    def _divisors(self, windows: Windows, x: lk.Array) -> Any:
        """Return ``n``, in float32 at least, since the sums could overflow float16."""
        counts = np.outer(self._counts(windows.down), self._counts(windows.across))
        dtype = np.promote_types(x.dtype, np.float32)
        return self.xp.asarray(self.divisor_override or counts, dtype)

    def _counts(self, slide: Slide) -> Any:
        return slide.within(margin=slide.before if self.count_include_pad else 0).sum(axis=1)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        normal = rng.standard_normal
        yield lk.Example(cls(2), normal((2, 2, 4, 5)))
        yield lk.Example(cls(3, 2, 1, ceil_mode=True), normal((2, 2, 6, 5)), name="overhang")
        inner = cls((2, 3), 1, 1, count_include_pad=False)
        yield lk.Example(inner, normal((2, 3, 4)), name="uncounted-padding")


class AdaptiveAvgPool2dFunction(lk.Function):
    """Averages images of any size down to ``output_size``.

    Output row ``i`` is the mean of the rows from ``⌊i H / H'⌋`` up to ``⌈(i + 1) H / H'⌉``, and
    the columns go likewise. These bins overlap where ``H'`` does not divide ``H``.

    Shapes: ``x`` is ``(batch, channels, H, W)`` or ``(channels, H, W)``; ``y`` ends in ``H', W'``.

    Gradients: each pixel gets ``gy`` over the bin's size from every bin that holds it.

    Args:
        output_size: One number or ``(H', W')``. None keeps an axis as it is.
    """

    signature = "x: float ... channels height width"

    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        self.output_size = sizes = both(output_size)
        if len(sizes) != 2 or not all(n is None or is_count(n, 1) for n in sizes):
            raise lk.InputError(
                "output_size is an integer of 1 or more, None, or a pair of those, "
                f"not {output_size!r}."
            )

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        (x,) = inputs
        check_image("adaptive_avg_pool2d", x.shape)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (y,) = inputs
        for axis in (-1, -2):
            rows = y.swapaxes(axis, -1)
            means = [rows[..., part].mean(axis=-1) for part in self._bins(axis, y.shape[axis])]
            y = self.xp.stack(means, axis=-1).swapaxes(axis, -1)
        return self.xp.ascontiguousarray(y)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (grad,) = grad_outputs
        for axis in (-2, -1):
            shares = grad.swapaxes(axis, -1)
            spread = self.xp.zeros((*shares.shape[:-1], x.shape[axis]), grad.dtype)
            for i, part in enumerate(self._bins(axis, x.shape[axis])):
                spread[..., part] += shares[..., i : i + 1] / (part.stop - part.start)
            grad = spread.swapaxes(axis, -1)
        return grad

    def _bins(self, axis: int, length: int) -> list[slice]:
        count = int(self.output_size[axis] or length)
        return [
            slice(i * length // count, math.ceil((i + 1) * length / count)) for i in range(count)
        ]

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls((3, 2)), rng.standard_normal((2, 2, 5, 4)))
        yield lk.Example(cls((None, 5)), rng.standard_normal((2, 2, 3)), name="wider")
