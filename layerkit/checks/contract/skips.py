"""When a gradient that differs at a derived input is no fault of the layer. Each function skips."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...errors import CannotCheckError
from ..gradients import thresholds
from ..gradients.vectors import largest
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Leaf
from ..layer.seeds import stream
from ..report import reasons
from ..report.tracebacks import unwrapped
from .blame import verdict_alone
from .check import SkipCheck
from .conditioning import is_ill_conditioned
from .measuring import differentiated, measure
from .runs import upstream_for
from .subject import Subject, Variant


def skip_if_outside_domain(subject: Subject, layer: OpenLayer, variant: Variant) -> None:
    """Skip an input at which forward is not finite, or is so only thanks to rounding."""
    outputs = differentiated(layer).forward(layer.point)
    if not all(np.isfinite(output).all() for output in outputs):
        raise SkipCheck(reasons.not_finite(variant.description))
    with subject.open() as usual:
        growth = _size(outputs) / (_size(differentiated(usual).forward(usual.point)) or np.inf)
        inputs_have_grown = _input_size(layer) > thresholds.INPUT_GROWTH * _input_size(usual)
    if growth > thresholds.POLE_GROWTH and not inputs_have_grown:
        raise SkipCheck(reasons.on_a_pole(variant.description))


def skip_if_negligible(subject: Subject, layer: OpenLayer, variant: Variant) -> None:
    """Skip errors that are next to nothing beside the usual gradient, as in a saturated tail."""
    with subject.open() as usual:
        usual_sizes = {leaf: largest(gradient) for leaf, gradient in _gradients(usual).items()}
    share = max(variant.negligible, subject.inputs.declared.accuracy or 0)
    errors = [
        share * max(usual_sizes.get(leaf, 0), largest(gradient))
        for leaf, gradient in _gradients(layer, variant.only_output).items()
    ]
    found = measure(layer, only_output=variant.only_output, with_diagnosis=False, negligible=errors)
    if found.verdict != "fail":
        raise SkipCheck(reasons.negligible(variant.description))


def skip_if_ill_conditioned(subject: Subject, layer: OpenLayer, variant: Variant) -> None:
    """Skip finite gradients where forward is far more sensitive than at the example."""
    with subject.open() as usual:
        if is_ill_conditioned(usual, subject.epsilon):
            return
        usual_size = _size(differentiated(usual).forward(usual.point))
    if is_ill_conditioned(layer, subject.epsilon, usual_size) and _has_finite_gradients(layer):
        raise SkipCheck(reasons.ill_conditioned(variant.description))


def skip_if_kink_between_calls(layer: OpenLayer, variant: Variant) -> None:
    """Skip a kink inside a composite of right calls: ``relu(x) - relu(-x)`` has slope 0 at 0."""
    if _has_finite_gradients(layer) and _is_composite_of_right_calls(layer):
        raise SkipCheck(reasons.kink_between_calls(variant.description))


def skip_if_statistics_of_nothing(layer: OpenLayer, variant: Variant) -> None:
    """Skip an empty output that hides a NaN inside a composite, such as the mean of no samples."""
    is_empty = not any(output.size for output in layer.forward(layer.point))
    if is_empty and _is_composite_of_right_calls(layer):
        raise SkipCheck(reasons.not_finite_inside(variant.description))


def skip_if_cannot_be_run(error: BaseException, variant: Variant) -> None:
    """Skip an input at which this machine cannot run backward faithfully."""
    if isinstance(unwrapped(error), CannotCheckError):
        raise SkipCheck(reasons.cannot_judge(variant.description, str(unwrapped(error))))


def skip_if_written_in_place(error: BaseException, variant: Variant) -> None:
    """Skip one array for two inputs, if the framework finds that forward has edited it."""
    if variant.shared is not None and "inplace operation" in str(unwrapped(error)):
        raise SkipCheck(reasons.edits_in_place(variant.description))


def _is_composite_of_right_calls(layer: OpenLayer) -> bool:
    calls = layer.with_surrogates().calls()
    if calls is None or any(call.is_layer for call in calls):
        return False
    return all(verdict_alone(call, layer.example.declared) == "pass" for call in calls)


def _has_finite_gradients(layer: OpenLayer) -> bool:
    return all(np.isfinite(gradient).all() for gradient in _gradients(layer).values())


def _gradients(layer: OpenLayer, only_output: int | None = None) -> dict[Leaf, Array]:
    """Return backward's gradients for a random upstream one, with zeros where none arrives."""
    outputs, pull_back = differentiated(layer, only_output).vjp(layer.point)
    gradients = pull_back(upstream_for(outputs, stream(layer.seed, "upstream")))
    return {
        leaf: gradient if isinstance(gradient, np.ndarray) else np.zeros_like(array)
        for leaf, array, gradient in zip(layer.leaves, layer.point, gradients, strict=True)
        if leaf.requires_grad
    }


def _input_size(layer: OpenLayer) -> float:
    pairs = zip(layer.leaves, layer.point, strict=True)
    return _size([array for leaf, array in pairs if leaf.requires_grad])


def _size(arrays: Sequence[Array]) -> float:
    return max(map(largest, arrays), default=0)
