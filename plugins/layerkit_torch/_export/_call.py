"""One call of a layerkit layer, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import layerkit as lk

from .._private import backward_retains_graph
from .._tensors import as_array
from ._nested import found_in, replaced
from ._tensors import as_tensor, hand_over, is_shareable
from ._threads import one_blas_thread


def draw_seed() -> int:
    """Draw a seed for layerkit from the CPU's generator."""
    return int(torch.randint(2**62, (), device="cpu"))


_ARRAYS = (lk.Variable, np.ndarray, np.number)
#: With PyTorch's generator as the source, manual_seed holds and a checkpoint draws the same again.
_SEEDED = lk.seeded(draw_seed)


def call(
    layer: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    parameters: Sequence[lk.Parameter] = (),
    values: Sequence[torch.Tensor] = (),
) -> Any:
    """Run ``layer`` on arguments with tensors anywhere in them, and ``values`` for parameters."""
    inputs = found_in([*args, *kwargs.values()], (torch.Tensor, lk.Variable))
    for value in inputs:
        if isinstance(value, lk.Variable):
            raise lk.InputError(
                "A layer wrapped by to_torch takes tensors. A Variable would lose its gradient."
            )
    run = _Run(layer, args, kwargs, parameters)
    outputs = LayerkitFunction.apply(run, *inputs, *values)  # type: ignore[no-untyped-call]
    return replaced(run.result, _ARRAYS, iter(outputs))


class _Run:
    """What goes into a call apart from its tensors, and what the layer returned."""

    def __init__(
        self,
        layer: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        parameters: Sequence[lk.Parameter],
    ) -> None:
        self.layer, self.args, self.kwargs, self.parameters = layer, args, kwargs, parameters
        self.recording = torch.is_grad_enabled()  # PyTorch turns it off inside a forward
        self.result: Any = None

    def forward(self, tensors: Sequence[torch.Tensor], arrays: list[lk.Array]) -> list[lk.Variable]:
        """Call the layer on the tensors' ``arrays``, and return the leaf that stood for each."""
        count = len(arrays) - len(self.parameters)
        leaves: list[lk.Variable] = []
        inputs: list[lk.Variable | lk.Array] = []
        own = []
        try:
            for i, array in enumerate(arrays):
                needs_grad = self.recording and tensors[i].requires_grad
                if i < count:
                    array.setflags(write=False)  # a write through NumPy is hidden from PyTorch
                    leaf = lk.Variable(array, needs_grad)
                    inputs.append(leaf if array.dtype.kind == "f" else array)
                else:
                    leaf = self.parameters[i - count]
                    own.append((leaf, leaf.data, leaf.requires_grad))
                    _assume(leaf, array, needs_grad)
                leaves.append(leaf)
            given = iter(inputs)
            args = replaced(self.args, torch.Tensor, given)
            kwargs = replaced(self.kwargs, torch.Tensor, given)
            grad_mode = lk.enable_grad() if self.recording else lk.no_grad()
            with grad_mode, _SEEDED:
                self.result = self.layer(*args, **kwargs)
        finally:
            for state in own:
                _assume(*state)
        return leaves


def _assume(parameter: lk.Variable, data: lk.Array, requires_grad: bool) -> None:
    parameter.data = data
    parameter.requires_grad = requires_grad


class LayerkitFunction(torch.autograd.Function):
    """Records a layerkit graph in forward, and walks it in backward."""

    @staticmethod
    def forward(ctx: Any, run: _Run, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arrays = [as_array(tensor) for tensor in tensors]
        is_shared = all(is_shareable(tensor) for tensor in tensors)
        with one_blas_thread():
            leaves = run.forward(tensors, arrays)

        outputs = [_as_variable(y) for y in found_in([run.result], _ARRAYS)]
        results = [hand_over(output) for output in outputs]
        if not is_shared:
            results = [_like(result, tensors) for result in results]
        constants = [r for r, y in zip(results, outputs, strict=True) if not y.requires_grad]
        ctx.graph = leaves, outputs
        ctx.mark_non_differentiable(*constants)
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
        leaves, outputs = ctx.graph
        reached, upstream = [], []
        for output, gy in zip(outputs, grad_outputs, strict=True):
            if gy is not None:
                reached.append(output)
                upstream.append(_dense(as_array(gy)))
        with one_blas_thread(), _SEEDED:
            grads = lk.grad(reached, leaves, upstream, retain_graph=True)
        if not backward_retains_graph():
            del ctx.graph  # PyTorch frees only what went through save_for_backward

        results = [
            None if grad is None else as_tensor(grad).to(tensor.device)
            for grad, tensor in zip(grads, tensors, strict=True)
        ]
        return None, *results  # the first is for `run`


def _as_variable(output: Any) -> lk.Variable:
    return output if isinstance(output, lk.Variable) else lk.Variable(output, requires_grad=False)


def _like(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Undo what ``as_array`` did to the inputs: leaving their device, and widening bfloat16."""
    dtypes = {tensor.dtype for tensor in tensors}
    if output.dtype == torch.float32 and torch.bfloat16 in dtypes and torch.float32 not in dtypes:
        output = output.bfloat16()
    return next((output.to(tensor.device) for tensor in tensors if not tensor.is_cpu), output)


def _dense(gradient: lk.Array) -> lk.Array:
    """Spell out the broadcast gradient that ``.sum()`` sends, which BLAS cannot read."""
    return gradient.copy() if 0 in gradient.strides else gradient
