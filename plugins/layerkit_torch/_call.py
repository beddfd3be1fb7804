"""One call of a layerkit layer, as one node of PyTorch's graph."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import numpy as np
import torch

import layerkit as lk

from ._tensors import as_array, as_tensor, hand_over, is_shareable
from ._threads import pause_torch

#: A parameter of a link, and the tensor whose values it takes during a call.
Binding = tuple[lk.Parameter, torch.Tensor]

_ARRAYS = (lk.Variable, np.ndarray, np.number)
_CONTAINERS = (tuple, list, dict)
_GRAD_MODES = {True: lk.enable_grad(), False: lk.no_grad()}


def call(
    layer: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    bindings: Collection[Binding] = (),
) -> Any:
    """Run ``layer`` on arguments that may have tensors anywhere in them."""
    inputs = _found([*args, *kwargs.values()], (torch.Tensor, lk.Variable))
    for value in inputs:
        if isinstance(value, lk.Variable):
            raise lk.InputError(
                "A layer wrapped by to_torch takes tensors. A Variable would lose its gradient."
            )
    run = _Run(layer, args, kwargs, [parameter for parameter, _ in bindings])
    outputs = LayerkitFunction.apply(run, *inputs, *[tensor for _, tensor in bindings])  # type: ignore[no-untyped-call]
    return _replaced(run.result, _ARRAYS, iter(outputs))


def _found(values: Iterable[Any], kinds: Any) -> list[Any]:
    """List all of these ``kinds`` among ``values``, also inside plain containers."""
    found = []
    for value in values:
        if isinstance(value, kinds):
            found.append(value)
        elif isinstance(value, _CONTAINERS):
            found += _found(value.values() if isinstance(value, dict) else value, kinds)
    return found


def _replaced(value: Any, kinds: Any, others: Iterator[Any]) -> Any:
    """Return ``value`` with the next of ``others`` for each thing that :func:`_found` lists."""
    if isinstance(value, kinds):
        return next(others)
    if isinstance(value, dict):
        return {key: _replaced(item, kinds, others) for key, item in value.items()}
    if isinstance(value, _CONTAINERS):
        rebuild = getattr(value, "_make", type(value))  # a named tuple has its own way
        return rebuild([_replaced(item, kinds, others) for item in value])
    return value


class _Run:
    """What goes into a call apart from its tensors, and what the layer returned."""

    def __init__(
        self,
        layer: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        parameters: list[lk.Parameter],
    ) -> None:
        self.layer, self.args, self.kwargs, self.parameters = layer, args, kwargs, parameters
        self.recording = torch.is_grad_enabled()  # PyTorch turns it off inside a forward
        self.result: Any = None

    def forward(
        self, tensors: Sequence[torch.Tensor]
    ) -> tuple[list[lk.Variable], list[lk.Variable]]:
        """Return the leaf that stood for each tensor, and the outputs."""
        states = [(as_array(t), self.recording and t.requires_grad) for t in tensors]
        count = len(states) - len(self.parameters)
        inputs = list(starmap(lk.Variable, states[:count]))
        given = map(_as_input, inputs)
        args = _replaced(self.args, torch.Tensor, given)
        kwargs = self.kwargs and _replaced(self.kwargs, torch.Tensor, given)

        own = [(parameter.data, parameter.requires_grad) for parameter in self.parameters]
        try:
            _assume(self.parameters, states[count:])
            with _GRAD_MODES[self.recording]:
                self.result = self.layer(*args, **kwargs)
        finally:
            _assume(self.parameters, own)

        outputs = _found([self.result], _ARRAYS)
        variables = [y if isinstance(y, lk.Variable) else lk.Variable(y, False) for y in outputs]
        return [*inputs, *self.parameters], variables


def _as_input(leaf: lk.Variable) -> lk.Variable | lk.Array:
    leaf.data.setflags(write=False)  # a write through NumPy would be hidden from PyTorch
    return leaf if leaf.dtype.kind == "f" else leaf.data


def _assume(parameters: Sequence[lk.Parameter], states: Sequence[tuple[lk.Array, bool]]) -> None:
    for parameter, state in zip(parameters, states, strict=True):
        parameter.data, parameter.requires_grad = state


def _draw_seed() -> int:
    """Ask PyTorch's generator, so that manual_seed holds and a checkpoint draws the same again."""
    return int(torch.randint(2**62, (), device="cpu"))


class LayerkitFunction(torch.autograd.Function):
    """Records a layerkit graph in forward, and walks it in backward."""

    @staticmethod
    def forward(ctx: Any, run: _Run, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pause_torch(tensors)
        with lk.seeded(_draw_seed):
            ctx.leaves, ctx.outputs = run.forward(tensors)
        results = [_like(hand_over(output), tensors) for output in ctx.outputs]
        pairs = zip(results, ctx.outputs, strict=True)
        ctx.mark_non_differentiable(*[tensor for tensor, y in pairs if not y.requires_grad])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise lk.errors.GraphError(
                "A layerkit layer has no second derivative, so it cannot run under "
                "create_graph=True. Leave that flag out, or write this layer in PyTorch."
            )
        tensors = ctx.saved_tensors  # raises if one was edited in place since forward
        outputs, upstream = [], []
        for y, gy in zip(ctx.outputs, grad_outputs, strict=True):
            if gy is not None:
                outputs.append(y)
                upstream.append(_dense(as_array(gy)))
        pause_torch(tensors)
        with lk.seeded(_draw_seed):
            grads = lk.grad(outputs, ctx.leaves, upstream, retain_graph=True)
        if not _retains_graph():
            del ctx.leaves, ctx.outputs  # PyTorch frees only what went through save_for_backward
        return None, *map(_gradient_of, tensors, grads)


def _gradient_of(tensor: torch.Tensor, grad: lk.Array | None) -> torch.Tensor | None:
    if grad is None:
        return None
    return as_tensor(grad) if tensor.is_cpu else as_tensor(grad).to(tensor.device)


def _like(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Undo what ``as_array`` did to the inputs: leaving their device, and widening bfloat16."""
    if all(map(is_shareable, tensors)):
        return output
    dtypes = {tensor.dtype for tensor in tensors}
    if output.dtype == torch.float32 and torch.bfloat16 in dtypes and torch.float32 not in dtypes:
        output = output.bfloat16()
    return next((output.to(tensor.device) for tensor in tensors if not tensor.is_cpu), output)


def _dense(gradient: lk.Array) -> lk.Array:
    """Spell out the broadcast gradient that ``.sum()`` sends, which BLAS cannot read."""
    return gradient.copy() if 0 in gradient.strides else gradient


# PyTorch has no public way to ask. Should this one go, a graph lives as long as its outputs.
_retains_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)
