"""The two calls that check a layer."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from ..core.example import Example
from ..core.function import Function
from ..errors import CheckFailed, InputError, WriteError
from ..model.link import Link
from ..registry import default_registry
from .arguments import input_names, layer_name
from .examples import needs_arguments
from .faults import raised
from .foreign import adapted, is_ours
from .gradient_check import describe, measure
from .report import Report
from .subject import Subject
from .suite import Suite
from .trace import BackwardError


def check_gradients(layer: Any, *inputs: Any, seed: int = 0, raises: bool = True) -> Report:
    """Check the gradient of every float input and every parameter, at exactly this point.

    No step or tolerance is needed. The layer, the inputs and the random state are left as they
    were found.

    Args:
        layer: A Function, a Link, or any callable of Variables; a Function's class or registered
            name; or another framework's layer that a plugin adapts.
        *inputs: What to call it with. ``Variable(array, requires_grad=False)`` is a constant.
        seed: Decides the probes, and the layer's own random numbers.
        raises: False returns the Report whatever its verdict.

    Raises:
        CheckFailed: The verdict is not a pass.
        InputError: There is nothing to differentiate, or an input is complex.
    """
    __tracebackhide__ = True
    seed = valid_seed(seed)
    name, example = _example(layer, inputs)
    example = adapted(example, default_registry)
    try:
        with Subject.open(example.layer, example.inputs, seed) as subject:
            outcome = describe("gradients", subject, measure(subject))
    except (BackwardError, WriteError) as error:
        outcome = raised("gradients", error)
    call = f"lk.check_gradients({_arguments(example)}, seed={seed})"
    return _concluded(Report(name, seed, [replace(outcome, reproduce=call)]), raises)


def check_layer(layer: Any, *inputs: Any, seed: int = 0, raises: bool = True) -> Report:
    """Run the whole layer contract, on inputs derived from these.

    Args:
        layer: As for :func:`check_gradients`, or an Example. Given a class or a registered name
            and no inputs, it takes the class's ``examples``, else inputs made from the signature.
        *inputs: What to call it with.
        seed: Decides the examples, the derived inputs and the probes.
        raises: False returns the Report whatever its verdict.

    Raises:
        CheckFailed: The verdict is not a pass.
        InputError: The given inputs do not fit the layer, or leave nothing to differentiate.
    """
    __tracebackhide__ = True
    seed = valid_seed(seed)
    suite = suite_for(layer, inputs)
    if inputs and suite.given is not None:
        _refuse_wrong_call(adapted(suite.given, default_registry), seed)
    return _concluded(suite.report(seed), raises)


def suite_for(layer: Any, inputs: Sequence[Any] = ()) -> Suite:
    """Return the suite for whatever ``check_layer`` takes."""
    if isinstance(layer, str) and not inputs:
        return Suite.of(default_registry.entry(layer))
    takes_none = isinstance(layer, Link) and not needs_arguments(layer.forward)
    if inputs or isinstance(layer, Example) or takes_none:
        name, example = _example(layer, inputs)
        call = "example" if isinstance(layer, Example) else _arguments(example)
        return Suite(name, example.layer, given=example, call=call)
    _require_callable(layer)
    if inspect.ismethod(layer) and layer.__name__ == "apply" and is_ours(layer.__self__):
        layer = layer.__self__
    for entry in default_registry.entries():
        if entry.layer is layer:
            return Suite.of(entry)
    name = layer_name(layer)
    return Suite(name, layer, call=name if isinstance(layer, type) else "layer")


def _example(layer: Any, inputs: Sequence[Any]) -> tuple[str, Example]:
    if isinstance(layer, Example):
        if inputs:
            raise InputError("An Example holds its inputs. Pass it alone.")
        return layer_name(layer.layer), layer
    if isinstance(layer, str):
        layer = default_registry.get(layer)
    _require_callable(layer)
    if isinstance(layer, type) and issubclass(layer, Function | Link):
        if needs_arguments(layer):
            raise InputError(
                f"With inputs, pass an instance: {layer.__name__}(...), not the class."
            )
        layer = layer()
    return layer_name(layer), Example(layer, *inputs)


def _require_callable(layer: Any) -> None:
    if not callable(layer):
        raise TypeError(
            f"The first argument is the layer, not a {type(layer).__name__}: "
            "a Function, a Link, a callable of Variables, or a registered name."
        )


def _refuse_wrong_call(example: Example, seed: int) -> None:
    """Raise for inputs that the layer says it cannot take. Its other faults are for the report."""
    try:
        with Subject.open(example.layer, example.inputs, seed):
            pass
    except InputError:
        raise
    except (Exception, SystemExit):
        pass


def _arguments(example: Example) -> str:
    names = input_names(example.layer, len(example.inputs))
    return ", ".join(["layer", *(names if all(map(str.isidentifier, names)) else ["*inputs"])])


def valid_seed(seed: Any) -> int:
    """Return ``seed`` as a plain int, or say why it is none."""
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"A seed is an integer of 0 or more, not {seed!r}.")
    return int(seed)


def _concluded(report: Report, raises: bool) -> Report:
    __tracebackhide__ = True
    if raises and report.verdict != "pass":
        raise CheckFailed(report)
    return report
