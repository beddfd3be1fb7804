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

A loop that is linear in its states needs no tape, and is just run from the other end. A
branch has one iteration at most, and uses the tape of the loop around it.
"""

from collections.abc import Callable
from typing import Any

from ..loops.graph import (
    LOOP,
    PLACEHOLDER,
    REVERSE_LOOP,
    carries_of,
    invariants,
    is_branch,
    is_inside,
    is_loop,
)
from ..loops.lists import APPEND
from ..nodes import Node, ancestors, found_in, rebuilt, substituted, variable
from ..operations import GETITEM, PART, method
from .names import plain_name
from .reads import ATTRIBUTES
from .states import with_tidy_states, without_unused_states
from .writes import views_of

_BACKWARDS = slice(None, None, -1)


def with_tapes(roots: Any) -> Any:
    """Return the same values, from loops that can be printed."""
    roots = with_tidy_states(roots)
    while reverse := next((n for n in ancestors(roots) if n.operation is REVERSE_LOOP), None):
        roots = (_as_a_branch if is_branch(reverse.args[1]) else _taped)(roots, reverse)
    return without_unused_states(roots)


def unreversed(sequence: Node) -> tuple[bool, Node]:
    """Say whether a sequence is another one reversed, and return that one or else itself."""
    is_reversed = False
    while sequence.operation is GETITEM and sequence.args[1] == _BACKWARDS:
        is_reversed, sequence = not is_reversed, sequence.args[0]
    return is_reversed, sequence


def _as_a_branch(roots: Any, reverse: Node) -> Any:
    """Replace the reverse of a branch by a plain branch.

    Forward's branch hands on the values that depend on earlier iterations, for the tape of the
    loop around it. Any other value is computed again.
    """
    _, forward, carries = reverse.args
    targets, test, forward_carries = forward.args
    updates = [updated for _, _, updated in carries.values()]
    starts = {state: initial for state, initial, _ in forward_carries.values()}
    saved = _saved(updates, forward, set(filter(_is_recurrent, starts)))

    replacements, more = dict[Node, Node](), dict(forward_carries)
    for number, node in enumerate(saved, len(forward.value)):
        if node not in starts:
            kept = _copied_if_overwritten(node, forward, replacements)
            more[number] = (state := _placeholder(node)), variable("None", None), kept
            starts[node] = Node(PART, (forward, number), {}, node.value, False, label=state.label)
    replacements[forward] = forward.with_args((targets, test, more))
    replacements[forward].value = (*forward.value, *saved)

    inputs = {node: _placeholder(node) for node in starts}
    new = rebuilt(updates, inputs, kept=invariants(reverse))
    carries = {i: (state, start, new[updated]) for i, (state, start, updated) in carries.items()}
    for number, (node, passed) in enumerate(inputs.items(), len(reverse.value)):
        if node in new:
            carries[number] = passed, starts[node], passed
    replacements[reverse] = Node(LOOP, (targets, test, carries), {}, reverse.value, True)
    return substituted(roots, replacements)


def _is_recurrent(placeholder: Node) -> bool:
    """Say whether a placeholder depends on an earlier iteration of some loop."""
    loop = placeholder.source
    if loop is None:
        return False
    starts = [start for state, start, _ in carries_of(loop).values() if state is placeholder]
    if not is_branch(loop):
        return bool(starts)
    return any(_is_recurrent(other) for node in found_in(starts, Node) for other in node.unbound)


def _taped(roots: Any, reverse: Node) -> Any:
    """Give forward's loop a tape, and replace the reverse loop by a plain one over that."""
    _, forward, carries = reverse.args
    (target,), sequence, forward_carries = forward.args
    updates = [updated for _, _, updated in carries.values()]
    states = {state for state, _, _ in forward_carries.values()}
    saved, replacements = _saved(updates, forward, states), dict[Node, Node]()
    if saved:
        if target in _read(updates, saved.__contains__):
            saved.insert(0, target)
        entry = tuple(_copied_if_overwritten(node, forward, replacements) for node in saved)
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
    return substituted(roots, replacements | {reverse: Node(LOOP, args, {}, reverse.value, True)})


def _saved(updates: list[Any], forward: Node, states: set[Node]) -> list[Node]:
    """List what a reverse body reads of forward's, and cannot compute without these states."""
    targets, _, carries = forward.args
    at_hand = {*targets, *(state for state, _, _ in carries.values()), *forward.unbound}

    def is_saved(node: Node) -> bool:
        needs_other_placeholders = node.unbound - at_hand
        if needs_other_placeholders or node.unbound.isdisjoint(states):
            return False
        is_of_forward = node.site is not None or node.operation in (PLACEHOLDER, PART)
        is_of_a_shape = node.operation.name in ATTRIBUTES
        return (is_of_forward or is_of_a_shape) and not is_loop(node)

    saved = list(filter(is_saved, _read(updates, is_saved)))
    return [n for n in saved if not (n.operation.name in ATTRIBUTES and n.args[0] in saved)]


def _read(updates: list[Any], is_saved: Callable[[Node], bool]) -> list[Node]:
    """List the nodes of a reverse body, down to those that are saved."""
    return ancestors(updates, lambda n: n.parents() if n.unbound and not is_saved(n) else ())


def _copied_if_overwritten(node: Node, forward: Node, replacements: dict[Node, Node]) -> Node:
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
