"""Letting one thread check at a time.

A check changes what all threads share, and puts it back at its end: the layer's parameters, the
filters of ``warnings``, NumPy's global random state, and ``np.empty``. Of two checks that overlap,
the later one would save the earlier one's changes, and put those back for good.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from ...core.locks import lock_of
from ...registry import default_registry

_is_checking = ContextVar("is_checking", default=False)


def is_checking() -> bool:
    """Say whether this thread has its turn, so that a layer's calls are a check's."""
    return _is_checking.get()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Wait until no other thread is checking. Inside the block, this one may start more checks."""
    with lock_of(taking_turns), ExitStack() as stack:  # any one object would do, for one lock
        if not is_checking():
            stack.callback(_is_checking.reset, _is_checking.set(True))
            stack.enter_context(running("check"))
        yield


@contextmanager
def running(stage: str) -> Iterator[None]:
    """Have the bundled plugins prepare their frameworks for a "command" or a "check"."""
    with ExitStack() as stack:
        for context in default_registry._hooks(bundled_only=True).layerkit_running(stage=stage):
            stack.enter_context(context)
        yield
