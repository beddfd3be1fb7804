"""Where in the user's code something went wrong."""

from __future__ import annotations

import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import dropwhile
from pathlib import Path
from types import FrameType
from typing import Any

from ...errors import CannotCheckError, LayerkitError, OutOfBoundsError, WriteError
from ..layer.protocol import BackwardError, Rule
from ..layer.user_code import is_users

#: How much of a traceback and of a message a report shows: frames, lines, and characters a line.
_FRAMES_SHOWN, _LINES_SHOWN, _WIDEST = 4, 6, 600

_start: ContextVar[Path | None] = ContextVar("start", default=None)


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Write paths as seen from ``folder`` for a block, wherever a layer moves with ``chdir``."""
    token = _start.set(folder)
    try:
        yield
    finally:
        _start.reset(token)


def place(filename: str, line: int | None) -> str:
    """Return ``file:line``, relative to the current folder if the file is inside it."""
    path, folder = Path(filename), _start.get() or Path.cwd()
    return f"{path.relative_to(folder) if path.is_relative_to(folder) else path}:{line}"


def location(rule: Rule) -> str | None:
    """Return the ``file:line`` at which a rule's backward is written, under any wrappers."""
    code = getattr(written_function(rule.backward), "__code__", None)
    return None if code is None else place(code.co_filename, code.co_firstlineno)


def rule_and_location(rule: Rule, *, is_layer: bool) -> str:
    """Point at a rule, as in ``Gain.backward at gain.py:12``."""
    where = f" at {location(rule)}" if location(rule) else ""
    function = getattr(written_function(rule.backward), "__name__", "backward")
    if function not in ("backward", "<lambda>"):
        where += f" ({function})"
    return f"backward{where}" if is_layer else f"{rule.name}.backward{where}"


def written_function(function: Any) -> Any:
    """Return the function under any decorators and partials."""
    function = inspect.unwrap(function)
    while isinstance(function, partial):
        function = inspect.unwrap(function.func)
    return function


def unwrapped(error: BaseException) -> BaseException:
    """Return the layer's own exception."""
    return (error.__cause__ or error) if isinstance(error, BackwardError) else error


def brief(error: BaseException) -> str:
    """Describe an exception in a line or a few."""
    error = unwrapped(error)
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    if isinstance(error, LayerkitError):
        text = str(error)
    else:
        summary = traceback.TracebackException.from_exception(error, limit=0)
        text = f"{type(error).__name__}: {summary}".removesuffix(": ")
    return "\n".join(line[:_WIDEST] for line in text.splitlines()[:_LINES_SHOWN])


def own_frames(error: BaseException) -> list[str]:
    """Return the last lines of the traceback, without layerkit's, Python's and hidden ones."""
    error = unwrapped(error)
    if isinstance(error, WriteError) and error.__cause__:
        error = error.__cause__
    steps = list(traceback.walk_tb(error.__traceback__))
    if isinstance(error, CannotCheckError | OutOfBoundsError):  # an interpreter's lines say nothing
        steps = [step for step in steps if is_users(step[0])]
    steps = list(dropwhile(lambda step: not is_users(step[0]), steps)) or steps  # the way there
    return quoted(traceback.StackSummary.extract(step for step in steps if not _is_hidden(step[0])))


def is_deliberate(error: BaseException) -> bool:
    """Say whether an exception comes from a ``raise`` or an ``assert`` in the user's code."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    source = linecache.getline(frame.f_code.co_filename, line).lstrip()
    return is_users(frame) and source.startswith(("raise ", "assert "))


def quoted(frames: Sequence[traceback.FrameSummary]) -> list[str]:
    """Give the place and the source line of the first frame and the last few."""
    if len(frames) > _FRAMES_SHOWN:  # the first is the layer's, however deep a library goes
        frames = [frames[0], *frames[1 - _FRAMES_SHOWN :]]
    lines = []
    for frame in frames:
        lines.append(f"{place(frame.filename, frame.lineno)} in {frame.name}")
        lines += [f"    {frame.line}"] if frame.line else []
    return lines


def _is_hidden(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_machinery = package == "layerkit" or package in sys.stdlib_module_names
    return is_machinery or bool(frame.f_globals.get("__tracebackhide__"))
