"""Building a loop whose iterations all take the same steps.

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
from typing import Any

from ..nodes import Node, found_in
from ..trace import UnrolledLoop
from .building import Builder, Carry, IrregularLoopError
from .timeline import Timeline


class Body(Builder):
    """Builds one loop from its columns."""

    def __init__(
        self, loop: UnrolledLoop, timeline: Timeline, replacements: Mapping[Node, Node]
    ) -> None:
        super().__init__(loop, timeline, replacements)
        self._steps = {self.places[loop.items[-1]][1]: self.target}
        #: Each under the column of its values.
        self._carries: dict[Hashable, Carry] = {}
        #: The carries that still lack their updated value, each with its column.
        self._open: list[tuple[Carry, list[Any]]] = []
        #: For a node that a state has as its value after the loop, the carry of that state.
        self._ends: dict[Node, Carry] = {}

    def finals(self, results: Sequence[Node]) -> dict[Node, Node]:
        """Make the loop, and return what stands for each of these nodes after it."""
        last_iteration = [node for node in results if node in self.iterations[-1].values()]
        updates = [self._step(self.places[node][1]) for node in last_iteration]
        while self._open:
            carry, column = self._open.pop(0)
            carry.updated = self._column(column)
        for node, updated in zip(last_iteration, updates, strict=True):
            if node not in self._ends:  # no iteration reads it from the one before
                state = self.placeholder(node, is_active=node.is_active)
                self._ends[node] = self._carries[node] = Carry(state, None, updated)
        if not self._ends.keys() >= set(results):
            raise IrregularLoopError(self.loop)
        return self.close(list(self._carries.values()), {n: self._ends[n] for n in results})

    def _step(self, step: Hashable) -> Node:
        """Return the body's node for a step that every iteration must have."""
        if step not in self._steps:
            if not all(step in iteration for iteration in self.iterations):
                raise IrregularLoopError(self.loop)
            nodes = [iteration[step] for iteration in self.iterations]
            self._steps[step] = self.step(nodes, self._column)
        return self._steps[step]

    def _column(self, column: Sequence[Any]) -> Any:
        """Return the body's argument, from what each iteration has in its place."""
        last = column[-1]
        if not (type(last) is Node and last in self.places):
            return self.unchanging(column, self._column)
        number, step = self.places[last]
        if number < len(column) - 1:
            return self._state(column)
        if [iteration.get(step) for iteration in self.iterations] != list(column):
            raise IrregularLoopError(self.loop)
        return self._step(step)

    def _state(self, column: Sequence[Any]) -> Node:
        initial, last = column[0], column[-1]
        key = tuple(entry if isinstance(entry, Hashable) else repr(entry) for entry in column)
        if key not in self._carries:
            iteration, step = self.places[last]
            end = self.iterations[iteration + 1].get(step)
            if end is None or any(node in self.places for node in found_in(initial, Node)):
                raise IrregularLoopError(self.loop)
            is_active = any(node.is_active for node in found_in([column, end], Node))
            state = self.placeholder(last, is_active=is_active)
            self._carries[key] = carry = Carry(state, initial)
            self._ends.setdefault(end, carry)
            self._open.append((carry, [*column[1:], end]))
        return self._carries[key].state
