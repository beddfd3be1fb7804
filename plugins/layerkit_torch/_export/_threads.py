"""Keeping the two libraries' thread pools out of each other's way.

After its work each pool spins for milliseconds, in case more follows, on the very cores that the
other is about to need. Where a library lacks the calls used here, only speed is lost.
"""

import ctypes
import os
import sys
from typing import Any

import torch
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

#: On fewer elements BLAS uses one thread, and waking PyTorch's again would cost more than it saves.
LARGE = 2**16
_OMP_PAUSE_SOFT = 1
#: OpenBLAS spins for 2 to this power of cycles. 18 still bridges the gap between two products.
_TIMEOUT_VARIABLE, _TIMEOUT = "OPENBLAS_THREAD_TIMEOUT", "18"
#: The longest spin that counts as short, for a user who chose one.
_LONGEST_TIMEOUT = 20


def _linked(extension: Any, name: str) -> Any:
    """Find a C function in the libraries that an extension module is linked to; else None."""
    try:
        return ctypes.PyDLL(extension.__file__)[name]
    except (AttributeError, OSError):
        return None


_pause = _linked(torch._C, "omp_pause_resource_all")
_timeout, _read_environment, _restart = (
    _linked(_multiarray_umath, name)
    for name in ("openblas_thread_timeout", "openblas_read_env", "blas_thread_shutdown_")
)


def pause_torch() -> None:
    """Stop PyTorch's threads before NumPy does much work. They resume by themselves.

    Not while OpenBLAS spins for long: starting threads beside it costs more than the pause saves.
    """
    if _timeout and not 0 < _timeout() <= _LONGEST_TIMEOUT:
        shorten_blas_spinning()  # a module that was unpickled has not been through to_torch
    elif _pause:
        _pause(_OMP_PAUSE_SOFT)


def shorten_blas_spinning() -> None:
    """Give OpenBLAS a short timeout, unless it has one. Its threads read it when they start.

    They are ended as before a ``fork``, which is safe only while no other thread can be using them.
    """
    if not (_timeout and _read_environment and _restart) or len(sys._current_frames()) > 1:
        return
    if not _timeout() and _TIMEOUT_VARIABLE not in os.environ:
        os.environ[_TIMEOUT_VARIABLE] = _TIMEOUT
        _read_environment()
        del os.environ[_TIMEOUT_VARIABLE]
        _restart()
