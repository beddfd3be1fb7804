"""The links: a convolution's parameters, and the other layers' settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import layerkit as lk

from . import definitions
from ._windows import Size, check_image, check_sequence, is_count, pair, single
from .convolution import Conv2dFunction, margins
from .convolution1d import Conv1dFunction
from .flatten import FlattenFunction
from .pooling import AdaptiveAvgPool2dFunction, AvgPool2dFunction, MaxPool2dFunction

#: NumPy's name for each way of padding.
_PADDING_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


class _Convolution(lk.Link):
    """The parameters of a convolution. A subclass says, in these four, how many axes it has."""

    _name: str
    _function: type[Conv1dFunction | Conv2dFunction]
    _size: Callable[[str, Any], tuple[int, ...]]
    _check_input: Callable[[str, tuple[int, ...]], None]

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if not isinstance(bias, bool | np.bool_):
            raise TypeError(f"bias is True or False, not {bias!r}. Set values with bias.assign().")
        if padding_mode not in _PADDING_MODES:
            modes = ", ".join(_PADDING_MODES)
            raise lk.InputError(f"padding_mode is one of {modes}, not {padding_mode!r}.")
        checked = self._function(stride, padding, dilation, groups)
        self.stride, self.padding, self.dilation = checked.stride, checked.padding, checked.dilation
        self.kernel_size = self._size("kernel_size", kernel_size)
        self.groups, self.padding_mode = groups, padding_mode

        self._per_group("out_channels", out_channels)
        depth = None if in_channels is None else self._per_group("in_channels", in_channels)
        shape = out_channels, depth, *self.kernel_size
        self.weight = lk.Parameter.lazy(shape, dtype, init=lk.initializers.HeUniform(math.sqrt(5)))
        # The bias's range depends on the weight's shape, so a lazy weight makes it wait too.
        length = None if depth is None else out_channels
        fill = partial(_fill_bias, self.weight)
        self.bias = lk.Parameter.lazy((length,), dtype, init=fill) if bias else None

    @property
    def in_channels(self) -> int | None:
        """The input's channels, or None while they are unknown."""
        return self.weight.shape[1] * self.groups if self.weight.initialized else None

    @property
    def out_channels(self) -> int:
        """The number of filters."""
        return self.weight.shape[0]

    def forward(self, x: Any) -> lk.Variable:
        """Convolve ``x``, an array or a Variable."""
        x = x if hasattr(x, "shape") else np.asarray(x, self.weight.dtype)
        self._check_input(self._name, x.shape)
        if not self.weight.initialized:
            channels = x.shape[-1 - len(self.kernel_size)]
            depth = self._per_group("the number of channels in x", channels)
            self.weight.materialize((self.out_channels, depth, *self.kernel_size))
        if self.bias is not None and not self.bias.initialized:
            self.bias.materialize((self.out_channels,))
        padding: Size | str = self.padding
        if self.padding_mode != "zeros":
            x = self._padded(x)
            padding = 0
        convolve = self._function(self.stride, padding, self.dilation, self.groups)
        y: lk.Variable = convolve(x, self.weight, self.bias)
        return y

    def _per_group(self, name: str, channels: int) -> int:
        if not is_count(channels, 1) or channels % self.groups:
            raise lk.InputError(
                f"{self._name}: {name} is {channels!r}, but must be a positive integer that "
                f"groups={self.groups} divides."
            )
        return channels // self.groups

    def _padded(self, x: Any) -> Any:
        """Pad with pixels of ``x`` itself, by indexing, which brings its own gradient."""
        xp = lk.array_module(x.data if isinstance(x, lk.Variable) else x)
        sides = margins(self.padding, self.kernel_size, self.dilation)
        sources = []
        for length, margin in zip(x.shape[-len(sides) :], sides, strict=True):
            limit = {"reflect": length - 1, "circular": length}.get(self.padding_mode, math.inf)
            if max(margin) > limit:
                raise lk.InputError(
                    f'{self._name}: padding_mode="{self.padding_mode}" can pad an axis of {length} '
                    f"pixels by at most {limit}, not by {max(margin)}."
                )
            mode: Any = _PADDING_MODES[self.padding_mode]
            sources.append(np.pad(np.arange(length), margin, mode))
        return x[..., *map(xp.asarray, np.ix_(*sources))]

    def extra_repr(self) -> str:
        """Return the settings, leaving out those at their defaults."""
        ones, zeros = (1,) * len(self.kernel_size), (0,) * len(self.kernel_size)
        defaults = {"stride": ones, "padding": zeros, "dilation": ones, "groups": 1}
        settings = _changed(self, **defaults, padding_mode="zeros")
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return ", ".join([sizes, *settings, *(["bias=False"] if self.bias is None else [])])


class Conv1d(_Convolution):
    """A convolution along sequences: ``y[o, i] = b[o] + Σ W[o, c, u] x[c, si + du]``.

    It maps ``(batch, in_channels, L)`` to ``(batch, out_channels, L')``, where
    ``L' = ⌊(L + 2 padding − d (k − 1) − 1) / s⌋ + 1``; the batch axis may be left out. Weight and
    bias start uniform within ``±1 / sqrt(fan_in)``, as PyTorch's do.

    Args:
        in_channels: The input's channels; None takes them from the first input.
        out_channels: The number of filters.
        kernel_size: The length ``k`` of a filter.
        stride: The step ``s`` between windows.
        padding: The margin at each end. ``"valid"`` is none, and ``"same"`` keeps the length.
        dilation: The step ``d`` between the elements of a window.
        groups: Split the channels into this many groups, each with its own filters.
        bias: Whether there is a bias.
        padding_mode: What fills the margin: ``"zeros"``, ``"reflect"``, ``"replicate"`` or
            ``"circular"``.
        dtype: The parameters' dtype.

    Attributes:
        weight: Of shape ``(out_channels, in_channels / groups, k)``.
        bias: Of shape ``(out_channels,)``, or None.
    """

    _name, _function = "Conv1d", Conv1dFunction
    _size, _check_input = staticmethod(single), staticmethod(check_sequence)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        layer = cls(None, 3, 2, padding="same", padding_mode="replicate")
        yield lk.Example(layer, rng.standard_normal((4, 2, 5), dtype=np.float32))


class Conv2d(_Convolution):
    """A convolution: ``y[o, i, j] = b[o] + Σ W[o, c, u, v] x[c, si + du, sj + dv]``.

    It maps ``(batch, in_channels, H, W)`` to ``(batch, out_channels, H', W')``, where
    ``H' = ⌊(H + 2 padding − d (kH − 1) − 1) / s⌋ + 1``; the batch axis may be left out. Weight and
    bias start uniform within ``±1 / sqrt(fan_in)``, as PyTorch's do.

    Args:
        in_channels: The input's channels; None takes them from the first input.
        out_channels: The number of filters.
        kernel_size: The size of a filter. Each size is one number or ``(height, width)``.
        stride: The step ``s`` between windows.
        padding: The margin on each side. ``"valid"`` is none, and ``"same"`` keeps the size.
        dilation: The step ``d`` between the pixels of a window.
        groups: Split the channels into this many groups, each with its own filters.
        bias: Whether there is a bias.
        padding_mode: What fills the margin: ``"zeros"``, ``"reflect"``, ``"replicate"`` or
            ``"circular"``.
        dtype: The parameters' dtype.

    Attributes:
        weight: Of shape ``(out_channels, in_channels / groups, kH, kW)``.
        bias: Of shape ``(out_channels,)``, or None.
    """

    _name, _function = "Conv2d", Conv2dFunction
    _size, _check_input = staticmethod(pair), staticmethod(check_image)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield cls(2, 3, 3, padding=1)._example(_images(rng))
        lazy = cls(None, 4, (2, 3), stride=2, groups=2, bias=False)
        yield lazy._example(_images(rng), name="lazy")
        reflecting = cls(2, 2, 2, padding="same", dilation=(1, 2), padding_mode="reflect")
        yield reflecting._example(_images(rng), name="reflect")

    def _example(self, x: lk.Array, name: str | None = None) -> lk.Example:
        if type(self) is not Conv2d:  # a subclass may have other maths
            return lk.Example(self, x, name=name)

        def reference(x: lk.Array) -> lk.Array:
            return definitions.conv2d(
                x,
                *(parameter.data for parameter in self.parameters()),
                stride=self.stride,
                padding=self.padding,
                dilation=self.dilation,
                groups=self.groups,
                mode=_PADDING_MODES[self.padding_mode],
            )

        known = reference if self.weight.initialized else None
        return lk.Example(self, x, name=name, reference=known, independent=0)


def _fill_bias(weight: lk.Parameter, bias: lk.Array) -> None:
    fan_in, _ = lk.initializers.fans(weight.shape)
    lk.initializers.Uniform(1 / math.sqrt(fan_in))(bias)


class MaxPool2d(lk.Link):
    """The maximum of each window, from ``(batch, channels, H, W)`` to ``(..., H', W')``.

    ``H' = ⌊(H + 2 padding − dilation (kH − 1) − 1) / stride⌋ + 1``. Padding never wins, and of
    equal pixels the first gets the gradient. The arguments are those of ``F.max_pool2d``; as in
    PyTorch, the last two come in the other order.
    """

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode
        self._function()  # refuses a bad setting now, and not at the first call

    def _function(self) -> MaxPool2dFunction:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return MaxPool2dFunction(*window, self.ceil_mode, self.return_indices)

    def forward(self, x: Any) -> Any:
        """Return the maxima and, with ``return_indices``, where they lie."""
        return self._function()(x)

    def extra_repr(self) -> str:
        """Return the settings, leaving out those at their defaults."""
        defaults = {"padding": 0, "dilation": 1, "return_indices": False, "ceil_mode": False}
        return ", ".join(_changed(self, kernel_size=None, stride=None, **defaults))

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls(3, 2, 1, ceil_mode=True), _images(rng))


class AvgPool2d(lk.Link):
    """The mean of each window, from ``(batch, channels, H, W)`` to ``(..., H', W')``.

    ``H' = ⌊(H + 2 padding − kH) / stride⌋ + 1``. The arguments are those of ``F.avg_pool2d``.
    """

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self._function()  # refuses a bad setting now, and not at the first call

    def _function(self) -> AvgPool2dFunction:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return AvgPool2dFunction(*window, self.count_include_pad, self.divisor_override)

    def forward(self, x: Any) -> lk.Variable:
        """Return the means."""
        return self._function()(x)

    def extra_repr(self) -> str:
        """Return the settings, leaving out those at their defaults."""
        window = _changed(self, kernel_size=None, stride=None, padding=0, ceil_mode=False)
        return ", ".join(window + _changed(self, count_include_pad=True, divisor_override=None))

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls(3, 2, 1, ceil_mode=True), _images(rng))


class AdaptiveAvgPool2d(lk.Link):
    """Averages ``(batch, channels, H, W)``, for any ``H`` and ``W``, to ``(..., H', W')``.

    Args:
        output_size: One number or ``(H', W')``. None keeps an axis as it is.
    """

    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        super().__init__()
        self.output_size = AdaptiveAvgPool2dFunction(output_size).output_size

    def forward(self, x: Any) -> lk.Variable:
        """Return the means."""
        return AdaptiveAvgPool2dFunction(self.output_size)(x)

    def extra_repr(self) -> str:
        """Return the setting."""
        return f"output_size={self.output_size}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls((3, 2)), _images(rng))


class Flatten(lk.Link):
    """Joins the axes from ``start_axis`` to ``end_axis``: ``(a, b, c)`` becomes ``(a, b * c)``.

    Unlike ``F.flatten``, it keeps the batch axis by default.
    """

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, x: Any) -> lk.Variable:
        """Return ``x`` with fewer axes."""
        return FlattenFunction(self.start_axis, self.end_axis)(x)

    def extra_repr(self) -> str:
        """Return the settings, leaving out those at their defaults."""
        return ", ".join(_changed(self, start_axis=1, end_axis=-1))

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries."""
        yield lk.Example(cls(), _images(rng))


def _changed(link: lk.Link, **defaults: object) -> list[str]:
    settings = {name: getattr(link, name) for name in defaults}
    return [f"{name}={value!r}" for name, value in settings.items() if value != defaults[name]]


def _images(rng: np.random.Generator) -> lk.Array:
    return rng.standard_normal((2, 2, 4, 5), dtype=np.float32)
