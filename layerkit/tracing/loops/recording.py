"""Noting which nodes each iteration of a ``for`` loop makes."""

from collections.abc import Callable, Iterator
from typing import Any

from ..nodes import Node
from ..operations import GETITEM, call_of
from ..sites import site_of, users_frame
from ..trace import Trace, UnrolledLoop

LENGTH = call_of(len, "len")
RANGE = call_of(range, "range")


def indices(trace: Trace, sequence: Node) -> Node:
    """Return the node for ``range(len(sequence))``."""
    return trace.add(RANGE, (trace.add(LENGTH, (sequence,), {}),), {})


def iterations(trace: Trace, sequence: Node, wrap: Callable[[Node], Any]) -> Iterator[Any]:
    """Yield each item of a range, a tuple or a list, as ``wrap`` makes it of its node."""
    length = trace.add(LENGTH, (sequence,), {})
    trace.pin(length)
    site, items = site_of(users_frame()), []
    trace.open_loops += 1
    try:
        for number in range(length.value):
            items.append(trace.add(GETITEM, (sequence, number), {}))
            yield wrap(items[-1])
    finally:
        trace.open_loops -= 1
    end = trace.add(LENGTH, (sequence,), {})  # not reached after a `break`
    trace.loops.append(UnrolledLoop(sequence, length, items, end, site))
