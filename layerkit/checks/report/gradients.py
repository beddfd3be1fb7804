"""The gradient checker's results as an Outcome: a line per gradient, and a Finding per fault."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core.mistakes import shape_advice
from ..gradients import results
from ..gradients.results import Evidence, Measurement, Result, Shape
from ..layer.backend import Advice
from ..layer.protocol import Leaf, Unwritten
from . import diagnoses, failures, text
from .data import Finding, Outcome
from .diagnoses import short
from .failures import Blame
from .text import listed
from .tracebacks import place

_WORDS = {"pass": "ok", "fail": "wrong", "inconclusive": "unsure"}
_OPENINGS = {"fail": "wrong gradient for", "inconclusive": "cannot judge the gradient for"}
#: Beside a wrong gradient, up to this many right ones get a line.
_RIGHT_SHOWN = 3


class Worded(NamedTuple):
    """One gradient's result in words."""

    summary: str
    #: Further lines: facts first, then the likely cause, or what to do.
    details: Sequence[str] = ()
    cause: str | None = None
    evidence: Evidence | None = None


def without_gradients(found: Measurement, blame: Blame | None, advice: Advice) -> Outcome:
    """Word a measurement that met an obstacle."""
    assert found.obstacle is not None
    message = obstacle(found.obstacle, advice)
    if isinstance(found.obstacle, Unwritten):
        where, at = found.obstacle.where, place(found.obstacle.filename, found.obstacle.line)
        key = where.key if isinstance(where, Leaf) else None
        finding = Finding("", message, "uninitialized-memory", wrong=key, location=at)
        return replace(Outcome.of("", "fail", message), findings=[finding])
    cause = "value" if isinstance(found.obstacle, results.ValueDiffers) else None
    blocked = Outcome.of("", found.verdict, message, cause)
    return failures.blamed(blocked, blame)


def outcome(found: Measurement, blames: Mapping[Leaf, Blame], advice: Advice) -> Outcome:
    """Word the result for each leaf. ``blames`` says which rule is behind a wrong gradient."""
    right = sum(result.verdict == "pass" for result in found.results)
    hides_right = found.verdict != "pass" and right > _RIGHT_SHOWN
    width = max(len(leaf.name) for leaf in found.leaves)
    lines, findings, titles = [], [], []
    for leaf, shape, result in zip(found.leaves, found.shapes, found.results, strict=True):
        words = worded(leaf, shape, result, advice)
        if result.verdict != "pass" or not hides_right:
            lines.append(f"{leaf.name:{width}}  {_WORDS[result.verdict]:6} {words.summary}")
        if result.verdict == "pass":
            continue
        details = [*words.details, *_blame_lines(blames.get(leaf), words.cause, advice)]
        lines += details
        title = f"{leaf} {shape}"
        if result.verdict == found.verdict:
            titles.append(title)
        message = "\n".join([f"{_OPENINGS[result.verdict]} {title}", words.summary, *details])
        key = leaf.key if result.verdict == "fail" else None
        finding = Finding("", message, words.cause, result.verdict, key)
        finding = replace(finding, _evidence=words.evidence)
        findings.append(failures.with_blame(finding, blames.get(leaf)))
    if hides_right:
        lines.append(f"The other {right} gradients are ok.")

    if found.verdict != "pass":
        summary = f"{_OPENINGS[found.verdict]} {listed(titles, 3)}"
        return Outcome("", found.verdict, summary, lines, findings)
    sizes = [float(r.resolution) for r in found.results if isinstance(r, results.Agrees)]
    resolution = max(filter(math.isfinite, sizes), default=None)
    summary = "every gradient agrees"
    if found.accuracy:
        summary += f"{text.WITHIN}{found.accuracy:.3g}"
    return Outcome("", "pass", summary, lines, resolution=resolution)


def obstacle(found: results.Obstacle, advice: Advice) -> str:
    """Say why no gradient was measured, and what to do."""
    if isinstance(found, Unwritten):
        where = found.where
        what = f"the gradient for {where}" if isinstance(where, Leaf) else f"output {where}"
        return (
            f"{what} holds memory that is never written\n"
            f"{found.count} of {found.size} elements, the first at {found.first}, depend on what "
            f"the uninitialized memory held.\n"
            f"Cause: {found.allocator}() at {place(found.filename, found.line)}. "
            "Write every element, or start from zeros."
        )
    if isinstance(found, results.NotRepeatable):
        return f"forward is not repeatable: the same inputs gave other outputs. {advice.replay}"
    if isinstance(found, results.NotFiniteAtPoint):
        return (
            f"forward is not finite at this point: {found.count} of {found.size} output elements "
            "are NaN or infinite. Check with inputs inside the layer's domain, or mend the "
            "overflow."
        )
    return (
        f"output {found.output} changes when a gradient is asked for\n"
        f"{failures.describe_difference(found.how)}\n"
        "Training would see another function than evaluation does.\n"
        f"Likely cause: {advice.value}"
    )


def doubt(found: Measurement, advice: Advice) -> str:
    """Say in one line why a measurement is inconclusive."""
    return obstacle(found.obstacle, advice) if found.obstacle else _TOO_NOISY.summary


_TOO_NOISY = Worded(
    "forward is too noisy here: even a gradient that is off by half could go unseen",
    [
        "Compute in float64 inside, leave out any huge constant, or check at a point where the "
        "output responds to it smoothly."
    ],
)


def worded(leaf: Leaf, shape: Shape, result: Result, advice: Advice) -> Worded:
    """Put the result for one leaf into words."""
    match result:
        case results.Agrees():
            return Worded(_agreement(result))
        case results.Zero(within=0):
            return Worded("is zero; forward does not change with it here")
        case results.Zero():
            return Worded(f"is zero; a slope of {short(result.within)} would have shown")
        case results.NothingToMeasure():
            return Worded("nothing to measure: it or the output has no finite element")
        case results.TooNoisy():
            return _TOO_NOISY
        case results.Spurious(is_finite=True):
            return Worded("is not zero, though the output is empty")
        case results.Spurious():
            return Worded("is not finite, where the true gradient is zero", cause="nan")
        case results.WrongShape():
            return _wrong_shape(result)
        case results.Wrong(diagnosis=results.Diagnosis() as diagnosis):
            return Worded(
                diagnoses.summary(leaf, shape, diagnosis),
                diagnoses.details(leaf, shape, diagnosis, advice),
                diagnosis.cause.name if diagnosis.cause else None,
                diagnosis.evidence,
            )
    return Worded("disagrees with the measured gradient")


def _agreement(result: results.Agrees) -> str:
    summary = (
        f"agrees to {short(max(result.agreement, 1e-16))}; "
        f"a relative error of {short(result.resolution)} would have shown"
    )
    if not result.resolves_elements:
        summary += ", though not in a single element"
    if result.is_over_stairs:
        summary += " (measured over forward's rounding)"
    if result.is_approximate:
        summary += " (approximate, as declared)"
    return summary


def _wrong_shape(result: results.WrongShape) -> Worded:
    summary = f"backward returns shape {result.got} where {result.wanted} is needed"
    if (other := result.swapped_with) is None:
        return Worded(summary, [f"Fix: {shape_advice(result.got, result.wanted)}."], "shape")
    fact = f"It has the shape of {other.name}, whose gradient has this one's."
    return Worded(summary, [fact, f"Likely cause: {diagnoses.swapped_with(other)}"], "swapped")


def _blame_lines(blame: Blame | None, cause: str | None, advice: Advice) -> list[str]:
    """Say which of a composite's rules is at fault, or where else to look."""
    if blame is None:
        return []
    names = list(dict.fromkeys(rule.name for rule in blame.on_the_way))
    if blame.rule is not None:
        return [f"{blame.rule.name} is wrong on its own."] if len(names) > 1 else []
    # Where no rule is at fault, the framework differentiates something else than forward computes.
    suspect = "a root, a norm or a division at zero" if cause == "nan" else advice.cut_graph
    if not names:
        return [f"No hand-written backward is on its way: look for {suspect}."]
    if blame.are_all_right:
        return [f"Each call of {listed(names)} is right on its own: look for {suspect}."]
    return [f"It passes through {listed(names)}."]
