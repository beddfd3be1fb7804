"""Other values for an instance's settings."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..tracing.nodes import Node, found_in
from .addresses import Address, address_of, constructed, with_setting
from .bytecode import untraced_tests
from .constants import is_constant
from .fitting import fitted
from .points import Point, differ
from .variations import Variations

_NOT_SETTINGS = {"needs_grad", "rng", "signature", "xp"}
#: A setting up to this guards a division or a logarithm, and is never an array.
_LARGEST_EPSILON = 1e-3
#: So many of a sequence's integers are changed, one at a time: enough for a padding on four sides.
_ITEMS_VARIED = 4
#: These are tried for each setting, if forward tests a type in a way that cannot be traced.
_OF_EACH_TYPE = (2, 0.7, "any string", (2, 3), [2, 3], None)


class Settings:
    """The settings of a point.

    Args:
        variations: Those of the point, whose instance has them.
        nodes: The trace of its forward, which shows those that are kept elsewhere, such as on the
            class, and what each is compared with.
    """

    def __init__(self, variations: Variations, nodes: Sequence[Node]) -> None:
        self._variations = variations
        self.point = point = variations.point
        own = getattr(point.layer, "__dict__", {})
        self._values: dict[Address, Any] = {(name,): value for name, value in own.items()}
        self._compared: dict[Address, list[Any]] = {}
        self._read: set[Address] = set()
        for node in nodes:
            if address := address_of(node):
                self._values[address] = node.value
                self._read.add(address)
            elif type(node.value) is bool:
                for address in filter(None, map(address_of, node.args)):
                    self._compared.setdefault(address, []).extend(_literals(node))
        #: Those that forward branches on with isinstance: as a rule, a number or a tuple of them.
        self._typed = {address_of(n.args[0]) for n in nodes if n.operation.name == "isinstance"}
        self._tests = untraced_tests(nodes)
        for name in _NOT_SETTINGS:
            self._values.pop((name,), None)

    def ordinary(self) -> Iterator[Point]:
        """Yield, for each setting, the nearest other value that forward accepts."""
        for address, value in self._values.items():
            if value is not None or address in self._read:
                for near in _each_near(value, is_axis=_is_axis(address)):
                    yield from self._nearest(address, near)
            if address in self._read and not _is_axis(address):
                yield from self._by_identity(address, value)
            if _is_axis(address) and type(value) is int:
                yield from self._first(address, [(0, -1)])
            if isinstance(value, str):
                for other in dict.fromkeys(self._compared.get(address, ())):
                    yield from self._first(address, [other] if other != value else [])

    def _nearest(self, address: Address, near: list[Any]) -> Iterator[Point]:
        found = self._first(address, near)
        is_tied = not any(differ(point, self.point) for point in found)
        resized = self._with_lengths(address, near, is_tied=is_tied)
        yield from (*found, *resized)
        # Which lengths go together may depend on the setting, so they vary here too.
        for point in resized or (found if _is_axis(address) else []):
            yield from filter(None, Variations(point).longer())

    def _by_identity(self, address: Address, value: Any) -> Iterator[Point]:
        """Yield None, True and False, if forward has an ``is`` for them and it may matter."""
        for other in (None, True, False):
            if other is value or not self._tests.compare_with(other):
                continue
            alike = self._first(address, _meaning_of_none(value)) if other is None else []
            for point in self._first(address, [other]):
                if all(differ(point, same) for same in alike):
                    yield point

    def extreme(self) -> Iterator[Point]:
        """Yield the values that are only of interest if forward takes another branch there."""
        for address in self._read & self._values.keys():
            value = self._values[address]
            if type(value) in (tuple, list) and address in self._typed:
                yield from self._first(address, value[:1])
            elif address in self._typed:
                yield from self._first(address, [(value,) * n for n in (2, 1, 3)])
            if type(value) in (tuple, list):  # as for `if "mean" in self.terms`
                for item in dict.fromkeys(self._compared.get(address, ())):
                    without = [other for other in value if other != item]
                    toggled = without if item in value else [*value, item]
                    yield from self._first(address, [type(value)(toggled)])
            if type(value) in (int, float):
                bounds = [c for c in self._compared.get(address, ()) if not isinstance(c, str)]
                others = [0, 1, 2, -value, *(c + step for c in bounds for step in (0, -1, 1))]
                for other in sorted(set(map(type(value), others)) - {value}, key=abs):
                    found = self._first(address, [other])
                    yield from found or self._with_lengths(address, [other] if bounds else [])

    def unlikely(self) -> Iterator[Point]:
        """Yield settings of other types and lengths. Forward may take them just by chance."""
        shape = getattr(self.point.inputs[0], "shape", ())
        for address in sorted(self._read & self._values.keys()):
            value = self._values[address]
            if type(value) is float and abs(value) > _LARGEST_EPSILON and shape:
                each = [value * np.linspace(0.7, 1, n) for n in (shape[-1], shape[0])]
                yield from self._first(address, each[:1])
                yield from self._first(address, [each[1].reshape(-1, *[1] * len(shape[1:]))])
            for other in _OF_EACH_TYPE if self._tests.of_types else ():
                if type(other) is not type(value):
                    yield from self._first(address, [other])
            for others in _of_other_lengths(value) if type(value) in (tuple, list) else ():
                yield from self._first(address, others)
            if type(value) is int and _is_axis(address):
                yield from self._first(address, [None])

    def _first(self, address: Address, candidates: Iterable[Any]) -> list[Point]:
        """Return the point with the first of these values that forward accepts, if any."""
        return first_finite(with_setting(self.point, address, value) for value in candidates)

    def _with_lengths(
        self, address: Address, near: list[Any], *, is_tied: bool = False
    ) -> list[Point]:
        """Do the same for an integer that the inputs' shapes must fit, such as a kernel's size.

        If forward takes some other value as it is, that may be by broadcasting. So the nearest one
        is still tried. Otherwise the setting ``is_tied``, and all are.
        """
        old = self._values[address]
        if address not in self._read or not (near and isinstance(_changed(old, near[0])[0], int)):
            return []
        makers = [with_setting, constructed] if is_tied else [with_setting]
        for make, new in itertools.product(makers, near if is_tied else near[:1]):
            point = make(self.point, address, new)
            if point and point.outputs is None:
                point = fitted(self._variations, point, *_changed(old, new))
            elif make is with_setting:
                continue  # it needs no other lengths
            if found := first_finite([point]):
                return found
        return []


def made_up(value: str) -> str:
    """Return a string that forward cannot know. If it takes that, it has a default."""
    return f"not {value}"


def first_finite(points: Iterable[Point | None]) -> list[Point]:
    """Return the first point at which forward runs and is finite, if there is one."""
    for point in filter(None, points):
        if point.outputs is not None and all(np.isfinite(y).all() for y in point.outputs):
            return [point]
    return []


def _changed(old: Any, new: Any) -> tuple[Any, Any]:
    """Return two values, or the items in which they differ if they are sequences."""
    if type(old) not in (tuple, list):
        return old, new
    pairs = zip(old, new, strict=True)
    return _changed(*next((a, b) for a, b in pairs if a is not b))


def _is_axis(address: Address) -> bool:
    return bool(re.search(r"(^|_)(axis|axes|dims?)$", address[-1]))


def _literals(node: Node) -> list[Any]:
    """List the strings and numbers among the arguments of a test, also those of the module."""
    arguments = [arg.value if is_constant(arg) else arg for arg in node.args]
    arguments = [sorted(a, key=repr) if type(a) in (set, frozenset) else a for a in arguments]
    return [literal for kind in (str, int, float) for literal in found_in(arguments, kind)]


def _of_other_lengths(value: Any) -> Iterator[list[Any]]:
    """Yield the candidates for a longer sequence, and for a shorter one."""
    last = _near(value[-1], is_axis=False) if value else [0.7, 2]
    yield [type(value)([*value, item]) for item in (*last, *value[-1:])]
    yield [value[:-1]] if value else []


def _meaning_of_none(value: Any) -> list[Any]:
    """As a rule, None for a flag means False, and for a string it means any other string."""
    if isinstance(value, str):
        return [made_up(value)]
    return [False] if isinstance(value, bool | np.bool_) else []


def _each_near(value: Any, *, is_axis: bool) -> Iterator[list[Any]]:
    """Yield the candidates for another value. Each of a sequence's first items gets its own."""
    if type(value) not in (tuple, list):
        yield _near(value, is_axis=is_axis)
        return
    for i, item in enumerate(value[:_ITEMS_VARIED]):
        if i == 0 or list(found_in(item, int)):
            for near in _each_near(item, is_axis=is_axis):
                yield [type(value)([*value[:i], other, *value[i + 1 :]]) for other in near]


def _near(value: Any, *, is_axis: bool) -> list[Any]:
    if isinstance(value, bool | np.bool_):
        return [not value]
    if isinstance(value, float | np.floating):
        return [value * 0.7, value * 1.3] if value else [0.3]
    if isinstance(value, int | np.integer):
        counts = [other for other in (value + 1, value * 2, value // 2, value - 1) if other]
        others = [0, 1, -1, -2, *counts] if is_axis else counts  # a `dim` may be either
        return [other for other in dict.fromkeys(others) if other != value]
    if isinstance(value, str):
        return [made_up(value)]
    if type(value) is range:
        return [range(value.start + 1, value.stop + 1, value.step)]
    if value is None:
        return [-1] if is_axis else [0.7, 1]
    return []
