"""The gradient checker. ``docs/method.md`` explains the method and its limits.

Measuring: ``probe``, ``directions``, ``ladder``, ``staircases``.
Judging: ``trials``, ``kinks``, ``subgradients``, ``scene``, ``inquiry``, ``examination``.
Diagnosing: ``locate``, ``causes``. Wording: ``wording``.
"""

from .examination import examine
from .interface import Evaluation, Evidence, Examination, GradientResult, Misshapen, Target

__all__ = [
    "Evaluation",
    "Evidence",
    "Examination",
    "GradientResult",
    "Misshapen",
    "Target",
    "examine",
]
