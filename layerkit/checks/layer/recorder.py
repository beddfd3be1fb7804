"""Choosing which of a program's calls to keep, within a bound on memory.

Two calls are of one *kind* if their arrays have the same ranks, dtypes and needs for a gradient,
and their flags and strings are the same. They are *distinct* if they also differ in a length or a
number. A layer keeps a few distinct calls of each kind, so that batches of many lengths do not use
up the places before a call with another flag comes.
"""

import inspect
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from ...core.example import Example
from .protocol import Rule
from .turns import is_checking
from .user_code import Place, is_users

#: A layer keeps this many calls in all, and this many of one kind.
CALLS_KEPT, CALLS_OF_A_KIND = 5, 3
#: The bytes of all copies together. A layer's later calls must also fit into the second figure.
MOST_BYTES, _MOST_BYTES_OF_A_LAYER = 2**29, 2**26
#: Only so many items of a list tell calls apart, to keep that quick.
_ITEMS_READ = 8


class RecordedCall(NamedTuple):
    """One call of a hand-written rule."""

    #: The ways to replay it, the best first. The first that runs is checked.
    examples: Sequence[Example]
    #: The line that made it.
    place: Place | None
    #: A call that was not differentiated counts only until one comes that was.
    is_differentiated: bool = True


@dataclass(eq=False)
class RecordedLayer:
    """A hand-written rule that the program has called.

    Attributes:
        owner: What defines it: a class, a ``custom_vjp``, an operator.
        calls: Those that are kept.
        is_too_large: Whether a call was dropped for its size.
    """

    owner: Any
    rule: Rule
    calls: list[RecordedCall] = field(default_factory=list)
    is_too_large: bool = False
    #: For each of the calls: its kind, all that makes it distinct, and its bytes.
    _kept: list[tuple[Hashable, Hashable, int]] = field(default_factory=list)

    def _has_room(self, kind: Hashable, details: Hashable, is_differentiated: bool) -> bool:
        if self.calls and self.calls[0].is_differentiated != is_differentiated:
            return is_differentiated
        alike = [theirs for their_kind, theirs, _ in self._kept if their_kind == kind]
        return (
            len(self.calls) < CALLS_KEPT and len(alike) < CALLS_OF_A_KIND and details not in alike
        )


#: Keeps a call, given the examples that replay it. They must hold copies of its arrays.
Keep = Callable[..., None]


class Recorder:
    """What a plugin's ``layerkit_record`` hands each call of a hand-written rule to.

    Attributes:
        reducers: By type, how to pickle what pickle cannot, as ``copyreg`` has it.
    """

    def __init__(self, on_change: Callable[[RecordedLayer], None]) -> None:
        self.reducers: dict[type, Callable[[Any], Any]] = {}
        self._on_change = on_change
        self._layers: dict[Hashable, RecordedLayer] = {}
        self._bytes = 0
        self._lock = threading.RLock()

    def offer(
        self,
        owner: Any,
        rule: Rule,
        arguments: Iterable[Any],
        *,
        is_differentiated: bool = True,
        place: Place | None = None,
    ) -> Keep | None:
        """Return the function that keeps a call, or None if it is not wanted.

        Args:
            owner: What defines the rule.
            rule: Its name and its backward.
            arguments: The call's arrays and settings. They are only looked at.
            is_differentiated: False keeps the call only for want of one that is.
            place: What :meth:`place` gave at the call, if that is over by now.
        """
        if is_checking():  # a check's own calls lie outside the layer's domain on purpose
            return None
        layer = self._layer(owner, rule)
        kind: list[Hashable] = []
        details: list[Hashable] = [id(owner)]  # a factory makes many classes from one definition
        size = _describe(arguments, kind, details)
        key = tuple(kind), tuple(details)
        if not (layer._has_room(*key, is_differentiated) and self._fits(layer, size)):
            return None
        place = place or self.place()

        def keep(*examples: Example) -> None:
            with self._lock:
                if layer._has_room(*key, is_differentiated) and self._fits(layer, size):
                    self._add(layer, RecordedCall(examples, place, is_differentiated), key, size)

        return keep

    def pass_over(self, owner: Any, rule: Rule) -> None:
        """Note a call that needs no gradient, so that the report can name a rule with no other."""
        if not is_checking():
            self._layer(owner, rule)

    def place(self) -> Place | None:
        """Return the program's own line that is running; else the innermost one of a package."""
        in_package = None
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if is_users(frame) and not frame.f_code.co_filename.startswith("<"):
                place = Place(frame.f_code.co_filename, frame.f_lineno)
                if {"site-packages", "dist-packages"}.isdisjoint(PurePath(place.filename).parts):
                    return place
                in_package = in_package or place
        return in_package

    def _layer(self, owner: Any, rule: Rule) -> RecordedLayer:
        code = getattr(rule.backward, "__code__", None)
        key = rule.name, owner.__module__, code and (code.co_filename, code.co_firstlineno)
        if key not in self._layers:
            with self._lock:
                self._on_change(self._layers.setdefault(key, RecordedLayer(owner, rule)))
        return self._layers[key]

    def _fits(self, layer: RecordedLayer, size: int) -> bool:
        held = sum(size for _, _, size in layer._kept)
        has_enough = layer.calls and layer.calls[0].is_differentiated
        if has_enough and held + size > _MOST_BYTES_OF_A_LAYER:
            return False
        fits = self._bytes + size <= MOST_BYTES
        if not (fits or layer.calls or layer.is_too_large):
            layer.is_too_large = True
            self._on_change(layer)
        return fits

    def _add(
        self, layer: RecordedLayer, call: RecordedCall, key: tuple[Hashable, Hashable], size: int
    ) -> None:
        if layer.calls and layer.calls[0].is_differentiated != call.is_differentiated:
            self._bytes -= sum(size for _, _, size in layer._kept)
            layer.calls, layer._kept = [], []
        layer.calls.append(call)
        layer._kept.append((*key, size))
        self._bytes += size
        self._on_change(layer)


def _describe(values: Iterable[Any], kind: list[Hashable], details: list[Hashable]) -> int:
    """Add what tells one call from another to the two lists, and return the arrays' bytes."""
    size = 0
    for value in values:
        if value is None or isinstance(value, bool | str):
            kind.append(value)
        elif isinstance(value, int | float):
            details.append(value)
        elif isinstance(value, list | tuple | dict):
            items = list(value.values() if isinstance(value, dict) else value)
            details.append(len(items))
            size += _describe(items[:_ITEMS_READ], kind, details)
            size += sum(getattr(item, "nbytes", 0) for item in items[_ITEMS_READ:])
        elif hasattr(type(value), "ndim") and hasattr(value, "dtype"):
            kind.append((value.ndim, value.dtype, getattr(value, "requires_grad", None)))
            details.append(value.shape)
            size += math.prod(value.shape) * getattr(value.dtype, "itemsize", 0)
        else:
            kind.append(id(type(value)))
    return size
