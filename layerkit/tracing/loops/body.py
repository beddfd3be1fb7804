"""Building one loop from the nodes of its iterations.

Each iteration runs the same steps, on other arguments. Write down one argument of one step for
every iteration, and that *column* is one of three things:

- the same value throughout, which is then outside the loop;
- each iteration's own result of some step, which is then in the body;
- a value from before the loop, and then results of earlier iterations. That is a state. Its first
  entry is the initial value, and the column moved up by one iteration is the updated one.

In ``h = x[0]; for t in range(1, n): h = tanh(h) + x[t]``, the argument of tanh has the column
(x[0], h₁, h₂), a state. Moved up, that is (h₁, h₂, h₃): the results of the addition. A value from
two iterations ago gives a state that is updated with another state.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..calls import agree
from ..nodes import Node, found_in, replaced, values_in
from ..operations import PART
from ..trace import UnrolledLoop
from .graph import LOOP, PLACEHOLDER
from .timeline import Timeline


class IrregularLoopError(Exception):
    """The iterations of a loop do not all do the same."""

    def __init__(self, loop: UnrolledLoop) -> None:
        self.site = loop.site


@dataclass
class _Carry:
    state: Node
    initial: Any
    updated: Any = None


class Body:
    """Builds one loop from its columns.

    Attributes:
        made: The new nodes, each after its arguments.
    """

    def __init__(
        self, loop: UnrolledLoop, timeline: Timeline, replacements: Mapping[Node, Node]
    ) -> None:
        self._loop, self._replacements = loop, replacements
        self._iterations = timeline.iterations(loop)
        self._places = {
            node: (number, step)
            for number, iteration in enumerate(self._iterations)
            for step, node in iteration.items()
        }
        self.made: list[Node] = []
        self._target = self._placeholder(loop.items[-1], is_active=False)
        self._steps = {self._places[loop.items[-1]][1]: self._target}
        #: Each under the column of its values.
        self._carries: dict[Hashable, _Carry] = {}
        #: The carries that still lack their updated value, each with its column.
        self._open: list[tuple[_Carry, list[Any]]] = []
        #: For a node that a state has as its value after the loop, that state.
        self._ends: dict[Node, Node] = {}

    def finals(self, results: Sequence[Node]) -> dict[Node, Node]:
        """Make the loop, and return what stands for each of these nodes after it."""
        last_iteration = [node for node in results if node in self._iterations[-1].values()]
        updates = [self._step(self._places[node][1]) for node in last_iteration]
        while self._open:
            carry, column = self._open.pop(0)
            carry.updated = self._column(column)
        for node, updated in zip(last_iteration, updates, strict=True):
            if node not in self._ends:  # no iteration reads it from the one before
                self._ends[node] = state = self._placeholder(node, is_active=node.is_active)
                self._carries[node] = _Carry(state, None, updated)
        if not self._ends.keys() >= set(results):
            raise IrregularLoopError(self._loop)

        carries = {i: (c.state, c.initial, c.updated) for i, c in enumerate(self._carries.values())}
        sequence = self._current(self._loop.sequence)
        loop = Node(LOOP, ((self._target,), sequence, carries), {}, None, True, self._loop.site)
        loop.value = LOOP.function(values_in, loop)
        self.made.append(loop)
        numbers = {state: number for number, (state, _, _) in carries.items()}
        return {node: self._final(loop, numbers[self._ends[node]], node) for node in results}

    def _final(self, loop: Node, number: int, old: Node) -> Node:
        """Return the node for a state after the loop, which must equal the unrolled one."""
        new, unrolled = loop.value[number], old.value
        if type(unrolled) is not list:
            new, unrolled = [new], [unrolled]
        if len(new) != len(unrolled) or not all(map(agree, new, unrolled)):
            raise IrregularLoopError(self._loop)  # as when it draws random numbers
        self.made.append(Node(PART, (loop, number), {}, old.value, old.is_active, loop.site))
        self.made[-1].names = old.names
        return self.made[-1]

    def _current(self, nest: Any) -> Any:
        def current(node: Node) -> Node:
            return current(self._replacements[node]) if node in self._replacements else node

        return replaced(nest, Node, current)

    def _placeholder(self, like: Node, *, is_active: bool) -> Node:
        self.made.append(Node(PLACEHOLDER, (), {}, like.value, is_active, names=like.names))
        return self.made[-1]

    def _step(self, step: Hashable) -> Node:
        """Return the body's node for a step that every iteration must have."""
        if step not in self._steps:
            if not all(step in iteration for iteration in self._iterations):
                raise IrregularLoopError(self._loop)
            nodes = [iteration[step] for iteration in self._iterations]
            args, kwargs = self._column([self._current((n.args, n.kwargs)) for n in nodes])
            self._steps[step] = nodes[-1].with_args(args, kwargs)
            self._steps[step].is_active = any(node.is_active for node in nodes)
            self.made.append(self._steps[step])
        return self._steps[step]

    def _column(self, column: Sequence[Any]) -> Any:
        """Return the body's argument, from what each iteration has in its place."""
        first, last = column[0], column[-1]
        if type(last) is Node and last in self._places:
            number, step = self._places[last]
            if number < len(column) - 1:
                return self._state(column)
            if [iteration.get(step) for iteration in self._iterations] == list(column):
                return self._step(step)
        elif all(type(entry) is type(first) for entry in column):
            if type(first) in (tuple, list, dict, slice):
                return self._container(column)
            if all(_are_same(first, entry) for entry in column):
                return first
        raise IrregularLoopError(self._loop)

    def _container(self, column: Sequence[Any]) -> Any:
        first = column[0]
        if type(first) is slice:
            return slice(*self._container([(s.start, s.stop, s.step) for s in column]))
        keys = [list(entry) if type(first) is dict else range(len(entry)) for entry in column]
        if any(other != keys[0] for other in keys):
            raise IrregularLoopError(self._loop)
        items = {key: self._column([entry[key] for entry in column]) for key in keys[0]}
        return items if type(first) is dict else type(first)(items.values())

    def _state(self, column: Sequence[Any]) -> Node:
        initial, last = column[0], column[-1]
        key = tuple(entry if isinstance(entry, Hashable) else repr(entry) for entry in column)
        if key not in self._carries:
            iteration, step = self._places[last]
            end = self._iterations[iteration + 1].get(step)
            if end is None or any(node in self._places for node in found_in(initial, Node)):
                raise IrregularLoopError(self._loop)
            is_active = any(node.is_active for node in found_in([column, end], Node))
            state = self._placeholder(last, is_active=is_active)
            self._carries[key] = carry = _Carry(state, initial)
            self._ends.setdefault(end, state)
            self._open.append((carry, [*column[1:], end]))
        return self._carries[key].state


def _are_same(a: Any, b: Any) -> bool:
    """Compare two arguments of one type. A helper's globals get new nodes at each call."""
    if type(a) is not Node:
        return bool(np.array_equal(a, b))
    are_named = a.operation.form == b.operation.form == "name"
    is_constant = are_named and not a.operation.spelling.startswith(("inputs", "self"))
    return a is b or (is_constant and np.array_equal(a.value, b.value))
