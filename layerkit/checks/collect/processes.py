"""Starting a worker process, reading from it, and killing it with all that it has started."""

import importlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ...registry import default_registry
from . import dumps, worker
from .forks import can_fork
from .jobs import Options

#: Every check imports these, and the bundled plugins. That is done once, and not in each fork.
_NEEDED_BY_ALL = ("email.parser", "importlib.metadata", "numpy.ma")


def _context() -> Any:
    if not can_fork():
        return multiprocessing.get_context("spawn")
    for module in _NEEDED_BY_ALL:
        importlib.import_module(module)
    default_registry.plugins(bundled_only=True)
    return multiprocessing.get_context("fork")


class Process(ABC):
    """A process that checks layers.

    Attributes:
        connection: The pipe to it.
        folder: Has its ``dumps``.
        is_program: Whether it has run the user's program, and has the layers as that left them.
    """

    connection: Any
    is_program = False

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="layerkit-"))
        for name in (dumps.POSITION, dumps.STACK, dumps.EXIT_CODE):
            (self.folder / name).touch()

    @property
    @abstractmethod
    def exit_code(self) -> int | None:
        """None while it runs; else its status, or minus its signal."""

    @abstractmethod
    def kill(self) -> None:
        """Kill it, and wait for its end."""

    @abstractmethod
    def _join(self, seconds: float) -> None:
        """Wait this long for its end."""

    def send(self, message: object) -> None:
        """Send a message. If the process has died, its ``exit_code`` will show that."""
        with suppress(OSError):
            self.connection.send(message)

    def received(self) -> Iterator[Any]:
        """Yield the messages that have arrived."""
        try:
            while self.connection.poll():
                yield self.connection.recv()
        except (EOFError, OSError):  # it is exiting
            self._join(0.01)

    def close(self) -> None:
        """Kill it if it still runs, and free what is left of it."""
        self.kill()
        self.connection.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class WorkerProcess(Process):
    """A running ``worker.main``, which has the meaning of the arguments."""

    def __init__(self, arguments: Sequence[str], options: Options, is_repeat: bool) -> None:
        super().__init__()
        context = _context()
        self.connection, theirs = context.Pipe()
        self._process = context.Process(
            target=worker.main, args=(theirs, self.folder, arguments, options, is_repeat)
        )
        with theirs, _without_main_module():
            self._process.start()

    @property
    def exit_code(self) -> int | None:
        """None while it runs; else its status or minus its signal, or its last fork's."""
        own: int | None = self._process.exitcode
        return None if own is None else dumps.exit_code(self.folder, own)

    def _join(self, seconds: float) -> None:
        self._process.join(seconds)

    def kill(self) -> None:
        """Kill it and the processes that it has started, and wait for its end."""
        pid = self._process.pid
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            with suppress(ProcessLookupError, PermissionError):  # its group is new, or empty
                os.killpg(pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()

    def close(self) -> None:
        """Kill it if it still runs, and free what is left of it."""
        super().close()
        self._process.close()


@contextmanager
def _without_main_module() -> Iterator[None]:
    """Keep a spawned worker from running the program that has called the command once more."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
