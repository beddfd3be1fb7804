"""The record of a computation: a graph of operations, which never changes once it is made."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, Literal, NamedTuple

import numpy as np

from .sites import Site

_serial_numbers = itertools.count()

#: The functions of a loop and of a placeholder take an Evaluation and the node: see ``loops``.
Form = Literal[
    "name", "call", "method", "attribute", "operator", "index", "template", "loop", "placeholder"
]


class Operation(NamedTuple):
    """What a node does, and how that is written in Python."""

    #: Its key in the table of rules, such as "add" or "linalg.solve".
    name: str
    #: Computes the value from the arguments, and changes none of them.
    function: Callable[..., Any]
    #: "np.sum" is a call, "sum" a method, "T" an attribute, "+" an operator, "f({0})" a template.
    spelling: str
    form: Form = "call"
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
    #: For a placeholder, the node that its value comes from.
    source: Node | None = field(default=None, repr=False)
    #: The placeholders that its value depends on. Outside all loops there are none.
    unbound: frozenset[Node] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.unbound = frozenset([self] if self.operation.form == "placeholder" else [])
        self.unbound = self.unbound.union(*(parent.unbound for parent in self.parents()))
        if self.operation.form == "loop":
            targets, _, carries = self.args
            self.unbound -= {*targets, *(state for state, _, _ in carries.values())}

    def parents(self) -> list[Node]:
        """List the nodes among the arguments, once for each use."""
        return list(found_in((self.args, self.kwargs), Node))

    def with_args(self, args: Iterable[Any], kwargs: Mapping[str, Any] | None = None) -> Node:
        """Return a new node that has the same value, from other arguments."""
        kwargs = self.kwargs if kwargs is None else kwargs
        return replace(self, args=tuple(args), kwargs=kwargs, serial=next(_serial_numbers))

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


def replaced(nest: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Return a copy of ``nest`` with a replacement for each object that ``found_in`` yields."""
    if type(nest) is kind:
        return change(nest)
    if type(nest) is slice:
        return slice(*replaced((nest.start, nest.stop, nest.step), kind, change))
    if type(nest) is dict:
        return {key: replaced(item, kind, change) for key, item in nest.items()}
    if issubclass(type(nest), tuple | list):
        items = [replaced(item, kind, change) for item in nest]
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


def described(nest: Any) -> str:
    """Return a text that is the same for two nests if the same steps compute them."""
    nodes = ancestors(nest)
    numbers = {node: f"node {number}" for number, node in enumerate(nodes)}
    steps = [(n.operation.name, n.operation.spelling, n.args, n.kwargs) for n in nodes]
    unnamed = [node for node in nodes if not (node.args or node.operation.spelling)]
    literals = [np.asarray(node.value).tolist() for node in unnamed]
    return repr(replaced([steps, literals, nest], Node, numbers.__getitem__))


def rebuilt(
    nest: Any, replacements: Mapping[Node, Node], kept: Iterable[Node] = ()
) -> dict[Node, Node]:
    """Return what each node becomes if some are replaced. One that needs none of them stays."""
    new = {node: node for node in kept}

    def needs(node: Node) -> list[Node]:
        if node in new:
            return []
        return [replacements[node]] if node in replacements else node.parents()

    waiting = ancestors(nest, needs)[::-1]
    while waiting:
        node = waiting[-1]
        if missing := [parent for parent in needs(node) if parent not in new]:
            waiting.extend(missing[::-1])  # a replacement is younger than its users
            continue
        waiting.pop()
        if node in new:
            continue
        if node in replacements:
            new[node] = new[replacements[node]]
        elif all(new[parent] is parent for parent in node.parents()):
            new[node] = node
        else:
            new[node] = node.with_args(*replaced((node.args, node.kwargs), Node, new.__getitem__))
    return new


def substituted(nest: Any, replacements: Mapping[Node, Node]) -> Any:
    """Return ``nest`` with each node as :func:`rebuilt` makes it."""
    return replaced(nest, Node, rebuilt(nest, replacements).__getitem__)


class Evaluation:
    """The value that each node has at another point: with these values for some of the nodes.

    Args:
        given: Those values.
        outside: For one iteration of a loop, gives the nodes that need none of its placeholders.
        iteration: In which to evaluate a node of a loop's body, if it is asked for by itself.
    """

    def __init__(
        self,
        given: Mapping[Node, Any],
        outside: Callable[[Any], Any] | None = None,
        iteration: int = -1,
    ) -> None:
        self._given, self._values = given, dict(given)
        self._outside, self.iteration = outside, iteration

    def assign(self, node: Node, value: Any) -> None:
        """Give one more node its value."""
        self._values[node] = value

    def in_iteration(self, iteration: int) -> Evaluation:
        """Return the same point, in another iteration of its loops."""
        known = {node: value for node, value in self._values.items() if not node.unbound}
        return Evaluation(known, iteration=iteration)

    def __call__(self, nest: Any) -> Any:
        """Return ``nest`` with each node's value at this point in its place."""
        for node in ancestors(nest, self._needs):
            if node not in self._values:
                self._values[node] = self._computed(node)
        return replaced(nest, Node, self._values.__getitem__)

    def _is_outside(self, node: Node) -> bool:
        return self._outside is not None and node.unbound.isdisjoint(self._given)

    def _needs(self, node: Node) -> list[Node]:
        is_direct = node in self._values or node.operation.form == "loop" or self._is_outside(node)
        return [] if is_direct else node.parents()

    def _computed(self, node: Node) -> Any:
        if self._outside and self._is_outside(node):
            return self._outside(node)
        if node.operation.form in ("loop", "placeholder"):
            return node.operation.function(self, node)
        return node.computed(self._values.__getitem__)
