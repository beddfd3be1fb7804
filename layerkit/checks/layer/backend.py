"""What a framework provides, so that its layers can be checked.

A backend needs three methods: ``read`` and ``native`` convert arrays, and ``open`` gives an
``OpenLayer``, which needs ``vjp``. Every other method has a default, and sharpens some checks.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.arrays import Array
from ...errors import InputError
from .inputs import ArrayReader, FlatExample, reference_forward_of
from .memory import tolerating_refusal
from .monitor import before_call
from .outputs import Output
from .protocol import Gradient, Leaf, PullBack, Rule
from .snapshots import Snapshot
from .stops import Stops
from .transforms import cast_floats
from .work import lines_of, work_of


class Call(NamedTuple):
    """One call of a hand-written rule, on the way from a layer's leaves to its outputs."""

    rule: Rule
    #: Opens this call as a layer of its own, at the inputs that it got.
    alone: Callable[[], AbstractContextManager[OpenLayer]]
    #: The leaves whose gradient passes through it; None if any may.
    leaves: Collection[Leaf] | None = None
    #: Whether it is the whole layer, and not a part.
    is_layer: bool = False


class Problem(NamedTuple):
    """What one of a backend's own checks has found."""

    #: A summary, and then lines that say what to do.
    message: str
    #: The rule at fault, if one is.
    rule: Rule | None = None
    #: The exception that showed it. A report quotes it under the summary.
    error: BaseException | None = None
    #: Whether it is a hazard under a use that the layer has not claimed, and no failure.
    is_note: bool = False
    #: Which of the rule's ``others`` a failure lies in.
    part: str = ""


class Cast(NamedTuple):
    """A gradient that a rule returned in another dtype than that of the input ``name``."""

    rule: str
    name: str
    dtype: str
    input_dtype: str


class Allocator(NamedTuple):
    """The function ``owner.name``, which returns an array without writing it."""

    owner: Any
    name: str
    #: ``fill(array, value)`` writes a number into all of a float array, and leaves any other alone.
    fill: Callable[[Any, float], None]


def _fill(array: Array, value: float) -> None:
    if array.dtype.kind == "f":
        array.fill(value)


#: The methods that call the layer: at the arrays that they get first, or else at its point.
_CALLING = {"vjp", "forward", "outputs", "calls", "forbid_writes", "casts", "unregistered"}
_CALLING |= {"second_vjp"}


def _monitored(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(layer: OpenLayer, *args: Any, **kwargs: Any) -> Any:
        arrays = args[0] if args else layer.point
        before_call(layer.example.leaves, arrays)
        if layer.example.refuses_float64 and any(x.dtype == np.float64 for x in arrays):
            raise InputError("it takes another path in float64")
        return method(layer, *args, **kwargs)

    return call


class OpenLayer(ABC):
    """A :class:`Differentiable`, with what else the contract asks of a layer.

    Attributes:
        example: The layer and its arguments.
        seed: What each call's random numbers start from.
        leaves: The example's, and then those that :meth:`hold` adds.
        point: Their values.
        uses_surrogates: Whether a rule that has a ``surrogate_forward`` answers with that.
        replays: Whether each call starts from the same state. If not, it goes on from the last
            call's, with other random numbers.
        stand_in: A function for ``forward`` to call in the layer's place, if there is one.
        stops: If set, the values whose gradient the layer stops are to be held constant.
    """

    def __init_subclass__(cls) -> None:
        """Have each method that calls the layer keep the time limit, in any backend."""
        for name in vars(cls).keys() & _CALLING:
            setattr(cls, name, _monitored(getattr(cls, name)))

    def __init__(self, example: FlatExample, seed: int) -> None:
        self.example = example
        self.seed = seed
        self.leaves: list[Leaf] = list(example.leaves)
        self.point: list[Array] = [array.copy("K") for array in example.arrays]
        self.uses_surrogates = False
        self.replays = True
        self.stand_in: Callable[..., Any] | None = None
        self.stops: Stops | None = None

    def hold(self, leaf: Leaf, array: Array) -> None:
        """Add a parameter or a buffer to the leaves."""
        self.leaves.append(leaf)
        self.point.append(array)

    @abstractmethod
    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return the float outputs at ``arrays``, and the function that runs backward."""

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs alone. By default it asks :meth:`vjp` for them."""
        return self.vjp(arrays)[0]

    def outputs(self, arrays: Sequence[Array]) -> Sequence[Output]:
        """Return all of the layer's result, integers too. By default it is the float outputs."""
        floats = self.forward(arrays)
        return [Output((i,) if len(floats) > 1 else (), y, i) for i, y in enumerate(floats)]

    # The transforms that the backend lists

    def second_vjp(
        self, arrays: Sequence[Array], upstream: Sequence[Array], weights: Sequence[Array | None]
    ) -> Sequence[Gradient]:
        """Differentiate Σ ⟨weight, gradient⟩ over the leaves, by each leaf and each upstream."""
        raise NotImplementedError

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array | None]) -> Sequence[Array]:
        """Return J v for each float output, in forward mode. A leaf without a tangent has None."""
        raise NotImplementedError

    def vmap(self, arrays: Sequence[Array], axes: Sequence[int | None]) -> Sequence[Array]:
        """Return the float outputs, batch first, for a batch along these axes of the inputs."""
        raise NotImplementedError

    def calls_defining(self, name: str) -> Sequence[Call]:
        """List the calls that have a hand-written rule for the transform ``name``."""
        return [call for call in self.calls() or () if name in call.rule.others]

    # Views of the same layer

    def at(self, point: Sequence[Array]) -> Self:
        """Return the layer at other values of its leaves."""
        other = copy.copy(self)
        other.point = list(point)
        return other

    def with_surrogates(self) -> Self:
        """Return the function that backward claims to differentiate."""
        other = copy.copy(self)
        other.uses_surrogates = True
        return other

    def continued(self) -> Self:
        """Return the layer as a second use in one graph finds it."""
        other = copy.copy(self)
        other.replays = False
        return other

    def calling(self, function: Callable[..., Any]) -> Self:
        """Return the layer with another forward, which takes the same arguments."""
        other = copy.copy(self)
        other.stand_in, other.stops = function, None
        return other

    def holding_stops(self) -> Self | None:
        """Return the layer with each stopped value as it is at the point; None if it stops none."""
        other = copy.copy(self)
        other.stops = stops = Stops(self.point)
        with tolerating_refusal():
            other.with_surrogates().vjp(self.point)
            stops.is_recording = False
        return other if stops.places and not stops.is_recording else None

    def in_dtype(self, dtype: str) -> Self:
        """Return the layer as if all its float leaves had been given in ``dtype``."""
        other = self.at(cast_floats(self.point, "float32" if dtype == "bfloat16" else dtype))
        other.leaves = [
            replace(leaf, dtype=dtype) if array.dtype.kind == "f" else leaf
            for leaf, array in zip(self.leaves, self.point, strict=True)
        ]
        other.example = copy.copy(self.example)
        other.example.leaves = other.leaves[: len(self.example.leaves)]
        return other

    # What a backend may know beyond the gradients, each at the layer's point

    def calls(self) -> Sequence[Call] | None:
        """List the calls of hand-written rules in forward's order; None if they are unknown."""
        return None

    def reference(self) -> Callable[..., Any] | None:
        """Return the reference that the layer itself defines, as a function of its arguments."""
        return reference_forward_of(self.example.layer)  # type: ignore[no-any-return]

    def uncompiled(self) -> AbstractContextManager[object]:
        """Have the layer's Python code run for a block, in place of what was compiled from it."""
        return nullcontext()

    def work(self) -> float:
        """Estimate the seconds of a forward that has run before. It must not read the clock.

        By default it counts the user's lines of Python, and the memory that NumPy allocates.
        """
        return work_of(lambda: self.forward(self.point))

    def lines_run(self) -> int:
        """Count the user's lines of Python that a forward executes, for a :meth:`work` to use."""
        return lines_of(lambda: self.forward(self.point))

    def setup_work(self) -> float:
        """Estimate the further seconds that inputs of a new shape cost, as for compiling."""
        return 0.0

    def allocators(self) -> Sequence[Allocator]:
        """List the functions that return memory without writing it."""
        return [Allocator(np, "empty", _fill), Allocator(np, "empty_like", _fill)]

    def forbid_writes(self) -> None:  # noqa: B027  (arrays that cannot be written need no code)
        """Raise ``WriteError`` if forward or backward changes an array that it is handed."""

    def casts(self) -> Sequence[Cast]:
        """List the gradients whose dtype the framework mends without a word."""
        return []

    def unregistered(self) -> Sequence[str]:
        """Name what a module keeps and sends a gradient to, but lacks among its parameters."""
        return []

    def classes(self) -> set[type]:
        """Return the classes of the rules and modules that a call uses."""
        return set()


class Modules(ABC):
    """How a framework's modules are handled: the layers that register parameters and buffers.

    A module itself needs ``training``, ``train``, ``named_parameters``, ``state_dict`` and
    ``load_state_dict``, as a Link has them; and each parameter needs ``requires_grad``.
    """

    @abstractmethod
    def used_by(self, layer: Any) -> Sequence[Any]:
        """Return ``[layer]`` for a module. For another layer, return those that it holds."""

    @abstractmethod
    def call(self, module: Any, example: FlatExample, seed: int) -> tuple[list[Array], list[Any]]:
        """Call ``module`` with the example's arguments, and let its state change.

        NumPy and layerkit are seeded already. ``seed`` is for the framework's own generator.

        Returns:
            The float outputs, and the parameters that their graph reaches.
        """

    @abstractmethod
    def registered(self, module: Any) -> dict[str, Array]:
        """Return a copy of each parameter and buffer that has values, by dotted name."""

    @abstractmethod
    def attributes(self, module: Any) -> dict[str, Any]:
        """Return the arrays and numbers that a module holds, registered or not, by dotted name."""

    def unsaved(self, module: Any) -> dict[str, Any]:
        """Return a copy of each buffer that a state dict leaves out, by dotted name."""
        return {}

    def assign(self, module: Any, buffers: Mapping[str, Any]) -> None:  # noqa: B027
        """Set buffers to copies of values that :meth:`unsaved` returned."""

    def copy(self, module: Any) -> Any:
        """Return a deep copy."""
        return copy.deepcopy(module)


@dataclass(frozen=True)
class Advice:
    """The parts of a report that speak of the framework. The defaults suit any.

    Attributes:
        upstream: What backward calls its upstream gradients.
        replay: How to make forward repeatable.
        accumulate: The mistake of not adding up an element's uses, and its fix.
        cut_graph: What cuts a graph.
        value: What gives another output when a gradient is asked for.
        layout: What makes code depend on the memory layout.
        dtype: What gives a result another dtype.
        saved: Where a call keeps what backward needs.
        needs_grad: The flags that say which gradients are needed.
        parameter: How to register what a module trains.
        surrogate: The line that declares a rule to have the gradient of ``factor`` times its first
            input; empty if there is none. ``name`` is the rule's.
    """

    upstream: str = "the upstream gradients"
    replay: str = "Pass its random numbers and its state as arguments."
    accumulate: str = "an assignment at repeated indices, where they must be added up."
    cut_graph: str = "a value that leaves the graph"
    value: str = "the rule computes the output anew, and not as the function does."
    layout: str = "code that takes an array's memory to be in C order."
    dtype: str = "an array that is made without a dtype."
    saved: str = "the call's own context"
    needs_grad: str = "the flags for the needed gradients"
    parameter: str = "register it as a parameter"
    surrogate: str = ""


#: A check that only one framework has. It raises ``SkipCheck`` where it does not apply.
FrameworkCheck = Callable[[OpenLayer, np.random.Generator], Problem | None]


class Backend(ArrayReader):
    """A framework, as the checks see it. A plugin's ``layerkit_backend`` makes one per example.

    Attributes:
        advice: The framework's words for a report.
        modules: How its modules are handled; None if it has none.
        requires_float64: Whether every layer must work in float64, also one that is given float32.
        half_dtype: The half float to try a layer in; None if the framework has none.
        transforms: Which of ``"second-order"``, ``"jvp"`` and ``"vmap"`` its layers have the
            methods for.
        checks: Its own checks, by name. Each runs at the example, and at other lengths.
    """

    advice = Advice()
    modules: Modules | None = None
    requires_float64 = False
    half_dtype: str | None = None
    transforms: Collection[str] = ()
    checks: Mapping[str, FrameworkCheck] = {}

    @abstractmethod
    def open(self, example: FlatExample, seed: int) -> AbstractContextManager[OpenLayer]:
        """Give the layer as a pure function for a block, and then leave it as it was found."""

    def snapshot(self, roots: Mapping[str, Any]) -> Snapshot:
        """Find the state that these objects hold."""
        return Snapshot(roots)
