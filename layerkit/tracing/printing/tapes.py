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

from collections.abc import Callable
from typing import Any

from ..loops.graph import LOOP, PLACEHOLDER, REVERSE_LOOP, invariants, is_inside, is_loop
from ..loops.lists import APPEND
from ..nodes import Node, ancestors, rebuilt, substituted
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
        roots = _taped(roots, reverse)
    return without_unused_states(roots)


def unreversed(sequence: Node) -> tuple[bool, Node]:
    """Say whether a sequence is another one reversed, and return that one or else itself."""
    is_reversed = False
    while sequence.operation is GETITEM and sequence.args[1] == _BACKWARDS:
        is_reversed, sequence = not is_reversed, sequence.args[0]
    return is_reversed, sequence


def _taped(roots: Any, reverse: Node) -> Any:
    """Give forward's loop a tape, and replace the reverse loop by a plain one over that."""
    _, forward, carries = reverse.args
    (target,), sequence, forward_carries = forward.args
    updates = [updated for _, _, updated in carries.values()]
    saved, replacements = _saved(updates, forward), dict[Node, Node]()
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


def _saved(updates: list[Any], forward: Node) -> list[Node]:
    """List what a reverse body reads of forward's, and cannot compute from the target alone."""
    (target,), _, carries = forward.args
    states = {state for state, _, _ in carries.values()}

    def is_saved(node: Node) -> bool:
        needs_other_placeholders = node.unbound - {target, *states, *forward.unbound}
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
