"""Running the gradient checker on a Subject, and setting out what it found."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.graph import Node
from ..core.variable import Variable
from .faults import backward_place
from .gradients import examine
from .gradients.interface import Examination
from .replay import stream
from .report import Finding, Outcome
from .subject import Subject, surrogate
from .writes import forbid_writes

_WORDS = {"pass": "ok", "fail": "wrong", "inconclusive": "unsure"}
#: How many right gradients are listed beside a wrong one, and how many calls are checked alone.
_RIGHT_SHOWN, _CALLS_TRIED = 3, 12


def measure(subject: Subject, *, diagnose: bool = True) -> Examination:
    """Examine every gradient, once it is known that the layer writes into nothing."""
    forbid_writes(subject, stream(subject.seed, "writes"))
    return examine(subject, stream(subject.seed, "gradients"), diagnose=diagnose)


def describe(check: str, subject: Subject, found: Examination) -> Outcome:
    """Set out an examination as a line per gradient, and a finding for each that is not right."""
    if not found.results:
        return Outcome.of(check, found.verdict, found.reason or "nothing could be measured")
    rows = list(zip(subject.leaves, subject.point, found.results, strict=True))
    right = [leaf for leaf, _, result in rows if result.verdict == "pass"]
    hidden = right if found.verdict != "pass" and len(right) > _RIGHT_SHOWN else []
    width = max(map(len, subject.names))
    lines, findings, titles = [], [], []
    for index, (leaf, array, result) in enumerate(rows):
        if leaf not in hidden:
            lines.append(f"{leaf.name:{width}}  {_WORDS[result.verdict]:6} {result.summary}")
        if result.verdict == "pass":
            continue
        is_wrong = result.verdict == "fail"
        title = f"{leaf} {array.shape}"
        titles += [title] * (result.verdict == found.verdict)
        location, blame = _culprit(subject, index) if is_wrong else (None, [])
        details = [*result.details, *blame]
        lines += details
        message = "\n".join([f"{_opening(result.verdict)} {title}", result.summary, *details])
        key = leaf.key if is_wrong else None
        finding = Finding(check, message, result.cause, result.verdict, key, location)
        findings.append(replace(finding, _evidence=result.evidence))
    if hidden:
        lines.append(f"The other {len(hidden)} gradients are ok.")
    if found.verdict != "pass":
        more = f" and {len(titles) - 3} more" * (len(titles) > 3)
        summary = f"{_opening(found.verdict)} {', '.join(titles[:3])}{more}"
        return Outcome(check, found.verdict, summary, lines, findings)
    sizes = [float(r.resolution) for r in found.results if r.resolution is not None]
    resolution = max((size for size in sizes if size < float("inf")), default=None)
    return Outcome(check, "pass", "every gradient agrees", lines, resolution=resolution)


def _opening(verdict: str) -> str:
    return "wrong gradient for" if verdict == "fail" else "cannot judge the gradient for"


def _culprit(subject: Subject, index: int) -> tuple[str | None, list[str]]:
    """Find the ``backward`` behind a wrong gradient; in a composite, by checking each alone."""
    trace = subject.call(subject.point, watch=surrogate)
    path = trace.path_to(trace.leaves[index])
    if not path:
        return None, ["No recorded call uses it: look for .data or .detach() on its way."]
    suspects = [node for node in path if backward_place(node.call)]
    if len({type(node.call) for node in suspects}) <= 1:
        return backward_place(suspects[0].call) if suspects else None, []
    for node in suspects[:_CALLS_TRIED]:
        if is_wrong_alone(node, subject.seed):
            return backward_place(node.call), [f"{type(node.call).__name__} is wrong on its own."]
    names = list(dict.fromkeys(type(node.call).__name__ for node in suspects))
    return None, [f"It passes through {', '.join(names[:6])}{', ...' * (len(names) > 6)}."]


def is_wrong_alone(node: Node, seed: int) -> bool:
    """Say whether one recorded call has a wrong gradient at the inputs that it got."""
    inputs: list[Any] = [
        None if array is None else Variable(array, source is not None)
        for array, source in zip(node.inputs, node.sources, strict=True)
    ]
    with suppress(Exception), Subject.open(node.call, inputs, seed) as alone:
        return measure(alone, diagnose=False).verdict == "fail"
    return False
