"""Comparing two runs of a layer that should agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ..arrays import largest
from ..gradients.interface import Misshapen
from ..report import Finding, Outcome
from ..subject import Leaf, Subject
from ..trace import Trace

#: Two runs of the same arithmetic agree to this, even where threads change the order of a sum.
_SAME = 1e-6


class Difference(NamedTuple):
    """Where two runs part."""

    what: str
    detail: str
    #: The input or parameter whose gradient it is; None for an output.
    leaf: Leaf | None = None

    def failure(self, when: str, advice: str) -> Outcome:
        """Word it as a failed check."""
        lines = [f"{self.what} changes {when}", self.detail, *advice.splitlines()]
        key = None if self.leaf is None else self.leaf.key
        finding = Finding("", "\n".join(lines), wrong=key)
        return Outcome("", "fail", lines[0], lines[1:], [finding])


class Results(NamedTuple):
    """The float outputs of one run, and its gradients by leaf."""

    outputs: Sequence[Array]
    gradients: dict[Leaf, Any]

    @classmethod
    def of(cls, subject: Subject, trace: Trace, upstream: Sequence[Array]) -> Results:
        """Run backward, and collect both."""
        outputs = trace.values()
        return cls(outputs, dict(zip(subject.leaves, trace.backward(upstream), strict=True)))

    def against(
        self, wanted: Results, tolerance: float = _SAME, nearby: Results | None = None
    ) -> Difference | None:
        """Return the first difference from ``wanted``.

        ``nearby`` is ``wanted`` at inputs that differ by rounding, and so shows its noise.
        """
        if len(self.outputs) != len(wanted.outputs):
            counts = f"{len(self.outputs)}, not {len(wanted.outputs)}."
            return Difference("the number of outputs", counts)
        nearby = nearby or wanted
        for i, arrays in enumerate(zip(self.outputs, wanted.outputs, nearby.outputs, strict=True)):
            if detail := _gap(*arrays, tolerance):
                return Difference(f"output {i}" if len(self.outputs) > 1 else "the output", detail)
        for leaf, grad in self.gradients.items():
            if detail := _gap(grad, wanted.gradients[leaf], nearby.gradients[leaf], tolerance):
                return Difference(f"the gradient for {leaf}", detail, leaf)
        return None


def upstream_for(trace: Trace, rng: np.random.Generator) -> list[Array]:
    """Draw an upstream gradient for each float output."""
    return [np.asarray(rng.standard_normal(y.shape)).astype(y.dtype) for y in trace.outputs]


def _gap(got: Any, wanted: Any, nearby: Any, tolerance: float) -> str | None:
    if got is None and wanted is None:
        return None
    got, wanted, nearby = (
        a.array if isinstance(a, Misshapen) else a for a in (got, wanted, nearby)
    )
    like = wanted if got is None else got
    got, wanted, nearby = (np.zeros_like(like) if a is None else a for a in (got, wanted, nearby))
    if got.shape != wanted.shape:
        return f"Its shape is {got.shape}, not {wanted.shape}."
    tolerance = max(
        tolerance, 16 * float(np.finfo(like.dtype).eps) if like.dtype.kind == "f" else 0
    )
    got, wanted = got.astype(float), wanted.astype(float)
    noise = largest(nearby - wanted) if nearby.shape == wanted.shape else np.inf
    allowed = tolerance * largest(wanted) + 30 * noise
    gaps = np.where(np.isclose(got, wanted, 0, allowed, equal_nan=True), 0, abs(got - wanted))
    if not gaps.any():
        return None
    worst = np.unravel_index(np.argmax(gaps), gaps.shape)
    return (
        f"{np.count_nonzero(gaps)} of {gaps.size} elements differ; worst "
        f"{[int(i) for i in worst]}: {got[worst]:.6g}, not {wanted[worst]:.6g}."
    )
