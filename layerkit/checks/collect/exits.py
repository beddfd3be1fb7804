"""What Python does when a program ends, for a fork: ``multiprocessing`` skips it there."""

import ctypes
import gc
import io
import os
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from . import cpython

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
#: The files that were open at an earlier :func:`flush`, which ``gc`` no longer lists.
_files: list[IO[Any]] = []


def begin() -> None:
    """Leave to the parent its ``atexit`` handlers, and the buffers that it has not flushed."""
    cpython.clear_exit_handlers()
    gc.freeze()


def flush() -> None:
    """Write out what Python and C hold in buffers. A fork would repeat that, or lose it."""
    _files.extend(found for found in gc.get_objects() if type(found) in _BUFFERED)
    gc.freeze()  # the next search is then short, and a fork's collector leaves shared pages alone
    for file in (*_files, sys.stderr):
        with suppress(OSError, ValueError):  # it is closed, or not for writing
            file.flush()
    if sys.platform != "win32":
        ctypes.CDLL(None).fflush(None)


def finish(status: int, seconds: float) -> None:
    """Join the threads, run the handlers and flush. Exit with ``status`` within ``seconds``."""
    flush()
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()
    cpython.shut_down_threads()
    cpython.run_exit_handlers()
    flush()
    gc.unfreeze()  # a real exit collects what is left, and some libraries report what it does not
    sys.exit(status)
