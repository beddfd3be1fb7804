"""Reporting once what several checks meet."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from . import hints, text
from .data import Outcome


def merged(
    outcomes: Iterable[Outcome], broad: Collection[str], *, are_calls: bool = False
) -> list[Outcome]:
    """Drop each note that was made before, and skip each failure that an earlier one tells of.

    That is one in the same words; or, for the checks that are ``broad`` searches, one of the same
    gradients. Such a search adds a line to the earlier failure, on where it has found them wrong.
    If the examples ``are_calls`` of a program, it is also one of the same check and gradients.
    """
    kept: list[Outcome] = []
    noted: set[str] = set()
    for outcome in outcomes:
        outcome = replace(outcome, notes=[n for n in outcome.notes if n.message not in noted])
        noted |= {note.message for note in outcome.notes}
        for index, earlier in enumerate(kept if outcome.findings else ()):
            if outcome.check in broad and outcome._where and _is_alike(earlier, outcome):
                kept[index] = hints.added(earlier, [outcome._where])
            elif not (_is_the_same(earlier, outcome) or (are_calls and _repeats(earlier, outcome))):
                continue
            reason = f"reported already, under {text.label(earlier)}"
            outcome = Outcome(outcome.check, "skipped", reason, example=outcome.example)
            break
        kept.append(outcome)
    return kept


def _is_the_same(earlier: Outcome, later: Outcome) -> bool:
    words = [(outcome.summary, *outcome.lines) for outcome in (earlier, later)]
    return bool(earlier.findings) and words[0] == words[1]


def _repeats(earlier: Outcome, later: Outcome) -> bool:
    wrong = [{finding.wrong for finding in outcome.findings} for outcome in (earlier, later)]
    return (earlier.check, earlier.status) == (later.check, later.status) and wrong[1] <= wrong[0]


def _is_alike(earlier: Outcome, later: Outcome) -> bool:
    wrong = [{finding.wrong for finding in outcome.findings} for outcome in (earlier, later)]
    return bool(earlier._where) and earlier.example == later.example and wrong[1] <= wrong[0]
