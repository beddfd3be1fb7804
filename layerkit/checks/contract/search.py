"""Checking the gradients at derived inputs, and shrinking the one that exposes a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import wraps
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...errors import WriteError
from ..faults import raised, unwrapped
from ..gradient_check import describe, measure
from ..gradients.interface import Misshapen
from ..report import Outcome
from ..trace import BackwardError
from ..wording import IN_PART
from .check import SkipCheck
from .excuses import require_chain_rule, require_in_domain, require_material
from .trial import Trial, Variant

Derive = Callable[[Trial, np.random.Generator], Iterable[Variant]]

#: How many smaller inputs are tried, and how many elements of an array a report spells out.
_SHRINK_TRIES, _ELEMENTS_SHOWN = 60, 12


class _Fault(NamedTuple):
    """What must stay the same while an input shrinks."""

    #: "values", "shape", or the name of what backward raised.
    kind: str
    first_wrong: int | None = None


def at_each(derive: Derive) -> Callable[[Trial, np.random.Generator], Outcome | None]:
    """Make the check that the gradients are right in each variant that ``derive`` yields."""

    @wraps(derive)
    def check(trial: Trial, rng: np.random.Generator) -> Outcome | None:
        trial.require_right()
        variants = list(derive(trial, rng))
        reasons = []
        for variant in variants:
            try:
                if fault := _fault_at(trial, variant):
                    return _explain(trial, variant, fault)
            except SkipCheck as skip:
                reasons.append(str(skip))
        return passed_unless_all(reasons, len(variants))

    return check


def passed_unless_all(reasons: Sequence[str], tried: int) -> Outcome | None:
    """Skip a check if each of its ``tried`` inputs has a reason to; else pass, with the reasons."""
    if len(reasons) == tried:
        raise SkipCheck(reasons[0] if reasons else "no such input can be derived")
    return Outcome("", "pass", IN_PART + reasons[0]) if reasons else None


def _fault_at(trial: Trial, variant: Variant) -> _Fault | None:
    with trial.open(variant) as subject:
        try:
            found = measure(subject, diagnose=False)
        except (BackwardError, WriteError) as error:
            require_in_domain(trial, subject, variant)
            return _Fault(type(unwrapped(error)).__name__)
        except Exception:
            raise SkipCheck(f"forward refuses the points around {variant.description}") from None
        if found.verdict == "pass":
            return None
        require_in_domain(trial, subject, variant)
        if found.verdict == "inconclusive":
            doubts = (r.summary for r in found.results if r.verdict == "inconclusive")
            reason = (found.reason or next(doubts)).splitlines()[0]
            raise SkipCheck(f"cannot judge {variant.description}: {reason}")
        outputs, pull_back = subject.record(subject.point)
        grads = pull_back([np.ones_like(output) for output in outputs])
        wrong = [i for i, result in enumerate(found.results) if result.verdict == "fail"]
        if any(isinstance(grad, Misshapen) for grad in grads):
            return _Fault("shape", wrong[0])
        require_material(trial, subject, variant, wrong)
        if variant.seeks_kinks:
            require_chain_rule(subject, variant)
        return _Fault("values", wrong[0])


def _shrink(trial: Trial, variant: Variant, fault: _Fault) -> Variant:
    """Cut the inputs down for as long as the same fault shows."""
    if variant.arrays is None:
        return variant
    # At a length of 1, broadcasting lets forward take shapes that the layer was never meant for.
    shortest = 1 if fault.kind == "values" else 2
    cuts = _cuts(variant.arrays, shortest)
    for _ in range(_SHRINK_TRIES):
        arrays = next(cuts, None)
        if arrays is None:
            break
        smaller = variant._replace(arrays=arrays)
        try:
            if _fault_at(trial, smaller) == fault:
                variant, cuts = smaller, _cuts(arrays, shortest)
        except SkipCheck:
            continue
    return variant


def _cuts(arrays: Sequence[Array], shortest: int) -> Iterator[list[Array]]:
    """Yield ``arrays`` with axes cut: first all axes of one length together, then each alone."""
    groups: dict[int, list[tuple[int, int]]] = {}
    for index, array in enumerate(arrays):
        for axis, length in enumerate(array.shape):
            if length > shortest:
                groups.setdefault(length, []).append((index, axis))
    together = sorted(groups.items(), reverse=True)
    alone = [(length, [one]) for length, group in together if len(group) > 1 for one in group]
    for length, group in (*together, *alone):
        for kept in sorted({max(shortest, length // 2), length - max(1, length // 4)}):
            for part in (slice(kept), slice(length - kept, None)):
                cut = list(arrays)
                for index, axis in group:
                    cut[index] = cut[index][(slice(None),) * axis + (part,)].copy()
                yield cut


def _explain(trial: Trial, variant: Variant, fault: _Fault) -> Outcome:
    outcome, heading = _diagnose(trial, variant), ":"
    small = _shrink(trial, variant, fault)
    if small is not variant:
        # Too few numbers fit too many patterns, so a diagnosis must hold at the full size too.
        at_small = _diagnose(trial, small)
        if _blame(at_small) == _blame(outcome):
            outcome, heading = at_small, ", shrunk to:"
        else:
            heading = ". Shrunk, it still shows at:"
    where, inputs = [f"Exposed by {variant.description}."], None
    if small.arrays is not None:
        pairs = zip(trial.arguments, small.arrays, strict=True)
        where = [f"Exposed by {variant.description}{heading}"]
        where += [f"  {found.name} = {_shown(array)}" for found, array in pairs][:4]
        inputs = trial.inputs(small)
    findings = [
        replace(finding, message="\n".join([finding.message, *where]), inputs=inputs)
        for finding in outcome.findings
    ]
    return replace(outcome, lines=[*outcome.lines, *where], findings=findings)


def _diagnose(trial: Trial, variant: Variant) -> Outcome:
    with trial.open(variant) as subject:
        try:
            return describe("", subject, measure(subject))
        except (BackwardError, WriteError) as error:
            return raised("", error)


def _blame(outcome: Outcome) -> list[object]:
    return [(finding.wrong, finding.cause) for finding in outcome.findings]


def _shown(array: Array) -> str:
    if not 0 < array.size <= _ELEMENTS_SHOWN:
        return f"an array of shape {array.shape}"
    text = np.array2string(array, separator=", ", formatter={"float_kind": "{:.4g}".format})
    return " ".join(text.split())
