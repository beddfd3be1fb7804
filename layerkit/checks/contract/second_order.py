"""The check of second derivatives: is backward itself differentiated rightly?

Backward computes g(x, u) = Jᵀu. A gradient penalty or a Hessian-vector product differentiates g,
and the framework does so by following backward's own operations. A value that backward takes from
outside the graph, such as an intermediate that forward saved, then counts as a constant.

So g goes to the gradient checker as if it were a layer. ``order=2`` claims that it passes. Without
that claim a wrong result is a note, and an exception is nothing, since it misleads no one.
"""

import numpy as np

from ..gradients.all_gradients import check_all_gradients
from ..gradients.results import Measurement
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import Call, OpenLayer
from ..layer.protocol import BackwardError
from ..layer.seeds import stream
from ..layer.transforms import BackwardAsLayer
from ..report import further_rules, reasons
from ..report.data import Outcome
from .blame import one_of_each
from .check import SkipCheck
from .length_choice import off_kinks
from .meaning import meaningful
from .runs import upstream_for
from .search import first_failure
from .subject import EXAMPLE, Subject, Variant
from .values import random_parameters


def second_order(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Second derivatives are right, if that is claimed. Else those that run are not wrong."""
    subject.require_unconstrained()
    # At a kink the gradient jumps, and has no derivative to check.
    smooth = meaningful(subject, Variant(EXAMPLE.description, subject.once(off_kinks)))
    if subject.inputs.declared.order == 2:
        variants = [smooth, *_with_other_parameters(subject, smooth, rng)]
        return first_failure(lambda variant: _claimed(subject, variant), variants)

    with subject.open(smooth) as layer:
        calls = one_of_each(layer.calls() or ())
        if not calls:
            raise SkipCheck(reasons.NO_HAND_WRITTEN_BACKWARD)
        if subject.inputs.declared.clips_gradient or subject.inputs.declared.accuracy:
            raise SkipCheck(reasons.INEXACT_BACKWARD)
        verdicts = [_verdict_alone(call) for call in calls]
    for call, verdict in zip(calls, verdicts, strict=True):
        if verdict == "fail":
            subject.note(further_rules.silently_wrong_second_derivative(call.rule))
    if set(verdicts) == {"inconclusive"}:
        raise SkipCheck(reasons.NO_SECOND_DERIVATIVE)
    return None


def at_example(subject: Subject) -> Outcome:
    """Check the claim ``order=2`` at just the example."""
    subject.require_right()
    return _claimed(subject, EXAMPLE) or Outcome("", "pass")


def _with_other_parameters(
    subject: Subject, smooth: Variant, rng: np.random.Generator
) -> list[Variant]:
    try:
        variant = next(iter(random_parameters.derive(subject, rng)))
    except SkipCheck:
        return []
    return [variant._replace(arrays=smooth.arrays)]


def _claimed(subject: Subject, variant: Variant) -> Outcome | None:
    with subject.open(variant) as layer:
        if type(layer).second_vjp is OpenLayer.second_vjp:
            return further_rules.no_second_derivatives()
        try:
            found = _measure(layer, with_diagnosis=True)
        except BackwardError as error:
            return further_rules.second_derivative_raised(error)
        if found.verdict == "pass":
            return None
        if variant.parameters and found.verdict == "inconclusive":
            raise SkipCheck(reasons.NO_SECOND_DERIVATIVE)
        calls = one_of_each(layer.calls() or ())
        faulty = next((call for call in calls if _verdict_alone(call) == "fail"), None)
    return further_rules.wrong_second_derivative(found, faulty, subject.advice)


def _verdict_alone(call: Call) -> str:
    with tolerating_refusal(), call.alone() as layer:
        return _measure(layer, with_diagnosis=False).verdict
    return "inconclusive"


def _measure(layer: OpenLayer, *, with_diagnosis: bool) -> Measurement:
    rng = stream(layer.seed, "second-order")
    upstream = upstream_for(layer.forward(layer.point), rng)
    return check_all_gradients(
        BackwardAsLayer(layer, upstream, layer.second_vjp),
        rng,
        with_diagnosis=with_diagnosis,
        accuracy=layer.example.declared.accuracy,
    )
