"""Every use of the standard library's private names, each behind a name of ours.

None has a fallback. Each has a test in ``test_cpython.py``, which fails if Python drops the name
or changes what it does.
"""

import atexit
import runpy
import sys
import threading
from collections.abc import Collection

#: ``(name, alter_argv=True)`` runs a module in the real ``__main__``, as ``python -m`` does.
run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def clear_exit_handlers() -> None:
    """Unregister all of ``atexit``'s handlers."""
    atexit._clear()


def run_exit_handlers() -> None:
    """Call ``atexit``'s handlers, as the end of a program does."""
    atexit._run_exitfuncs()


def shut_down_threads() -> None:
    """End the executors' threads, and join each thread that is no daemon."""
    threading._shutdown()  # type: ignore[attr-defined]


def executor_threads() -> Collection[threading.Thread]:
    """Return the threads of every ``ThreadPoolExecutor``."""
    module = sys.modules.get("concurrent.futures.thread")
    return module._threads_queues if module else ()
