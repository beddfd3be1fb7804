"""Initializers: callables that fill an array in place. All of them follow ``lk.seed``.

Those here take a Parameter too. Weights are laid out as ``(out, in, *kernel)``.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .core import writes
from .core.arrays import Array
from .core.devices import device_of, to_device
from .core.randomness import rng
from .core.variable import as_array, values_of
from .errors import InputError

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "LeCunNormal",
    "LeCunUniform",
    "Normal",
    "Orthogonal",
    "Uniform",
    "as_initializer",
    "fans",
]

#: A callable that fills an array in place.
Initializer: TypeAlias = Callable[[Array], object]


def fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return ``(fan_in, fan_out)``: the inputs per output of a weight, and the reverse."""
    if len(shape) < 2:
        raise InputError(
            f"A weight needs two axes or more to have fans, but its shape is {shape}. "
            "Use Normal, Uniform or Constant for it."
        )
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel


def as_initializer(value: Any) -> Initializer:
    """Return an initializer as it is, and turn a number or an array into one."""
    if isinstance(value, type):
        raise TypeError(f"Pass an initializer, not its class: {value.__name__}().")
    return value if callable(value) else Constant(value)


def _fill(target: Any, values: Any) -> None:
    """Write ``values`` into an array, or into a Parameter's."""
    array = values_of(target)
    if array.dtype.kind != "f" and (values != values // 1).any():
        raise InputError(f"An array of dtype {array.dtype} cannot hold fractions. Use a float one.")
    array[...] = to_device(values, device_of(array))
    writes.record(array, "an initializer")


class Constant:
    """Fills with one number, or copies an array of exactly the right shape."""

    def __init__(self, value: Any) -> None:
        self.value = as_array(values_of(value)).copy()

    def __call__(self, array: Array) -> None:
        if self.value.ndim and self.value.shape != array.shape:
            raise InputError(
                f"The initial value has shape {self.value.shape}, but the parameter has shape "
                f"{array.shape}. Pass an array of that shape, a number or an initializer."
            )
        _fill(array, self.value)


class Normal:
    """Draws from a normal distribution with deviation ``std`` around ``mean``."""

    def __init__(self, std: float = 1.0, *, mean: float = 0.0) -> None:
        self.std, self.mean = std, mean

    def __call__(self, array: Array) -> None:
        _fill(array, rng().normal(self.mean, self.std, array.shape))


class Uniform:
    """Draws evenly between ``low`` and ``high``; ``Uniform(a)`` draws between -a and a."""

    def __init__(self, low: float = 1.0, high: float | None = None) -> None:
        self.low, self.high = (-abs(low), abs(low)) if high is None else (low, high)

    def __call__(self, array: Array) -> None:
        _fill(array, rng().uniform(self.low, self.high, array.shape))


class _ByFan:
    """Draws with a variance that depends on the weight's fans."""

    _uniform = False

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 1 / fan_in

    def __call__(self, array: Array) -> None:
        fan_in, fan_out = fans(array.shape)
        if array.size:
            std = self.gain * math.sqrt(self._variance(fan_in, fan_out))
            (Uniform(math.sqrt(3) * std) if self._uniform else Normal(std))(array)


class LeCunNormal(_ByFan):
    """Normal, with variance ``gain² / fan_in``."""


class LeCunUniform(LeCunNormal):
    """Uniform, with variance ``gain² / fan_in``."""

    _uniform = True


class GlorotNormal(_ByFan):
    """Normal, with variance ``2 gain² / (fan_in + fan_out)``."""

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / (fan_in + fan_out)


class GlorotUniform(GlorotNormal):
    """Uniform, with variance ``2 gain² / (fan_in + fan_out)``."""

    _uniform = True


class HeNormal(_ByFan):
    """Normal, with variance ``2 / ((1 + a²) fan)``.

    Args:
        a: The negative slope of the rectifier that follows the layer.
        mode: Which fan to use: ``"fan_in"`` or ``"fan_out"``.
    """

    def __init__(self, a: float = 0.0, mode: str = "fan_in") -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f'mode is "fan_in" or "fan_out", not {mode!r}.')
        super().__init__()
        self.a, self.mode = a, mode

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / ((1 + self.a**2) * (fan_in if self.mode == "fan_in" else fan_out))


class HeUniform(HeNormal):
    """Uniform, with variance ``2 / ((1 + a²) fan)``; the arguments are :class:`HeNormal`'s."""

    _uniform = True


KaimingNormal, KaimingUniform = HeNormal, HeUniform


class Orthogonal:
    """Makes the rows, or the columns if they are fewer, orthogonal and of length ``gain``."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def __call__(self, array: Array) -> None:
        columns, _ = fans(array.shape)
        rows = len(array)
        q, r = np.linalg.qr(rng().standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))  # QR's own choice of signs would favour some rotations
        _fill(array, self.gain * (q if rows >= columns else q.T).reshape(array.shape))
