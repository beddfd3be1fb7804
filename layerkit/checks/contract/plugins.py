"""The checks that plugins add through ``layerkit_checks``."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Arrays, Gradients, Outputs
from ...core.example import Example, declared
from ...core.function import Function
from ...core.grad_mode import enable_grad
from ...core.variable import Variable, values_of
from ...registry import Registry
from ..layer.native import NativeBackend
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Misshapen
from ..report import failures
from ..report.data import Outcome
from .check import Check
from .search import ContractCheck
from .subject import Subject


def added_checks(registry: Registry, taken: Collection[str]) -> dict[str, ContractCheck]:
    """Return the plugins' checks by name. A hook that is at fault becomes an inconclusive one."""
    checks: dict[str, ContractCheck] = {}
    for hook in registry._hooks().layerkit_checks.get_hookimpls():
        try:
            for check in hook.function() or ():
                if not isinstance(check, Check):
                    raise TypeError(f"it returned a {type(check).__name__}, not an lk.Check")
                is_taken = check.name in checks or check.name in taken
                name = f"{hook.plugin_name}:{check.name}" if is_taken else check.name
                checks[name] = partial(_run, check)
        except (Exception, SystemExit) as error:
            problem = failures.broken_hook(hook.plugin_name, error)
            checks[f"{hook.plugin_name}:checks"] = partial(_report, problem)
    return checks


def _report(problem: Outcome, subject: Subject, rng: np.random.Generator) -> Outcome:
    return problem


def _run(check: Check, subject: Subject, rng: np.random.Generator) -> Outcome | None:
    try:
        with _example_for_plugin(subject) as example, enable_grad():
            result = check.run(example, rng)
    except AssertionError as error:
        return failures.assertion(error)
    is_false = isinstance(result, bool | np.bool_) and not result
    return failures.returned_false() if is_false else None


@contextmanager
def _example_for_plugin(subject: Subject) -> Iterator[Example]:
    """Give a copy of the example that takes NumPy's arrays, whatever framework it is of."""
    given, inputs = subject.example, subject.inputs
    if isinstance(subject.backend, NativeBackend):
        copies = [array.copy() for array in inputs.arrays]
        values = map(subject.backend.native, copies, inputs.leaves, inputs.given)
        pairs = zip(values, inputs.given, strict=True)
        args, kwargs = inputs.fill(
            [v if isinstance(g, Variable) else values_of(v) for v, g in pairs]
        )
        with subject.undisturbed():
            yield Example(
                given.layer,
                *args,
                kwargs=kwargs,
                waive=given.waive,
                name=given.name,
                **declared(given),
            )
    else:
        subject.require_running()
        with subject.open_as_given() as layer:
            copies = [array.copy() for array in inputs.arrays]
            yield Example(_AsFunction(layer), *copies, waive=given.waive, name=given.name)


class _AsFunction(Function):
    """Another framework's layer, as a Function of its input leaves."""

    def __init__(self, layer: OpenLayer) -> None:
        self._vjp = layer.vjp
        self._held = layer.point[len(layer.example.leaves) :]

    def forward(self, inputs: Arrays) -> Outputs:
        outputs, self._pull_back = self._vjp([*inputs, *self._held])
        return list(outputs)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Gradients:
        gradients: list[Any] = list(self._pull_back(grad_outputs))[: len(inputs)]
        return [g.array if isinstance(g, Misshapen) else g for g in gradients]
