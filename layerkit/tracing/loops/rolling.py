"""Rolling the iterations of a loop up into one body.

Each iteration runs the same steps, on other arguments. Write down one argument of one step for
every iteration, and that *column* is one of three things:

- the same value throughout, which is then outside the loop;
- each iteration's own result of some step, which is then in the body;
- a value from before the loop, and then results of earlier iterations. That is a state. Its first
  entry is the initial value, and the column moved up by one iteration is the updated one.

In ``h = x[0]; for t in range(1, n): h = tanh(h) + x[t]``, the argument of tanh has the column
(x[0], h₁, h₂), a state. Moved up, that is (h₁, h₂, h₃): the results of the addition. A value from
two iterations ago gives a state that is updated with another state.

Rolling starts from what is used after the loop, and an inner loop is rolled before an outer one. If
any column is none of the three, as when some iterations take a branch, the trace stays unrolled.
The rolled one is only a conjecture from a few iterations: like any trace, it must hold at the
probes.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..calls import agree
from ..nodes import Node, ancestors, found_in, rebuilt, replaced, values_in
from ..operations import PART
from ..sites import Site
from ..trace import Trace, UnrolledLoop
from .graph import LOOP, PLACEHOLDER, Carries
from .lists import with_chains
from .timeline import Timeline


class IrregularLoopError(Exception):
    """The iterations of a loop do not all do the same."""

    site: Site | None = None


def rolled(
    trace: Trace, outputs: Sequence[Node], stored: Mapping[str, Any]
) -> tuple[Sequence[Node], Mapping[str, Any]]:
    """Roll up the loops of a trace, and return its outputs and what it has stored on ``self``.

    Raises:
        IrregularLoopError: Then the trace is left as it was.
    """
    timeline, replacements = Timeline(trace), dict[Node, Node]()
    decisions = [c.node for c in trace.conditions] + [node for node, _ in trace.pinned]
    last_uses = _last_uses([*outputs, *decisions], timeline, replacements)
    last_uses.update(dict.fromkeys(outputs, len(trace.nodes)))
    last_uses.update({new: last_uses[old] for old, new in replacements.items()})

    gone: set[Node] = set()
    for loop in trace.loops:
        span, iterations = timeline.span(loop), timeline.iterations(loop)
        nodes = [node for iteration in iterations for node in iteration.values()]
        results = [node for node in nodes if last_uses[node] >= span.stop]
        if len(iterations) < 2 or not results:
            continue
        gone |= {loop.length, *_index_arithmetic(loop, nodes)}
        body = _Body(loop, timeline, replacements)
        try:
            _require_no_decision([node for node in decisions if node not in gone], loop, timeline)
            finals = body.finals(results)
        except IrregularLoopError as error:
            error.site = loop.site
            raise
        for old, final in finals.items():
            replacements[old], last_uses[final] = final, last_uses[old]
        timeline.clear(loop)
        for node in body.made:
            timeline.add(node, span.stop)
    return _rebuilt(trace, outputs, stored, replacements, gone) if gone else (outputs, stored)


def _last_uses(
    roots: Sequence[Node], timeline: Timeline, replacements: dict[Node, Node]
) -> dict[Node, int]:
    """Put chains in the place of lists, and return the last position at which each node is read."""
    for node in ancestors(roots):
        if (chained := with_chains(node, timeline)) is not None:
            timeline.replace(node, chained)
            replacements[node] = chained
    last_uses: dict[Node, int] = defaultdict(lambda: -1)
    for node in ancestors(roots, lambda node: _parents(node, replacements)):
        for parent in _parents(node, replacements):
            last_uses[parent] = max(last_uses[parent], timeline.position(node))
    return last_uses


def _parents(node: Node, replacements: Mapping[Node, Node]) -> list[Node]:
    return [replacements[node]] if node in replacements else node.parents()


def _index_arithmetic(loop: UnrolledLoop, nodes: Sequence[Node]) -> set[Node]:
    """Find the ``t - 1`` of ``states[t - 1]``. Python takes it for a list, and columns show why."""
    found = set(loop.items) if type(loop.sequence.value) is range else set()
    for node in nodes:
        if node.operation.name in ("add", "subtract") and set(node.parents()) <= found:
            found.add(node)
    return found


def _require_no_decision(decisions: Sequence[Node], loop: UnrolledLoop, timeline: Timeline) -> None:
    """Raise if a branch, or a plain value that Python has taken, may differ between iterations."""
    span = timeline.span(loop)
    starts = [timeline.position(item) for item in loop.items]
    for decision in decisions:
        if timeline.position(decision) in span:
            start = max(start for start in starts if start <= timeline.position(decision))
            if any(span.start <= timeline.position(n) <= start for n in ancestors(decision)):
                raise IrregularLoopError


class _Body:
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
        #: By the column of its values: the state, its initial value and its updated one.
        self._carries: dict[Hashable, list[Any]] = {}
        #: The carries that still lack their updated value, each with its column.
        self._open: list[tuple[list[Any], list[Any]]] = []
        #: For a node that a state has as its value after the loop, that state.
        self._ends: dict[Node, Node] = {}

    def finals(self, results: Sequence[Node]) -> dict[Node, Node]:
        """Make the loop, and return what stands for each of these nodes after it."""
        last_iteration = [node for node in results if node in self._iterations[-1].values()]
        updates = [self._step(self._places[node][1]) for node in last_iteration]
        while self._open:
            carry, column = self._open.pop(0)
            carry.append(self._column(column))
        for node, updated in zip(last_iteration, updates, strict=True):
            if node not in self._ends:  # no iteration reads it from the one before
                self._ends[node] = state = self._placeholder(node, is_active=node.is_active)
                self._carries[node] = [state, None, updated]
        if not self._ends.keys() >= set(results):
            raise IrregularLoopError

        carries: Carries = dict(enumerate(map(tuple, self._carries.values())))
        sequence = self._current(self._loop.sequence)
        loop = Node(LOOP, ((self._target,), sequence, carries), {}, None, True, self._loop.site)
        loop.value = LOOP.function(values_in, loop)
        self.made.append(loop)
        numbers = {state: number for number, (state, _, _) in carries.items()}
        return {node: self._final(loop, numbers[self._ends[node]], node) for node in results}

    def _final(self, loop: Node, number: int, old: Node) -> Node:
        new, unrolled = ([v] if type(v) is not list else v for v in (loop.value[number], old.value))
        if len(new) != len(unrolled) or not all(map(agree, new, unrolled)):
            raise IrregularLoopError  # as when it draws random numbers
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
                raise IrregularLoopError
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
            iteration, step = self._places[last]
            if iteration < len(column) - 1:
                return self._state(column)
            if [iteration.get(step) for iteration in self._iterations] == list(column):
                return self._step(step)
        elif all(type(entry) is type(first) for entry in column):
            if type(first) in (tuple, list, dict, slice):
                return self._container(column)
            if all(_are_same(first, entry) for entry in column):
                return first
        raise IrregularLoopError

    def _container(self, column: Sequence[Any]) -> Any:
        first = column[0]
        if type(first) is slice:
            return slice(*self._container([(s.start, s.stop, s.step) for s in column]))
        keys = [list(entry) if type(first) is dict else range(len(entry)) for entry in column]
        if any(other != keys[0] for other in keys):
            raise IrregularLoopError
        items = {key: self._column([entry[key] for entry in column]) for key in keys[0]}
        return items if type(first) is dict else type(first)(items.values())

    def _state(self, column: Sequence[Any]) -> Node:
        initial, last = column[0], column[-1]
        key = tuple(entry if isinstance(entry, Hashable) else repr(entry) for entry in column)
        if key not in self._carries:
            iteration, step = self._places[last]
            end = self._iterations[iteration + 1].get(step)
            if end is None or any(node in self._places for node in found_in(initial, Node)):
                raise IrregularLoopError
            is_active = any(node.is_active for node in found_in([column, end], Node))
            state = self._placeholder(last, is_active=is_active)
            self._carries[key] = carry = [state, initial]
            self._ends.setdefault(end, state)
            self._open.append((carry, [*column[1:], end]))
        return cast(Node, self._carries[key][0])


def _are_same(a: Any, b: Any) -> bool:
    """Compare two arguments of one type. A helper's globals get new nodes at each call."""
    if type(a) is not Node:
        return bool(np.array_equal(a, b))
    are_named = a.operation.form == b.operation.form == "name"
    is_constant = are_named and not a.operation.spelling.startswith(("inputs", "self"))
    return a is b or (is_constant and np.array_equal(a.value, b.value))


def _rebuilt(
    trace: Trace,
    outputs: Sequence[Node],
    stored: Mapping[str, Any],
    replacements: Mapping[Node, Node],
    gone: set[Node],
) -> tuple[Sequence[Node], Mapping[str, Any]]:
    """Make the trace anew with its loops. What reads single iterations is dead, or merely saved."""
    of_single_iterations = {
        item for loop in trace.loops if loop.length in gone for item in loop.items
    }
    new = rebuilt([*trace.nodes, *outputs], replacements)
    for node in sorted(set(new.values()), key=lambda node: node.serial):
        if of_single_iterations.intersection(node.parents()):
            of_single_iterations.add(node)
        if node.operation is LOOP:
            targets, _, carries = node.args
            for placeholder in (*targets, *(state for state, _, _ in carries.values())):
                placeholder.source = node

    def renewed(nest: Any) -> Any:
        return replaced(nest, Node, lambda node: new.get(node, node))

    trace.conditions = [c._replace(node=renewed(c.node)) for c in trace.conditions]
    trace.pinned = [(renewed(node), site) for node, site in trace.pinned if node not in gone]
    kept = ancestors([node for node in renewed(trace.nodes) if node not in of_single_iterations])
    trace.nodes = [node for node in kept if node.operation.form != "name"]
    stored = {
        name: nest
        for name, nest in renewed(dict(stored)).items()
        if type(nest) is not list and of_single_iterations.isdisjoint(found_in(nest, Node))
    }
    return renewed(list(outputs)), stored
