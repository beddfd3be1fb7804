"""A list that a loop has filled, as a state of that loop.

``list.append`` cannot be traced. All that shows is a later call, such as ``np.stack(steps)``, with
one node from each iteration in its argument. That list is made again by a chain of appends, each in
the iteration of its item. It is then a variable that goes from one iteration to the next, like any
other.
"""

from typing import Any

import numpy as np

from ..nodes import Node, Operation, values_in
from ..operations import GETITEM, call_of
from .timeline import Timeline

APPEND = Operation("list.append", lambda a, b: [*a, b], "append", "method", is_update=True)
_ARRAY = call_of(np.array)._replace(name="list.array")


def with_chains(node: Node, timeline: Timeline) -> Node | None:
    """Return the node with a chain for each list that a loop has filled, if it has one."""
    args = [_chain(arg, node, timeline) for arg in node.args]
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return None
    name = node.operation.name
    if name == "len":
        return node.with_args(args)
    if name in ("stack", "concatenate", "hstack", "vstack", "column_stack"):
        joined = node.with_args(args)
        joined.operation = node.operation._replace(name=f"list.{name}")
        return joined
    for position, old in enumerate(node.args):  # as NumPy does with any other list
        if args[position] is not old:
            args[position] = _made(_ARRAY, (args[position],), node)
            timeline.add(args[position], timeline.position(node))
    return args[0] if name in ("array", "asarray") and not node.kwargs else node.with_args(args)


def _chain(argument: Any, user: Node, timeline: Timeline) -> Any:
    if type(argument) not in (list, tuple):
        return argument
    items = [_chain(item, user, timeline) for item in argument]
    positions = timeline.places_to_append(items, timeline.position(user))
    filled = [position for position in positions if position is not None]
    if not filled:
        return argument
    is_reversed = filled[0] > filled[-1]
    if is_reversed:
        items, positions = items[::-1], positions[::-1]

    first = next(i for i, position in enumerate(positions) if position is not None)
    chain: Any = items[:first]
    for item, position in zip(items[first:], positions[first:], strict=True):
        chain = _made(APPEND, (chain, item), user)
        timeline.add(chain, timeline.position(user) if position is None else position)
    if is_reversed:
        chain = _made(GETITEM._replace(name="list.reverse"), (chain, slice(None, None, -1)), user)
        timeline.add(chain, timeline.position(user))
    return chain


def _made(operation: Operation, args: tuple[Any, ...], user: Node) -> Node:
    node = Node(operation, args, {}, operation.function(*values_in(args)), False, user.site)
    node.is_active = any(parent.is_active for parent in node.parents())
    return node


def items_of(chain: Any) -> list[Any]:
    """Return the items that a chain of appends ends with."""
    appended = []
    while type(chain) is Node and chain.operation is APPEND:
        chain, item = chain.args
        appended.append(item)
    return [*(chain if type(chain) is list else [chain]), *reversed(appended)]
