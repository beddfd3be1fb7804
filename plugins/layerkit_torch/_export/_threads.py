"""Holding NumPy's BLAS to one thread while a wrapped layer runs.

BLAS and PyTorch each have a pool of threads. After its work a pool spins, in case more follows, on
the cores that the other is about to need. OpenBLAS spins for far longer than a layer takes, which
can double the time of a step. On one thread it never wakes its pool.

The thread count belongs to the whole process. So one call at a time sets it, and that same call
restores it. A call that starts meanwhile, nested or in another thread, changes nothing.
"""

import os
import threading
from contextlib import ExitStack
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@cache
def _competing_pools() -> ThreadpoolController:
    """Find the loaded BLAS libraries that have threads of their own. This takes milliseconds.

    One that runs on OpenMP is left out: it can share PyTorch's pool, and so its thread count.
    """
    return ThreadpoolController().select(threading_layer="pthreads")


class _Limit:
    """The limit of one BLAS thread, which is either in force for the process or not."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._undo: ExitStack | None = None
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            # With the lock held, no child is born between a change and the record of it.
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._lift_in_child,
            )

    def impose(self) -> bool:
        """Put the limit in force, and say whether this call did so and must therefore lift it."""
        pools = _competing_pools()
        with self._lock:
            if self._undo is not None:
                return False
            undo = ExitStack()
            undo.enter_context(pools.limit(limits=1))
            self._undo = undo
            return True

    def lift(self) -> None:
        """Restore the thread counts that :meth:`impose` found."""
        with self._lock:
            undo, self._undo = self._undo, None
            if undo is not None:
                undo.close()

    def _lift_in_child(self) -> None:
        """The thread that imposed the limit may not exist after a fork, so it cannot lift it."""
        self._lock.release()
        self.lift()


_limit = _Limit()


def _pools_compete() -> bool:
    """Say whether PyTorch has a pool, and the user has left OpenBLAS's long spin as it is."""
    return torch.get_num_threads() > 1 and not os.environ.get("OPENBLAS_THREAD_TIMEOUT")


class OneBlasThread:
    """Holds BLAS to one thread inside a block, if its pool would compete with PyTorch's."""

    def __enter__(self) -> None:
        self._imposed = _pools_compete() and _limit.impose()

    def __exit__(self, *exception: object) -> None:
        if self._imposed:
            _limit.lift()
