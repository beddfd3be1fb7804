"""The files that say where a worker stood when it crashed, hung or was killed.

- POSITION has the inputs of its last call. They change hundreds of times a second, so they are
  written over, and not sent.
- STACK is written by ``faulthandler``.
- EXIT_CODE has that of the fork in which a layer has died.
"""

import pickle
import re
import sysconfig
import traceback
from pathlib import Path
from typing import IO

from ...registry import plugin
from ..layer.monitor import Position
from ..layer.user_code import BRIDGES
from ..report.tracebacks import quoted

POSITION, STACK, EXIT_CODE = "position", "stack", "exit-code"

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
#: How it spells a character outside ASCII.
_ESCAPE = re.compile(r"\\x[89a-f][0-9a-f]|\\u[0-9a-f]{4}|\\U[0-9a-f]{8}")


def write_position(file: IO[bytes], position: Position) -> None:
    """Write over the last position. What is left of a longer one does not disturb pickle."""
    file.seek(0)
    file.write(pickle.dumps(position))
    file.flush()


def last_position(folder: Path) -> Position:
    """Return the position that was written last."""
    content = (folder / POSITION).read_bytes()
    position: Position = pickle.loads(content) if content else Position()
    return position


def write_exit_code(folder: Path, code: int) -> None:
    """Record how a fork has ended."""
    (folder / EXIT_CODE).write_text(str(code))


def exit_code(folder: Path, default: int) -> int:
    """Return the exit code that was recorded, if one was."""
    return int((folder / EXIT_CODE).read_text() or default)


def has_timed_out(folder: Path) -> bool:
    """Say whether it was ``faulthandler``'s timer that ended the process."""
    return (folder / STACK).read_bytes().startswith(b"Timeout")


def was_loading_a_plugin(folder: Path) -> bool:
    """Say whether the registry was importing a plugin."""
    return any(filename == plugin.__file__ for filename, _, _ in _last_stack(folder))


def _last_stack(folder: Path) -> list[tuple[str, str, str]]:
    """Return the file, line and function of each frame, from the innermost on."""
    dump = (folder / STACK).read_text("ascii", "replace")
    dump = dump.partition("C stack trace")[0]  # Python 3.14 adds one
    # Threads are listed from the newest to the oldest, which is the one that calls the layer.
    stack = dump.rpartition("(most recent call first):")[2]
    return _FRAME.findall(_ESCAPE.sub(_character, stack))


def last_lines(folder: Path) -> list[str]:
    """Return the last lines that ran, without layerkit's and Python's."""
    frames = []
    for filename, line, name in _last_stack(folder):
        if Path(filename).parent == Path(__file__).parent:
            break  # further out is the code that started the worker
        if not _is_machinery(Path(filename)):
            frames.append(traceback.FrameSummary(filename, int(line), name))
    return quoted(frames[::-1])


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[0][2:], 16))


def _is_machinery(path: Path) -> bool:
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib")) or path.name.startswith("<")
    is_ours = path.is_relative_to(Path(__file__).parents[2])
    is_bridge = not BRIDGES.isdisjoint(path.parts)
    return is_ours or is_bridge or (is_standard and "site-packages" not in path.parts)
