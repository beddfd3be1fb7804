"""Letting one thread check at a time.

A check changes what all threads share, and puts it back at its end: the layer's parameters, the
filters of ``warnings``, NumPy's global random state, and ``np.empty``. Of two checks that overlap,
the later one would save the earlier one's changes, and put those back for good.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

#: A plugin's check may start another check, so a thread can hold this twice.
_lock = threading.RLock()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Wait until no other thread is checking, and keep them waiting for this block."""
    with _lock:
        yield


def _renew_lock() -> None:
    """The thread that held the lock at a fork does not exist in the child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
