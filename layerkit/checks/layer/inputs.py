"""An example's arguments as a flat list of named arrays. Every framework's are flattened here."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core.arrays import Array
from ...core.example import Example, declared
from ...core.function import Function
from ...core.signature import Signature, parse
from ...core.variable import values_of
from ...errors import InputError
from .constraints import Constraint
from .protocol import Leaf
from .size import require_moderate_size

#: An argument's position, or its keyword.
Key = int | str
#: The values inside one argument, each with its path such as ``"['h'][0]"``, and the function that
#: builds the argument again from other values.
Flattened = tuple[Sequence[tuple[str, Any]], Callable[[Sequence[Any]], Any]]


class Reading(NamedTuple):
    """One of a framework's arrays, as NumPy's. See :class:`Leaf` for the other fields."""

    array: Array
    dtype: str
    requires_grad: bool
    is_complex: bool = False


class Declared(NamedTuple):
    """What the user says about a layer. See :class:`layerkit.Example`."""

    surrogate: Callable[..., Any] | None = None
    accuracy: float | None = None
    clips_gradient: bool = False
    reference: Callable[..., Any] | None = None
    causal: int | str | None = None
    independent: int | str | None = None
    order: int | None = None


class ArrayReader(ABC):
    """The part of a backend that converts a layer's arguments to NumPy's arrays, and back."""

    @abstractmethod
    def read(self, layer: Any, values: Sequence[Any]) -> Sequence[Reading | None]:
        """Convert each array among the flattened arguments. None marks a setting, as an axis is."""

    @abstractmethod
    def native(self, array: Array, leaf: Leaf, given: Any) -> Any:
        """Return ``array`` as the layer takes it in place of the argument ``given``."""

    def flatten(self, argument: Any) -> Flattened:
        """Take an argument apart. By default lists, tuples and dicts are containers."""
        return flatten(argument, lambda value: type(value) in (list, tuple, dict))

    def static_arguments(self, layer: Any) -> Collection[int]:
        """Return the positions of the arguments that are settings, whatever they hold."""
        return ()

    def argument_names(self, layer: Any) -> Sequence[str]:
        """Name the layer's positional arguments, as far as they have names."""
        try:
            parameters = inspect.signature(layer).parameters.values()
        except (TypeError, ValueError):  # a built-in does not tell
            return []
        return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def weights(self, layer: Any) -> Sequence[Any]:
        """Return the arrays that the layer holds, without copying them, for the limit on size."""
        return ()

    def name_of(self, layer: Any) -> str:
        """Return the name by which a report calls the layer."""
        return layer_name(layer)


class FlatExample:
    """A layer and its arguments, with the arrays among them listed in order.

    Attributes:
        layer: What is called.
        name: What reports call it.
        leaves: One for each array among the arguments, keyword ones last.
        arrays: Their values.
        given: The same arrays, as the user gave them.
        settings: All else among the arguments, by name. It is passed on as it is.
        argument_names: The name of each positional argument.
        declared: What the example says about the layer.
        may_write: Whether the layer may write into its arguments, and so gets private copies.
        refuses_float64: Whether the layer is known to be unfit for float64, though it runs there.
        constraints: For the leaves whose gradient is checked only along a constraint, that one.
    """

    def __init__(self, example: Example, reader: ArrayReader) -> None:
        self.layer = example.layer
        self.declared = Declared(**declared(example))
        self.may_write = "no-writes" in example.waive
        self.refuses_float64 = False
        self.constraints: dict[Leaf, Constraint] = {}
        self.name = reader.name_of(example.layer)
        self._reader = reader

        known = reader.argument_names(example.layer)
        positions = range(len(example.inputs))
        self.argument_names = [known[i] if i < len(known) else f"input {i}" for i in positions]
        arguments: dict[Key, Any] = dict(enumerate(example.inputs))
        arguments.update(example.kwargs.items())

        # Take each argument apart.
        static = reader.static_arguments(example.layer)
        self._builders: dict[Key, Callable[[Sequence[Any]], Any]] = {}
        parts: list[_Part] = []
        for key, argument in arguments.items():
            inside, self._builders[key] = (_whole if key in static else reader.flatten)(argument)
            name = key if isinstance(key, str) else self.argument_names[key]
            parts += [_Part(key, name + path, value) for path, value in inside]

        # Tell the arrays from the settings.
        self._parts: list[_Part] = []
        self.leaves: list[Leaf] = []
        self.arrays: list[Array] = []
        values = [None if part.key in static else part.value for part in parts]
        require_moderate_size(self.name, [*values, *reader.weights(example.layer)])
        for part, reading in zip(parts, reader.read(example.layer, values), strict=True):
            self._parts.append(part._replace(is_array=reading is not None))
            if reading is not None:
                require_real(reading.array)
                array, dtype, requires_grad, is_complex = reading
                self.leaves.append(
                    Leaf(part.name, part.key, dtype, requires_grad, is_complex=is_complex)
                )
                self.arrays.append(array)

    @property
    def given(self) -> list[Any]:  # noqa: D102  (the class's docstring has it)
        return [part.value for part in self._parts if part.is_array and part.same_as is None]

    @property
    def settings(self) -> dict[str, Any]:  # noqa: D102
        return {part.name: part.value for part in self._parts if not part.is_array}

    @property
    def roots(self) -> dict[str, Any]:
        """All that may hold the layer's state, by name. The layer's own name is empty."""
        return {"": self.layer, **self.settings, "surrogate": self.declared.surrogate}

    @property
    def claims_forward(self) -> bool:
        """Whether there is something to check in forward alone."""
        reference = self.declared.reference, reference_forward_of(self.layer)
        axes = self.declared.causal, self.declared.independent
        return any(claim is not None for claim in (*reference, *axes))

    def fill(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and keyword arguments, with ``values`` in the leaves' places."""
        remaining = iter(values)
        inside: dict[Key, list[Any]] = {key: [] for key in self._builders}
        for part in self._parts:
            if part.same_as is not None:
                inside[part.key].append(values[part.same_as])
            else:
                inside[part.key].append(next(remaining) if part.is_array else part.value)
        built = {key: build(inside[key]) for key, build in self._builders.items()}
        args = [value for key, value in built.items() if isinstance(key, int)]
        kwargs = {key: value for key, value in built.items() if isinstance(key, str)}
        return args, kwargs

    def native(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments in the framework's own arrays, ready to call the layer with."""
        copies = [array.copy("K") for array in self.arrays]
        return self.fill(list(map(self._reader.native, copies, self.leaves, self.given)))

    def with_arrays(self, arrays: Sequence[Array]) -> FlatExample:
        """Return the same call with other values, or other shapes."""
        other = copy.copy(self)
        other.arrays = list(arrays)
        return other

    def for_layer(self, layer: Any, name: str) -> FlatExample:
        """Return the same arguments for another layer, of which nothing is declared."""
        other = copy.copy(self)
        other.layer, other.name, other.declared = layer, name, Declared()
        return other

    def as_constants(self) -> FlatExample:
        """Return the same call with no gradient asked for, and plain arrays for any Variables."""
        other = copy.copy(self)
        other.leaves = [replace(leaf, requires_grad=False) for leaf in self.leaves]
        other._parts = [
            p._replace(value=values_of(p.value)) if p.is_array else p for p in self._parts
        ]
        return other

    def without(self, keys: Collection[Key]) -> FlatExample:
        """Return the same call with None for these arguments."""
        other = copy.copy(self)
        kept = [i for i, leaf in enumerate(self.leaves) if leaf.key not in keys]
        other.leaves = [self.leaves[i] for i in kept]
        other.arrays = [self.arrays[i] for i in kept]
        other._parts = [part for part in self._parts if part.key not in keys]
        other._builders = self._builders | dict.fromkeys(keys, lambda values: None)
        return other

    def sharing(self, first: int, second: int) -> FlatExample:
        """Return the same call with the leaf ``first`` passed in a later leaf's place too."""
        other = copy.copy(self)
        other.leaves = [leaf for i, leaf in enumerate(self.leaves) if i != second]
        other.arrays = [array for i, array in enumerate(self.arrays) if i != second]
        place = [i for i, part in enumerate(self._parts) if part.is_array][second]
        other._parts = list(self._parts)
        other._parts[place] = self._parts[place]._replace(same_as=first)
        return other


class _Part(NamedTuple):
    """One value that is, or lies in, the argument ``key``."""

    key: Key
    name: str
    value: Any
    is_array: bool = False
    #: The position of the leaf that is passed here too, if it has no leaf of its own.
    same_as: int | None = None


def _whole(argument: Any) -> Flattened:
    return flatten(argument, lambda value: False)


def flatten(argument: Any, is_container: Callable[[Any], bool]) -> Flattened:
    """Take apart the lists, tuples and dicts that ``is_container`` picks, however deep."""

    def walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if not is_container(value):
            yield path, value
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, f"{path}[{key!r}]")

    def build(value: Any, others: Iterator[Any]) -> Any:
        if not is_container(value):
            return next(others)
        if isinstance(value, dict):
            return {key: build(item, others) for key, item in value.items()}
        return type(value)([build(item, others) for item in value])

    return list(walk(argument, "")), lambda others: build(argument, iter(others))


def require_real(array: Array) -> None:
    """Refuse an array of complex numbers that its backend has not made pairs of."""
    if array.dtype.kind == "c":
        raise InputError("Complex numbers are not supported: pass real and imaginary parts apart.")


def layer_name(layer: Any) -> str:
    """Return the name of a function, of a class, or of an object's class."""
    if inspect.ismethod(layer) and layer.__name__ in ("apply", "forward", "__call__"):
        layer = layer.__self__
    name = getattr(getattr(layer, "func", layer), "__name__", None)
    return name if isinstance(name, str) else type(layer).__name__


def is_function(layer: Any) -> bool:
    """Say whether ``layer`` is a layerkit Function, its class, or its ``apply``."""
    owner = layer.__self__ if inspect.ismethod(layer) and layer.__name__ == "apply" else layer
    return issubclass(owner if isinstance(owner, type) else type(owner), Function)


def signature_of(layer: Any) -> Signature | None:
    """Return the signature of a layerkit Function, if ``layer`` is one and has one."""
    signature = getattr(layer, "__self__", layer).signature if is_function(layer) else None
    return parse(signature) if isinstance(signature, str) else None


def reference_forward_of(layer: Any) -> Any:
    """Return the ``reference_forward`` of a layer, or of the class that it is the ``apply`` of."""
    is_apply = inspect.ismethod(layer) and layer.__name__ == "apply"
    return getattr(layer.__self__ if is_apply else layer, "reference_forward", None)
