"""The table of rules. Importing each module here adds its rules.

A rule is ``rule(g, y, *arguments)``: from the upstream gradient g, the result y and the arguments
of the operation, it gives the gradient of one argument. Each operation has one rule per argument,
and None for one that has no gradient. A keyword that a rule does not name is refused.

A rule is plain NumPy, and uses only operations that have rules themselves. On arrays it computes,
and on Tracers it adds nodes. In a symbolic trace the lengths and axes are Tracers too, so a rule
computes with them, and does not take them apart.

For complex values, the gradient of z = a + ib is ∂L/∂a − i ∂L/∂b, so no rule needs a conjugate
where its function is holomorphic.
"""

from . import (
    composites,
    elementwise,
    fourier,
    indexing,
    joins,
    linalg,
    lists,
    movement,
    products,
    reductions,
    statistics,
)
from .common import RULES

__all__ = [
    "RULES",
    "composites",
    "elementwise",
    "fourier",
    "indexing",
    "joins",
    "linalg",
    "lists",
    "movement",
    "products",
    "reductions",
    "statistics",
]
