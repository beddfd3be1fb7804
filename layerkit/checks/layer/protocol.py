"""What the gradient checker needs from a layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from ...core.arrays import Array


@dataclass(frozen=True)
class Leaf:
    """One array that a layer's outputs depend on.

    Attributes:
        name: What reports call it, such as ``"x"``, ``"state['h']"`` or ``"fc.weight"``.
        key: What ``Report.wrong`` lists: the position or keyword of the argument that it is or
            lies in, or a parameter's dotted name.
        dtype: The name of the dtype that the user gave. It may be one that NumPy lacks, such as
            ``"bfloat16"``, whose values then travel as float32.
        requires_grad: Whether its gradient is checked. If not, it is a constant.
        kind: Whether it is passed to the layer, or held by it.
        is_complex: Whether it stands for complex numbers. Its last axis then holds their real and
            imaginary parts, and ``dtype`` is that of a part.
    """

    name: str
    key: int | str
    dtype: str
    requires_grad: bool
    kind: Literal["input", "parameter", "buffer"] = "input"
    is_complex: bool = False

    def __str__(self) -> str:
        has_kind = self.name.partition(" ")[0] == self.kind  # as "input 2" has
        return self.name if has_kind else f"{self.kind} {self.name}"


class Misshapen(NamedTuple):
    """Stands for a gradient that was lost because a backward on its way had the wrong shape."""

    #: What that backward returned.
    array: Array
    #: The shape that it should have had.
    wanted: tuple[int, ...]


@dataclass(frozen=True)
class Unwritten:
    """``count`` of the ``size`` elements of a result come from memory that was never written."""

    #: A float output by its index, or a leaf's gradient.
    where: int | Leaf
    count: int
    size: int
    #: The index of the first of them.
    first: Sequence[int]
    #: The function that returned the memory, and the line that called it.
    allocator: str
    filename: str
    line: int


#: None where no gradient arrives, or none was asked for.
Gradient = Array | Misshapen | None

#: Takes an upstream gradient u for each float output, and returns Jᵀu for each leaf. None in
#: place of an upstream gradient says that this output is not used.
PullBack = Callable[[Sequence[Array | None]], Sequence[Gradient]]


class Differentiable(Protocol):
    """A layer at its inputs, as a pure function from its leaves to its float outputs.

    All arrays are NumPy's, and no returned array is written to later. Every call starts from the
    same state and random numbers, and lets the layer's own exceptions through.
    """

    @property
    def leaves(self) -> Sequence[Leaf]:
        """The inputs first, and then what the layer holds."""

    @property
    def point(self) -> Sequence[Array]:
        """The value of each leaf."""

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs at ``arrays``, which are like ``point`` in any float dtype."""

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return the float outputs, and the function that runs backward.

        ``needs_grad`` has one flag per leaf; by default each leaf's ``requires_grad``.
        """


class Rule(NamedTuple):
    """A hand-written derivative: a Function's ``backward``, a ``custom_vjp``'s, and so on."""

    #: The name of the class, function or operator that has it.
    name: str
    #: The Python function to blame. A report gives its file and line.
    backward: Any
    #: Whether it is declared to take any number of leading axes.
    takes_any_axes: bool = False
    #: The Python functions that make up its forward.
    forwards: Sequence[Any] = ()
    #: The further functions that come with it, such as ``"jvp"`` and ``"vmap"``, by name.
    others: Mapping[str, Any] = {}
    #: A line that says how to have a right backward written; empty if there is no way.
    remedy: str = ""


class Step(NamedTuple):
    """One operation of forward, as its source has it."""

    expression: str
    #: One of its arguments, if only the way through that one is meant.
    argument: str | None
    filename: str
    line: int


class WrongTerm(NamedTuple):
    """A rule's gradient for ``input`` has the paths through some ``steps`` times ``factor``."""

    input: str
    steps: Sequence[Step]
    factor: float
    #: Whether these are the paths through all of the steps, and not through any of them.
    needs_all: bool = False
    #: Whether backward keeps the paths, and lacks just the step's own slope.
    is_passed_through: bool = False


class BackwardError(Exception):
    """A backward pass raised the exception that is this one's ``__cause__``.

    Attributes:
        rule: The rule that was running, where that is known.
    """

    def __init__(self, rule: Rule | None = None) -> None:
        super().__init__()
        self.rule = rule
