"""What both ways of building a loop from its iterations share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..calls import agree
from ..nodes import Node, replaced, values_in
from ..operations import PART
from ..sequences import are_same
from ..trace import UnrolledLoop
from .graph import LOOP, PLACEHOLDER
from .timeline import Timeline


class IrregularLoopError(Exception):
    """No one body gives all iterations of a loop."""

    def __init__(self, loop: UnrolledLoop) -> None:
        self.site = loop.site


@dataclass(eq=False)
class Carry:
    """A state, with its value before the first iteration and after each."""

    state: Node
    initial: Any
    updated: Any = None


class Builder:
    """Makes the nodes of one loop.

    Attributes:
        iterations: The nodes of each, by their steps.
        places: For each of those nodes, the number of its iteration, and its step.
        made: The new nodes, each after its arguments.
    """

    def __init__(
        self, loop: UnrolledLoop, timeline: Timeline, replacements: Mapping[Node, Node]
    ) -> None:
        self.loop, self.timeline, self._replacements = loop, timeline, replacements
        self.iterations = timeline.iterations(loop)
        self.places = {
            node: (number, step)
            for number, iteration in enumerate(self.iterations)
            for step, node in iteration.items()
        }
        self.made: list[Node] = []
        self.target = self.placeholder(loop.items[-1], is_active=False)

    def add(self, node: Node) -> Node:
        """Note a new node, and return it."""
        self.made.append(node)
        return node

    def placeholder(self, like: Node, *, is_active: bool) -> Node:
        """Make a target or a state, with the value and the names of a node."""
        return self.add(Node(PLACEHOLDER, (), {}, like.value, is_active, names=like.names))

    def current(self, nest: Any) -> Any:
        """Return ``nest`` with the results of the loops that are rolled up already."""

        def current(node: Node) -> Node:
            return current(self._replacements[node]) if node in self._replacements else node

        return replaced(nest, Node, current)

    def step(self, nodes: Sequence[Node], argument: Callable[[list[Any]], Any]) -> Node:
        """Make one node for several iterations' nodes. ``argument`` does so for their arguments."""
        args, kwargs = argument([self.current((node.args, node.kwargs)) for node in nodes])
        step = self.add(nodes[-1].with_args(args, kwargs))
        step.is_active = any(node.is_active for node in nodes)
        return step

    def unchanging(self, column: Sequence[Any], argument: Callable[[list[Any]], Any]) -> Any:
        """Return an argument that is the same throughout, or a container of other arguments."""
        first = column[0]
        if any(type(entry) is not type(first) for entry in column):
            raise IrregularLoopError(self.loop)
        if type(first) is slice:
            return slice(*argument([(s.start, s.stop, s.step) for s in column]))
        if type(first) in (tuple, list, dict):
            keys = [list(entry) if type(first) is dict else range(len(entry)) for entry in column]
            if all(other == keys[0] for other in keys):
                items = {key: argument([entry[key] for entry in column]) for key in keys[0]}
                return items if type(first) is dict else type(first)(items.values())
        elif all(_are_same(first, entry) for entry in column):
            return first
        raise IrregularLoopError(self.loop)

    def node(self, target: Node, sequence: Node, carries: Sequence[Carry]) -> Node:
        """Make the node of a loop. Each carry's number is its place here."""
        numbered = {i: (c.state, c.initial, c.updated) for i, c in enumerate(carries)}
        loop = Node(LOOP, ((target,), sequence, numbered), {}, None, True, self.loop.site)
        loop.value = LOOP.function(values_in, loop)
        return self.add(loop)

    def close(self, carries: Sequence[Carry], ends: Mapping[Node, Carry]) -> dict[Node, Node]:
        """Make the loop, and return what stands for each of the nodes that a carry ends as."""
        loop = self.node(self.target, self.current(self.loop.sequence), carries)
        return {old: self._final(loop, carries.index(carry), old) for old, carry in ends.items()}

    def _final(self, loop: Node, number: int, old: Node) -> Node:
        """Return the node for a state after the loop, which must equal the unrolled one."""
        new, unrolled = loop.value[number], old.value
        if isinstance(unrolled, np.random.Generator):
            new, unrolled = new.bit_generator.state, unrolled.bit_generator.state
        if type(unrolled) is not list:
            new, unrolled = [new], [unrolled]
        is_equal = len(new) == len(unrolled) and all(map(agree, new, unrolled))
        if not (is_equal or self.loop.is_partial):
            raise IrregularLoopError(self.loop)  # as when it draws from np.random
        final = Node(PART, (loop, number), {}, old.value, old.is_active, loop.site, old.names)
        return self.add(final)


def _are_same(a: Any, b: Any) -> bool:
    """Compare two arguments of one type. A helper's globals get new nodes at each call."""
    if type(a) is not Node:
        return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
    if a is b or a.operation.spelling != b.operation.spelling:
        return a is b
    if a.operation.form in ("attribute", "index"):  # as for CONFIG.scale
        is_read_anew = a.args[0] is not b.args[0] and are_same(a.args[1:], b.args[1:])
        return is_read_anew and type(a.args[0]) is Node and _are_same(a.args[0], b.args[0])
    is_of_the_call = a.operation.spelling.startswith(("inputs", "self"))
    return a.operation.form == "name" and not is_of_the_call and np.array_equal(a.value, b.value)
