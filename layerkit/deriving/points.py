"""A point: one instance of a Function, with its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..checks.contract.check import SkipCheck
from ..checks.contract.conditioning import is_ill_conditioned
from ..checks.contract.subject import Subject
from ..checks.examples import Examples, NoExamplesError, build, needs_arguments
from ..checks.gradients import thresholds
from ..checks.layer.seeds import all_seeded
from ..checks.layer.turns import taking_turns
from ..checks.report.tracebacks import brief, own_frames
from ..core.arrays import Array, Arrays
from ..core.devices import is_array
from ..core.example import Example
from ..core.function import Function, _copy_for_call
from ..core.grad_mode import enable_grad
from ..core.graph import calls_behind
from ..core.signature import parse
from ..core.variable import Variable, values_of
from ..errors import DeriveError
from ..registry import default_registry
from ..tracing.calls import as_tuple, fresh_call, on_cpu
from ..tracing.nodes import found_in
from ..tracing.sites import sites_of
from ..tracing.trace import is_inexact


def _no_gradients(self: object, inputs: Sequence[object], grad_outputs: object) -> list[None]:
    """Stand for the backward that is yet to be derived."""
    return [None] * len(inputs)


@dataclass(eq=False)
class Point:
    """One way to call the Function.

    Attributes:
        layer: The instance, with its settings.
        inputs: As ``forward`` gets them.
        description: How it differs from the example; empty for an example itself.
        options: What the example declares and waives, for the checker.
    """

    layer: Function
    inputs: Sequence[Array | None]
    description: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)

    def call(self) -> Function:
        """Return an instance to run forward on. Every one draws the same random numbers."""
        return fresh_call(self.layer, [is_inexact(x) for x in self.inputs], 0)

    @property
    def methods(self) -> list[str]:
        """What to run, in order. Backward is to be the gradient of the last."""
        has_a_surrogate = hasattr(self.layer, "surrogate_forward")
        return ["forward", "surrogate_forward"] if has_a_surrogate else ["forward"]

    @property
    def outputs(self) -> tuple[Any, ...] | None:
        """The outputs of a plain run; None if forward refuses this point, or is not finite."""
        return self._run[0]

    @property
    def progress(self) -> list[int]:
        """Where forward has raised, as the instruction of each frame. Later places are greater."""
        return self._run[1]

    @cached_property
    def _run(self) -> tuple[tuple[Any, ...] | None, list[int]]:
        call, inputs = self.call(), Arrays(x if x is None else on_cpu(x) for x in self.inputs)
        stage = 0
        try:
            if call.signature is not None:
                parse(call.signature).check("", inputs)
            with all_seeded(0), np.errstate(all="ignore"):
                stage = 1
                call.check_type_forward(inputs)
                stage = 2
                outputs = [as_tuple(getattr(call, method)(inputs)) for method in self.methods][-1]
                is_nan = any(np.isnan(y).any() or np.iscomplexobj(y) for y in outputs)
        except Exception as error:
            return None, [stage, *(site.offset for site in sites_of(error))]
        return (None if is_nan or not any(map(is_inexact, outputs)) else outputs), []

    def is_beyond_measuring(self, example: Point) -> bool:
        """Say whether forward is too sensitive here for the checker to measure a slope.

        If it is as sensitive at the example, it just has a jump, as for ``mask == 1``.
        """
        return self._is_ill_conditioned and not example._is_ill_conditioned

    @cached_property
    def _is_ill_conditioned(self) -> bool:
        inputs = [x.astype(float) if x is not None and is_inexact(x) else x for x in self.inputs]
        subject = Subject(replace(self, inputs=inputs).example(), 0, default_registry)
        with suppress(SkipCheck), subject.open() as layer:
            return is_ill_conditioned(layer, thresholds.EPSILON)
        return False

    def example(self, backward: Callable[..., Any] = _no_gradients) -> Example:
        """Return the point as an Example, whose instance is of a subclass with this backward."""
        layer, cls = _copy_for_call(self.layer), type(self.layer)
        members = {"backward": backward, "__slots__": (), "__module__": cls.__module__}
        object.__setattr__(layer, "__class__", type(cls.__name__, (cls,), members))
        return Example(layer, *self.inputs, **self.options)


def differ(a: Point, b: Point) -> bool:
    """Say whether forward gives other outputs at one point than at the other."""
    these, those = a.outputs or (), b.outputs or ()
    return len(these) != len(those) or not all(map(np.array_equal, these, those))


def function_class(layer: Any) -> type[Function]:
    """Return the class of a Function, or raise if there is nothing to derive."""
    cls = layer if isinstance(layer, type) else type(layer)
    if not issubclass(cls, Function):
        name = getattr(layer, "__name__", cls.__name__)
        raise DeriveError(
            f"derive takes an lk.Function, and {name} is none. A Link, and a function of "
            "Variables, need no backward; PyTorch and JAX derive their own."
        )
    if cls.forward is Function.forward:
        raise DeriveError(f"{cls.__name__} needs a forward(self, inputs) to derive from.")
    return cls


@taking_turns()
def given_points(
    layer: Any, inputs: Sequence[Any] = (), examples: Examples | None = None
) -> list[Point]:
    """Return the calls of a Function that these inputs make, or else its examples."""
    if isinstance(layer, str):
        entry = default_registry.entry(layer)
        layer, examples = entry.layer, entry.examples
    function = _function_behind(layer.layer if isinstance(layer, Example) else layer)
    cls = function_class(function)
    given = [layer] if isinstance(layer, Example) else _examples(function, inputs, examples)
    points = [point for example in given for point in _calls(example, cls)]
    if not points:
        raise DeriveError(
            f"No float input reaches a float output of {cls.__name__}, so it needs no backward."
        )
    return points


def _function_behind(layer: Any) -> Any:
    """Return the class for ``F.linear``, which is its ``apply``. Leave anything else as it is."""
    return getattr(layer, "__self__", layer)


def _examples(function: Any, inputs: Sequence[Any], make: Examples | None) -> list[Example]:
    cls = function_class(function)
    if inputs and function is cls:
        if needs_arguments(cls):
            raise DeriveError(f"With inputs, pass an instance: {cls.__name__}(...), not the class.")
        function = cls()
    if inputs:
        return [Example(function, *inputs)]
    if function is cls:
        make = make or getattr(cls, "examples", None)
    elif cls.signature is None and hasattr(cls, "examples"):  # then they give just the inputs
        return [Example(function, *example.inputs) for example in _examples(cls, (), make)]
    try:
        return build(function, make, 0, 0)
    except NoExamplesError as error:
        advice = str(error).replace("lk.check_layer", "lk.derive")
        raise DeriveError(f"{cls.__name__} has no inputs to derive from: {advice}") from None


def _calls(example: Example, cls: type[Function]) -> list[Point]:
    """Run an example, and return the first call of the class in its graph."""

    def as_variable(value: Any) -> Any:
        is_input = is_array(value) or isinstance(value, Variable)
        # A Function's instance takes no settings, so its lists and numbers are inputs too.
        is_input = is_input or (isinstance(example.layer, Function) and value is not None)
        return Variable(values_of(value)) if is_input and is_inexact(values_of(value)) else value

    kwargs = {key: as_variable(value) for key, value in example.kwargs.items()}
    try:
        with all_seeded(0), enable_grad():
            result = example.layer(*map(as_variable, example.inputs), **kwargs)
    except Exception as error:
        lines = [f"{cls.__name__}.forward fails on its example: {brief(error)}", *own_frames(error)]
        raise DeriveError("\n  ".join(lines)) from error

    options = {"waive": example.waive, "accuracy": example.accuracy}
    for node in calls_behind(found_in(result, Variable)):
        if isinstance(node.function, cls):
            arrays = [x if x is None else on_cpu(x).copy() for x in node.inputs]
            return [Point(node.function, arrays, options=options)]
    return []
