"""Taking 0/0 and 0 × ∞ as zero, in just the places where they have been seen.

The slope of a root is infinite at zero, and a branch that ``where`` has not chosen may overflow.
Either gives NaN though the gradient exists. A guard on every division would bury the maths.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy

from ..nodes import Evaluation, Node
from ..rules.common import is_traced, np
from .rewriting import Graph, is_from_a_rule


class LimitSteps:
    """A step for ``Graph.rewrite``. At the ``hard_points``, backward has given NaN."""

    def __init__(self, graph: Graph, hard_points: Sequence[Evaluation]) -> None:
        self.graph, self.hard_points = graph, hard_points

    def __call__(self, node: Node, old: Node) -> Any:
        """Return a guarded node, if this one is not finite at a hard point."""
        if not is_from_a_rule(node, "divide", "power", "multiply"):
            return None
        a, b = self.graph.handle(node.args)
        for point in self.hard_points:
            if node.unbound and not _has_value(node, point):
                continue
            is_bad = ~numpy.isfinite(point(node))
            left_is_zero, right_is_zero = (numpy.any(is_bad & (x == 0)) for x in point(node.args))
            if node.operation.name == "divide" and right_is_zero:
                return a / np.where(b == 0, numpy.inf, b)
            if node.operation.name == "power" and left_is_zero:
                is_a_pole = (a == 0) & (b < 0) if is_traced(b) else a == 0
                return np.where(is_a_pole, numpy.inf, a) ** b
            if left_is_zero or right_is_zero:
                return np.where((a if left_is_zero else b) == 0, 0, self.graph.handle(node))
        return None


def _has_value(node: Node, point: Evaluation) -> bool:
    """A node of a loop's body has none where the loop does not run."""
    with suppress(IndexError):
        return point(node) is not None
    return False
