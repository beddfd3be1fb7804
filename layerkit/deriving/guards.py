"""Making backward raise at a rank that forward takes by chance, where it would be silently wrong.

A product of two vectors runs as well as one of two matrices, and its gradient has another formula.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .paths import Path
from .points import Point


class Guard(NamedTuple):
    """Backward raises if ``inputs[position].ndim`` is below or above ``rank``, as ``sign`` says."""

    position: int
    sign: str
    rank: int

    def statement(self, name: str) -> str:
        """Return the test, for the input with this name."""
        bound = "at least" if self.sign == "<" else "at most"
        message = f"{name} must have {bound} {self.rank} {'axis' if self.rank == 1 else 'axes'}"
        return f'if {name}.ndim {self.sign} {self.rank}:\n    raise ValueError("{message}")'


def guards_against(point: Point, paths: Sequence[Path]) -> list[Guard]:
    """Return a guard that stops an unserved point and no probe, if there is one."""
    if not any(point in path.unserved for path in paths):
        return []
    probes = [probe for path in paths for probe in path.probes]
    for position, x in reversed(list(enumerate(point.inputs))):  # weights come last
        others = [[*probe.inputs, None][min(position, len(probe.inputs))] for probe in probes]
        ranks = [other.ndim for other in others if other is not None]
        if x is not None and len(ranks) == len(probes):
            if x.ndim < min(ranks):
                return [Guard(position, "<", min(ranks))]
            if x.ndim > max(ranks):
                return [Guard(position, ">", max(ranks))]
    return []
