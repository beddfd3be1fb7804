"""What the gradient checker needs from a layer, and what it finds out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from ...core.arrays import Array

Verdict = Literal["pass", "fail", "inconclusive"]


class Misshapen(NamedTuple):
    """Stands for a gradient that was lost because a backward on its way had the wrong shape."""

    #: What that backward returned.
    array: Array
    #: The shape that it should have had.
    wanted: tuple[int, ...]


class Evaluation(NamedTuple):
    """One recorded forward."""

    outputs: Sequence[Array]
    #: Takes an upstream gradient per output, and returns a gradient per array of the point, with
    #: None where none arrives. It may be called many times, also after other forwards.
    pull_back: Callable[[Sequence[Array]], Sequence[Array | Misshapen | None]]


class Target(Protocol):
    """A layer as a pure function from its differentiable arrays to its float outputs.

    All arrays are NumPy's. Each call replays the same random numbers and state, and lets the
    layer's own exceptions through.
    """

    #: The name of each input and parameter to check.
    names: Sequence[str]
    #: Their values, in the dtypes given.
    point: Sequence[Array]
    #: The integer inputs, which stay fixed.
    indices: Sequence[Array]

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs at ``arrays``, which are like ``point`` in any float dtype."""

    def record(self, arrays: Sequence[Array]) -> Evaluation:
        """Do the same, and keep what backward needs."""


@dataclass(frozen=True)
class Evidence:
    """The numbers behind a wrong gradient, for drawing."""

    #: Backward's gradient and the measured one, on the same 2-D window of the array viewed as
    #: ``(-1, last axis)``. NaN in ``measured`` marks an element that was not measured.
    backward: Array
    measured: Array
    #: The row and column at which the window starts.
    origin: tuple[int, int]
    #: For the worst element: each step, and how far the slope over it lies from backward's.
    steps: Sequence[float]
    errors: Sequence[float]


@dataclass(frozen=True)
class GradientResult:
    """The verdict on one array of the point."""

    verdict: Verdict
    #: One line, such as "agrees to 2e-10; an error of 6e-7 would have shown".
    summary: str
    #: Further lines: facts first, then the likely cause, or what to do.
    details: Sequence[str] = ()
    cause: str | None = None
    #: The smallest relative error that would have shown; None unless it passed with a slope.
    resolution: float | None = None
    evidence: Evidence | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Examination:
    """The verdict on all gradients at one point."""

    verdict: Verdict
    #: One per array of the point; empty where nothing could be measured.
    results: Sequence[GradientResult] = ()
    #: Why nothing could be measured: forward is "not-finite" or "not-repeatable" at the point.
    obstacle: Literal["not-finite", "not-repeatable"] | None = None
    #: The obstacle in words, with what to do.
    reason: str | None = None
