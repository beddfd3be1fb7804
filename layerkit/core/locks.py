"""Locks that are kept outside the objects that they guard, so that those still copy and pickle."""

from __future__ import annotations

import os
import threading
import weakref

#: By the owner's id: its lock, and the weak reference that removes the entry at its end.
_locks: dict[int, tuple[threading.RLock, weakref.ref[object]]] = {}


def lock_of(owner: object) -> threading.RLock:
    """Return the reentrant lock of ``owner``, which is made on first use and goes with it."""
    key = id(owner)
    entry = _locks.get(key)
    if entry is None:
        forget = _locks.pop  # the callback may run at exit, when the module's names are gone
        new = threading.RLock(), weakref.ref(owner, lambda _: forget(key, None))
        entry = _locks.setdefault(key, new)  # atomic, so all threads get the same one
    return entry[0]


if hasattr(os, "register_at_fork"):  # Windows has no fork
    # A child starts with new locks: the threads that held the old ones exist only in its parent.
    os.register_at_fork(after_in_child=_locks.clear)
