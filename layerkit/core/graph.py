"""The record of calls, and the backward pass over it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ..errors import DeviceError, GraphError
from . import mistakes, writes
from .arrays import Array, Arrays
from .devices import device_of, is_array

if TYPE_CHECKING:
    from .variable import Variable

# A call comes after those that made its inputs, so newest first is a valid order for backward.
_newest_first = itertools.count(0, -1)

#: Leaves and their gradients, as ``[leaf, gradient]`` under the leaf's id.
Totals = dict[int, list[Any]]


class Node:
    """One recorded call. It points only at its inputs, so a graph has no cycle to collect."""

    __slots__ = ("call", "inputs", "order", "outputs", "sources", "time")

    def __init__(self, call: Any, inputs: Arrays, sources: Sequence[Variable | None]) -> None:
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
        call = self.call
        if call is None:
            raise GraphError(
                "This graph was freed by an earlier backward(). "
                "Pass retain_graph=True to that call to run it again."
            )
        if self.time != writes.now:
            self._check_unchanged()
        views: list[Array] = []
        for grad in grad_outputs:
            if grad is None:
                grad = call.xp.zeros(*self.outputs[len(views)])
            if isinstance(grad, ndarray):
                grad = grad.view()
                grad.setflags(False)  # type: ignore[call-arg]  # the keyword is slower
            views.append(grad)
        try:
            grads = call.backward(self.inputs, Arrays(views))
        except ValueError as error:
            mistakes.explain_write(error, call, "backward", self.inputs, views)
            raise
        except TypeError as error:
            mistakes.explain_arguments(error, call, "backward")
            raise
        if not isinstance(grads, (tuple, list)):
            grads = (grads,)
        if len(grads) != len(self.inputs):
            raise mistakes.wrong_count(call, len(grads), len(self.inputs))
        return grads  # type: ignore[no-any-return]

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


def propagate(
    seeds: Iterable[tuple[Variable, Array]],
    retain_graph: bool,
    run: Callable[[Node, Sequence[Array | None]], Sequence[Any]] = Node.backward,
) -> Totals:
    """Send each seed gradient back from its Variable, and return what reaches the leaves.

    No leaf is touched here, so a pass that fails halfway leaves every ``.grad`` as it was.
    The harness passes its own ``run`` to watch each call.
    """
    totals: Totals = {}
    queue: list[tuple[int, Node, list[Any]]] = []
    waiting: dict[int, list[Any]] = {}
    arrivals = list(seeds)
    while True:
        for variable, grad in arrivals:
            node = variable._node
            if node is None:
                slots, index = totals.setdefault(id(variable), [variable, None]), 1
            elif node.order in waiting:
                slots, index = waiting[node.order], variable._index
            else:
                slots = waiting[node.order] = [None] * len(node.outputs)
                index = variable._index
                heappush(queue, (node.order, node, slots))
            if slots[index] is None:
                slots[index] = grad
            elif _is_private(slots, index):
                slots[index] += grad
            else:
                total = slots[index] + grad  # a scalar, where both are 0-d
                slots[index] = np.asarray(total) if isinstance(total, np.generic) else total
        if not queue:
            return totals

        order, node, slots = heappop(queue)
        del waiting[order]
        arrivals = []
        position = 0
        for grad, source, like in zip(run(node, slots), node.sources, node.inputs):  # noqa: B905
            if source is not None and grad is not None:
                usual = type(grad) is type(like) and grad.dtype is like.dtype
                if not usual or grad.shape != like.shape:
                    grad = node.conform(position, grad)
                arrivals.append((source, grad))
            position += 1  # noqa: SIM113  (enumerate costs more than the rest of the loop)
        if not retain_graph:
            node.call, node.inputs, node.sources = None, (), ()


def _is_private(slots: list[Any], index: int) -> bool:
    """Say whether nothing but ``slots`` refers to this array or its memory."""
    if getrefcount(slots[index]) != 2:  # the list's reference, and the argument's
        return False
    array = slots[index]
    if type(array) is not ndarray or not array.flags.carray:
        return False
    return array.base is None or (
        type(array.base) is ndarray
        and array.base.base is None
        and array.base.size == array.size
        and getrefcount(array.base) == 2
    )


def take(total: list[Any]) -> Array:
    """Return a leaf's total as an array of its own, which costs a copy only if it is shared."""
    owned: Array = total[1] if _is_private(total, 1) else total[1].copy()
    return owned
