"""One call of a layerkit layer, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

import layerkit as lk

from ._tensors import as_array, as_tensor, hand_over
from ._threads import free_the_cores

#: A parameter of a link, and the tensor whose values it takes during a call.
Binding = tuple[lk.Parameter, torch.Tensor]


def call(layer: Callable[..., Any], arguments: Any, bindings: Sequence[Binding] = ()) -> Any:
    """Run ``layer`` on ``arguments``, a pair ``(args, kwargs)`` with tensors anywhere in it."""
    values, structure = pytree.tree_flatten(arguments)
    if any(isinstance(value, lk.Variable) for value in values):
        raise lk.InputError(
            "A layer wrapped by to_torch takes tensors. A Variable would lose its gradient."
        )
    run = _Run(layer, values, structure, [parameter for parameter, _ in bindings])
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    outputs = iter(LayerkitFunction.apply(run, *tensors, *(tensor for _, tensor in bindings)))  # type: ignore[no-untyped-call]
    return pytree.tree_map(lambda slot: next(outputs) if slot is _OUTPUT else slot, run.result)


#: Marks the place of a tensor in what a layer returned.
_OUTPUT = object()


class _Run:
    """What goes into a call apart from its tensors, and the form of what came out."""

    def __init__(
        self,
        layer: Callable[..., Any],
        values: list[Any],
        structure: pytree.TreeSpec,
        parameters: list[lk.Parameter],
    ) -> None:
        self.layer, self.values, self.structure = layer, values, structure
        self.parameters = parameters
        self.recording = torch.is_grad_enabled()  # PyTorch turns it off inside a forward
        self.result: Any = None

    def forward(
        self, tensors: Sequence[torch.Tensor]
    ) -> tuple[list[lk.Variable], list[lk.Variable]]:
        """Return the leaf that stood for each tensor, and the outputs."""
        leaves = [lk.Variable(as_array(t), self.recording and t.requires_grad) for t in tensors]
        count = len(leaves) - len(self.parameters)
        given = map(_as_input, leaves)
        values = [next(given) if isinstance(v, torch.Tensor) else v for v in self.values]
        args, kwargs = pytree.tree_unflatten(values, self.structure)

        own = [lk.Variable(p.data, p.requires_grad) for p in self.parameters]
        try:
            _assume(self.parameters, leaves[count:])
            with lk.enable_grad() if self.recording else lk.no_grad():
                result = self.layer(*args, **kwargs)
        finally:
            _assume(self.parameters, own)

        outputs = [value for value in pytree.tree_leaves(result) if _is_output(value)]
        self.result = pytree.tree_map(lambda value: _OUTPUT if _is_output(value) else value, result)
        variables = [y if isinstance(y, lk.Variable) else lk.Variable(y, False) for y in outputs]
        return [*leaves[:count], *self.parameters], variables


def _as_input(leaf: lk.Variable) -> lk.Variable | lk.Array:
    leaf.data.setflags(write=False)  # a write through NumPy would be hidden from PyTorch
    return leaf if leaf.dtype.kind == "f" else leaf.data


def _assume(parameters: Sequence[lk.Parameter], sources: Sequence[lk.Variable]) -> None:
    for parameter, source in zip(parameters, sources, strict=True):
        parameter.data = source.data
        parameter.requires_grad = source.requires_grad


def _is_output(value: object) -> bool:
    return isinstance(value, lk.Variable) or hasattr(value, "__array_interface__")


class LayerkitFunction(torch.autograd.Function):
    """Records a layerkit graph in forward, and walks it in backward."""

    @staticmethod
    def forward(ctx: Any, run: _Run, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # From PyTorch's generator, so that manual_seed holds and a checkpoint draws the same again.
        ctx.seed = int(torch.randint(2**62, (), device="cpu"))
        free_the_cores(tensors)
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
        free_the_cores(tensors)
        with lk.seeded(ctx.seed + 1):
            grads = lk.grad(
                [y for y, _ in seeds], ctx.leaves, [gy for _, gy in seeds], retain_graph=True
            )
        if not _retains_graph():
            del ctx.leaves, ctx.outputs  # PyTorch frees only what went through save_for_backward
        return None, *(
            None if grad is None else as_tensor(grad).to(tensor.device)
            for grad, tensor in zip(grads, tensors, strict=True)
        )


def _like(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Undo what ``as_array`` did to the inputs: leaving their device, and widening bfloat16."""
    dtypes = {tensor.dtype for tensor in tensors}
    if output.dtype == torch.float32 and torch.bfloat16 in dtypes and torch.float32 not in dtypes:
        output = output.bfloat16()
    return next((output.to(tensor.device) for tensor in tensors if not tensor.is_cpu), output)


def _dense(gradient: lk.Array) -> lk.Array:
    """Spell out the broadcast gradient that ``.sum()`` sends, which BLAS cannot read."""
    return gradient.copy() if 0 in gradient.strides else gradient


# PyTorch has no public way to ask. Should this one go, a graph lives as long as its outputs.
_retains_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)
