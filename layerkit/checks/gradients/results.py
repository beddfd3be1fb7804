"""What the gradient checker returns. It is data alone; ``report`` puts it into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from ...core.arrays import Array
from ..layer.protocol import Leaf, Unwritten, WrongTerm
from ..layer.user_code import Place

Verdict = Literal["pass", "fail", "inconclusive"]
Shape = tuple[int, ...]
#: For each axis, the range of places that a region covers.
Box = tuple[range, ...]


@dataclass(frozen=True)
class Measurement:
    """The result for each leaf that has a gradient, at one point."""

    leaves: Sequence[Leaf]
    shapes: Sequence[Shape]
    #: One per leaf; none if there is an obstacle.
    results: Sequence[Result] = ()
    obstacle: Obstacle | None = None
    #: The lines whose stopped values had to be held constant; None is one of a library's.
    stops: Sequence[Place | None] = ()
    #: The relative error that the layer is declared to have.
    accuracy: float | None = None

    @property
    def verdict(self) -> Verdict:
        """The worst of the results' verdicts."""
        verdicts = {result.verdict for result in self.results}
        if "fail" in verdicts or isinstance(self.obstacle, ValueDiffers | Unwritten):
            return "fail"
        return "inconclusive" if self.obstacle or "inconclusive" in verdicts else "pass"


# Why nothing could be measured


@dataclass(frozen=True)
class NotFiniteAtPoint:
    """``count`` of the ``size`` output elements are NaN or infinite."""

    count: int
    size: int


@dataclass(frozen=True)
class NotRepeatable:
    """The same inputs gave other outputs."""


@dataclass(frozen=True)
class ValueDiffers:
    """An output is another one when a gradient is asked for. That is a failure in itself."""

    #: Which float output; 0 if their number differs.
    output: int
    how: ElementsDiffer | ShapesDiffer | CountsDiffer


Obstacle = NotFiniteAtPoint | NotRepeatable | ValueDiffers | Unwritten


# How two results differ


@dataclass(frozen=True)
class ElementsDiffer:
    """``count`` of the ``size`` elements differ, and the one at ``index`` most."""

    count: int
    size: int
    index: Sequence[int]
    got: float
    wanted: float


@dataclass(frozen=True)
class ShapesDiffer:
    """The shapes differ."""

    got: Shape
    wanted: Shape


@dataclass(frozen=True)
class CountsDiffer:
    """The number of float outputs differs."""

    got: int
    wanted: int


# The result for one leaf


@dataclass(frozen=True)
class Agrees:
    """Backward agrees with forward's slopes."""

    verdict: ClassVar[Verdict] = "pass"
    #: The relative error that was seen, and the smallest that would have failed.
    agreement: float
    resolution: float
    #: Whether a gross error of one element alone would have shown, too.
    resolves_elements: bool
    is_over_stairs: bool
    #: Whether it passes only thanks to the declared accuracy.
    is_approximate: bool = False


@dataclass(frozen=True)
class Zero:
    """Both backward and forward's slope are zero. A slope above ``within`` would have shown."""

    verdict: ClassVar[Verdict] = "pass"
    within: float


@dataclass(frozen=True)
class NothingToMeasure:
    """The leaf or the output has no finite element, and backward rightly claims nothing."""

    verdict: ClassVar[Verdict] = "pass"


@dataclass(frozen=True)
class TooNoisy:
    """Nothing disagreed, but even a gross mistake could have gone unseen."""

    verdict: ClassVar[Verdict] = "inconclusive"


@dataclass(frozen=True)
class Spurious:
    """There is nothing to measure, yet backward gives a gradient."""

    verdict: ClassVar[Verdict] = "fail"
    is_finite: bool


@dataclass(frozen=True)
class WrongShape:
    """A backward on the leaf's way returned a gradient of another shape than its input."""

    verdict: ClassVar[Verdict] = "fail"
    got: Shape
    wanted: Shape
    #: The leaf whose gradient has the two shapes the other way round, if there is one.
    swapped_with: Leaf | None = None


@dataclass(frozen=True)
class Wrong:
    """Backward disagrees with forward's slopes."""

    verdict: ClassVar[Verdict] = "fail"
    #: None unless it was asked for.
    diagnosis: Diagnosis | None = None


Result = Agrees | Zero | NothingToMeasure | TooNoisy | Spurious | WrongShape | Wrong


# The diagnosis of a wrong gradient


@dataclass(frozen=True)
class Diagnosis:
    """Where a gradient is wrong, by how much, and why."""

    worst: Mismatch | Overshoot
    elements: WrongElements
    #: ‖backward − measured‖ / ‖measured‖; over ‖backward‖ where nothing was measured.
    relative_error: float
    cause: Cause | None
    evidence: Evidence | None = field(compare=False)
    #: Whether forward's rounding hides all but the largest errors.
    is_noisy: bool
    #: The largest element of the upstream gradient, if an ordinary one did not show the error.
    upstream_size: float | None
    #: Where there are several float outputs, those through which it is wrong.
    outputs: Sequence[int]
    #: Whether it is right in float64, and wrong in the dtype given.
    is_only_in_given_dtype: bool
    #: Whether the values are from a point nearby.
    is_nearby: bool
    #: Whether forward has next to no slope anywhere, though backward claims some.
    is_flat: bool
    #: The form of backward − measured, where no cause of the numbers' own fits.
    difference: Proportional | Confined | None = None
    #: What the layer's signature calls each axis, as far as it does.
    axis_names: Sequence[str | None] = ()


#: An array that has the shape of a wrong gradient.
Like = Leaf | Literal["output", "upstream"]


@dataclass(frozen=True)
class Proportional:
    """The error is a multiple of ``like``, or else of 1. The factor is constant along ``axes``."""

    like: Like | None
    axes: Sequence[int]


@dataclass(frozen=True)
class Confined:
    """All wrong elements lie where ``like`` is positive, or all where it is negative."""

    like: Like
    is_positive: bool


@dataclass(frozen=True)
class Mismatch:
    """Backward's value and the measured one, for the element with this flat index."""

    index: int | None
    claimed: float
    measured: float
    uncertainty: float
    #: Whether other elements moved with it, since none is wrong on its own.
    is_joint: bool = False


@dataclass(frozen=True)
class Overshoot:
    """A slope that backward claims at a kink, outside those of its two sides."""

    index: int
    claimed: float
    left: float
    right: float
    uncertainty: float
    #: Whether other elements moved with the one at ``index``.
    is_joint: bool = False


@dataclass(frozen=True)
class WrongElements:
    """The elements that are wrong on their own."""

    #: The flat indices of those that were found, the worst first.
    indices: Sequence[int] = ()
    count: int = 0
    #: Whether ``count`` comes from a sample.
    is_estimate: bool = False
    #: In a large array, the region that holds them all.
    box: Box | None = None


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
    #: What the two arrays are called. A comparison with a reference is drawn alike.
    titles: tuple[str, str] = ("backward", "measured")


# Causes


@dataclass(frozen=True)
class Cause:
    """A mistake whose pattern fits the numbers. The subclasses add its particulars."""

    #: The slug that a Finding has, such as "sign".
    name: str


@dataclass(frozen=True)
class Swapped(Cause):
    """The right gradient is returned for the leaf ``other``."""

    other: Leaf


@dataclass(frozen=True)
class Transposed(Cause):
    """Backward is right once two ``axes`` of its result, its upstream gradient or a leaf swap."""

    axes: tuple[int, int]
    of: Leaf | Literal["result", "upstream"]


@dataclass(frozen=True)
class Term(Cause):
    """Backward has one term of the gradient wrong, which forward's source shows."""

    term: WrongTerm
    #: The name of the rule, if that is only a part of the layer.
    part: str | None
    #: The file that the report names already.
    filename: str | None


class Length(NamedTuple):
    """The length of an axis, or with no axis the size, of a leaf, or with none of the output."""

    value: int
    leaf: Leaf | None
    axis: int | None


@dataclass(frozen=True)
class Scaled(Cause):
    """Backward is ``ratio`` times the gradient."""

    ratio: float
    #: The whole number that the ratio or its inverse matches, or with ``is_root`` its square.
    whole: int | None = None
    is_root: bool = False
    #: Where that number occurs among the shapes, if it does.
    length: Length | None = None
