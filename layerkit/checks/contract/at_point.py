"""The layer's further claims at just the example, for ``check_gradients``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..layer.inputs import reference_forward_of
from ..report.data import Outcome
from . import second_order
from .check import SkipCheck
from .dependence.check import claimed
from .reference.check import compared
from .subject import Subject


def claims_at_point(subject: Subject) -> dict[str, Callable[[], Outcome]]:
    """Return the check of each claim that the example makes, by its name."""
    declared = subject.inputs.declared
    checks: dict[str, Callable[[], Outcome]] = {}
    if declared.reference is not None or reference_forward_of(subject.layer) is not None:
        checks["reference"] = partial(compared, subject, searches=False)
    for option in ("causal", "independent"):
        if getattr(declared, option) is not None:
            checks[option] = partial(claimed, subject, option, searches=False)
    if declared.order == 2:
        checks["second-order"] = partial(second_order.at_example, subject)
    return {name: partial(_outcome, subject, name, check) for name, check in checks.items()}


def _outcome(subject: Subject, name: str, check: Callable[[], Outcome]) -> Outcome:
    if name in subject.example.waive:
        return Outcome(name, "waived", subject.example.waive[name])
    try:
        outcome = check()
    except SkipCheck as skip:
        outcome = Outcome(name, "skipped", str(skip))
    return replace(outcome, notes=subject.take_notes())
