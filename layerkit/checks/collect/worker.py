"""A worker process: it imports some targets, and then checks each layer that it is sent.

It sends Started first. For each position that it receives, it sends that layer's events and then
Checked. None tells it to exit.

Every layer is checked in a process that has done nothing but the import, so no verdict depends on
which layers came before. Where it is safe, that is a fork of the worker. Else it is the worker
itself, which then takes no second layer.
"""

import faulthandler
import io
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...registry import default_registry
from ..layer.monitor import Position
from ..report.data import Outcome
from ..steps import Event
from . import dumps, exits, forks
from .jobs import Imported, Listing, Options, Uses, importing

#: A call that is under way at the time limit gets this many seconds more to return.
GRACE = 2.0
#: An import gets the time limit of a layer, but at least this many seconds.
_SHORTEST_IMPORT_LIMIT = 30.0
#: The longest delay that faulthandler takes on every system, in seconds.
_LONGEST_DELAY = 2e6
#: The status of a fork that has come to its end. A layer that exits is likely to give 0.
_DONE = 113

#: Several workers share the cores and a GPU. These settings change no result.
_SHARING = {"OMP_WAIT_POLICY": "PASSIVE", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Started(NamedTuple):
    """The message that the targets have been imported."""

    listing: Listing
    #: Whether the worker takes one layer after another, or only one.
    takes_several: bool


class Checked(NamedTuple):
    """The message that a layer's last event has been sent."""


def import_limit(options: Options) -> float:
    """Return the seconds that importing the targets may take."""
    return max(options.time_limit, _SHORTEST_IMPORT_LIMIT)


def main(
    connection: Connection,
    folder: Path,
    arguments: Sequence[str],
    options: Options,
    is_repeat: bool,
) -> None:
    """Serve the command's process.

    Args:
        connection: The pipe to it.
        folder: Where its ``dumps`` go.
        arguments: The targets.
        options: How to check their layers.
        is_repeat: Whether another worker has imported them, and printed what that prints.
    """
    _part_from_the_command()
    threading.Thread(target=_die_with_the_command, args=[folder], daemon=True).start()
    with ExitStack() as stack:
        stacks = stack.enter_context(open(folder / dumps.STACK, "w"))
        positions = stack.enter_context(open(folder / dumps.POSITION, "wb"))
        faulthandler.enable(stacks, all_threads=False)

        with _exiting_after(import_limit(options), stacks), _muted(is_repeat):
            can_fork = forks.watch()
            imported = stack.enter_context(importing(arguments, options))
            takes_several = can_fork()
            exits.flush()
        _send(connection, Started(imported.listing, takes_several))

        while (index := connection.recv()) is not None:
            work = partial(check, imported, index, connection, stacks, positions)
            if not takes_several:
                work()
            elif (exit_code := _in_a_fork(work)) != _DONE:
                dumps.write_exit_code(folder, exit_code)
                break  # the pipe may now hold half a message
            _send(connection, Checked())
        exits.finish(0, GRACE)


def check(
    imported: Imported, index: int, connection: Connection, stacks: IO[str], positions: IO[bytes]
) -> None:
    """Check one layer within the time limit. Send its events, and keep the two dumps current."""
    dumps.write_position(positions, Position())
    with _exiting_after(imported.options.time_limit, stacks):
        imported.check(index, partial(_pass_on, connection, positions, os.getpid()))


def _in_a_fork(work: Callable[[], None]) -> int:
    """Do ``work`` in a fork, and return its exit code."""
    start_method = multiprocessing.get_start_method(allow_none=True)

    def run() -> None:
        _as_a_new_program(start_method)
        work()
        exits.finish(_DONE, GRACE)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode or 0


def _as_a_new_program(start_method: str | None = None) -> None:
    exits.begin()
    multiprocessing.set_start_method(start_method, force=True)  # our own choice was inherited


def _part_from_the_command() -> None:
    """Look to the user's code like a process of its own, and keep off the command's stdout."""
    _as_a_new_program()
    os.dup2(2, 1)
    sys.stdout = sys.stderr = sys.__stderr__
    for name, value in _SHARING.items():
        os.environ.setdefault(name, value)
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = _refuse_debugger
    default_registry._environment_warnings()  # the command has given them
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setsid()  # Ctrl-C goes to the command alone, which can then kill all that started here
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)


def _refuse_debugger(*args: object, **kwargs: object) -> None:
    raise RuntimeError("breakpoint() needs stdin, which a worker lacks. Run with -j 0.")


def _die_with_the_command(folder: Path) -> None:
    """If the command is killed outright, it has no chance to stop its workers."""
    command = multiprocessing.parent_process()
    assert command is not None
    command.join()
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


@contextmanager
def _exiting_after(seconds: float, file: IO[str]) -> Iterator[None]:
    """Write the stack and exit if a block takes too long. This works even while C has the GIL."""
    faulthandler.dump_traceback_later(min(seconds + GRACE, _LONGEST_DELAY), file=file, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _muted(is_muted: bool) -> Iterator[None]:
    """Drop all that a block prints, if ``is_muted``."""
    stderr = os.dup(2)
    if is_muted:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 1)
            os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 1)
        os.dup2(stderr, 2)
        os.close(stderr)


def _pass_on(connection: Connection, positions: IO[bytes], pid: int, event: Event | Uses) -> None:
    if os.getpid() != pid:  # the layer has forked, and its child's sys.exit was taken for a failure
        os._exit(0)
    if isinstance(event, Position):
        dumps.write_position(positions, event)
        return
    if isinstance(event, Outcome):
        dumps.write_position(positions, Position())  # the next check has made no call yet
    _send(connection, event)


class _PlainPickler(pickle.Pickler):
    """Sends a user's subclass of str, such as an enum, as a str: the command lacks its class."""

    def reducer_override(self, value: Any) -> Any:
        return (str, (str.__str__(value),)) if isinstance(value, str) else NotImplemented


def _send(connection: Connection, message: object) -> None:
    buffer = io.BytesIO()
    _PlainPickler(buffer).dump(message)
    connection.send_bytes(buffer.getvalue())
