"""Checking the gradients at derived inputs, and explaining the one that exposes a fault."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ...core.arrays import Array
from ...errors import WriteError
from ..gradients import thresholds
from ..gradients.results import ValueDiffers, WrongShape
from ..gradients.screening import discrepancy_at
from ..layer.memory import raise_if_out_of_memory, tolerating_refusal
from ..layer.monitor import fault_found
from ..layer.protocol import BackwardError, Unwritten
from ..layer.seeds import stream
from ..layer.transforms import WithSurrogate
from ..layer.unwritten import filling
from ..report import failures, notes, reasons
from ..report.data import Outcome
from ..report.gradients import doubt
from ..report.text import IN_PART
from ..report.tracebacks import unwrapped
from . import skips
from .axes import Axis
from .blame import describe
from .check import SkipCheck
from .meaning import meaningful
from .measuring import differentiated, measure
from .probing import is_slow_though_small
from .shrinking import shrink
from .subject import Subject, Variant

#: A check of the contract: it returns None or an Outcome, or raises SkipCheck.
ContractCheck = Callable[[Subject, np.random.Generator], Outcome | None]
Derive = Callable[[Subject, np.random.Generator], Iterable[Variant]]

_Case = TypeVar("_Case")


class Fault(NamedTuple):
    """What must stay the same while an input shrinks."""

    #: "gradient", "shape", "value", "unwritten", or the name of what backward raised.
    kind: str
    #: The position of the first wrong gradient.
    first_wrong: int | None = None

    @property
    def is_loud(self) -> bool:
        """Whether training would stop with an error there, and not go on with a wrong gradient."""
        return self.kind not in ("gradient", "value", "unwritten")


@dataclass(frozen=True)
class GradientCheck:
    """The check that the gradients are right in the variants that ``derive`` yields."""

    derive: Derive
    #: Takes the variants, and returns the check's result.
    search: Callable[[Subject, Sequence[Variant]], Outcome | None]

    def __call__(self, subject: Subject, rng: np.random.Generator) -> Outcome | None:
        """Run the check."""
        subject.require_right()
        return self.search(subject, list(self.derive(subject, rng)))


def at_each(derive: Derive) -> GradientCheck:
    """Make the check that measures the gradients in full in each variant.

    That takes hundreds of calls each time. A slow layer gets it only where a cheap test has doubts.
    """

    def attempt(subject: Subject, variant: Variant) -> Outcome | None:
        variant = meaningful(subject, variant)
        if subject.once(is_slow_though_small) and _looks_right(subject, variant):
            return None
        return check_variant(subject, variant)

    def search(subject: Subject, variants: Sequence[Variant]) -> Outcome | None:
        return first_failure(partial(attempt, subject), variants)

    return GradientCheck(derive, search)


def _looks_right(subject: Subject, variant: Variant) -> bool:
    with subject.open(variant) as layer, tolerating_refusal():
        if not layer.example.may_write:
            layer.forbid_writes()
        function, rng = differentiated(layer, variant.only_output), stream(layer.seed, "screen")
        with filling(layer.allocators(), lambda allocation: np.nan):
            return discrepancy_at(function, rng, subject.epsilon) == 0
    return False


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


def check_variant(subject: Subject, variant: Variant) -> Outcome | None:
    """Measure the gradients in one variant, and explain a failure."""
    fault = fault_at(subject, variant)
    return None if fault is None else explain(subject, variant, fault)


def fault_at(subject: Subject, variant: Variant) -> Fault | None:
    """Return what is wrong in ``variant``. Raise SkipCheck where the layer cannot be blamed."""
    avoids_float32 = subject.once(_is_smooth_without_float32)
    with subject.open(variant) as layer:
        try:
            found = measure(
                layer,
                only_output=variant.only_output,
                with_diagnosis=False,
                expects_stops=subject.has_stops,
                avoids_float32=avoids_float32,
            )
        except (BackwardError, WriteError) as error:
            skips.skip_if_cannot_be_run(error, variant)
            skips.skip_if_outside_domain(subject, layer, variant)
            skips.skip_if_written_in_place(error, variant)
            return Fault(type(unwrapped(error)).__name__)
        except Exception as error:
            raise_if_out_of_memory(error)
            raise SkipCheck(reasons.refused_around(variant.description)) from None
        if found.verdict == "pass":
            if found.stops and not subject.has_stops:
                subject.note(notes.stopped(found.stops))
            return None
        if isinstance(found.obstacle, Unwritten):
            return Fault("unwritten")

        skips.skip_if_outside_domain(subject, layer, variant)
        if found.verdict == "inconclusive":
            raise SkipCheck(reasons.cannot_judge(variant.description, doubt(found, subject.advice)))
        if isinstance(found.obstacle, ValueDiffers):
            return Fault("value")
        first_wrong = [result.verdict for result in found.results].index("fail")
        if any(isinstance(result, WrongShape) for result in found.results):
            return Fault("shape", first_wrong)

        skips.skip_if_statistics_of_nothing(layer, variant)
        skips.skip_if_ill_conditioned(subject, layer, variant)
        skips.skip_if_negligible(subject, layer, variant)
        if variant.seeks_kinks:
            skips.skip_if_kink_between_calls(layer, variant)
        return Fault("gradient", first_wrong)


def _is_smooth_without_float32(subject: Subject) -> bool:
    """Say whether the example has stairs, and they all come from casts that can be left out."""
    if subject.epsilon != thresholds.PRECISION or subject.has_stops:
        return False
    with tolerating_refusal(), subject.open() as layer:
        if smooth := layer.without_float32():
            function = WithSurrogate(differentiated(layer), differentiated(smooth))
            return discrepancy_at(function, stream(layer.seed, "screen"), thresholds.EPSILON) == 0
    return False


def explain(subject: Subject, variant: Variant, fault: Fault, fixed: Axis | None = None) -> Outcome:
    """Diagnose a fault, and shrink the input that shows it along all axes but ``fixed``."""
    fault_found(failures.in_brief(failures.WRONG_GRADIENT, variant.description))
    try:
        return _explain(subject, variant, fault, fixed)
    except MemoryError:  # the verdict stands without a diagnosis
        return failures.undiagnosed(variant.description)


def _explain(subject: Subject, variant: Variant, fault: Fault, fixed: Axis | None) -> Outcome:
    outcome = _diagnose(subject, variant)
    if variant.arrays is None:
        return failures.exposed(outcome, variant.description, None)

    def still_fails(arrays: Sequence[Array]) -> bool:
        try:
            return fault_at(subject, variant._replace(arrays=arrays)) == fault
        except SkipCheck:
            return False

    # At a length of 1, broadcasting lets forward take shapes that the layer was never meant for.
    arrays = shrink(subject, variant.arrays, still_fails, 2 if fault.is_loud else 1, fixed)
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
