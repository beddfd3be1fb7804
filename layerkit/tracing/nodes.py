"""The record of a computation: a graph of operations, which never changes once it is made."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple

from .sites import Site

_serial_numbers = itertools.count()


class Operation(NamedTuple):
    """What a node does, and how that is written in Python."""

    #: Its key in the table of rules, such as "add" or "linalg.solve".
    name: str
    #: Computes the value from the arguments, and changes none of them.
    function: Callable[..., Any]
    #: "np.sum" is a call, "sum" a method, "T" an attribute, and "+" an operator.
    spelling: str
    form: Literal["name", "call", "method", "attribute", "operator", "index"] = "call"
    #: Whether the spelling writes into the first argument. The function writes into a copy.
    is_update: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """One operation with its arguments, which are nodes or constants, also inside containers."""

    operation: Operation
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    value: Any = field(repr=False)
    #: Whether a gradient can flow from it to an input.
    is_active: bool
    site: Site | None = None
    #: What each of the user's functions calls it.
    names: dict[CodeType, str] = field(default_factory=dict)
    #: What printed source is to call it.
    label: str | None = None
    #: A node comes after its arguments in this order.
    serial: int = field(default_factory=_serial_numbers.__next__)

    def parents(self) -> list[Node]:
        """List the nodes among the arguments, once for each use."""
        return list(found_in((self.args, self.kwargs), Node))

    def computed(self, value_of: Callable[[Node], Any]) -> Any:
        """Apply the operation to other values of the arguments."""
        args, kwargs = replaced((self.args, self.kwargs), Node, value_of)
        return self.operation.function(*args, **kwargs)


def variable(spelling: str, value: Any, *, is_active: bool = False) -> Node:
    """Make the node for a value that is simply there, under this name."""
    return Node(Operation("name", lambda: value, spelling, "name"), (), {}, value, is_active)


def found_in(nest: Any, kind: type) -> Iterator[Any]:
    """Yield each object of this exact type in nested tuples, lists, dicts and slices."""
    if type(nest) is kind:
        yield nest
    elif type(nest) is slice:
        yield from found_in((nest.start, nest.stop, nest.step), kind)
    elif type(nest) is dict:
        yield from found_in(tuple(nest.values()), kind)
    elif issubclass(type(nest), tuple | list):
        for item in nest:
            yield from found_in(item, kind)


def replaced(nest: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Return a copy of ``nest`` with a replacement for each object that ``found_in`` yields."""
    if type(nest) is kind:
        return replace(nest)
    if type(nest) is slice:
        return slice(*replaced((nest.start, nest.stop, nest.step), kind, replace))
    if type(nest) is dict:
        return {key: replaced(item, kind, replace) for key, item in nest.items()}
    if issubclass(type(nest), tuple | list):
        items = [replaced(item, kind, replace) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return nest


def values_in(nest: Any) -> Any:
    """Return ``nest`` with each node's value in its place."""
    return replaced(nest, Node, lambda node: node.value)


def ancestors(nest: Any, parents: Callable[[Node], Iterable[Node]] = Node.parents) -> list[Node]:
    """List the nodes in ``nest`` and all that they depend on, each after its arguments."""
    seen: set[Node] = set()
    waiting = list(found_in(nest, Node))
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            waiting.extend(parents(node))
    return sorted(seen, key=lambda node: node.serial)


class Evaluation:
    """The value that each node has at another point: with these values for some of the nodes."""

    def __init__(self, given: Mapping[Node, Any]) -> None:
        self._values = dict(given)

    def assign(self, node: Node, value: Any) -> None:
        """Give one more node its value."""
        self._values[node] = value

    def __call__(self, nest: Any) -> Any:
        """Return ``nest`` with each node's value at this point in its place."""
        values = self._values
        for node in ancestors(nest, lambda node: () if node in values else node.parents()):
            if node not in values:
                values[node] = node.computed(values.__getitem__)
        return replaced(nest, Node, values.__getitem__)
