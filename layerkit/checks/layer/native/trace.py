"""One call of a layer: its outputs, its graph, and backward passes over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.devices import device_of, is_array, to_device
from ....core.function import Function
from ....core.graph import Node, calls_behind, propagate
from ....core.mistakes import derive_command
from ....core.variable import Variable, values_of
from ....differentiation import grad
from ..outputs import Output, outputs_in
from ..protocol import BackwardError, Gradient, Misshapen, Rule

REMEDY = "To derive a backward from forward:"

#: Runs one recorded call's backward.
Run = Callable[[Node, Sequence[Array | None]], Sequence[Any]]


def rule_of(function: Function) -> Rule | None:
    """Describe a Function's backward, unless it is one of the engine's own operators."""
    if type(function).backward.__module__.startswith(("layerkit.core.", "layerkit.tracing.")):
        return None
    takes_any_axes = "..." in (function.signature or "")
    name, forwards = type(function).__name__, (function.forward,)
    remedy = f"{REMEDY} {derive_command(type(function))}"
    return Rule(name, function.backward, takes_any_axes, forwards, remedy=remedy)


class Trace:
    """What one call of a layer returned.

    Attributes:
        result: All of it.
        outputs: The float arrays in it, as Variables.
        leaves: The Variables whose gradients :meth:`backward` returns. Anything else among them
            stands for a constant.
    """

    def __init__(self, result: Any, leaves: Sequence[Any]) -> None:
        self.result = result
        self.outputs = [y for y in _variables_in(result) if y.data.dtype.kind == "f"]
        self.leaves = leaves

    def values(self) -> list[Array]:
        """Return copies of the outputs, since a layer may use their memory again."""
        return [_copied(output.data) for output in self.outputs]

    def listed(self) -> list[Output]:
        """Return a copy of everything in the result."""

        def to_numpy(value: Any) -> Array | None:
            return _copied(values_of(value)) if is_array(values_of(value)) else None

        return outputs_in(self.result, to_numpy, self.outputs)

    def backward(
        self, upstream: Sequence[Array | None], run: Run = Node.backward
    ) -> list[Gradient]:
        """Return a gradient per leaf."""
        misshapen: dict[int, Misshapen] = {}

        def run_and_check_shapes(node: Node, grad_outputs: Sequence[Array | None]) -> list[Any]:
            try:
                grads = list(run(node, grad_outputs))
            except Exception as error:
                raise BackwardError(rule_of(node.call)) from error
            for position, source in enumerate(node.sources):
                if source is not None and _has_other_shape(grads[position], node.inputs[position]):
                    # The engine would raise. Instead, the leaves behind it get to tell of it.
                    lost = Misshapen(_copied(grads[position]), node.inputs[position].shape)
                    misshapen.update({id(leaf): lost for leaf in leaves_behind([source])})
                    grads[position] = None
            return grads

        seeds = [
            (output, to_device(u, device_of(output.data)).astype(output.dtype, copy=False))
            for output, u in zip(self.outputs, upstream, strict=True)
            if u is not None and output.requires_grad
        ]
        totals = propagate(seeds, True, run_and_check_shapes)
        found: dict[int, Gradient] = {key: _copied(t.gradient) for key, t in totals.items()}
        found.update(misshapen)
        return [found.get(id(leaf)) for leaf in self.leaves]

    def second_backward(
        self, upstream: Sequence[Array], weights: Sequence[Array | None]
    ) -> list[Gradient]:
        """Differentiate Σ ⟨weight, gradient⟩ over the leaves, by each leaf and each upstream."""
        pairs = zip(upstream, self.outputs, strict=True)
        seeds = [Variable(to_device(u, device_of(y.data)).astype(y.dtype)) for u, y in pairs]
        weighted = [(x, w) for x, w in zip(self.leaves, weights, strict=True) if w is not None]
        firsts = grad(self.outputs, [x for x, _ in weighted], seeds, create_graph=True)
        reached = [(g, w) for g, (_, w) in zip(firsts, weighted, strict=True) if g is not None]
        second = Trace([g for g, _ in reached], [*self.leaves, *seeds])
        return second.backward([w for _, w in reached])

    def reached(self) -> list[Variable]:
        """Return every Variable at which a gradient would arrive, listed as a leaf or not."""
        return leaves_behind(output for output in self.outputs if output.requires_grad)

    def nodes(self) -> list[tuple[Node, set[int]]]:
        """List the recorded calls in forward's order, each with the ids of the leaves behind it."""
        behind: dict[Node, set[int]] = {}
        for node in calls_behind(self.outputs):
            behind[node] = set()
            for source in node.sources:
                if source is not None:
                    behind[node] |= {id(source)} if source._node is None else behind[source._node]
        return list(behind.items())


def _copied(array: Any) -> Array:
    return np.array(to_device(array, "cpu"))


def _has_other_shape(gradient: Any, like: Array) -> bool:
    is_numbers = is_array(gradient) or isinstance(gradient, np.number | float | int)
    return is_numbers and getattr(gradient, "shape", ()) != like.shape


def _variables_in(result: Any) -> Iterator[Variable]:
    if isinstance(result, Variable):
        yield result
    elif isinstance(result, tuple | list | Mapping):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from _variables_in(part)
    elif is_array(result) or isinstance(result, np.number | float):
        yield Variable(result, requires_grad=False)  # it left the graph, so no gradient arrives


def leaves_behind(variables: Iterable[Variable]) -> list[Variable]:
    """Return the Variables at which the gradients of these would arrive."""
    ends = list(variables)
    found = [*ends, *(source for node in calls_behind(ends) for source in node.sources)]
    return list({id(v): v for v in found if v is not None and v._node is None}.values())
