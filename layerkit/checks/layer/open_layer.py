"""A layer of any framework as a pure function of arrays, which is how the contract calls it.

A backend's subclass needs only ``vjp``. Every other method has a default, and sharpens some checks.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.arrays import Array
from ...errors import InputError
from .inputs import FlatExample, reference_forward_of
from .memory import tolerating_refusal
from .monitor import before_call
from .outputs import Output
from .protocol import Gradient, Leaf, PullBack, Rule, WrongTerm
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
    #: Searches forward's source for what backward has wrong, by the leaf that this affects.
    wrong_terms: Callable[[], Mapping[Leaf, WrongTerm]] | None = None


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
_CALLING = {
    *("vjp", "forward", "outputs", "second_vjp", "jvp", "vmap"),
    *("calls", "forbid_writes", "casts", "unregistered"),
}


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

    def without_float32(self) -> Self | None:
        """Return the layer with float64 wherever its forward asks for float32; None if it cannot.

        Such a forward has no stairs, so its slopes take far fewer calls to measure.
        """
        return None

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
