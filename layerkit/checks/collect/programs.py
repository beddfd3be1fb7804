"""The command's handle on the process of a program, which ``program`` has from the inside."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

from . import program
from .jobs import Options
from .processes import Process

#: After ``--stop-after``, a program has this many seconds to end. Then it is killed.
_GRACE = 10.0
#: It leaves no name in ``__main__``, and nothing on ``sys.path``.
_START = (
    "__import__('sys').flags.safe_path or __import__('sys').path.pop(0);"
    f"__import__('importlib').import_module({program.__name__!r}).main()"
)


class Ending(NamedTuple):
    """How a program has ended."""

    #: Its exit status, or minus the signal that ended it.
    status: int
    #: Whether ``--stop-after`` has ended it.
    is_stopped: bool = False

    @property
    def is_failure(self) -> bool:
        """Whether it has failed of its own accord."""
        return bool(self.status) and not self.is_stopped


class ProgramProcess(Process):
    """A running ``program.main``, which has the command's stdin and terminal.

    Args:
        options: The program, and how to check its layers.
        stdout: The file descriptor that it prints to; None for the command's own.
    """

    is_program = True

    def __init__(self, options: Options, stdout: int | None) -> None:
        super().__init__()
        self.connection, theirs = multiprocessing.Pipe()
        handle = theirs.fileno()
        # A terminal sends Ctrl-C to its whole foreground group. Anywhere else the program gets a
        # group of its own, and each signal is passed on. Either way it gets a signal just once.
        self._shares_terminal = _is_in_foreground()
        how: dict[str, Any]
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            how = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
        else:
            how = {"pass_fds": [handle], "process_group": None if self._shares_terminal else 0}
        with theirs:
            command = [sys.executable, "-c", _START, str(handle)]
            self._process = subprocess.Popen(command, stdout=stdout, **how)
        self.send((self.folder, options))

    @property
    def exit_code(self) -> int | None:
        """None while it runs; else its status, or minus its signal."""
        return self._process.poll()

    def wait_for_program(self, signals: list[int], stop_after: float | None) -> Ending:
        """Wait until the program is over, and pass on the ``signals`` that come meanwhile."""
        stop_at = time.monotonic() + (stop_after or float("inf"))
        is_stopped, passed_on = False, 0
        while True:
            status = self.exit_code
            if ended := next(self.received(), None):
                return Ending(ended.status, is_stopped)
            if status is not None:
                return Ending(status, is_stopped)

            for number in signals[passed_on:]:
                self._pass_on(number)
                passed_on += 1
            if time.monotonic() > stop_at + (_GRACE if program.STOP else 0):
                is_stopped = True
                self.kill()
            elif time.monotonic() > stop_at and not is_stopped and program.STOP:
                is_stopped = True
                self._process.send_signal(program.STOP)
            time.sleep(0.02)

    def _pass_on(self, number: int) -> None:
        if not self._shares_terminal:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)
        elif number != signal.SIGINT:
            self._process.send_signal(number)

    def kill(self) -> None:
        """Kill it. The processes that the program has started are its own affair."""
        self._process.kill()
        self._process.wait()

    def _join(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
