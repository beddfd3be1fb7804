"""Where in the user's code something went wrong."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from ..errors import LayerkitError, WriteError
from .report import Outcome
from .trace import BackwardError

_KIT = str(Path(__file__).parents[1]) + os.sep
_FRAMES_SHOWN, _LINES_SHOWN, _WIDEST = 4, 6, 600


def place(filename: str, line: int | None) -> str:
    """Return ``file:line``, relative to the current folder if the file is inside it."""
    path = Path(filename)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"


def backward_place(function: Any) -> str | None:
    """Return where the ``backward`` of a Function, or the one that it wraps, is written."""
    code = getattr(inspect.unwrap(function.backward), "__code__", None)
    if code is None or code.co_filename.startswith(_KIT):
        return None
    return place(code.co_filename, code.co_firstlineno)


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
    steps = traceback.walk_tb(error.__traceback__)
    frames = traceback.StackSummary.extract(step for step in steps if not _is_hidden(step[0]))
    if len(frames) > _FRAMES_SHOWN:  # the first is the layer's, however deep a library goes
        frames[1 : 1 - _FRAMES_SHOWN] = []
    lines = []
    for frame in frames:
        lines.append(f"{place(frame.filename, frame.lineno)} in {frame.name}")
        lines += [f"    {frame.line}"] if frame.line else []
    return lines


def _is_hidden(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_machinery = package == "layerkit" or package in sys.stdlib_module_names
    return is_machinery or bool(frame.f_globals.get("__tracebackhide__"))


def raised(check: str, error: BaseException, *notes: str) -> Outcome:
    """Turn an exception from the layer into a failure, with its own traceback lines."""
    is_foreign = not isinstance(unwrapped(error), LayerkitError | SystemExit)
    opening = "backward raised " if isinstance(error, BackwardError) else "it raised "
    message = "\n".join([opening * is_foreign + brief(error), *own_frames(error), *notes])
    return Outcome.of(check, "fail", message)
