"""Running the workers of a command, until they are done or a signal comes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ..checks.collect.pool import Pool
from ..checks.report.status import StatusLine
from . import output
from .results import Results


def run_pool(pool: Pool, results: Results, signals: list[int]) -> None:
    """Print each layer's row when its turn comes. Stop at the first of the ``signals``."""
    with closing(pool), StatusLine() as status:
        while not pool.is_done and not signals:
            pool.advance()
            results.print_new_rows(before=status.erase)
            status.show("; ".join(pool.running()))
    output.warn(pool.warnings)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """For a block, have Ctrl-C, ``kill`` and a closed terminal only add their signal to a list."""
    signals: list[int] = []
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():  # no other gets signals
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                handlers[number] = lambda number, frame: signals.append(number)
        if hasattr(signal, "SIGCHLD"):
            handlers[signal.SIGCHLD] = signal.SIG_DFL  # if it is ignored, exit codes are lost
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
