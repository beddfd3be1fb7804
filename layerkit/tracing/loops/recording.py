"""Noting which nodes each iteration of a ``for`` loop makes."""

from collections.abc import Callable, Iterator
from typing import Any

from ..nodes import Node
from ..operations import GETITEM, call_of
from ..sites import site_of, users_frame
from ..trace import Condition, Moment, Trace, UnrolledLoop

LENGTH = call_of(len, "len")
RANGE = call_of(range, "range")


def indices(trace: Trace, sequence: Node) -> Node:
    """Return the node for ``range(len(sequence))``."""
    return trace.add(RANGE, (trace.add(LENGTH, (sequence,), {}),), {})


def iterations(
    trace: Trace, sequence: Node, wrap: Callable[[Node], Any], unwrap: Callable[[Any], Any]
) -> Iterator[Any]:
    """Yield each item of a range, a tuple or a list.

    ``wrap`` gives what the user's code gets for a node, and ``unwrap`` the nodes of a variable.
    """
    length = trace.add(LENGTH, (sequence,), {})
    trace.pin(length)
    frame = users_frame()
    site, items, starts, decisions = site_of(frame), [], [], list[Moment]()

    def now(condition: Condition | None = None) -> Moment:
        variables = {name: unwrap(value) for name, value in frame.f_locals.items()}
        return Moment(len(trace.nodes), variables, condition)

    def note(condition: Condition) -> None:
        decisions.append(now(condition))

    trace.open_loops.append(note)
    try:
        for number in range(length.value):
            if (site, number) in trace.skipped:
                continue
            starts.append(now())
            items.append(trace.add(GETITEM, (sequence, number), {}))
            yield wrap(items[-1])
    finally:
        trace.open_loops.remove(note)
    starts.append(now())  # not reached after a `break`
    end = trace.add(LENGTH, (sequence,), {})
    trace.loops.append(
        UnrolledLoop(sequence, length, items, end, site, starts, decisions, bool(trace.skipped))
    )
