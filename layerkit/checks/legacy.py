"""The gradient checker as release 0.1.0 exported it from ``layerkit.checks.gradients``.

Nothing in layerkit uses these names. New code implements ``layerkit.backends.Backend``.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..core.arrays import Array
from .gradients import results
from .gradients.all_gradients import check_all_gradients
from .gradients.results import Evidence, Verdict
from .layer.native import NativeBackend
from .layer.protocol import BackwardError, Gradient, Leaf, Misshapen, PullBack
from .report import gradients as wording
from .report.tracebacks import unwrapped


class Evaluation(NamedTuple):
    """One recorded forward: its outputs, and a function from upstream gradients to gradients."""

    outputs: Sequence[Array]
    pull_back: Callable[[Sequence[Array]], Sequence[Array | Misshapen | None]]


class Target(Protocol):
    """A layer as a pure function of the arrays in ``point``. ``indices`` are its integer inputs."""

    names: Sequence[str]
    point: Sequence[Array]
    indices: Sequence[Array]

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs at ``arrays``, which are like ``point`` in any float dtype."""

    def record(self, arrays: Sequence[Array]) -> Evaluation:
        """Do the same, and keep what backward needs."""


@dataclass(frozen=True)
class GradientResult:
    """The verdict on one array of the point, in words."""

    verdict: Verdict
    summary: str
    details: Sequence[str] = ()
    cause: str | None = None
    resolution: float | None = None
    evidence: Evidence | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Examination:
    """The verdict on all gradients at one point, or the ``reason`` why none was measured."""

    verdict: Verdict
    results: Sequence[GradientResult] = ()
    obstacle: Literal["not-finite", "not-repeatable"] | None = None
    reason: str | None = None


def examine(target: Target, rng: np.random.Generator, diagnose: bool = True) -> Examination:
    """Check every gradient of ``target``; without ``diagnose``, give the verdicts alone."""
    try:
        found = check_all_gradients(_AsDifferentiable(target), rng, with_diagnosis=diagnose)
    except BackwardError as error:
        raise unwrapped(error) from None
    if found.obstacle is not None:
        reason = wording.obstacle(found.obstacle, NativeBackend.advice)
        if isinstance(found.obstacle, results.NotRepeatable):
            return Examination(found.verdict, obstacle="not-repeatable", reason=reason)
        return Examination(found.verdict, obstacle="not-finite", reason=reason)
    return Examination(found.verdict, list(map(_worded, found.leaves, found.shapes, found.results)))


def _worded(leaf: Leaf, shape: results.Shape, result: results.Result) -> GradientResult:
    summary, details, cause, evidence = wording.worded(leaf, shape, result, NativeBackend.advice)
    resolution = result.resolution if isinstance(result, results.Agrees) else None
    return GradientResult(result.verdict, summary, details, cause, resolution, evidence)


class _AsDifferentiable:
    """A Target, with its integer inputs as further leaves."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._count = len(target.point)
        self.point = [*target.point, *target.indices]
        names = [*target.names, *["index"] * len(target.indices)]
        self.leaves = [
            Leaf(name, position, array.dtype.name, requires_grad=position < self._count)
            for position, (name, array) in enumerate(zip(names, self.point, strict=True))
        ]

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return self._target.forward(arrays[: self._count])

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        outputs, pull_back = self._target.record(arrays[: self._count])

        def with_indices(upstream: Sequence[Array | None]) -> list[Gradient]:
            given = [array for array in upstream if array is not None]
            return [*pull_back(given), *[None] * len(self._target.indices)]

        return outputs, with_indices
