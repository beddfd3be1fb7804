"""Recognising a failure that may be a deliberate design, and choosing the hint for it."""

from contextlib import ExitStack, suppress

import numpy as np

from ..gradients import thresholds
from ..gradients.results import Diagnosis, Measurement, Mismatch, Scaled, Wrong
from ..gradients.vectors import joined
from ..layer.backend import Advice
from ..layer.open_layer import Call, OpenLayer
from ..report import hints
from .measuring import declaring, measure


def design(
    layer: OpenLayer, found: Measurement, faulty: Call | None, advice: Advice
) -> hints.Hint | None:
    """Return the hint for a straight-through estimator, a reversal or a clip; else None."""
    declared = layer.example.declared
    if declared.surrogate is not None or declared.accuracy:
        return None
    rule, is_part = faulty and faulty.rule, faulty is not None and not faulty.is_layer
    with suppress(Exception), ExitStack() as stack:  # the verdict stands without a hint
        if faulty and is_part:
            layer = declaring(stack.enter_context(faulty.alone()), declared)
            found = measure(layer)
        for diagnosis in _diagnoses(found):
            cause = diagnosis.cause
            name = cause and cause.name
            if name == "not-linear" and _is_right_unclipped(layer):
                return hints.clipping()
            if diagnosis.is_flat or (name is None and _is_stepped(layer)):
                return hints.straight_through(rule, advice, is_part=is_part)
            if name in ("sign", "scale") and _returns_its_input(layer, found):
                ratio = cause.ratio if isinstance(cause, Scaled) else -1
                return hints.scaling(ratio, rule, advice, is_part=is_part)
    return None


def solver(layer: OpenLayer, found: Measurement) -> hints.Hint | None:
    """Return the hint for an approximate backward, if all errors are small and fit no pattern."""
    diagnoses = _diagnoses(found)
    if layer.example.declared.accuracy or not diagnoses:
        return None
    errors = []
    for diagnosis in diagnoses:
        if diagnosis.cause and diagnosis.cause.name != "not-linear":  # as an absolute tolerance is
            return None
        # An absolute error weighs more beside a tiny upstream gradient than it would in training.
        weight = min(1.0, diagnosis.upstream_size or 1.0) if diagnosis.cause else 1.0
        errors.append(diagnosis.relative_error * weight)
        # One element that is far off is a mistake, however little it counts in the whole.
        if isinstance(worst := diagnosis.worst, Mismatch):
            off = abs(worst.claimed - worst.measured) * weight
            if not off < thresholds.SMALL_ERROR * abs(worst.measured):
                return None
    return hints.approximate(max(errors)) if 0 < max(errors) < thresholds.SMALL_ERROR else None


def _diagnoses(found: Measurement) -> list[Diagnosis]:
    return [r.diagnosis for r in found.results if isinstance(r, Wrong) and r.diagnosis]


def _is_right_unclipped(layer: OpenLayer) -> bool:
    unclipped = declaring(layer, layer.example.declared._replace(clips_gradient=True))
    return measure(unclipped, with_diagnosis=False).verdict == "pass"


def _is_stepped(layer: OpenLayer) -> bool:
    """Say whether hardly any output changes when all leaves move by more than rounding."""
    factor = 1 + thresholds.SAME_RESULT
    pairs = zip(layer.leaves, layer.point, strict=True)
    moved = [np.asarray(array * factor) if leaf.requires_grad else array for leaf, array in pairs]
    before, after = (joined(layer.with_surrogates().forward(x)) for x in (layer.point, moved))
    return bool((before == after).mean() > thresholds.STEPPED_OUTPUTS)


def _returns_its_input(layer: OpenLayer, found: Measurement) -> bool:
    """Say whether the output is the first input, and that input's gradient is a wrong one."""
    is_wrong = found.leaves[0] == layer.leaves[0] and isinstance(found.results[0], Wrong)
    output = layer.with_surrogates().forward(layer.point)[0]
    return is_wrong and np.array_equal(output, layer.point[0])
