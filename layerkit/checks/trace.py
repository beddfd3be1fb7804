"""One call of a layer: its outputs, its graph, and backward passes over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.devices import device_of, is_array, to_device
from ..core.graph import Node, propagate
from ..core.variable import Variable
from .gradients.interface import Misshapen

#: Runs one recorded call's backward.
Run = Callable[[Node, Sequence[Array | None]], Sequence[Any]]


class BackwardError(Exception):
    """A ``backward`` raised the exception that is this one's ``__cause__``."""


class Trace:
    """What one call of a layer returned.

    Attributes:
        results: Every array in it, as a Variable.
        outputs: Those that hold floats.
        leaves: The Variables whose gradients :meth:`backward` returns.
    """

    def __init__(self, result: Any, leaves: Sequence[Variable]) -> None:
        self.results = [result] if type(result) is Variable else list(_variables_in(result))
        self.outputs = [output for output in self.results if output.data.dtype.kind == "f"]
        self.leaves = leaves

    def values(self) -> list[Array]:
        """Return copies of the float outputs, since a layer may use their memory again."""
        return [_own(output.data) for output in self.outputs]

    def backward(self, upstream: Sequence[Array | None], run: Run = Node.backward) -> list[Any]:
        """Return a gradient per leaf: an array, None where none arrives, or a Misshapen."""
        lost: dict[int, Misshapen] = {}

        def keep_shapes(node: Node, grad_outputs: Sequence[Array | None]) -> Sequence[Any]:
            grads = list(run(node, grad_outputs))
            for position, (grad, source) in enumerate(zip(grads, node.sources, strict=True)):
                is_numbers = is_array(grad) or isinstance(grad, np.number | float | int)
                if source is not None and is_numbers:
                    wanted = node.inputs[position].shape
                    if getattr(grad, "shape", ()) != wanted:
                        misshapen = Misshapen(_own(grad), wanted)
                        lost.update((id(leaf), misshapen) for leaf in _leaves_behind([source]))
                        grads[position] = None
            return grads

        seeds = [
            (output, to_device(grad, device_of(output.data)).astype(output.dtype, copy=False))
            for output, grad in zip(self.outputs, upstream, strict=True)
            if grad is not None and output._requires_grad
        ]
        try:
            totals = propagate(seeds, True, keep_shapes)
        except Exception as error:
            raise BackwardError from error
        found = {key: _own(total[1]) for key, total in totals.items()} | lost
        return [found.get(id(leaf)) for leaf in self.leaves]

    def reached(self) -> list[Variable]:
        """Return every Variable at which a gradient would arrive, listed as a leaf or not."""
        return _leaves_behind(output for output in self.outputs if output._requires_grad)

    def path_to(self, leaf: Variable) -> list[Node]:
        """Return the calls through which the gradient of ``leaf`` passes, in forward's order."""
        path: dict[int, Node] = {}
        for node in _nodes_behind(self.outputs):
            for source in node.sources:
                if source is leaf or (source is not None and id(source._node) in path):
                    path[id(node)] = node
        return list(path.values())


def _own(array: Any) -> Array:
    return np.array(array if type(array) is np.ndarray else to_device(array, "cpu"))


def _variables_in(result: Any) -> Iterator[Variable]:
    if isinstance(result, Variable):
        yield result
    elif isinstance(result, tuple | list | Mapping):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from _variables_in(part)
    elif is_array(result) or isinstance(result, np.number | float):
        yield Variable(result, requires_grad=False)  # it left the graph, so no gradient arrives


def _nodes_behind(variables: Iterable[Variable]) -> list[Node]:
    nodes: dict[int, Node] = {}
    stack: list[Variable | None] = list(variables)
    while stack:
        variable = stack.pop()
        node = None if variable is None else variable._node
        if node is not None and id(node) not in nodes:
            nodes[id(node)] = node
            stack.extend(node.sources)
    return sorted(nodes.values(), key=lambda node: -node.order)


def _leaves_behind(variables: Iterable[Variable]) -> list[Variable]:
    ends = list(variables)
    found = [*ends, *(source for node in _nodes_behind(ends) for source in node.sources)]
    return list({id(v): v for v in found if v is not None and v._node is None}.values())
