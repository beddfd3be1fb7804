"""What one node of PyTorch's graph computes: a layer's outputs, or a derivative of an earlier run.

A run turns tensors into layerkit's leaves and records a graph from them. A derivative continues the
earlier run's graph, so forward runs once, whatever the order.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch

import layerkit as lk

from .._tensors import as_array
from ._buffers import Buffers
from ._nested import found_in, replaced
from ._seeds import Seed, draw_seed, seed_of_slice
from ._tensors import as_dense_array, hand_over, is_shareable, like_inputs
from ._threads import OneBlasThread

#: What becomes a tensor in a layer's result.
ARRAYS = (lk.Variable, np.ndarray, np.number)

Tensors = Sequence[torch.Tensor]
#: None stands for a derivative that is zero.
Results = tuple[torch.Tensor | None, ...]


class Graph:
    """What a run has recorded: a leaf for each tensor and the outputs, or a graph for each slice.

    Attributes:
        layer: The wrapped layer.
        is_constant: Says of each output that it has no gradient.
        slices: The graphs along the axis of the innermost ``vmap`` that has split the run.
    """

    __slots__ = ("is_constant", "layer", "leaves", "outputs", "slices")

    def __init__(
        self,
        layer: Any,
        leaves: Sequence[lk.Variable] = (),
        outputs: Sequence[Any] = (),
        slices: Sequence["Graph"] = (),
    ) -> None:
        self.layer, self.leaves, self.outputs, self.slices = layer, leaves, outputs, slices
        self.is_constant: list[bool] = (
            [all(flags) for flags in zip(*(part.is_constant for part in slices), strict=True)]
            if slices
            else [y is None or not y.requires_grad for y in outputs]
        )


class Run:
    """The work of one node, apart from its tensors.

    Attributes:
        needs_grad: One flag for each tensor. None leaves it to their ``requires_grad``.
        seed: Gives the seed, if the layer draws.
        shared: The positions of the tensors that other slices of a ``vmap`` get too.
        graph: What the run has recorded, once it has run.
        result: What the layer returned, if this run calls it.
    """

    needs_grad: Sequence[bool] | None = None
    seed: Seed = staticmethod(draw_seed)
    shared: frozenset[int] = frozenset()
    graph: Graph
    result: Any = None

    def __init__(self, layer: Callable[..., Any]) -> None:
        self.layer = layer
        self.recording = torch.is_grad_enabled()  # PyTorch turns it off inside a forward

    def __call__(self, tensors: Tensors) -> Results:
        """Record ``graph`` from these plain tensors, and return its outputs."""
        needs_grad = self.needs_grad or [self.recording and x.requires_grad for x in tensors]
        grad_mode = lk.enable_grad() if self.recording else lk.no_grad()
        with OneBlasThread(), grad_mode, lk.seeded(self.seed):
            self.graph = self._record(tensors, needs_grad)
        results = [None if y is None else hand_over(y) for y in self.graph.outputs]
        return tuple(self._converted(results, tensors))

    def slice(self, index: int, axes: Sequence[int | None], randomness: str) -> Self:
        """Return the run for one slice of tensors that ``vmap`` maps along these axes."""
        run = copy.copy(self)
        run.shared = self.shared | {i for i, axis in enumerate(axes) if axis is None}
        if randomness == "different":
            run.seed = seed_of_slice(self.seed, index)
        return run

    def _record(self, tensors: Tensors, needs_grad: Sequence[bool]) -> Graph:
        raise NotImplementedError

    def _converted(self, results: list[Any], tensors: Tensors) -> list[Any]:
        """Give the results the dtype and the device that PyTorch expects."""
        if all(map(is_shareable, tensors)):
            return results
        return [None if y is None else like_inputs(y, tensors) for y in results]


class LayerRun(Run):
    """Calls the layer. The tensors are those in its arguments, any others, and the parameters'.

    The values of ``buffers`` are the last of the others.
    """

    def __init__(
        self,
        layer: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        parameters: Sequence[lk.Parameter],
        buffers: Buffers | None,
    ) -> None:
        super().__init__(layer)
        self.args, self.kwargs, self.parameters, self.buffers = args, kwargs, parameters, buffers

    def _record(self, tensors: Tensors, needs_grad: Sequence[bool]) -> Graph:
        count = len(tensors) - len(self.parameters)
        leaves: list[lk.Variable] = []
        inputs: list[lk.Variable | lk.Array] = []
        own = []
        try:
            for i, array in enumerate(map(as_array, tensors)):
                if i < count:
                    array.setflags(write=False)  # a write through NumPy is hidden from PyTorch
                    leaf = lk.Variable(array, needs_grad[i])
                    inputs.append(leaf if array.dtype.kind == "f" else array)
                else:
                    leaf = self.parameters[i - count]
                    own.append((leaf, leaf.data, leaf.requires_grad))
                    _assume(leaf, array, needs_grad[i])
                leaves.append(leaf)
            given = iter(inputs)
            args = replaced(self.args, torch.Tensor, given)
            kwargs = self.kwargs and replaced(self.kwargs, torch.Tensor, given)
            with self.buffers.lent(tensors[:count], self.shared) if self.buffers else _AS_THEY_ARE:
                self.result = self.layer(*args, **kwargs)
        except ValueError as error:
            if "destination is read-only" in str(error):
                error.add_note(
                    "Under to_torch, inputs are read-only. Keep what changes, such as running "
                    "statistics, in a link's buffers."
                )
            raise
        finally:
            for state in own:
                _assume(*state)
        return Graph(self.layer, leaves, [_as_variable(y) for y in found_in([self.result], ARRAYS)])


_AS_THEY_ARE = nullcontext()


def _assume(parameter: lk.Variable, data: lk.Array, requires_grad: bool) -> None:
    parameter.data = data
    parameter.requires_grad = requires_grad


def _as_variable(output: Any) -> lk.Variable:
    return output if isinstance(output, lk.Variable) else lk.Variable(output, requires_grad=False)


class Derivative(Run):
    """Multiplies vectors by the Jacobian of an earlier run.

    The tensors are that run's, and then the vectors. ``positions`` says where each belongs.
    """

    def __init__(self, earlier: Graph, positions: Sequence[int]) -> None:
        super().__init__(earlier.layer)
        self.earlier, self.positions = earlier, positions

    def slice(self, index: int, axes: Sequence[int | None], randomness: str) -> Self:
        run = super().slice(index, axes, randomness)
        # The earlier run was not split if only the vectors are mapped, as in jacrev.
        if any(axis is not None for axis in axes[: len(axes) - len(self.positions)]):
            run.earlier = self.earlier.slices[index]
        return run

    def _record(self, tensors: Tensors, needs_grad: Sequence[bool]) -> Graph:
        vectors = [
            lk.Variable(as_dense_array(tensors[i]), needs_grad[i])
            for i in range(len(self.earlier.leaves), len(tensors))
        ]
        products = self._products(vectors)
        if not self.recording:
            products = [None if y is None else y.detach() for y in products]
        return Graph(self.layer, [*self.earlier.leaves, *vectors], products)

    def _products(self, vectors: Sequence[lk.Variable]) -> Sequence[lk.Variable | None]:
        raise NotImplementedError


class Gradients(Derivative):
    """Computes Jᵀu, one gradient for each earlier tensor. Each u belongs to an earlier output."""

    def _products(self, vectors: Sequence[lk.Variable]) -> Sequence[lk.Variable | None]:
        outputs = [self.earlier.outputs[i] for i in self.positions]
        return _pulled_back(outputs, self.earlier.leaves, vectors)

    def _converted(self, results: list[Any], tensors: Tensors) -> list[Any]:
        return [None if g is None else g.to(x) for g, x in zip(results, tensors, strict=False)]


class Tangents(Derivative):
    """Computes Jv, one tangent for each earlier output. Each v belongs to an earlier tensor.

    Jᵀu is linear in u. So at any u, its gradient for the upstream gradient v is Jv.
    """

    def _products(self, vectors: Sequence[lk.Variable]) -> Sequence[lk.Variable | None]:
        outputs = self.earlier.outputs
        upstream = [lk.Variable(0.0 if y is None else np.ones(y.shape, y.dtype)) for y in outputs]
        leaves = [self.earlier.leaves[i] for i in self.positions]
        tangents = _pulled_back(_pulled_back(outputs, leaves, upstream), upstream, vectors)
        return [  # PyTorch wants a tangent for each output that is not a constant
            _as_variable(np.zeros(y.shape, y.dtype)) if t is None and y is not None else t
            for t, y in zip(tangents, outputs, strict=True)
        ]


def _pulled_back(
    outputs: Sequence[lk.Variable | None],
    leaves: Sequence[lk.Variable],
    upstream: Sequence[lk.Variable],
) -> Sequence[lk.Variable | None]:
    pairs = [(y, gy) for y, gy in zip(outputs, upstream, strict=True) if y is not None]
    return lk.grad([y for y, _ in pairs], leaves, [gy for _, gy in pairs], create_graph=True)
