"""A layer's inputs as a flat list of named arrays, also those inside a list, tuple or dict."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.devices import device_of, is_array, to_device
from ..core.function import Function
from ..core.signature import Signature, parse
from ..core.variable import Variable, as_array
from ..model.link import Link


class Argument(NamedTuple):
    """One array among a layer's inputs."""

    name: str
    #: Which input it is, or is inside.
    position: int
    #: Its values, as NumPy's.
    array: Array
    device: str
    is_variable: bool
    is_differentiable: bool

    def wrap(self, array: Array, needs_grad: bool) -> Any:
        """Return ``array`` in the form in which the layer takes this argument."""
        if self.device != "cpu":
            array = to_device(array, self.device)
        return Variable(array, needs_grad) if self.is_variable else array


class _Hole(NamedTuple):
    """Stands for an Argument among the inputs."""

    number: int


class Arguments(Sequence[Argument]):
    """The arrays among ``inputs``. All else, such as an axis or None, is passed on as it is."""

    def __init__(self, layer: Any, inputs: Sequence[Any]) -> None:
        self._found: list[Argument] = []
        # Beside an array, a bare number is a setting, as in F.dropout(x, 0.5).
        self._numbers_count = isinstance(layer, Function) or not any(map(_holds_array, inputs))
        names = input_names(layer, len(inputs))
        self._template = [self._split(names[i], i, value) for i, value in enumerate(inputs)]

    def __len__(self) -> int:
        return len(self._found)

    def __getitem__(self, index: Any) -> Any:
        return self._found[index]

    def __iter__(self) -> Iterator[Argument]:
        return iter(self._found)

    def _split(self, name: str, position: int, value: Any) -> Any:
        if type(value) in (list, tuple) and _holds_array(value):
            parts = (self._split(f"{name}[{i}]", position, item) for i, item in enumerate(value))
            return type(value)(parts)
        if type(value) is dict and _holds_array(value):
            return {key: self._split(f"{name}[{key!r}]", position, value[key]) for key in value}
        if isinstance(value, Variable):
            array, wanted = value.data, value.requires_grad
        elif _holds_array(value) or isinstance(value, complex) or self._is_numbers(value):
            array = as_array(value)
            wanted = array.dtype.kind == "f"
        else:
            return value
        wrapped = wanted or isinstance(value, Variable)
        values = to_device(array, "cpu")
        self._found.append(Argument(name, position, values, device_of(array), wrapped, wanted))
        return _Hole(len(self._found) - 1)

    def _is_numbers(self, value: Any) -> bool:
        if isinstance(value, list):
            kinds = (int, float, complex) if self._numbers_count else (float, complex)
            return any(isinstance(item, kinds) or self._is_numbers(item) for item in value)
        return isinstance(value, float) and self._numbers_count

    def fill(self, values: Sequence[Any]) -> list[Any]:
        """Return the inputs, with ``values`` in the places of the arrays."""
        return [_filled(part, values) for part in self._template]

    def replaced(self, arrays: Sequence[Array]) -> list[Any]:
        """Return the inputs with other arrays in them."""
        pairs = zip(self, arrays, strict=True)
        return self.fill([found.wrap(array, found.is_differentiable) for found, array in pairs])


def _holds_array(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return any(map(_holds_array, value.values() if type(value) is dict else value))
    return is_array(value) or isinstance(value, Variable | np.inexact)


def _filled(part: Any, values: Sequence[Any]) -> Any:
    if type(part) is _Hole:
        return values[part.number]
    if type(part) in (list, tuple):
        return type(part)(_filled(item, values) for item in part)
    if type(part) is dict:
        return {key: _filled(item, values) for key, item in part.items()}
    return part


def signature_of(layer: Any) -> Signature | None:
    """Return the signature of a Function, of its class, or of its ``apply``."""
    owner: Any = layer.__self__ if inspect.ismethod(layer) else layer
    is_ours = issubclass(owner if isinstance(owner, type) else type(owner), Function)
    return parse(owner.signature) if is_ours and isinstance(owner.signature, str) else None


def input_names(layer: Any, count: int) -> list[str]:
    """Name each input after the signature or the argument list, else by its position."""
    names: list[str] = []
    if signature := signature_of(layer):
        names = list(signature.names)
    elif not isinstance(layer, Function):
        is_usual = isinstance(layer, Link) and type(layer).__call__ is Link.__call__
        try:
            listed = inspect.signature(layer.forward if is_usual else layer).parameters.values()
            names = [p.name for p in listed if p.kind <= p.POSITIONAL_OR_KEYWORD]
        except (TypeError, ValueError):  # a built-in does not tell
            pass
    return [names[i] if i < len(names) else f"input {i}" for i in range(count)]


def layer_name(layer: Any) -> str:
    """Return the name by which a report calls ``layer``."""
    if inspect.ismethod(layer) and layer.__name__ in ("apply", "forward", "__call__"):
        layer = layer.__self__
    name = getattr(getattr(layer, "func", layer), "__name__", None)
    return name if isinstance(name, str) else type(layer).__name__
