"""Whether calls are recorded for a backward pass. Each thread has its own setting."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contextlib import _GeneratorContextManager


class _Mode(threading.local):
    recording = True
    #: The harness sets this to see, or replace, what each forward returns:
    #: ``watch(call, inputs, result) -> result``.
    watch: Any = None


mode = _Mode()


@contextmanager
def _recording(enabled: bool) -> Iterator[None]:
    before, mode.recording = mode.recording, enabled
    try:
        yield
    finally:
        mode.recording = before


def no_grad() -> "_GeneratorContextManager[None]":
    """Record nothing in this thread, inside a ``with`` block or a decorated function."""
    return _recording(False)


def enable_grad() -> AbstractContextManager[None]:
    """Record again, inside a ``no_grad`` block."""
    return _recording(True)
