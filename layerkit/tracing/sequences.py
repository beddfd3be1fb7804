"""Keeping the rank out of a symbolic trace, where Python takes a shape apart.

``x.reshape(*x.shape[:-1], 2, -1)`` hands NumPy the lengths one by one, as many as this call has.
Here each length remembers its place, and a whole run of them is put together again, so that the
trace reads ``x.shape[:-1] + (2, -1)``.
"""

from typing import Any

import numpy as np

from .nodes import Node, Operation
from .operations import BINARY, GETITEM, call_of
from .sites import site_of, users_frame
from .trace import Trace

#: The same as ``GETITEM``, for an item that came from iterating.
ITEM: Operation = GETITEM._replace(name="iterated")
#: The same as ``len``, for a sequence that is taken apart with a star.
STARRED = call_of(len, "len")._replace(name="starred")


def is_in_a_loop(trace: Trace) -> bool:
    """Say whether the iteration that is starting is a loop of a symbolic trace, not unpacking."""
    if not (trace.is_symbolic and trace.is_in_users_code):
        return False
    return not site_of(users_frame()).is_an_unpacking()


def pin_count(trace: Trace, sequence: Node) -> None:
    """Note the length of an array or a range that is taken apart, as in ``first, *rest = rows``.

    With ``a, b = rows`` there is no need, since forward itself raises for another length.
    """
    if not (trace.is_symbolic and trace.is_in_users_code):
        return
    is_exact = site_of(users_frame()).instruction().opname == "UNPACK_SEQUENCE"
    if isinstance(sequence.value, np.ndarray | range) and not is_exact:
        trace.pin(trace.add(STARRED, (sequence,), {}))


def items(trace: Trace, sequence: Node) -> list[Node]:
    """Return a node for each item of a tuple, a list or a range that is unpacked."""
    before, after = 0, 0
    if trace.is_symbolic and trace.is_in_users_code:
        instruction = site_of(users_frame()).instruction()
        if instruction.opname == "UNPACK_EX":  # as in `first, *middle, last = x.shape`
            after, before = divmod(instruction.arg or 0, 256)

    middle = sequence
    if before or after:
        middle = trace.add(GETITEM, (sequence, slice(before or None, -after or None)), {})
    return [
        *(trace.add(GETITEM, (sequence, i), {}) for i in range(before)),
        *(trace.add(ITEM, (middle, i), {}) for i in range(len(middle.value))),
        *(trace.add(GETITEM, (sequence, i), {}) for i in range(-after, 0)),
    ]


def joined(trace: Trace, argument: Any) -> Any:
    """Return a tuple or a list as a sum of pieces, if it holds all the items of a sequence."""
    kind = type(argument)
    if kind not in (tuple, list):
        return argument
    for start, item in enumerate(argument):
        if _is_item(item, index=0):
            sequence = item.args[0]
            stop = start + len(sequence.value)
            run = argument[start:stop]
            if stop <= len(argument) and all(_is_item(n, i, sequence) for i, n in enumerate(run)):
                whole = sequence
                if type(sequence.value) is not kind:
                    whole = trace.add(call_of(kind, kind.__name__), (sequence,), {})
                if start:
                    whole = trace.add(BINARY["add"], (argument[:start], whole), {})
                if rest := argument[stop:]:
                    whole = trace.add(BINARY["add"], (whole, joined(trace, rest)), {})
                return whole
    return argument


def _is_item(node: Any, index: int, sequence: Node | None = None) -> bool:
    if type(node) is not Node or node.operation is not ITEM:
        return False
    return node.args[1] == index and sequence in (None, node.args[0])


def are_same(a: Any, b: Any) -> bool:
    """Say whether two indices are made of the same nodes, integers and slices."""
    if type(a) is not type(b) or isinstance(a, np.ndarray):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(are_same, a, b))
    return bool(a == b)
