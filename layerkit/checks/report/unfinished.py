"""The words for a check that never came to its end, and for where it stood."""

import signal
from collections.abc import Sequence
from dataclasses import replace

from ..layer.monitor import Position
from . import notes
from .data import Outcome
from .text import listed

#: The reason why each later check is skipped.
NOT_REACHED = "the checks ended before it"

_SIGKILL = 9
#: On Windows, a crash shows as a status from here on.
_FIRST_WINDOWS_EXCEPTION = 0xC0000000


def how_it_ended(exit_code: int) -> str:
    """Say how a process ended. A negative code is the signal that killed it."""
    if exit_code < 0:
        names = {known.value: known.name for known in signal.Signals}
        name = names.get(-exit_code, "a signal")
        return f"was killed by {name} (signal {-exit_code}, {signal.strsignal(-exit_code)})"
    is_windows_exception = exit_code >= _FIRST_WINDOWS_EXCEPTION
    return f"exited with status {hex(exit_code) if is_windows_exception else exit_code}"


def died(exit_code: int, position: Position, frames: Sequence[str]) -> Outcome:
    """The layer's process ended in the middle of a check."""
    if 0 <= exit_code < _FIRST_WINDOWS_EXCEPTION:
        advice = "Look for os._exit, or for exit() in compiled code. Raise an exception instead."
    elif exit_code == -_SIGKILL:
        advice = "The system does that when memory runs out. Try -j 1, or a smaller example."
    else:
        advice = "If the layer cannot take that input, raise an exception: the check then skips."
    lines = [f"its process {how_it_ended(exit_code)}", *_where(position), *frames, advice]
    return Outcome.of("", "fail", "\n".join(lines))


def died_later(exit_code: int, what: str) -> str:
    """The process of a layer or a target died when no check was running."""
    return (
        f"The process of {what} {how_it_ended(exit_code)} while no check was running. "
        "Look for a write past the end of an array, and at what runs at exit."
    )


def not_imported(what: str, cause: str, frames: Sequence[str], *, is_plugin: bool) -> str:
    """A worker ended while it was importing some targets."""
    lines = [f"{what} cannot be imported: {cause}", *frames]
    if is_plugin:
        lines.append("That is in a plugin. To leave an installed one out, set LAYERKIT_DISABLE.")
    return "\n  ".join(lines)


def out_of_time(
    limit: float, left: Sequence[str], position: Position, frames: Sequence[str] = ()
) -> Outcome:
    """The time limit passed, with the checks ``left`` not finished."""
    summary = f"it passed the time limit of {limit:g} s"
    advice = "Raise the limit, or shrink the example."
    if frames:
        advice = "That call did not return. Look for a loop that does not end, or raise the limit."
    message = "\n".join([summary, *_where(position), *frames, advice])
    note = notes.cut_short(listed(left), summary)
    return replace(Outcome.of("", "inconclusive", message), notes=[note])


def interrupted(position: Position) -> Outcome:
    """The user stopped the run."""
    return Outcome.of("", "inconclusive", "\n".join(["it was interrupted", *_where(position)]))


def unexplained(fault: str, ending: Outcome) -> Outcome:
    """A check had found a fault when it came to this ending."""
    lines = [fault, f"Before the cause was found, {ending.summary}.", *ending.lines]
    return replace(Outcome.of("", "fail", "\n".join(lines)), notes=ending.notes)


def not_begun() -> Outcome:
    """The user stopped the run before the layer's turn. There is nothing to add to its row."""
    return Outcome("", "inconclusive", "the run was interrupted before it")


def not_imported_again(problem: str) -> Outcome:
    """A new process was needed for the layer, and did not find it."""
    lines = ["a new process could not import it again", problem, "With -j 0 it is imported once."]
    return Outcome.of("", "inconclusive", "\n".join(lines))


def _where(position: Position) -> list[str]:
    shapes = listed([f"{name} {shape}" for name, shape in position.shapes])
    inputs = ": ".join(filter(None, [position.description, shapes]))
    return [f"Its last call was with {inputs}."] if inputs else []
