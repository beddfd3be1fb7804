"""One call of a layerkit layer, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import layerkit as lk

from ._tensors import as_array, as_tensor, hand_over, is_shareable
from ._threads import pause_torch

#: A parameter of a link, and the tensor whose values it takes during a call.
Binding = tuple[lk.Parameter, torch.Tensor]

_ARRAYS = (lk.Variable, np.ndarray, np.number)


def call(layer: Callable[..., Any], arguments: Any, bindings: Sequence[Binding] = ()) -> Any:
    """Run ``layer`` on ``arguments``, a pair ``(args, kwargs)`` with tensors anywhere in it."""
    tensors: list[Any] = []
    _replaced(arguments, (torch.Tensor, lk.Variable), tensors.append)
    if any(isinstance(value, lk.Variable) for value in tensors):
        raise lk.InputError(
            "A layer wrapped by to_torch takes tensors. A Variable would lose its gradient."
        )
    run = _Run(layer, arguments, [parameter for parameter, _ in bindings])
    outputs = iter(LayerkitFunction.apply(run, *tensors, *[tensor for _, tensor in bindings]))  # type: ignore[no-untyped-call]
    return _replaced(run.result, _ARRAYS, lambda _: next(outputs))


def _replaced(value: Any, kinds: Any, replace: Callable[[Any], Any]) -> Any:
    """Return ``value`` with all of these ``kinds`` replaced, also inside plain containers."""
    if isinstance(value, kinds):
        return replace(value)
    if isinstance(value, dict):
        return {key: _replaced(item, kinds, replace) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        rebuild = getattr(value, "_make", type(value))  # a named tuple has its own way
        return rebuild([_replaced(item, kinds, replace) for item in value])
    return value


class _Run:
    """What goes into a call apart from its tensors, and what the layer returned."""

    def __init__(
        self, layer: Callable[..., Any], arguments: Any, parameters: list[lk.Parameter]
    ) -> None:
        self.layer, self.arguments, self.parameters = layer, arguments, parameters
        self.recording = torch.is_grad_enabled()  # PyTorch turns it off inside a forward
        self.result: Any = None

    def forward(
        self, tensors: Sequence[torch.Tensor]
    ) -> tuple[list[lk.Variable], list[lk.Variable]]:
        """Return the leaf that stood for each tensor, and the outputs."""
        leaves = [lk.Variable(as_array(t), self.recording and t.requires_grad) for t in tensors]
        count = len(leaves) - len(self.parameters)
        given = map(_as_input, leaves)
        args, kwargs = _replaced(self.arguments, torch.Tensor, lambda _: next(given))

        own = [lk.Variable(p.data, p.requires_grad) for p in self.parameters]
        try:
            _assume(self.parameters, leaves[count:])
            with lk.enable_grad() if self.recording else lk.no_grad():
                self.result = self.layer(*args, **kwargs)
        finally:
            _assume(self.parameters, own)

        outputs: list[Any] = []
        _replaced(self.result, _ARRAYS, outputs.append)
        variables = [y if isinstance(y, lk.Variable) else lk.Variable(y, False) for y in outputs]
        return [*leaves[:count], *self.parameters], variables


def _as_input(leaf: lk.Variable) -> lk.Variable | lk.Array:
    leaf.data.setflags(write=False)  # a write through NumPy would be hidden from PyTorch
    return leaf if leaf.dtype.kind == "f" else leaf.data


def _assume(parameters: Sequence[lk.Parameter], sources: Sequence[lk.Variable]) -> None:
    for parameter, source in zip(parameters, sources, strict=True):
        parameter.data = source.data
        parameter.requires_grad = source.requires_grad


class LayerkitFunction(torch.autograd.Function):
    """Records a layerkit graph in forward, and walks it in backward."""

    @staticmethod
    def forward(ctx: Any, run: _Run, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # From PyTorch's generator, so that manual_seed holds and a checkpoint draws the same again.
        ctx.seed = int(torch.randint(2**62, (), device="cpu"))
        pause_torch(tensors)
        with lk.seeded(ctx.seed):
            ctx.leaves, ctx.outputs = run.forward(tensors)
        results = [_like(hand_over(output), tensors) for output in ctx.outputs]
        pairs = zip(results, ctx.outputs, strict=True)
        ctx.mark_non_differentiable(*(tensor for tensor, y in pairs if not y.requires_grad))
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
        pairs = zip(ctx.outputs, grad_outputs, strict=True)
        seeds = [(y, _dense(as_array(gy))) for y, gy in pairs if gy is not None]
        pause_torch(tensors)
        with lk.seeded(ctx.seed + 1):
            grads = lk.grad(
                [y for y, _ in seeds], ctx.leaves, [gy for _, gy in seeds], retain_graph=True
            )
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
