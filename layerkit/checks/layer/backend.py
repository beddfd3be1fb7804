"""What a framework provides, so that its layers can be checked.

A backend needs three methods: ``read`` and ``native`` convert arrays, and ``open`` gives an
``OpenLayer``, which needs ``vjp``. Every other method has a default, and sharpens some checks.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from .inputs import ArrayReader, FlatExample
from .open_layer import OpenLayer
from .protocol import Rule
from .snapshots import Snapshot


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
