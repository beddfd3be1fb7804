"""Finding the state that a layer holds, and putting it back.

A check works on the layer itself, since not every layer can be copied. So it first searches all
that the layer refers to, breadth first: attributes, containers, closures and the globals that its
code names. What it finds falls into two classes:

- *State* is all that lies in a module, such as a Link. Each piece gets a Slot.
- The rest, such as a list in a closure, is not the layer's own. It is only searched, for modules,
  parameters and generators.

A backend's subclass adds its framework's modules, arrays and generators, in :meth:`Snapshot.visit`.
"""

from __future__ import annotations

import logging
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.devices import is_array
from .seeds import all_seeded
from .slots import Slot, array_slot, generator_slot, items_slot

_SCALARS = (bool, int, float, str, bytes, type(None))
#: The search goes through this many helper objects and functions, and no further.
_DEEPEST = 4
#: A container with more items than this holds data, and is not searched.
_LONGEST = 10_000


class Found(NamedTuple):
    """A value that the search has reached."""

    #: The dotted path to it.
    name: str
    value: Any
    #: Whether it lies in a module.
    is_state: bool = False
    #: How many helper objects and functions lie on the way.
    depth: int = 0


class Snapshot:
    """All state that the ``roots`` hold now, and NumPy's global random state.

    Args:
        roots: Where the search starts, by name. The layer's own name is empty.

    Attributes:
        slots: Each piece of state.
        generators: Those slots that are a generator's position, by dotted name.
    """

    #: The types whose instances are searched for on classes too.
    generator_types: ClassVar[tuple[type, ...]] = (
        np.random.Generator,
        np.random.BitGenerator,
        np.random.RandomState,
    )
    #: The packages whose globals hold nothing of a user's layer.
    libraries: ClassVar[frozenset[str]] = sys.stdlib_module_names | {"layerkit", "numpy", "triton"}

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.slots: list[Slot] = [generator_slot(np.random)]
        self.generators: dict[str, Slot] = {}
        self._places: list[_Place] = []
        self._queue: deque[Found] = deque()

        self.follow(Found("", None), roots.items())
        seen: dict[int, Any] = {}
        while self._queue:
            found = self._queue.popleft()
            if id(found.value) not in seen and found.depth <= _DEEPEST:
                seen[id(found.value)] = found.value  # kept, so that its id is not used again
                self.visit(found)

    # What a subclass extends

    def visit(self, found: Found) -> None:
        """Add the slots of one value, and :meth:`follow` its members."""
        value = found.value
        kind = type(value)  # a weak proxy would fool isinstance
        if issubclass(kind, Snapshot.generator_types):
            self.add_generator(found.name, generator_slot(value))
        elif is_array(value):
            if found.is_state and value.dtype.kind in "biufc":
                self.slots.append(array_slot(value))
        elif issubclass(kind, (list, tuple, set, deque, dict)):
            self._visit_container(found)
        elif kind is MethodType:
            parts = [("", value.__self__), ("", value.__func__)]
            self.follow(found._replace(is_state=False), parts)
        elif kind is FunctionType:
            self._visit_function(found._replace(is_state=False, depth=found.depth + 1))
        elif issubclass(kind, partial):
            found = found._replace(is_state=False)
            self.follow(found, [("", value.func), *enumerate(value.args)])
            self.follow(found, value.keywords.items(), holder=value.keywords)
        elif not issubclass(kind, (type, ModuleType, logging.Logger)) and kind.__dictoffset__:
            self.visit_attributes(found._replace(depth=found.depth + 1))

    def parameter_values(self) -> dict[str, Array]:
        """Return a copy of each parameter that has values now, by name."""
        return {}

    def isolated(self, seed: int) -> AbstractContextManager[object]:
        """Part the layer from the caller's graphs, and seed the framework, for a block."""
        return nullcontext()

    # What it builds on

    def follow(
        self, parent: Found, members: Iterable[tuple[Any, Any]], *, holder: Any = None
    ) -> None:
        """Search these members of ``parent`` too, given as pairs of a key and a value.

        ``holder`` is the dict, list or cell that has them, if they can be replaced there.
        """
        for key, value in members:
            if type(value) in _SCALARS:
                continue
            name = f"{parent.name}.{key}".strip(".")
            self._queue.append(Found(name, value, parent.is_state, parent.depth))
            if holder is not None:
                self._places.append(_Place(holder, key, value))

    def visit_attributes(self, found: Found) -> None:
        """Search an object's attributes, and the generators on its class."""
        attributes = vars(found.value)
        if found.is_state:
            self.slots.append(items_slot(attributes))
        self.follow(found, attributes.items(), holder=attributes)
        for cls in type(found.value).__mro__[:-1]:
            shared = [m for m in vars(cls).items() if issubclass(type(m[1]), self.generator_types)]
            self.follow(found, shared)

    @staticmethod
    def unique_name(name: str, taken: Mapping[str, Any]) -> str:
        """Return ``name``, with primes added until it is not among those ``taken``."""
        while name in taken:
            name += "'"
        return name

    def add_generator(self, name: str, slot: Slot) -> None:
        """Add the slot that holds a generator's position."""
        self.generators[name] = slot
        self.slots.append(slot)

    def _visit_container(self, found: Found) -> None:
        container = found.value
        if found.is_state and not isinstance(container, tuple):
            self.slots.append(items_slot(container))
        if len(container) <= _LONGEST:
            items = container.items() if isinstance(container, dict) else enumerate(container)
            holder = container if isinstance(container, list | deque | dict) else None
            self.follow(found, items, holder=holder)

    def _visit_function(self, found: Found) -> None:
        """Search a function's closure, its defaults, and the globals that it names."""
        function, code = found.value, found.value.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the name has no value yet
                self.follow(found, [(name, cell.cell_contents)], holder=cell)

        last_arguments = reversed(code.co_varnames[: code.co_argcount])
        self.follow(found, zip(last_arguments, reversed(function.__defaults__ or ()), strict=False))
        self._places.append(_Place(function, "__defaults__", function.__defaults__))
        keywords = function.__kwdefaults__ or {}
        self.follow(found, keywords.items(), holder=keywords)

        self.follow(found, self.named_globals(function).items(), holder=function.__globals__)

    @classmethod
    def named_globals(cls, function: FunctionType) -> dict[str, Any]:
        """Return the globals that a function's code names, unless it is one of a library's."""
        scope = function.__globals__
        if str(scope.get("__name__")).partition(".")[0] in cls.libraries:
            return {}
        return {name: scope[name] for name in _names_in(function.__code__) if name in scope}

    # What a check does with it

    def dirty(self) -> list[Slot]:
        """Return the slots that differ from what they were."""
        return [slot for slot in self.slots if slot.changed()]

    def restore(self) -> None:
        """Put back all that has changed."""
        for slot in self.dirty():
            slot.restore()

    @contextmanager
    def undisturbed(self, seed: int) -> Iterator[None]:
        """Let a block run the layer quietly and repeatably, and then leave all as it was found."""
        try:
            with self.isolated(seed), all_seeded(seed), warnings.catch_warnings():
                # A check goes where no user's data would, so its warnings mean nothing.
                warnings.simplefilter("ignore")
                with np.errstate(all="ignore"):
                    yield
        finally:
            self.restore()

    @contextmanager
    def replacing(self, others: Mapping[int, Any]) -> Iterator[None]:
        """Put other objects, given by the ids of those that they replace, in every place found."""
        pairs = [(place, _replaced(place.value, others)) for place in self._places]
        pairs = [(place, other) for place, other in pairs if other is not place.value]
        try:
            for place, other in pairs:
                place.put(other)
            yield
        finally:
            self.restore()  # first, since the block may have emptied a list that is a place
            for place, _ in pairs:
                place.put(place.value)


class _Place(NamedTuple):
    """Where a value was found: in a dict or a list, a closure's cell, or a function's defaults."""

    holder: Any
    key: Any
    value: Any

    def put(self, value: Any) -> None:
        if isinstance(self.holder, CellType):
            self.holder.cell_contents = value
        elif isinstance(self.holder, FunctionType):
            self.holder.__defaults__ = value
        else:
            self.holder[self.key] = value


def _replaced(value: Any, others: Mapping[int, Any]) -> Any:
    """Return the replacement of ``value``. What cannot be changed in place is built anew."""
    kind = type(value)
    if id(value) in others:
        return others[id(value)]
    if kind is partial:
        parts = (value.func, *value.args)
        new = _replaced(parts, others)
        return value if new is parts else partial(*new, **value.keywords)
    if issubclass(kind, tuple) and len(value) <= _LONGEST:
        items = [_replaced(item, others) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return getattr(kind, "_make", kind)(items)  # a named tuple has its own constructor
    return value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
