"""Which arrays backward may write into, and what else shows their memory."""

from collections.abc import Iterable

from ..loops.graph import carries_of, is_loop
from ..nodes import Node, ancestors
from ..operations import PART

#: The result of these may share the memory of their first argument.
_VIEWS = {"getitem", "T", "mT", "reshape", "ravel", "squeeze", "expand_dims", "broadcast_to"}
_VIEWS |= {"transpose", "swapaxes", "moveaxis", "flip", "diagonal", "asarray", "unbroadcast"}
_VIEWS |= {"split", "array_split", "hsplit", "vsplit", "part", "sliding_window_view", "real"}


def is_new(node: Node) -> bool:
    """Say whether a node's array is one that backward has made, and is no view."""
    operation = node.operation
    if operation is PART and is_loop(loop := node.args[0]):
        return carries_of(loop)[node.args[1]][0] in written_states(loop)
    if operation.name.partition("_")[0] in ("zeros", "ones", "empty", "full", "copy"):
        return True
    is_made = operation.name in ("array", "eye", "flatten", "where", "list")
    return is_made or operation.is_update or operation.form == "operator"


def written_states(loop: Node) -> set[Node]:
    """Return the states that a loop changes in place."""
    carries = carries_of(loop).values()
    written = set()
    for node in ancestors([updated for _, _, updated in carries]):
        if node.operation.is_update:
            written.add(id(node.args[0]))
        elif is_loop(node):
            inner = written_states(node)
            written |= {
                id(initial) for state, initial, _ in carries_of(node).values() if state in inner
            }
    return {state for state, _, updated in carries if id(state) in written and is_new(updated)}


def views_of(array: Node, nodes: Iterable[Node]) -> set[Node]:
    """Return an array with those of the nodes, which are in order, that may be views of it."""
    views = {array}
    for node in nodes:
        parents = node.parents()
        is_a_view = node.operation.name in _VIEWS or (
            node.operation.name == "einsum" and not parents[1:]
        )
        if is_a_view and hasattr(node.value, "__len__") and views.intersection(parents[:1]):
            views.add(node)
    return views
