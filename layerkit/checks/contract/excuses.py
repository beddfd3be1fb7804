"""Why a gradient that differs at a derived input may be no fault of the layer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..arrays import largest
from ..gradient_check import is_wrong_alone
from ..replay import stream
from ..subject import Subject, surrogate
from .check import SkipCheck
from .trial import Trial, Variant

#: How many times larger than at the example an output is taken for a pole.
_EXPLODED = 1e12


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


def require_material(trial: Trial, subject: Subject, variant: Variant, wrong: list[int]) -> None:
    """Skip errors that are next to nothing beside the usual gradient, as in a saturated tail."""
    with trial.open() as usual:
        usual_sizes = dict(zip(usual.leaves, map(largest, _gradients(usual)), strict=True))
    grads = _gradients(subject)
    for index in wrong:
        size = max(usual_sizes.get(subject.leaves[index], 0), largest(grads[index]))
        if not _smallest_gap(subject, index, grads[index]) <= variant.negligible * size:
            return
    raise SkipCheck(f"on {variant.description} the gradient is lost in rounding")


def _smallest_gap(subject: Subject, index: int, grad: Array) -> float:
    """Return how near a central difference comes to ``grad``, along a random direction."""
    upstream, array = _upstream(subject), subject.point[index]
    direction = stream(subject.seed, "direction").standard_normal(array.shape)

    def moved(step: float) -> Sequence[Array]:
        point = list(subject.point)
        point[index] = np.asarray(array + step * direction, array.dtype)
        return subject.forward(point)

    gaps = [np.inf]
    for step in (largest(array) or 1) * np.logspace(-3, -10, 8):
        with suppress(Exception):  # the step left the layer's domain
            ends = zip(upstream, moved(step), moved(-step), strict=True)
            slope = sum(np.vdot(gy, up - down) for gy, up, down in ends) / (2 * step)
            gaps.append(abs(slope - np.vdot(grad, direction)))
    return float(np.nanmin(gaps))


def _upstream(subject: Subject) -> list[Array]:
    rng = stream(subject.seed, "upstream")
    return [np.asarray(rng.standard_normal(y.shape)) for y in subject.forward(subject.point)]


def _gradients(subject: Subject) -> list[Any]:
    grads = subject.record(subject.point).pull_back(_upstream(subject))
    pairs = zip(grads, subject.point, strict=True)
    return [grad if isinstance(grad, np.ndarray) else np.zeros_like(like) for grad, like in pairs]


def _size(arrays: Sequence[Array]) -> float:
    return max(map(largest, arrays), default=0)
