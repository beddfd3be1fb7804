"""A Report as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ...core.terminal import printable

#: Opens the summary of a check that passed on some derived inputs and skipped others.
IN_PART = "skipped in part: "
#: Stands before the number, in the summary of a pass under a declared ``accuracy``.
WITHIN = " to the declared accuracy of "

_COUNTED = {
    "fail": "failed",
    "inconclusive": "inconclusive",
    "pass": "passed",
    "skipped": "skipped",
    "waived": "waived",
}


def listed(names: Sequence[str], most: int = 4) -> str:
    """Join the first few names, and count the rest."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def counted(number: int, noun: str) -> str:
    """Count as in ``1 layer`` and ``2 layers``."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def tally(statuses: Iterable[str]) -> str:
    """Count as in ``1 failed, 12 passed, 3 skipped``."""
    counts = Counter(statuses)
    return ", ".join(f"{counts[key]} {word}" for key, word in _COUNTED.items() if counts[key])


def checks_no_gradient(outcomes: Sequence[Any]) -> bool:
    """Say whether nothing was found, but the checks of the gradients were all waived or skipped."""
    if not any(outcome.check == "gradients" for outcome in outcomes):  # -k has left it out
        return False
    if any(finding.check != "unchecked" for outcome in outcomes for finding in outcome.findings):
        return False
    statuses = {outcome.status for outcome in outcomes if outcome._is_of_gradients}
    return bool(statuses) and statuses <= {"waived", "skipped"}


def overview(outcomes: Sequence[Any]) -> str:
    """Count the outcomes and, if nothing was found, say how small an error would have shown."""
    counts = tally(outcome.status for outcome in outcomes)
    if notes := sum(len(outcome.notes) for outcome in outcomes):
        counts += f", {counted(notes, 'note')}"
    if checks_no_gradient(outcomes):
        return f"no gradient was checked; {counts}"
    if any(outcome.findings for outcome in outcomes):
        return counts
    if lenient := [o.summary.partition(WITHIN)[2] for o in outcomes if WITHIN in o.summary]:
        return f"{counts}; right{WITHIN}{max(lenient, key=float)}"
    gradients, outputs = _resolution(outcomes, "gradients"), _resolution(outcomes, "reference")
    if gradients and outputs:
        return f"{counts}; an error of {gradients} would have shown, and of {outputs} in forward"
    if gradients or outputs:
        return f"{counts}; an error of {gradients or outputs} would have shown"
    return counts


def _resolution(outcomes: Sequence[Any], check: str) -> str:
    """Write the largest error that a check could have missed; nothing if it states none."""
    sizes = [o.resolution for o in outcomes if o.check == check and o.resolution]
    return f"{max(sizes):.0e}".replace("e-0", "e-") if sizes else ""


def label(outcome: Any) -> str:
    """Name a check together with its example."""
    return f"{outcome.check}, example {outcome.example}" if outcome.example else outcome.check


def block(layer: str, outcome: Any) -> str:
    """Word one outcome in full."""
    is_plain = outcome.check == "gradients" and not outcome.example
    title = layer if is_plain else f"{layer} [{label(outcome)}]"
    head = f"{outcome.status.upper()}  {title}"
    if outcome.summary:
        head += f": {outcome.summary}"
    if blamed := dict.fromkeys(finding._blame for finding in outcome.findings if finding._blame):
        head += f"      {', '.join(blamed)}"
    ending = [f"Reproduce: {outcome.reproduce}"] if outcome.findings and outcome.reproduce else []
    return printable("\n  ".join([head, *outcome.lines, *ending]))


def note_blocks(layer: str, outcome: Any) -> list[str]:
    """Word the notes of one outcome, unless a strict run has made failures of them."""
    failed = {finding.message for finding in outcome.findings}
    example = f", example {outcome.example}" if outcome.example else ""
    return [
        printable(f"NOTE  {layer} [{note.check}{example}]: " + note.message.replace("\n", "\n  "))
        for note in outcome.notes
        if note.message not in failed
    ]


def blocks(found: Any) -> list[str]:
    """Word all of a Report that needs attention: its failures, and then its notes."""
    failures = [block(found.layer, outcome) for outcome in found.outcomes if outcome.findings]
    return failures + [b for outcome in found.outcomes for b in note_blocks(found.layer, outcome)]


def asides(outcomes: Iterable[Any], status: str) -> list[str]:
    """List the outcomes of one status, with a line for all that share a reason."""
    checks: dict[str, dict[str, None]] = {}
    for outcome in outcomes:
        if outcome.status == status:
            checks.setdefault(outcome.summary, {})[outcome.check] = None
        elif status == "skipped" and outcome.summary.startswith(IN_PART):
            reason = outcome.summary.removeprefix(IN_PART)
            checks.setdefault(reason, {})[f"part of {outcome.check}"] = None
    return [printable(f"{status} {', '.join(names)}: {why}") for why, names in checks.items()]


def report(found: Any) -> str:
    """Word a whole Report: its failures in full or, if it has none, what was skipped."""
    outcomes = found.outcomes
    if len(outcomes) == 1:
        (only,) = outcomes
        return "\n\n".join([block(found.layer, only), *note_blocks(found.layer, only)])
    lines = asides(outcomes, "waived") + ([] if found.findings else asides(outcomes, "skipped"))
    summary = printable(f"{found.verdict.upper()}  {found.layer}: {overview(outcomes)}")
    return "\n\n".join([*blocks(found), "\n  ".join([summary, *lines])])
