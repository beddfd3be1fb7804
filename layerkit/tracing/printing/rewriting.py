"""Rebuilding a graph node by node, with equal nodes merged and unused ones dropped."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..nodes import Node, ancestors, found_in, replaced
from ..trace import Trace
from ..tracer import Tracer, node_of
from .names import suggest

#: Takes a node whose arguments are rebuilt already, and the node that it was. Returns what is to
#: stand in its place, or None to keep it.
Step = Callable[[Node, Node], Any]


class Graph:
    """The nodes ``roots``, with all that they need.

    Args:
        trace: Makes the new nodes, and has the probes.
        roots: The nodes that are wanted, in any nesting.
    """

    def __init__(self, trace: Trace, roots: Any) -> None:
        self.trace, self.roots = trace, roots

    def rewrite(self, step: Step = lambda node, old: None) -> None:
        """Apply a step to each node, from the inputs on."""
        new: dict[Node, Any] = {}
        distinct: dict[Hashable, Node] = {}
        for old in ancestors(self.roots):
            node = old
            args, kwargs = replaced((old.args, old.kwargs), Node, new.__getitem__)
            if old.operation.form == "loop":
                node = old.with_args(args)
            elif old.operation.form not in ("name", "placeholder"):
                node = self.trace.add(old.operation, args, kwargs)
                node.site = old.site
            result = node_of(step(node, old))
            result = node if result is None else result
            if type(result) is Node:
                result = distinct.setdefault(_key(result), result)
                suggest(result, old.label)
            new[old] = result
        self.roots = replaced(self.roots, Node, new.__getitem__)

    def uses(self) -> Counter[Node]:
        """Count how often each node is an argument or a root."""
        parents = (parent for node in ancestors(self.roots) for parent in node.parents())
        return Counter([*parents, *found_in(self.roots, Node)])

    def handle(self, nest: Any) -> Any:
        """Return Tracers for nodes, to compute with."""
        return replaced(nest, Node, lambda node: Tracer(self.trace, node))

    def values(self, nest: Any) -> list[Any]:
        """Return the value of a node or a Tracer at each probe."""
        return [probe(node_of(nest)) for probe in self.trace.probes]

    def shapes(self, nest: Any) -> list[tuple[int, ...]]:
        """Return its shape at each probe."""
        return [np.shape(value) for value in self.values(nest)]


def is_from_a_rule(node: Any, *names: str) -> bool:
    """Say whether it is one of these operations, and not one that the user has written."""
    return type(node) is Node and node.site is None and node.operation.name in names


def _key(node: Node) -> Hashable:
    operation = node.operation
    if operation.form in ("name", "placeholder"):
        return operation.spelling or node
    return operation.spelling, operation.form, _frozen((node.args, node.kwargs))


def _frozen(argument: Any) -> Hashable:
    if isinstance(argument, tuple | list):
        return type(argument), *map(_frozen, argument)
    if isinstance(argument, dict):
        return _frozen(sorted(argument.items()))
    if isinstance(argument, slice):
        return slice, _frozen((argument.start, argument.stop, argument.step))
    return (type(argument), argument) if isinstance(argument, Hashable) else id(argument)
