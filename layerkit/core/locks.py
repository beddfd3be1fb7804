"""Locks that are kept outside the objects that they guard, so that those still copy and pickle."""

from __future__ import annotations

import os
import threading
import weakref

_locks: dict[int, threading.RLock] = {}


def lock_of(owner: object) -> threading.RLock:
    """Return the reentrant lock of ``owner``, which is made on first use and goes with it."""
    key = id(owner)
    lock = _locks.get(key)
    if lock is None:
        lock = _locks.setdefault(key, threading.RLock())  # atomic, so all threads get the same one
        weakref.finalize(owner, _locks.pop, key, None)
    return lock


if hasattr(os, "register_at_fork"):  # Windows has no fork
    # A child starts with new locks: the threads that held the old ones exist only in its parent.
    os.register_at_fork(after_in_child=_locks.clear)
