"""Making plain ``for`` loops of the reverse ones.

The body of a reverse loop reads values from forward's iterations. So backward first runs forward's
loop again, and appends just those values to a list, the *tape*::

    for t in range(n):
        y = np.tanh(h)
        tape.append((t, y))
        h = y + x[t]
    for t, y in reversed(tape):
        gx[t] += gh
        gh = gh * (1 - y**2)

A loop that is linear in its states needs no tape, and is just run from the other end.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..loops.graph import GRADIENT, LOOP, PLACEHOLDER, REVERSE_LOOP, invariants, is_inside, is_loop
from ..loops.lists import APPEND
from ..nodes import Node, ancestors, found_in, rebuilt, replaced
from ..operations import GETITEM, PART, method
from .names import plain_name
from .reads import ATTRIBUTES
from .writes import views_of

_BACKWARDS = slice(None, None, -1)
_ADDITIONS = ("add", "subtract")


def with_tapes(roots: Any) -> Any:
    """Return the same values, from loops that can be printed."""
    while constant := _constant_state(roots):
        roots = _without_state(roots, *constant)
    roots = _without_unused_states(roots)
    roots = _with(roots, _sums_in_place(roots))
    while reverse := next((n for n in ancestors(roots) if n.operation is REVERSE_LOOP), None):
        roots = _taped(roots, reverse)
    return _without_unused_states(roots)


def forwards(sequence: Node) -> tuple[bool, Node]:
    """Say whether a sequence is another one reversed, and return that one or else itself."""
    is_reversed = False
    while sequence.operation is GETITEM and sequence.args[1] == _BACKWARDS:
        is_reversed, sequence = not is_reversed, sequence.args[0]
    return is_reversed, sequence


def _with(nest: Any, replacements: Mapping[Node, Node]) -> Any:
    return replaced(nest, Node, rebuilt(nest, replacements).__getitem__)


def _finals(roots: Any, loop: Node) -> list[Node]:
    return [n for n in ancestors(roots) if n.operation is PART and n.args[0] is loop]


def _constant_state(roots: Any) -> tuple[Node, int] | None:
    """Find a state that no iteration changes, as the gradient of a running sum is."""
    for loop in filter(is_loop, ancestors(roots)):
        for number, (state, _, updated) in loop.args[2].items():
            if updated is state:
                return loop, number
    return None


def _without_state(roots: Any, loop: Node, number: int) -> Any:
    targets, sequence, carries = loop.args
    state, initial, _ = carries[number]
    others = {other: carry for other, carry in carries.items() if other != number}
    replacements = {final: initial for final in _finals(roots, loop) if final.args[1] == number}
    replacements[loop] = loop.with_args((targets, sequence, others))
    return _with(roots, replacements | {state: initial})


def _without_unused_states(roots: Any) -> Any:
    loops = list(filter(is_loop, ancestors(roots)))
    carries = [carry for loop in loops for carry in loop.args[2].values()]

    def needs(node: Node) -> list[Node]:
        if is_loop(node):
            return [node.args[1]]
        if node.operation is PART and is_loop(loop := node.args[0]):
            return [loop, loop.args[2][node.args[1]][0]]
        return [*node.parents(), *found_in([c for c in carries if c[0] is node], Node)]

    used = set(ancestors(roots, needs))
    replacements = {}
    for loop in loops:
        targets, sequence, old = loop.args
        kept = {number: carry for number, carry in old.items() if carry[0] in used}
        replacements[loop] = loop.with_args((targets, sequence, kept))
    return _with(roots, replacements)


def _sums_in_place(roots: Any) -> dict[Node, Node]:
    """Return ``total += term`` for each ``total + term`` of a gradient that a loop adds up."""
    nodes, totals, replacements = ancestors(roots), set[Node](), {}
    for loop in filter(is_loop, nodes):
        states = [state for state, _, _ in loop.args[2].values() if state.operation is GRADIENT]
        totals |= {s for s in states if s.source.unbound.isdisjoint(loop.args[0])}
    for node in nodes:
        if totals.intersection(found_in(node.args[:1], Node)) and node.operation.name in _ADDITIONS:
            operation = node.operation._replace(
                spelling=f"{node.operation.spelling}=", is_update=True
            )
            replacements[node] = replace(node, operation=operation)
            totals.add(node)
    return replacements


def _taped(roots: Any, reverse: Node) -> Any:
    _, forward, carries = reverse.args
    (target,), sequence, forward_carries = forward.args
    updates = [updated for _, _, updated in carries.values()]
    saved, replacements = _saved(updates, forward), dict[Node, Node]()
    if saved:
        if target in _read(updates, saved.__contains__):
            saved.insert(0, target)
        entry = tuple(_kept_as_it_is(node, forward, replacements) for node in saved)
        tape = Node(PLACEHOLDER, (), {}, [], is_active=False, label="tape")
        longer = Node(APPEND, (tape, entry if entry[1:] else entry[0]), {}, [], is_active=False)
        number = len(forward.value)
        with_tape = {**forward_carries, number: (tape, [], longer)}
        replacements[forward] = forward.with_args(((target,), sequence, with_tape))
        sequence = Node(PART, (forward, number), {}, [], is_active=False, label="tape")

    targets = {node: _placeholder(node) for node in saved or [target]}
    backwards = Node(GETITEM, (sequence, _BACKWARDS), {}, sequence.value[::-1], is_active=False)
    new = rebuilt(updates, targets, kept=invariants(reverse))
    carries = {
        i: (state, initial, new[updated]) for i, (state, initial, updated) in carries.items()
    }
    args = (tuple(targets.values()), backwards, carries)
    return _with(roots, replacements | {reverse: Node(LOOP, args, {}, reverse.value, True)})


def _saved(updates: list[Any], forward: Node) -> list[Node]:
    """List what a reverse body reads of forward's, and cannot compute from the target alone."""
    (target,), _, carries = forward.args
    states = {state for state, _, _ in carries.values()}

    def is_saved(node: Node) -> bool:
        if node.unbound.isdisjoint(states) or node.unbound - {target, *states, *forward.unbound}:
            return False
        is_of_forward = node.site is not None or node.operation in (PLACEHOLDER, PART)
        is_of_a_shape = node.operation.name in ATTRIBUTES
        return (is_of_forward or is_of_a_shape) and not is_loop(node)

    saved = list(filter(is_saved, _read(updates, is_saved)))
    return [n for n in saved if not (n.operation.name in ATTRIBUTES and n.args[0] in saved)]


def _read(updates: list[Any], is_saved: Callable[[Node], bool]) -> list[Node]:
    """List the nodes of a reverse body, down to those that are saved."""
    return ancestors(updates, lambda n: n.parents() if n.unbound and not is_saved(n) else ())


def _kept_as_it_is(node: Node, forward: Node, replacements: dict[Node, Node]) -> Node:
    """Copy a value if a later iteration may write into its memory."""
    body = [n for n in ancestors([forward, node]) if is_inside(n, forward)]
    writes = [n for n in body if n.operation.is_update and n.operation is not APPEND]
    arrays = [array for write in writes for array in (write, write.args[0])]
    if node in arrays:
        return Node(method("copy"), (node,), {}, node.value, node.is_active)
    if any(node in views_of(array, body) for array in arrays):
        view = Node(node.operation, node.args, node.kwargs, node.value, node.is_active)
        label = node.label or f"?{plain_name(node)}"
        replacements[node] = Node(method("copy"), (view,), {}, node.value, True, label=label)
    return node


def _placeholder(node: Node) -> Node:
    label = (node.label or plain_name(node)).replace("?", "")
    return Node(PLACEHOLDER, (), {}, node.value, node.is_active, label=label)
