"""Why a gradient that differs at a derived input may be no fault of the layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..arrays import largest
from ..gradient_check import is_wrong_alone
from ..report import Outcome
from ..subject import Subject, surrogate
from .check import SkipCheck
from .trial import Trial, Variant

#: Against the example's: an output that counts as a pole, and an error that counts as rounding.
_EXPLODED, _NEGLIGIBLE = 1e12, 1e-11


def require_in_domain(trial: Trial, subject: Subject, variant: Variant) -> None:
    """Skip an input at which forward is not finite, or is so only thanks to rounding."""
    outputs = subject.forward(subject.point)
    if not all(np.isfinite(output).all() for output in outputs):
        raise SkipCheck(f"forward is not finite on {variant.description}")
    with trial.open() as usual:
        growth = _size(outputs) / (_size(usual.forward(usual.point)) or np.inf)
        if growth > _EXPLODED and _size(subject.point) <= 10 * _size(usual.point):
            raise SkipCheck(f"forward is all but infinite on {variant.description}")


def require_chain_rule(subject: Subject, variant: Variant) -> None:
    """Skip a kink inside a composite of right calls: ``relu(x) - relu(-x)`` has slope 0 at 0."""
    trace = subject.call(subject.point, watch=surrogate)
    nodes = {id(node): node for leaf in trace.leaves for node in trace.path_to(leaf)}
    if len(nodes) < 2 or not all(np.isfinite(grad).all() for grad in _gradients(subject)):
        return
    if not any(is_wrong_alone(node, subject.seed) for node in nodes.values()):
        raise SkipCheck(
            f"on {variant.description} each call is right, but the chain rule fails at their kinks"
        )


def is_rounding(trial: Trial, outcome: Outcome) -> bool:
    """Say whether every error is next to nothing, as it is in a saturated tail."""
    with trial.open() as usual:
        allowed = _NEGLIGIBLE * _size(_gradients(usual))
    for finding in outcome.findings:
        if finding.verdict != "fail":
            continue
        if (seen := finding._evidence) is None:
            return False
        errors = abs(seen.backward - seen.measured)[~np.isnan(seen.measured)]
        if not errors.size or not 0 < errors.max() <= allowed:
            return False
    return True


def _gradients(subject: Subject) -> list[Any]:
    outputs, pull_back = subject.record(subject.point)
    rng = np.random.default_rng(subject.seed)
    grads = pull_back([np.asarray(rng.standard_normal(output.shape)) for output in outputs])
    return [grad for grad in grads if isinstance(grad, np.ndarray)]


def _size(arrays: Sequence[Array]) -> float:
    return max(map(largest, arrays), default=0)
