"""Checking the gradients at derived inputs, and explaining the one that exposes a fault."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import NamedTuple, TypeVar

import numpy as np

from ...core.arrays import Array
from ...errors import WriteError
from ..gradients.results import ValueDiffers, WrongShape
from ..layer.protocol import BackwardError
from ..report import failures, reasons
from ..report.data import Outcome
from ..report.gradients import doubt
from ..report.text import IN_PART
from ..report.tracebacks import unwrapped
from . import skips
from .check import SkipCheck
from .measuring import describe, measure
from .shrinking import shrink
from .subject import Subject, Variant

#: A check of the contract: it returns None or an Outcome, or raises SkipCheck.
ContractCheck = Callable[[Subject, np.random.Generator], Outcome | None]
Derive = Callable[[Subject, np.random.Generator], Iterable[Variant]]

_Case = TypeVar("_Case")


class _Fault(NamedTuple):
    """What must stay the same while an input shrinks."""

    #: "gradient", "shape", "value", or the name of what backward raised.
    kind: str
    #: The position of the first wrong gradient.
    first_wrong: int | None = None


def at_each(derive: Derive) -> ContractCheck:
    """Make the check that the gradients are right in each variant that ``derive`` yields."""

    @wraps(derive)
    def check(subject: Subject, rng: np.random.Generator) -> Outcome | None:
        subject.require_right()
        return first_failure(partial(_check_variant, subject), list(derive(subject, rng)))

    return check


def first_failure(
    attempt: Callable[[_Case], Outcome | None], cases: Sequence[_Case]
) -> Outcome | None:
    """Try each case until one fails. Skip if all are skipped; if some are, the pass says so."""
    skipped = []
    for case in cases:
        try:
            if failure := attempt(case):
                return failure
        except SkipCheck as skip:
            skipped.append(str(skip))
    if len(skipped) == len(cases):
        raise SkipCheck(skipped[0] if skipped else reasons.NONE_DERIVED)
    return Outcome("", "pass", IN_PART + skipped[0]) if skipped else None


def _check_variant(subject: Subject, variant: Variant) -> Outcome | None:
    fault = _fault_at(subject, variant)
    return None if fault is None else _explain(subject, variant, fault)


def _fault_at(subject: Subject, variant: Variant) -> _Fault | None:
    """Return what is wrong in ``variant``. Raise SkipCheck where the layer cannot be blamed."""
    with subject.open(variant) as layer:
        try:
            found = measure(layer, only_output=variant.only_output, with_diagnosis=False)
        except (BackwardError, WriteError) as error:
            skips.skip_if_outside_domain(subject, layer, variant)
            return _Fault(type(unwrapped(error)).__name__)
        except Exception:
            raise SkipCheck(reasons.refused_around(variant.description)) from None
        if found.verdict == "pass":
            return None

        skips.skip_if_outside_domain(subject, layer, variant)
        if found.verdict == "inconclusive":
            raise SkipCheck(reasons.cannot_judge(variant.description, doubt(found, subject.advice)))
        if isinstance(found.obstacle, ValueDiffers):
            return _Fault("value")
        first_wrong = [result.verdict for result in found.results].index("fail")
        if any(isinstance(result, WrongShape) for result in found.results):
            return _Fault("shape", first_wrong)

        skips.skip_if_statistics_of_nothing(layer, variant)
        skips.skip_if_negligible(subject, layer, variant)
        if variant.seeks_kinks:
            skips.skip_if_kink_between_calls(layer, variant)
        return _Fault("gradient", first_wrong)


def _explain(subject: Subject, variant: Variant, fault: _Fault) -> Outcome:
    """Diagnose a fault, and give the smallest input that shows it."""
    outcome = _diagnose(subject, variant)
    if variant.arrays is None:
        return failures.exposed(outcome, variant.description, None)

    def still_fails(arrays: Sequence[Array]) -> bool:
        try:
            return _fault_at(subject, variant._replace(arrays=arrays)) == fault
        except SkipCheck:
            return False

    # At a length of 1, broadcasting lets forward take shapes that the layer was never meant for.
    arrays = shrink(variant.arrays, still_fails, shortest=1 if fault.kind == "gradient" else 2)
    small = variant._replace(arrays=arrays)
    if arrays is variant.arrays:
        return failures.exposed(outcome, variant.description, subject.inputs_of(small))

    # Too few numbers fit too many patterns, so a diagnosis must hold at the full size too.
    at_small = _diagnose(subject, small)
    is_the_same = _causes(at_small) == _causes(outcome)
    return failures.exposed(
        at_small if is_the_same else outcome,
        variant.description,
        subject.inputs_of(small),
        is_shrunk=True,
        is_diagnosed_there=is_the_same,
    )


def _diagnose(subject: Subject, variant: Variant) -> Outcome:
    with subject.open(variant) as layer:
        try:
            found = measure(layer, only_output=variant.only_output)
        except (BackwardError, WriteError) as error:
            return failures.raised(error)
        return describe(layer, found, subject.advice)


def _causes(outcome: Outcome) -> list[object]:
    return [(finding.wrong, finding.cause) for finding in outcome.findings]
