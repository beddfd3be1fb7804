"""Building a loop whose iterations take different branches.

An iteration is split at each *test*: a condition that may differ between iterations. What comes
before the first test is one *block*, which all iterations share. Those with the same outcome share
the block after it, up to their next test, and so on. In::

    for t in range(n):
        y = f(h)
        if t > 0:
            h = g(y)

the first block has f and the test. Of the two inner blocks, one has g, and the other is empty.

An inner block becomes a *branch*: a loop that runs once or not at all. Each variable that it
changes is one of its states. So is each value that it reads from the iteration, which keeps the
steps that depend on that inside the branch.

A step is now missing from some iterations, so its column does not show what goes from one to the
next. The user's variables do: they were noted at the start of each iteration, and at each test.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..nodes import Node, found_in, values_in, variable
from ..operations import PART
from ..trace import Moment, UnrolledLoop
from .building import Builder, Carry, IrregularLoopError
from .graph import UNLESS, WHEN
from .lists import APPEND, items_of
from .timeline import Timeline


class BranchingBody(Builder):
    """Builds one loop from its blocks.

    Args:
        tests: For each iteration, the moments of its tests.

    Attributes:
        moments: For each iteration: its start, its tests, and its end.
        carries: Under the name of each variable that goes from one iteration to the next.
    """

    def __init__(
        self,
        loop: UnrolledLoop,
        timeline: Timeline,
        replacements: Mapping[Node, Node],
        tests: Sequence[Sequence[Moment]],
    ) -> None:
        super().__init__(loop, timeline, replacements)
        self.moments = [[loop.starts[i], *own, loop.starts[i + 1]] for i, own in enumerate(tests)]
        self.carries: dict[str, Carry] = {}

    def finals(self, results: Sequence[Node]) -> dict[Node, Node]:
        """Make the loop, and return what stands for each of these nodes after it."""
        if any(map(self._is_a_plain_state, self.loop.starts[0].variables)):
            raise IrregularLoopError(self.loop)
        block = Block(self, list(range(len(self.iterations))), None)
        ends = {node: self.carry(self._holder_at_the_end(node)) for node in results}
        while missing := [name for name in self.carries if name not in block.ends]:
            block.follow(missing[0])  # which may find that more variables are read
        for name, updated in block.close().items():
            self.carries[name].updated = updated
        return self.close(list(self.carries.values()), ends)

    def _is_a_plain_state(self, name: str) -> bool:
        """Say whether a variable is a counter or a flag, which is not traced, and which changes."""
        values = [start.variables.get(name) for start in self.loop.starts]
        plain = [value for value in values if isinstance(value, int | float | str | None)]
        return len(set(plain)) > 1

    def held(self, moment: Moment, name: str) -> Any:
        """Return what a variable holds at a moment; None if it has no value yet."""
        return self.current(moment.variables.get(name))

    def _holder_at_the_end(self, node: Node) -> str:
        wanted = items_of(node) if node.operation is APPEND else node
        for name in self.loop.starts[-1].variables:
            if _are_identical(self.held(self.loop.starts[-1], name), wanted):
                return name
        raise IrregularLoopError(self.loop)

    def holder(self, numbers: Sequence[int], column: Sequence[Any]) -> str | None:
        """Find a variable that the loop changes, and that starts these iterations with a column."""
        starts = self.loop.starts
        for name in starts[numbers[-1]].variables if type(column[-1]) in (Node, float) else ():
            values = [self.held(start, name) for start in starts]
            is_changed = any(node in self.places for node in found_in(values, Node))
            if is_changed and _are_identical([values[i] for i in numbers], list(column)):
                return name
        return None

    def carry(self, name: str) -> Carry:
        """Return the carry of a variable."""
        if name not in self.carries:
            values = [self.held(start, name) for start in self.loop.starts]
            is_active = any(node.is_active for node in found_in(values, Node))
            sample = values[-1] if values[-2] is None else values[-2]
            self.carries[name] = Carry(self.state(sample, name, is_active=is_active), values[0])
        return self.carries[name]

    def state(self, sample: Any, name: str | None, *, is_active: bool) -> Node:
        """Make a state with the value of one iteration, and the name of a variable."""
        value = np.float64(sample) if type(sample) is float else values_in(sample)
        state = self.placeholder(variable("", value), is_active=is_active)
        state.names = {self.loop.site.code: name} if name else {}
        return state


class Block:
    """The steps that some iterations share, from one test to the next.

    Args:
        numbers: Those iterations.
        outer: The block that ends with the test before this one.

    Attributes:
        ends: What each variable that is followed holds at the end of this block.
    """

    def __init__(self, body: BranchingBody, numbers: list[int], outer: Block | None) -> None:
        self._body, self._numbers, self._outer = body, numbers, outer
        self._depth: int = outer._depth + 1 if outer else 0
        self._steps: dict[Hashable, Node] = {}
        if outer is None:
            self._steps[body.places[body.loop.items[-1]][1]] = body.target
        #: For each node of the outer block that this one reads, the state that stands for it.
        self._inputs: dict[Node, Node] = {}
        self.ends: dict[str, Any] = {}
        self._test, self._inner = self._split()

    def _split(self) -> tuple[Node | None, dict[bool, Block]]:
        """Return the test that ends this block, with the block for each outcome that has one."""
        tests = [self._body.moments[i][self._depth + 1].condition for i in self._numbers]
        if not any(tests):
            return None, {}
        if len({test and test.site for test in tests}) > 1:
            raise IrregularLoopError(self._body.loop)
        conditions = list(filter(None, tests))
        inner = {}
        for outcome in (True, False):
            pairs = zip(self._numbers, conditions, strict=True)
            if numbers := [i for i, condition in pairs if condition.outcome == outcome]:
                inner[outcome] = Block(self._body, numbers, self)
            elif not ((site := conditions[0].site) and site.leaves(self._body.loop.site, outcome)):
                raise IrregularLoopError(self._body.loop)  # what that branch does is unknown
        nodes = [self._body.current(condition.node) for condition in conditions]
        return self._argument(self._numbers, nodes), inner

    # Steps

    def _argument(self, numbers: Sequence[int], column: Sequence[Any]) -> Any:
        """Return this block's argument, from what each of some iterations has in its place."""
        body, last = self._body, column[-1]
        number, step = body.places.get(last, (-1, None)) if type(last) is Node else (-1, None)
        is_own = number == numbers[-1]
        if is_own and [body.iterations[i].get(step) for i in numbers] != list(column):
            raise IrregularLoopError(body.loop)
        name = None if is_own else body.holder(numbers, column)
        if not (is_own or name):
            if type(last) is Node and body.timeline.position(last) in body.timeline.span(body.loop):
                raise IrregularLoopError(body.loop)
            return body.unchanging(column, partial(self._argument, numbers))

        start = body.moments[numbers[-1]][self._depth].position
        if self._outer and not (is_own and body.timeline.position(last) >= start):
            return self._input(self._outer._argument(numbers, column), last)
        return body.carry(name).state if name else self._step(step)

    def _step(self, step: Hashable) -> Node:
        if step not in self._steps:
            iterations = [self._body.iterations[i] for i in self._numbers]
            if not all(step in iteration for iteration in iterations):
                raise IrregularLoopError(self._body.loop)
            nodes = [iteration[step] for iteration in iterations]
            self._steps[step] = self._body.step(nodes, partial(self._argument, self._numbers))
        return self._steps[step]

    def _input(self, outer: Node, sample: Any) -> Node:
        """Return the state through which this block reads a node of the outer one."""
        if outer not in self._inputs:
            self._inputs[outer] = self._body.state(sample, None, is_active=outer.is_active)
            self._inputs[outer].names = outer.names
        return self._inputs[outer]

    # Variables

    def _held(self, name: str, depth: int) -> list[Any]:
        return [self._body.held(self._body.moments[i][depth], name) for i in self._numbers]

    def follow(self, name: str) -> None:
        """Find what a variable holds at the end of this block, and of those inside it."""
        before, after = self._held(name, self._depth), self._held(name, self._depth + 1)
        if _are_identical(before, after):
            self.ends[name] = None
        elif type(after[-1]) is list:
            self.ends[name] = self._appended(name, before, after)
        else:
            self.ends[name] = self._argument(self._numbers, after)
            if type(self.ends[name]) is not Node:
                raise IrregularLoopError(self._body.loop)
        for block in self._inner.values():
            block.follow(name)

    def _at_start(self, name: str) -> Node:
        if self._outer is None:
            return self._body.carry(name).state
        outer = self._outer._at_end(name)
        sample = self._held(name, self._depth)[-1]
        return self._input(outer, outer if sample is None else sample)

    def _at_end(self, name: str) -> Node:
        return self.ends[name] or self._at_start(name)

    def _appended(self, name: str, before: Sequence[Any], after: Sequence[Any]) -> Node:
        pairs = list(zip(before, after, strict=True))
        if not all(type(a) is type(b) and _are_identical(a, b[: len(a)]) for a, b in pairs):
            raise IrregularLoopError(self._body.loop)
        chain = self._at_start(name)
        for item in self._argument(self._numbers, [b[len(a) :] for a, b in pairs]):
            value = [*chain.value, values_in(item)]
            chain = self._body.add(Node(APPEND, (chain, item), {}, value, chain.is_active))
            chain.names = self._body.carry(name).state.names
        return chain

    def _changes(self, name: str) -> bool:
        return bool(self.ends[name]) or any(b._changes(name) for b in self._inner.values())

    # Branches

    def close(self) -> dict[str, Node]:
        """Make the branches, and return what each variable that changes holds after them."""
        names = [name for name in self.ends if self._outer is None or self._changes(name)]
        values = {name: self._at_end(name) for name in names}
        at_test = dict(values)
        for outcome, block in self._inner.items():
            if updated := block.close():
                values |= self._branch(outcome, block, updated, at_test, values)
        return values

    def _branch(
        self,
        outcome: bool,
        block: Block,
        updated: Mapping[str, Node],
        at_test: Mapping[str, Node],
        values: Mapping[str, Node],
    ) -> dict[str, Node]:
        """Make one branch. Where it runs, the one before has left ``values`` as they were."""
        body, inputs = self._body, dict(block._inputs)
        carries = []
        for name, node in updated.items():
            is_active = body.carry(name).state.is_active
            state = inputs.pop(at_test[name], None) or body.state(node, name, is_active=is_active)
            state.is_active = is_active
            carries.append(Carry(state, values[name], node))
        carries += [Carry(state, outer, state) for outer, state in inputs.items()]

        assert self._test is not None
        test = WHEN if outcome else UNLESS
        once = body.add(Node(test, (self._test,), {}, test.function(self._test.value), False))
        loop = body.node(body.state(0, None, is_active=False), once, carries)
        finals = {}
        for number, name in enumerate(updated):
            state = body.carry(name).state
            final = Node(PART, (loop, number), {}, loop.value[number], state.is_active, loop.site)
            final.names, finals[name] = state.names, body.add(final)
        return finals


def _are_identical(a: Any, b: Any) -> bool:
    if type(a) is list and type(b) is list:
        return len(a) == len(b) and all(map(_are_identical, a, b))
    return a is b
