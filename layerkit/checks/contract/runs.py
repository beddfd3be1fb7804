"""One run of a layer, forward and backward, and how it differs from another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..gradients.closeness import discrepancy
from ..gradients.results import CountsDiffer
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Gradient, Leaf, Misshapen, PullBack
from ..layer.transforms import pull
from ..report import failures
from ..report.data import Outcome
from ..report.failures import Difference
from .blame import sole_rule


class Run(NamedTuple):
    """The float outputs of one run, and its gradients by leaf."""

    outputs: Sequence[Array]
    gradients: dict[Leaf, Gradient]

    @classmethod
    def of(
        cls, layer: OpenLayer, vjp: tuple[Sequence[Array], PullBack], upstream: Sequence[Array]
    ) -> Run:
        """Run backward on what ``layer.vjp`` returned."""
        outputs, pull_back = vjp
        pairs = zip(layer.leaves, pull(pull_back, upstream), strict=True)
        return cls(outputs, {leaf: gradient for leaf, gradient in pairs if leaf.requires_grad})

    def against(
        self, wanted: Run, tolerance: float = thresholds.SAME_ARITHMETIC, nearby: Run | None = None
    ) -> Difference | None:
        """Return the first difference from ``wanted``.

        ``nearby`` is ``wanted`` at inputs that differ by rounding, and so shows its noise.
        """
        count = len(wanted.outputs)
        if len(self.outputs) != count:
            return Difference(0, CountsDiffer(len(self.outputs), count), is_only_output=True)
        nearby = nearby or wanted
        for i in range(count):
            if how := discrepancy(self.outputs[i], wanted.outputs[i], tolerance, nearby.outputs[i]):
                return Difference(i, how, is_only_output=count == 1)

        for leaf in self.gradients:
            arrays = [_array(run.gradients[leaf]) for run in (self, wanted, nearby)]
            like = next((array for array in arrays[:2] if array is not None), None)
            if like is None:
                continue
            got, right, near = (np.zeros_like(like) if a is None else a for a in arrays)
            if how := discrepancy(got, right, tolerance, near):
                return Difference(leaf, how)
        return None


def _array(gradient: Gradient) -> Array | None:
    return gradient.array if isinstance(gradient, Misshapen) else gradient


def upstream_for(outputs: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """Draw an upstream gradient for each float output."""
    return [np.asarray(rng.standard_normal(y.shape)).astype(y.dtype) for y in outputs]


def blame_difference(failure: Outcome, layer: OpenLayer, difference: object) -> Outcome:
    """Point a failure at the rule behind it, if the difference lies in a gradient."""
    if isinstance(difference, Difference) and isinstance(difference.where, Leaf):
        return failures.blamed(failure, sole_rule(layer, difference.where))
    return failure
