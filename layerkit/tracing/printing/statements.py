"""The statements of one path through backward, or of one loop's body.

A node gets a variable if the user has named it, if it is used twice, or if its line would be too
long. Any other is written where it is used.
"""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..draws import ADVANCED, is_a_draw
from ..loops.graph import (
    UNLESS,
    WHEN,
    Carries,
    invariants,
    is_branch,
    is_loop,
    is_passed_in,
    outer_parents,
)
from ..loops.lists import APPEND
from ..nodes import Node, ancestors
from ..operations import PART, PLAIN, method
from ..sequences import ITEM
from .expressions import Expressions
from .names import TERM, plain_name
from .reads import value_parents
from .tapes import unreversed
from .variables import Variables, is_setting
from .writes import is_new, views_of, written_states

#: The room for a name and its expression, in characters.
_WIDTH = 73


def _parts_among(nodes: Sequence[Node], uses: Mapping[Node, int]) -> list[Node]:
    """List those that are assigned by unpacking, also forward's own ``n, c = x.shape[:2]``."""
    items = Counter(node.args[0] for node in nodes if node.operation is ITEM and node.label)
    unpacked = {whole for whole, count in items.items() if 1 < count == uses[whole]}
    return [
        node
        for node in nodes
        if node.operation is PART or (node.operation is ITEM and node.args[0] in unpacked)
    ]


class Statements:
    """Writes the lines that give some variables their values.

    Args:
        results: The node for each of those variables, or None.
        variables: The nodes that have a variable already.
        taken: The names that are not free.
        uses_xp: Whether NumPy is to be called ``xp``.
        writable: Those of ``variables`` that may be written into.

    Attributes:
        lines: The result.
    """

    def __init__(
        self,
        results: Mapping[str, Node | None],
        variables: Mapping[Node, str],
        taken: Iterable[str],
        *,
        uses_xp: bool,
        writable: Collection[Node] = (),
    ) -> None:
        self._variables = Variables(variables, results, taken)
        self._given, self._writable, self._uses_xp = variables, writable, uses_xp
        self._results, self._result_names = self._variables.results, set(results)
        self._write = Expressions(self._variables, uses_xp=uses_xp)
        self._nodes = nodes = self._variables.needed(self._results)
        parents = [p for node in nodes if node not in variables for p in outer_parents(node)]
        repeated = [p for node in nodes if is_loop(node) for p in invariants(node)]
        self._uses = Counter([*parents, *repeated, *self._results])
        self._parts = _parts_among(nodes, self._uses)
        self.lines: list[str] = []
        #: The sequence of the last loop, and how many statements there were with it.
        self._last_loop: tuple[Node, int] | None = None

        self._plan_updates()
        self._assign_all()
        self._rename({name: n for name, n in results.items() if self._write.text(n) != name})

    def _assign_all(self) -> None:
        """A result that nothing else reads comes last, in the order of the results."""
        last = [n for n in self._results if self._uses[n] == 1 and not n.operation.is_update]
        for node in self._nodes:
            if node not in self._variables and node not in last and self._needs_variable(node):
                self._assign(node)
        while last := [node for node in last if node not in self._variables]:
            self._assign(next(filter(self._variables.gets_its_name, last), last[0]))

    def _rename(self, results: Mapping[str, Node | None]) -> None:
        values = [self._write.text(node) for node in results.values()]
        if results.keys() & set(values):
            self.lines.append(f"{', '.join(results)} = {', '.join(values)}")
        else:
            self.lines += [f"{name} = {value}" for name, value in zip(results, values, strict=True)]

    def _plan_updates(self) -> None:
        """Give the start of a chain of writes the name that its end is to have."""
        for node in reversed(self._nodes):
            if not (node.operation.is_update and self._is_writable(target := node.args[0])):
                continue
            if self._uses[target] == 1 or target.operation is PART:
                target.label = target.label if node.label in (None, TERM) else node.label
                if node in self._variables.wanted:
                    self._variables.wanted[target] = self._variables.wanted[node]

    def _is_writable(self, target: object) -> bool:
        if type(target) is not Node:
            return False
        return target in self._writable or (is_new(target) and target not in self._given)

    def _may_overwrite(self, target: Any, write: Node) -> bool:
        """Say whether a node may write into an array. In a loop, first write all that reads it."""
        if not self._is_writable(target):
            return False
        if self._uses[target] == 1:
            return True
        views = views_of(target, self._nodes)
        later = self._variables.needed(self._results, done=[write])
        readers = [node for node in later if views.intersection(value_parents(node))]
        readers = [node for node in readers if node not in (write, *views, *self._variables)]
        if self._is_needed_later(views, write, readers) or (readers and not target.unbound):
            return False
        for node in self._variables.needed(readers):
            if node not in self._variables and (node in readers or self._needs_variable(node)):
                self._assign(node)
        return True

    def _is_needed_later(self, views: set[Node], write: Node, readers: list[Node]) -> bool:
        """Say whether an array's old elements are needed during a write, or after it."""
        if views.intersection(self._results) or write in self._variables.needed(readers):
            return True
        if is_loop(write) and sum(node in views for node in outer_parents(write)) > 1:
            return True  # the loop reads the array too
        holders = [node for node in self._nodes if is_loop(node) or node.operation is APPEND]
        return any(views.intersection(outer_parents(n)) for n in holders if n is not write)

    def _needs_variable(self, node: Node) -> bool:
        if node in self._variables.wanted or node.operation.is_update or is_loop(node):
            return True
        if is_a_draw(node):  # so that the draws keep their order
            return True
        if node.operation is ADVANCED:
            return False
        if node.label and "?" not in node.label and not is_setting(node):
            return True
        if any(part.args[0] is node for part in self._parts):
            return True
        return self._uses[node] > 1 and not self._variables.is_free(node)

    def _assign(self, node: Node) -> None:
        if node.operation.is_update:
            self._update(node)
            return
        if is_loop(node):
            self._loop(node)
            return
        expression = self._narrowed(node)
        parts = {part.args[1]: part for part in self._parts if part.args[0] is node}
        if parts and self._uses[node] == len(parts):
            names = [
                self._variables.name(parts[i]) if i in parts else "_"
                for i in range(len(node.value))
            ]
            self.lines.append(f"{', '.join(names)}{',' * (len(names) == 1)} = {expression}")
        elif (name := self._variables.name(node)) != expression:
            self.lines.append(f"{name} = {expression}")

    def _narrowed(self, node: Node, first: str | None = None) -> str:
        """Write a node, after giving variables to the longest parts of a long line."""
        room = _WIDTH - len(self._variables.wanted.get(node) or node.label or plain_name(node))
        while len(expression := self._write.definition(node, first)) > room:
            inner = [n for n in ancestors(node, self._unnamed_parents) if n is not node]
            inner = [n for n in inner if not self._variables.is_free(n)]
            widths = {n: len(self._write.definition(n)) for n in inner}
            fitting = [n for n in inner if _WIDTH // 5 < widths[n] <= _WIDTH - 12]
            if not fitting:
                break
            self._assign(max(fitting, key=widths.__getitem__))
        return expression

    def _unnamed_parents(self, node: Node) -> list[Node]:
        return [parent for parent in node.parents() if parent not in self._variables]

    def _update(self, node: Node) -> None:
        target = node.args[0]
        if type(target) is list:
            name = self._variables.name(node, node.args)
            self.lines.append(f"{name} = {self._write.text(target)}")
        elif self._may_overwrite(target, node):
            if target not in self._variables:
                self._assign(target)
            name = self._variables[target]
        else:
            copy = self._copy(target)
            name = self._variables.name(node, node.args[1:], node.kwargs)
            del self._variables[node]
            self.lines.append(f"{name} = {copy}")
        # A part of the line must not get the name of what it writes to.
        self._variables.taken.add(name)
        self.lines.append(self._narrowed(node, name))
        self._variables[node] = name

    def _copy(self, array: Node) -> str:
        return self._write.definition(Node(method("copy"), (array,), {}, None, False))

    def _loop(self, loop: Node) -> None:
        """Write ``state = initial`` for each state, and then the ``for`` statement."""
        _, sequence, carries = loop.args
        variables, written = self._variables, written_states(loop)
        read = [sequence, *invariants(loop)]
        for state, initial, _ in carries.values():
            if is_passed_in(state, loop):
                if initial not in variables and not variables.is_free(initial):
                    self._assign(initial)
                variables[state] = self._write.operand(initial)
                read.append(initial)
        carries = {i: carry for i, carry in carries.items() if carry[0] not in variables}
        self._start_states(loop, carries, written, read)
        results = {variables[state]: updated for state, _, updated in carries.values()}
        read += [state for state, _, _ in carries.values()]

        taken = variables.taken | (variables.in_use(read) - results.keys())
        header = self._if(sequence) if is_branch(loop) else self._for(loop, read, results)
        body = Statements(results, variables, taken, uses_xp=self._uses_xp, writable=written)
        lines = textwrap.indent("\n".join(body.lines), "    ")
        if header == "else":
            header = f"{self.lines.pop()}\nelse"
        self.lines.append(f"{header}:\n{lines}")
        self._last_loop = sequence, len(self.lines)

    def _for(self, loop: Node, read: list[Node], results: Mapping[str, Node]) -> str:
        targets, sequence, _ = loop.args
        is_reversed, items = unreversed(sequence)
        source = f"reversed({self._write.text(items)})" if is_reversed else self._write.text(items)
        names = [self._variables.name(target, read, targets) for target in targets]
        used = ancestors(results)
        names = [n if target in used else "_" for n, target in zip(names, targets, strict=True)]
        return f"for {', '.join(names)} in {source}"

    def _if(self, test: Node) -> str:
        """Write the first line of a branch, which may follow the one for the other outcome."""
        last, line = self._last_loop or (test, -1)
        is_opposite = last.args == test.args and {last.operation, test.operation} == {WHEN, UNLESS}
        is_second = is_opposite and line == len(self.lines) and "\nelse:" not in self.lines[-1]
        if is_second:
            return "else"
        (condition,) = test.args
        is_an_equality = condition.operation is PLAIN["eq"] and condition not in self._variables
        if test.operation is UNLESS and is_an_equality:
            test = Node(PLAIN["ne"], condition.args, {}, None, False)
        return f"if {self._write.text(test)}"

    def _may_be_rebound(self, node: Any) -> bool:
        """Say whether a node has a variable that no later iteration needs as it is."""
        if type(node) is not Node or node not in self._variables:
            return False
        return node not in self._given or self._given[node] in self._result_names

    def _start_states(
        self, loop: Node, carries: Carries, written: Collection[Node], read: list[Node]
    ) -> None:
        """Give each state a variable, which also holds its value after the loop."""
        variables = self._variables
        starts = {}
        for state, initial, _ in carries.values():
            is_shared = state in written and type(initial) is Node
            is_shared = is_shared and not self._may_overwrite(initial, loop)
            starts[state] = self._copy(initial) if is_shared else self._write.text(initial)

        variables[loop] = ""
        finals = {part.args[1]: part for part in self._parts if part.args[0] is loop}
        # A state's initial value is needed until the state has a variable, and then that is.
        needed = {state: initial for state, initial, _ in carries.values()}
        for number, (state, initial, _) in carries.items():
            final = finals.get(number, state)
            if state not in written and not loop.unbound:  # all branches then share one loop
                variables.wanted.pop(final, None)
            if is_branch(loop) and self._may_be_rebound(initial) and starts[state].isidentifier():
                variables.wanted[final] = starts[state]
            is_named_so = starts[state] == (state.label or plain_name(state)).replace("?", "")
            if is_named_so and not (loop.unbound and initial in self._given):  # or it is read again
                variables.wanted.setdefault(final, starts[state])
            needed[state] = None
            name = variables.name(final, read, needed, label=state.label)
            variables[state], needed[state] = name, state
            if initial is not None and starts[state] != name:
                self.lines.append(f"{name} = {starts[state]}")
