"""When a process may be forked.

A fork starts in milliseconds, with all that its parent has imported. But it gets none of the
parent's other threads: a lock that one holds stays locked, and a thread pool never answers. Nor can
it use the parent's GPU. Windows has no fork, and macOS's own libraries do not outlast one.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

#: Libraries that start threads of their own, or open a GPU, once they are used.
_FRAMEWORKS = frozenset({"cupy", "jax", "numba", "tensorflow", "torch"})


def can_fork() -> bool:
    """Say whether this process may be forked, whatever it has done so far."""
    is_alone = threading.active_count() == 1 and len(sys._current_frames()) == 1
    return sys.platform == "linux" and is_alone and _FRAMEWORKS.isdisjoint(sys.modules)


def watch() -> Callable[[], bool]:
    """Return a function that says whether a process that may be forked now still may be later.

    It may if it has started no thread and opened no device since. Importing a framework does
    neither, but computing with it can do both.
    """
    if not os.path.isdir("/proc/self/task"):
        return lambda: False
    before = _threads_and_devices()
    return lambda: _threads_and_devices() <= before


def _threads_and_devices() -> set[str]:
    found = set(os.listdir("/proc/self/task"))
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # that of the listing itself is closed by now
            if (path := os.readlink(f"/proc/self/fd/{descriptor}")).startswith("/dev/"):
                found.add(path)
    return found
