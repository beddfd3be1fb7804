"""What goes beyond a first gradient, in words: second derivatives, other rules, other uses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..gradients.results import CountsDiffer, ElementsDiffer, Measurement, ShapesDiffer
from ..layer.backend import Advice, Problem
from ..layer.open_layer import Call
from ..layer.protocol import Leaf, Rule
from . import failures, gradients, tracebacks
from .data import Finding, Outcome
from .failures import Blame
from .text import listed

_OUTSIDE_THE_GRAPH = (
    "Likely cause: backward uses a value from outside the graph, such as an intermediate that "
    "forward saved.\nFix: compute it again in backward, from the saved inputs and outputs."
)


# Second derivatives


def silently_wrong_second_derivative(rule: Rule) -> Finding:
    """A rule can be differentiated twice, and the result is wrong."""
    lines = [
        f"the second derivative of {rule.name} runs, and is wrong",
        "A gradient penalty or a Hessian would be wrong without an error.",
        _OUTSIDE_THE_GRAPH,
        "Or have it raise, as PyTorch's @once_differentiable does.",
    ]
    location = tracebacks.location(rule)
    return Finding("second-order", "\n".join(lines), verdict="note", location=location)


def wrong_second_derivative(found: Measurement, faulty: Call | None, advice: Advice) -> Outcome:
    """The gradient checker has not passed backward, taken as a layer."""
    if found.verdict == "inconclusive":
        doubt = gradients.doubt(found, advice).replace("forward", "backward")
        return Outcome.of("", "inconclusive", f"cannot judge the second derivative: {doubt}")
    results = zip(found.leaves, found.shapes, found.results, strict=True)
    wrong = [(leaf, shape, result) for leaf, shape, result in results if result.verdict == "fail"]
    lines = [
        f"wrong second derivative for {listed([str(leaf) for leaf, _, _ in wrong])}",
        *(f"{found[0].name}  {gradients.worded(*found, advice).summary}" for found in wrong),
        "These are the slopes of the first gradients, which are right themselves.",
        _OUTSIDE_THE_GRAPH,
    ]
    blame = faulty and Blame(faulty.rule, faulty.is_layer)
    return failures.blamed(Outcome.of("", "fail", "\n".join(lines)), blame)


def second_derivative_raised(error: BaseException) -> Outcome:
    """A layer that claims ``order=2`` cannot be differentiated twice."""
    return failures.raised(error, "This happens in a second derivative, which order=2 claims.")


def no_second_derivatives() -> Outcome:
    """The layer's framework cannot take them."""
    message = "order=2 cannot be checked: this layer's framework takes no second derivatives"
    return Outcome.of("", "inconclusive", message)


# Forward mode and mapping


def with_tangents(moved: Sequence[Leaf]) -> str:
    """Say which leaves have a tangent."""
    return f"with a tangent for {listed([leaf.name for leaf in moved])}"


def with_batch(axes: Mapping[Leaf, int]) -> str:
    """Say where the batch axis lies."""
    places = [f"axis {axis} of {leaf.name}" for leaf, axis in axes.items()]
    return f"with a batch along {listed(places)}"


def wrong_jvp(call: Call, moved: Sequence[Leaf], by_jvp: float, by_backward: float) -> Outcome:
    """Forward mode and backward give different slopes along one direction."""
    lines = [
        f"the jvp rule of {call.rule.name} is wrong {with_tangents(moved)}",
        f"Along a random direction its slope is {by_jvp:.6g}, and backward's {by_backward:.6g}.",
        "Backward is right. Fix: return each input's derivative times its tangent, added up.",
    ]
    return _blamed(Outcome.of("", "fail", "\n".join(lines)), call.rule, "jvp")


def wrong_vmap(
    call: Call, axes: Mapping[Leaf, int], how: ElementsDiffer | ShapesDiffer | CountsDiffer
) -> Outcome:
    """Mapping gives another result than a loop."""
    lines = [
        f"the vmap rule of {call.rule.name} differs from a loop {with_batch(axes)}",
        failures.describe_difference(how),
        "Fix: move each input's batch axis to the front first, and return the output's too.",
    ]
    return _blamed(Outcome.of("", "fail", "\n".join(lines)), call.rule, "vmap")


def rule_raised(error: BaseException, call: Call, name: str, when: str) -> Outcome:
    """The rule ``name`` has met an error that it did not raise itself."""
    failure = failures.raised(
        error, f"This happens in the {name} rule of {call.rule.name}, {when}."
    )
    return _blamed(failure, call.rule, name)


def _blamed(failure: Outcome, rule: Rule, name: str) -> Outcome:
    """Point a failure at the function ``name`` among a rule's others."""
    location = tracebacks.location(Rule(rule.name, rule.others.get(name)))
    pointer = location and f"{name} at {location}"
    findings = [replace(f, location=location, _blame=pointer) for f in failure.findings]
    return replace(failure, findings=findings)


# A backend's own checks


def _message(problem: Problem) -> str:
    first, *rest = problem.message.splitlines()
    if problem.error is None:
        return problem.message
    quoted = [tracebacks.brief(problem.error), *tracebacks.own_frames(problem.error)]
    return "\n".join([first, *quoted, *rest])


def hazard(check: str, problem: Problem) -> Finding:
    """Word a problem under a use that the layer has not claimed."""
    location = problem.rule and tracebacks.location(problem.rule)
    return Finding(check, _message(problem), verdict="note", location=location)


def broken_claim(problem: Problem) -> Outcome:
    """Word a problem that fails the layer."""
    failure = Outcome.of("", "fail", _message(problem))
    return _blamed(failure, problem.rule, problem.part) if problem.rule else failure
