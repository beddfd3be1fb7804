"""The geometry of a window that slides over an image, shared by convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import layerkit as lk

#: One number for both axes, or ``(height, width)``.
Size: TypeAlias = int | Sequence[int]
Pair: TypeAlias = tuple[int, int]


def is_count(value: object, minimum: int) -> bool:
    """Say whether ``value`` is an integer of at least ``minimum``; a bool is none."""
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_integer and int(value) >= minimum  # type: ignore[call-overload]


def both(value: Any) -> tuple[Any, ...]:
    """Repeat a setting that was given once for both axes."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    return values * 2 if len(values) == 1 else values


def pair(name: str, value: Any, minimum: int = 1) -> Pair:
    """Return a setting as ``(height, width)``, or say what is wrong with it."""
    values = both(value)
    if len(values) != 2 or not all(is_count(n, minimum) for n in values):
        raise lk.InputError(
            f"{name} is an integer of {minimum} or more, or a pair of them, not {value!r}."
        )
    return int(values[0]), int(values[1])


def single(name: str, value: Any, minimum: int = 1) -> tuple[int]:
    """Return a setting as ``(length,)``, or say what is wrong with it."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) != 1 or not is_count(values[0], minimum):
        raise lk.InputError(f"{name} is one integer of {minimum} or more, not {value!r}.")
    return (int(values[0]),)


def check_sequence(layer: str, shape: tuple[int, ...]) -> None:
    """Refuse what is neither a sequence with channels nor a batch of them."""
    if len(shape) not in (2, 3) or not shape[-1]:
        raise lk.InputError(
            f"{layer} takes (batch, channels, length) or (channels, length), with a length of 1 "
            f"or more, but x has shape {shape}."
        )


def check_image(layer: str, shape: tuple[int, ...]) -> None:
    """Refuse what is neither an image nor a batch of them."""
    if len(shape) not in (3, 4) or 0 in shape[-2:]:
        raise lk.InputError(
            f"{layer} takes (batch, channels, height, width) or (channels, height, width), with "
            f"at least one pixel, but x has shape {shape}."
        )


class Slide(NamedTuple):
    """How a window moves along one axis of ``length`` pixels."""

    length: int
    kernel: int
    stride: int
    dilation: int
    #: The padding at either end.
    before: int
    after: int
    #: Keep a last window that overhangs the padding, if it starts within the image.
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """The pixels from a window's first to its last."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def steps(self) -> int:
        """The number of windows."""
        room = self.before + self.length + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = math.ceil(room / self.stride)
        return last + 1 if last * self.stride < self.before + self.length else last

    @property
    def extent(self) -> int:
        """The length with padding and any overhang."""
        reach = (self.steps - 1) * self.stride + self.span
        return max(reach, self.before + self.length + self.after)

    @property
    def inside(self) -> slice:
        """Where the image lies in the padded axis."""
        return slice(self.before, self.before + self.length)

    def pixels(self) -> Any:
        """Return the pixel at ``[window, place]``; padding lies outside ``range(length)``."""
        starts = np.arange(self.steps) * self.stride - self.before
        return starts[:, None] + np.arange(0, self.span, self.dilation)

    def within(self, margin: int = 0) -> Any:
        """Say which of :meth:`pixels` lie in the image, or at most ``margin`` outside it."""
        pixels = self.pixels()
        return (pixels >= -margin) & (pixels < self.length + margin)

    def taps(self) -> Iterator[slice]:
        """For each place in the kernel, slice out what it meets in all the windows."""
        reach = (self.steps - 1) * self.stride + 1
        for start in range(0, self.span, self.dilation):
            yield slice(start, start + reach, self.stride)


class Windows:
    """All windows over the last two axes of an array.

    Looping over the few places in the kernel, and not over the many windows, leaves the long loops
    to NumPy. Within one tap no pixel occurs twice, so ``padded[tap] += ...`` loses nothing.

    Attributes:
        shape: The number of windows down and across.
        taps: For each place in the kernel, row by row, the index into a padded array that gives
            this place's pixel of every window.
        extent: The height and width of a padded image.
        inside: The index that takes the padding off again.
    """

    def __init__(self, layer: str, down: Slide, across: Slide) -> None:
        self.layer, self.down, self.across = layer, down, across
        self.shape = down.steps, across.steps
        if min(self.shape) < 1:
            raise lk.InputError(
                f"{layer}: a window of {down.span}×{across.span} does not fit an image of "
                f"{down.length}×{across.length} and its padding. Use a smaller kernel, or pad more."
            )
        self.taps: list[tuple[EllipsisType, slice, slice]] = [
            (..., rows, columns) for rows in down.taps() for columns in across.taps()
        ]
        self.extent = down.extent, across.extent
        self.inside = ..., down.inside, across.inside

    def mirrored(self) -> "Windows":
        """Return these windows with the padding before and after the image swapped."""
        slides = (s._replace(before=s.after, after=s.before) for s in (self.down, self.across))
        return Windows(self.layer, *slides)

    def blank(self, like: lk.Array, fill: float = 0) -> lk.Array:
        """Return a padded image, full of ``fill``, with the leading axes and dtype of ``like``."""
        shape = like.shape[:-2] + self.extent
        blank: lk.Array = lk.array_module(like).full(shape, fill, like.dtype)
        return blank

    def pad(self, x: lk.Array, fill: float = 0) -> lk.Array:
        """Surround ``x`` with ``fill``."""
        if x.shape[-2:] == self.extent:
            return x
        padded = self.blank(x, fill)
        padded[self.inside] = x
        return padded
