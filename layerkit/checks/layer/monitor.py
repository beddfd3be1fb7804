"""Knowing at which inputs a layer is being called, and stopping between two calls.

Each call of an open layer goes through :func:`before_call`. That is the one place where a check can
stop with the layer in a known state. It is also the last chance to say what the inputs are, since
the call may crash or never return.

A check that has found a fault makes many more calls, to shrink the input and to find the cause. It
calls :func:`fault_found` before those, so that the layer fails even if they never come to an end.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ...core.arrays import Array
from .protocol import Leaf

#: While the inputs keep their shapes, the listener is still called this often, in seconds.
_INTERVAL = 0.5


class OutOfTime(BaseException):
    """The time limit has passed. It is no Exception, so no check takes it for the layer's."""


class Position(NamedTuple):
    """Where a check stands: the inputs of its last call, and what it has found."""

    #: How they were derived from the example, where the check says so.
    description: str = ""
    #: The name and the shape of each.
    shapes: Sequence[tuple[str, tuple[int, ...]]] = ()
    #: The fault that the check is explaining, if it has found one.
    fault: str = ""


class _Monitor:
    def __init__(self, time_limit: float | None, listener: Callable[[Position], None]) -> None:
        self.deadline = time.monotonic() + (time_limit or math.inf)
        self.listener = listener
        self.description = ""
        #: What the listener was last told, and when.
        self.position = Position()
        self.told_at = -math.inf

    def tell(self, position: Position) -> None:
        self.position, self.told_at = position, time.monotonic()
        self.listener(position)


_current: ContextVar[_Monitor | None] = ContextVar("monitor", default=None)


@contextmanager
def monitoring(time_limit: float | None, listener: Callable[[Position], None]) -> Iterator[None]:
    """For a block, tell ``listener`` of the calls, and refuse those after ``time_limit`` s."""
    token = _current.set(_Monitor(time_limit, listener))
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def described_as(description: str) -> Iterator[None]:
    """Say how the inputs of a block's calls were derived."""
    monitor = _current.get()
    if monitor is None:
        yield
        return
    outer, monitor.description = monitor.description, description
    try:
        yield
    finally:
        monitor.description = outer


def fault_found(message: str) -> None:
    """Say that the running check will fail, and with what."""
    if (monitor := _current.get()) is not None:
        monitor.tell(monitor.position._replace(fault=message))


def before_check() -> None:
    """Raise OutOfTime if the limit has passed. Else forget where the last check stood."""
    if (monitor := _current.get()) is not None:
        monitor.position = Position()
    before_call((), ())


def before_call(leaves: Sequence[Leaf], arrays: Sequence[Array]) -> None:
    """Raise OutOfTime if the limit has passed. Else report a call with these input leaves."""
    monitor = _current.get()
    if monitor is None:
        return
    now = time.monotonic()
    if now > monitor.deadline:
        raise OutOfTime
    shapes = [(leaf.name, array.shape) for leaf, array in zip(leaves, arrays, strict=False)]
    position = Position(monitor.description, shapes, monitor.position.fault)
    if position != monitor.position or now > monitor.told_at + _INTERVAL:
        monitor.tell(position)
