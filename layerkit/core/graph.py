"""The record of calls, and the backward pass over it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import DeviceError, GraphError
from . import mistakes, writes
from .arrays import Array, Arrays, read_only
from .devices import device_of, is_array

if TYPE_CHECKING:
    from .variable import Variable

# A call comes after those that made its inputs, so newest first is a valid order for backward.
_newest_first = itertools.count(0, -1)


def _freed() -> GraphError:
    return GraphError(
        "This graph was freed by an earlier backward(). "
        "Pass retain_graph=True to that call to run it again; or, to put a gradient into a loss, "
        "get it from lk.grad(..., create_graph=True)."
    )


class Node:
    """One recorded call. It points only at its inputs, so a graph has no cycle to collect."""

    __slots__ = ("call", "function", "inputs", "order", "outputs", "sources", "time")

    def __init__(
        self, function: Any, call: Any, inputs: Arrays, sources: Sequence[Variable | None]
    ) -> None:
        #: The instance that was called, from which a second derivative runs forward again.
        self.function = function
        #: The call's own copy of its Function; None once backward has freed it.
        self.call = call
        self.inputs: Sequence[Any] = inputs
        #: The Variable behind each input that needs a gradient.
        self.sources = sources
        #: The shape and dtype of each output, from which an unused one gets its zeros.
        self.outputs: list[tuple[tuple[int, ...], Any]] = []
        self.order = next(_newest_first)
        self.time = writes.now

    def backward(self, grad_outputs: Sequence[Array | None]) -> Sequence[Any]:
        """Run the Function's ``backward``, and return one raw result per input."""
        inputs, call = self.inputs, self.call  # read once, since another thread may free them
        if call is None:
            raise _freed()
        if self.time != writes.now:
            self._check_unchanged()
        views = self.filled(grad_outputs)
        try:
            grads = call.backward(inputs, Arrays(views))
        except ValueError as error:
            mistakes.explain_write(error, call, "backward", inputs, views)
            raise
        except TypeError as error:
            mistakes.explain_arguments(error, call, "backward")
            raise
        if not isinstance(grads, (tuple, list)):
            grads = (grads,)
        if len(grads) != len(inputs):
            raise mistakes.wrong_count(call, len(grads), len(inputs))
        return grads  # type: ignore[no-any-return]

    def filled(self, grad_outputs: Sequence[Array | None]) -> list[Array]:
        """Return the upstream gradients as ``backward`` gets them: read-only, and none absent."""
        views = []
        for index, grad in enumerate(grad_outputs):
            if grad is None:
                if (call := self.call) is None:
                    raise _freed()
                grad = call.xp.zeros(*self.outputs[index])
            views.append(read_only(grad))
        return views

    def free(self) -> None:
        """Drop what the call saved, and its references to the rest of the graph."""
        self.function = self.call = None
        self.inputs = ()
        self.sources = ()

    def _check_unchanged(self) -> None:
        for position, array in enumerate(self.inputs):
            if array is not None and (writer := writes.writer_since(array, self.time)):
                raise GraphError(
                    f"{type(self.call).__name__}: {mistakes.input_name(self.call, position)} was "
                    f"changed by {writer} between forward and backward, so the gradient would be "
                    "wrong. Call backward() before the change, or run forward again."
                )

    def conform(self, position: int, grad: Any) -> Array:
        """Return ``grad`` as an array of its input's dtype, or say what is wrong with it."""
        like = self.inputs[position]
        if isinstance(grad, (np.generic, float, int)):
            grad = self.call.xp.asarray(grad)
        if not is_array(grad) or grad.dtype.kind not in "biuf":
            raise mistakes.not_an_array(self.call, "backward", grad)
        if device_of(grad) != device_of(like):
            raise DeviceError(
                f"{type(self.call).__name__}.backward returned a gradient on {device_of(grad)} for "
                f"an input on {device_of(like)}. Make arrays with self.xp."
            )
        if grad.shape != like.shape:
            raise mistakes.wrong_shape(self.call, position, grad.shape, like.shape)
        cast: Array = grad.astype(like.dtype, copy=False)
        return cast


def calls_behind(variables: Iterable[Variable]) -> list[Node]:
    """List the recorded calls that these Variables have come from, in forward's order."""
    nodes: set[Node] = set()
    stack: list[Variable | None] = list(variables)
    while stack:
        variable = stack.pop()
        node = None if variable is None else variable._node
        if node is not None and node not in nodes:
            nodes.add(node)
            stack.extend(node.sources)
    return sorted(nodes, key=lambda node: -node.order)


class _Accumulator:
    """The sum of the gradients that have reached one Variable so far.

    The first gradient is only borrowed: ``backward`` may keep that array, or return it for
    another input too. Adding a second one allocates a buffer, which later ones are added into.
    """

    def __init__(self) -> None:
        self.gradient: Any = None
        self.owns_buffer = False

    def add(self, gradient: Array) -> None:
        if self.gradient is None:
            self.gradient = gradient
        elif self.owns_buffer:
            self.gradient += gradient
        else:
            total = self.gradient + gradient  # a scalar, where both are 0-d
            self.gradient = np.asarray(total) if isinstance(total, np.generic) else total
            self.owns_buffer = True


class LeafGradient(NamedTuple):
    """What a backward pass found for one leaf."""

    leaf: Variable
    gradient: Array
    #: Whether the pass allocated ``gradient`` itself, so that nothing else refers to it.
    owns_buffer: bool

    def take(self) -> Array:
        """Return the gradient in C order, as an array that the caller may keep and write into."""
        if self.owns_buffer and self.gradient.flags.c_contiguous:
            return self.gradient
        return self.gradient.copy()


class _Frontier:
    """The gradients that have reached a leaf, or a call whose backward has yet to run."""

    def __init__(self) -> None:
        self._leaves: dict[int, tuple[Variable, _Accumulator]] = {}
        #: Under each waiting call, one sum per output.
        self._calls: dict[Node, list[_Accumulator]] = {}
        self._heap: list[tuple[int, Node]] = []

    def add(self, variable: Variable, gradient: Array) -> None:
        """Add ``gradient`` to what has reached ``variable``."""
        node = variable._node
        if node is None:
            _, total = self._leaves.setdefault(id(variable), (variable, _Accumulator()))
            total.add(gradient)
            return
        if node not in self._calls:
            self._calls[node] = [_Accumulator() for _ in node.outputs]
            heappush(self._heap, (node.order, node))
        self._calls[node][variable._index].add(gradient)

    def has_calls(self) -> bool:
        """Say whether a call is waiting."""
        return bool(self._heap)

    def pop_newest_call(self) -> tuple[Node, list[Array | None]]:
        """Remove the newest call, and return it with the gradient of each of its outputs."""
        _, node = heappop(self._heap)
        return node, [total.gradient for total in self._calls.pop(node)]

    def leaf_gradients(self) -> dict[int, LeafGradient]:
        """Return what has reached each leaf, under the leaf's id."""
        return {
            key: LeafGradient(leaf, total.gradient, total.owns_buffer)
            for key, (leaf, total) in self._leaves.items()
        }


def propagate(
    seeds: Iterable[tuple[Variable, Array]],
    retain_graph: bool,
    run: Callable[[Node, Sequence[Array | None]], Sequence[Any]] = Node.backward,
) -> dict[int, LeafGradient]:
    """Send each seed gradient back from its Variable, and return what reaches each leaf, by id.

    No leaf is touched here, so a pass that fails halfway leaves every ``.grad`` as it was.
    The harness passes its own ``run`` to watch each call.
    """
    frontier = _Frontier()
    for variable, seed in seeds:
        frontier.add(variable, seed)
    while frontier.has_calls():
        node, grad_outputs = frontier.pop_newest_call()
        grad_inputs = run(node, grad_outputs)
        sources = node.sources
        if node.call is None:  # another thread's pass freed it meanwhile, and its sources too
            raise _freed()
        for position, source in enumerate(sources):
            if source is not None and grad_inputs[position] is not None:
                frontier.add(source, node.conform(position, grad_inputs[position]))
        if not retain_graph:
            node.free()
    return frontier.leaf_gradients()
