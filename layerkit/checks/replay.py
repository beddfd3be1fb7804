"""Finding the state that a layer holds, and putting it back."""

from __future__ import annotations

import logging
import pickle
import warnings
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Protocol

import numpy as np

from ..core.arrays import Array
from ..core.devices import is_array
from ..core.function import Function
from ..core.randomness import seeded
from ..core.variable import Variable
from ..model.link import Link
from ..model.parameter import Parameter
from .arrays import same_bytes

_SCALARS = (bool, int, float, str, bytes, type(None))
_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState)
#: How many helper objects and functions deep the search goes, and the longest list that it reads.
_DEPTH, _LONGEST = 4, 10_000


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Return a generator of its own for each purpose, so that no check depends on another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """Seed layerkit's stream and NumPy's global state, and put both back afterwards."""
    before = np.random.get_state(legacy=False)
    try:
        np.random.seed(seed % 2**32)
        with seeded(seed):
            yield
    finally:
        np.random.set_state(before)


@contextmanager
def undisturbed(layer: Any, seed: int) -> Iterator[Snapshot]:
    """Let a block run ``layer`` quietly and repeatably, and then leave all as it was found."""
    found = Snapshot(layer)
    try:
        found.cut_history()
        for parameter in found.parameters.values():
            if parameter.initialized:  # a write into the original would spoil the caller's graphs
                parameter.data = parameter.data.copy("K")
        with all_seeded(seed), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the probes go where no user's data would
            yield found
    finally:
        found.restore()


class Slot(Protocol):
    """One piece of state, as it was."""

    def changed(self) -> bool:
        """Say whether it differs now."""

    def restore(self) -> None:
        """Put it back."""


class _Items:
    """The items of a list, set, deque or dict; an object's attributes are a dict too."""

    def __init__(self, container: Any) -> None:
        self.container, self.saved = container, self._listed(container)

    @staticmethod
    def _listed(container: Any) -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else [*container]

    def changed(self) -> bool:
        return [*map(id, self._listed(self.container))] != [*map(id, self.saved)]

    def restore(self) -> None:
        container, half = self.container, len(self.saved) // 2
        container.clear()
        if isinstance(container, dict):
            for key, value in zip(self.saved[:half], self.saved[half:], strict=True):
                container[key] = value
        elif isinstance(container, set):
            container.update(self.saved)
        else:
            container.extend(self.saved)


class _Values:
    """The elements of an array."""

    def __init__(self, array: Array) -> None:
        self.array, self.saved = array, array.copy()

    def changed(self) -> bool:
        return not same_bytes(self.array, self.saved)

    def restore(self) -> None:
        self.array[...] = self.saved


class _Draws:
    """The position of a Generator, a RandomState or the module ``numpy.random``."""

    def __init__(self, source: Any) -> None:
        self.source: Any = (
            source.bit_generator if isinstance(source, np.random.Generator) else source
        )
        self.saved = self._state()

    def _state(self) -> Any:
        is_legacy = hasattr(self.source, "get_state")
        return self.source.get_state(legacy=False) if is_legacy else self.source.state

    def changed(self) -> bool:
        return pickle.dumps(self._state()) != pickle.dumps(self.saved)

    def adopt(self, other: _Draws) -> None:
        """Go to where ``other`` was."""
        self.saved = other.saved
        self.restore()

    def restore(self) -> None:
        if hasattr(self.source, "set_state"):
            self.source.set_state(self.saved)
        else:
            self.source.state = self.saved


class Fields:
    """What a Variable points at. A lazy parameter has no ``data`` yet."""

    _NAMES = ("data", "grad", "_requires_grad", "_node", "_plan")

    def __init__(self, variable: Variable) -> None:
        self.variable, self.saved = variable, self._read(variable)

    def _read(self, variable: Variable) -> dict[str, Any]:
        return {name: getattr(variable, name) for name in self._NAMES if hasattr(variable, name)}

    def changed(self) -> bool:
        """Say whether a field points elsewhere now."""
        return [*map(id, self._read(self.variable).values())] != [*map(id, self.saved.values())]

    def restore(self) -> None:
        """Put every field back."""
        for name in self._read(self.variable).keys() - self.saved.keys():
            delattr(self.variable, name)
        for name, value in self.saved.items():
            setattr(self.variable, name, value)


class Snapshot:
    """All state that ``layer`` holds, and NumPy's global random state.

    All that a link holds is its state. Of what a Function or a plain callable holds, only links,
    parameters and generators are, and a Function's own arrays.

    Attributes:
        links: Every link that was found, by dotted name.
        variables: Every Variable that was found, by dotted name.
        generators: The position of every generator that was found, by dotted name.
    """

    def __init__(self, layer: Any) -> None:
        self.slots: list[Slot] = [_Draws(np.random)]
        self.links: dict[str, Link] = {}
        self.variables: dict[str, Variable] = {}
        self.generators: dict[str, _Draws] = {}
        self._seen: dict[int, Any] = {}
        self._queue: deque[tuple[str, Any, bool, int]] = deque([("", layer, False, 0)])
        while self._queue:
            self._visit(*self._queue.popleft())

    def dirty(self) -> list[Slot]:
        """Return the slots that differ from what they were."""
        return [slot for slot in self.slots if slot.changed()]

    def restore(self) -> None:
        """Put back all that has changed."""
        for slot in self.dirty():
            slot.restore()

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The Variables that are Parameters."""
        return {name: v for name, v in self.variables.items() if isinstance(v, Parameter)}

    def cut_history(self) -> None:
        """Make constants of the computed Variables, such as a hidden state from earlier calls."""
        for variable in self.variables.values():
            if variable._node is not None:
                variable.requires_grad = False

    def parameter_values(self) -> dict[str, Array]:
        """Return a copy of each parameter that has values."""
        return {name: p.data.copy() for name, p in self.parameters.items() if p.initialized}

    def _visit(self, name: str, value: Any, is_state: bool, depth: int) -> None:
        if id(value) in self._seen or depth > _DEPTH:
            return
        self._seen[id(value)] = value
        kind = type(value)  # a weak proxy would fool isinstance
        if issubclass(kind, _GENERATORS):
            self.generators[name] = _Draws(value)
            self.slots.append(self.generators[name])
        elif issubclass(kind, Variable):
            self._add_variable(name, value)
        elif is_array(value):
            if is_state and value.dtype.kind in "biufc":
                self.slots.append(_Values(value))
        elif issubclass(kind, Link):
            self._add_link(name, value, depth)
        elif issubclass(kind, (list, tuple, set, deque, dict)):
            if is_state and not issubclass(kind, tuple):
                self.slots.append(_Items(value))
            if len(value) <= _LONGEST:
                items = value.items() if isinstance(value, dict) else enumerate(value)
                self._follow(name, items, is_state, depth)
        elif kind is MethodType:
            self._follow(name, [("", value.__self__), ("", value.__func__)], False, depth)
        elif kind is FunctionType:
            self._follow(name, _captured(value), False, depth + 1)
        elif issubclass(kind, partial):
            given = [("", value.func), *enumerate(value.args), *value.keywords.items()]
            self._follow(name, given, False, depth)
        elif not issubclass(kind, (type, ModuleType, logging.Logger)) and kind.__dictoffset__:
            self._add_object(name, value, is_state, depth)

    def _follow(self, name: str, members: Any, is_state: bool, depth: int) -> None:
        for key, member in members:
            if type(member) not in _SCALARS:
                self._queue.append((f"{name}.{key}".strip("."), member, is_state, depth))

    def _add_variable(self, name: str, variable: Variable) -> None:
        self.variables[name + "'" * (name in self.variables)] = variable
        self.slots.append(Fields(variable))
        if hasattr(variable, "data"):
            self.slots.append(_Values(variable.data))

    def _add_link(self, name: str, link: Link, depth: int) -> None:
        self.links[name + "'" * (name in self.links)] = link
        for key, parameter in link.named_parameters(name):  # its own names come first
            self._visit(key, parameter, True, depth)
        self.slots.append(_Items(vars(link)))
        self._follow(name, vars(link).items(), True, depth)
        self._follow(name, _class_generators(link), True, depth)

    def _add_object(self, name: str, value: Any, is_state: bool, depth: int) -> None:
        attributes = vars(value)
        if isinstance(value, Function):
            arrays = [(key, item) for key, item in attributes.items() if is_array(item)]
            self._follow(name, arrays, True, depth)
        elif is_state:
            self.slots.append(_Items(attributes))
        self._follow(name, attributes.items(), is_state, depth + 1)
        self._follow(name, _class_generators(value), True, depth)


def _class_generators(value: object) -> list[tuple[str, Any]]:
    attributes = (item for cls in type(value).__mro__[:-1] for item in vars(cls).items())
    return [(key, item) for key, item in attributes if issubclass(type(item), _GENERATORS)]


def _captured(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield what a function refers to: its closure, its defaults and the globals that it names."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    names = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(names, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    if not str(function.__module__).startswith("layerkit."):
        scope = function.__globals__
        yield from ((name, scope[name]) for name in _names_in(code) if name in scope)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
