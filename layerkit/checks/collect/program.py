"""The process in which ``layerkit run`` runs a program, from the inside.

It runs the program as Python would, and records its calls. Then it sends Ended, and serves as a
worker: it has the layers as the program left them, with every global and class that they need.
"""

import faulthandler
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import SourceFileLoader
from multiprocessing import connection as connections
from pathlib import Path
from typing import Any, NamedTuple

from ..layer.turns import running
from ..report import tracebacks
from . import cpython, dumps, exits, worker
from .capture import recording
from .jobs import Imported, Options
from .recordings import Writer

#: The signal by which the command stops the program. Windows has none.
STOP = getattr(signal, "SIGUSR2", None)


class Ended(NamedTuple):
    """The message that the program is over."""

    #: What Python would exit with; after a KeyboardInterrupt, minus SIGINT.
    status: int


class _Stopped(KeyboardInterrupt):
    """The time of ``--stop-after`` is up. Programs are written to end well at this exception."""


def main() -> None:
    """Serve the command, whose end of a pipe is given on the command line."""
    connection = _connection(int(sys.argv[1]))
    folder: Path
    options: Options
    folder, options = connection.recv()
    assert options.recordings is not None
    process, start, writer = os.getpid(), Path.cwd(), Writer(options.recordings)

    with running("command"):
        with recording(writer.update) as recorder:
            writer.reducers = recorder.reducers
            status = _run(options.program)
        if os.getpid() != process:  # a fork of the program has come to its end
            sys.exit(status)
        exits.flush()

        with _as_a_worker(folder) as (stacks, positions), tracebacks.relative_to(start):
            connection.send(Ended(status))
            imported = Imported(writer.suites(), options)
            connection.send(worker.Started(imported.listing, takes_several=True))
            while (index := connection.recv()) is not None:
                worker.check(imported, index, connection, stacks, positions)
                connection.send(worker.Checked())
    gc.unfreeze()  # flushing has frozen the program's objects, which its exit must collect


def _connection(handle: int) -> Any:
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)
        return connections.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connections.Connection(handle)


def _run(program: Sequence[str]) -> int:
    """Run the program to the end of its last thread, and return its status."""
    is_running = True

    def stop(number: int, frame: object) -> None:
        if is_running:
            raise _Stopped

    if STOP is not None:
        signal.signal(STOP, stop)
    try:
        try:
            _run_as_main(program)
            status = 0
        except SystemExit as ending:
            status = _status_of(ending)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            _print_traceback(error)
            status = 1
        _join_threads()
        is_running = False
    except KeyboardInterrupt as error:
        is_running = False
        if not isinstance(error, _Stopped):
            _print_traceback(error)
        status = -signal.SIGINT
    return status


def _run_as_main(program: Sequence[str]) -> None:
    """Do what Python does for ``-m module``, a folder or a zip file, and a script."""
    sys.orig_argv[1:] = program
    first, *arguments = program
    if first == "-m":
        sys.argv[:] = [first, *arguments[1:]]
        _put_first_on_path(os.getcwd())
        cpython.run_module_as_main(arguments[0])
        return

    sys.argv[:] = program
    path = os.path.abspath(first)
    if os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        sys.path.insert(0, path)
        cpython.run_module_as_main("__main__", alter_argv=False)
        return
    _put_first_on_path(os.path.dirname(os.path.realpath(path)))
    scope = vars(sys.modules["__main__"])
    scope.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), scope)


def _put_first_on_path(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def _status_of(ending: SystemExit) -> int:
    if isinstance(ending.code, int | None):
        return int(ending.code or 0)
    print(ending.code, file=sys.stderr)
    return 1


def _print_traceback(error: BaseException) -> None:
    """Print it as Python would, without the frames that started the program."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename == __file__:
        traceback = traceback.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)


def _join_threads() -> None:
    """Wait as Python does before it exits. An executor's threads end only at the real exit."""
    pooled = cpython.executor_threads()
    for thread in threading.enumerate():
        is_pooled = thread in pooled or type(thread).__module__.startswith("concurrent.futures")
        if not (thread.daemon or is_pooled or thread is threading.current_thread()):
            thread.join()


@contextmanager
def _as_a_worker(folder: Path) -> Iterator[tuple[Any, Any]]:
    """Give the files for the dumps. Until the block ends, all that is printed goes to stderr."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # from here on, Ctrl-C is for the command
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, 0)  # an alarm of the program's would end a check
    with ExitStack() as stack:
        stacks = stack.enter_context(open(folder / dumps.STACK, "w"))
        positions = stack.enter_context(open(folder / dumps.POSITION, "wb"))
        faulthandler.enable(stacks, all_threads=False)
        stack.callback(faulthandler.disable)
        with suppress(OSError):  # the program has closed its stdout
            stack.callback(os.dup2, os.dup(1), 1)  # its exit handlers print where it did
            stack.callback(exits.flush)
            os.dup2(2, 1)
        yield stacks, positions
