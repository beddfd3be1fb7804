"""A run as one node of PyTorch's graph, with its rules for backward, forward mode and ``vmap``."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

import layerkit as lk

from .. import _private
from ._refusals import uncompiled
from ._runs import Derivative, Gradients, Graph, Results, Run, Tangents, Tensors
from ._seeds import draw_seed, seed_under_transforms
from ._tensors import as_dense_array
from ._threads import OneBlasThread

_SEEDED = lk.seeded(draw_seed)


def apply(run: Run, tensors: Tensors) -> Results:
    """Compute the run's outputs, as a node in the graph of each transform that is active."""
    in_transform = _private.in_transform()
    if _private.in_forward_mode():  # which no_grad does not stop, and requires_grad does not show
        run.recording, run.needs_grad = True, [x.is_floating_point() for x in tensors]
    elif in_transform:
        run.needs_grad = [run.recording and _private.requires_grad_anywhere(x) for x in tensors]
    if not in_transform:
        return LayerkitFunction.apply(run, *tensors)  # type: ignore[no-any-return, no-untyped-call]
    run.seed = seed_under_transforms()
    return _Transformable.apply(run, *tensors)


class LayerkitFunction(torch.autograd.Function):
    """Records a layerkit graph in forward, and walks it in backward."""

    @staticmethod
    def forward(ctx: Any, run: Run, *tensors: torch.Tensor) -> Results:
        results = run(tensors)
        _keep(ctx, run, tensors, results)
        return results

    @staticmethod
    def backward(ctx: Any, *grad_outputs: torch.Tensor | None) -> Results:
        is_plain = not (
            torch.is_grad_enabled() or _private.in_transform() or _private.in_forward_mode()
        )
        return uncompiled(_backward)(ctx, grad_outputs, is_plain)  # type: ignore[no-any-return]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Results:
        results = uncompiled(_derivative)(Tangents, ctx.graph, ctx.saved_tensors, tangents)
        pairs = zip(results, ctx.graph.is_constant, strict=True)
        return tuple(None if is_constant else tangent for tangent, is_constant in pairs)


class _Transformable(torch.autograd.Function):
    """The same node in the form that ``torch.func`` needs, whose ``apply`` is much slower.

    Each transform takes its own wrappers off the tensors, and applies this class again. Below the
    last one, ``LayerkitFunction`` takes over, so there is no forward here.
    """

    @classmethod
    def apply(cls, run: Run, *tensors: torch.Tensor) -> Results:
        base: Any = super() if _private.in_transform() else LayerkitFunction
        return base.apply(run, *tensors)  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Results) -> None:
        _keep(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: torch.Tensor | None) -> Results:
        return uncompiled(_backward)(ctx, grad_outputs, False)  # type: ignore[no-any-return]

    jvp = staticmethod(LayerkitFunction.jvp)

    @staticmethod
    def vmap(info: Any, in_dims: Any, run: Run, *tensors: torch.Tensor) -> tuple[Results, int]:
        """Run the slices in turn, and keep the graph of each for the derivatives."""
        if not info.batch_size:
            raise lk.InputError(
                "torch.vmap runs a layerkit layer once for each sample, so an empty batch gives "
                "no output shapes. Skip the call for an empty batch."
            )
        axes = in_dims[1:]
        columns = [
            [x] * info.batch_size if axis is None else x.unbind(axis)
            for x, axis in zip(tensors, axes, strict=True)
        ]
        runs = [run.slice(index, axes, info.randomness) for index in range(info.batch_size)]
        rows = [_Transformable.apply(*operands) for operands in zip(runs, *columns, strict=True)]
        results = _stacked(rows)
        run.graph = Graph(run.layer, slices=[part.graph for part in runs])
        run.result = runs[0].result
        return results, 0


def _keep(ctx: Any, run: Run, tensors: Tensors, results: Results) -> None:
    """Put on ``ctx`` what the derivatives need."""
    ctx.graph = run.graph
    if any(run.graph.is_constant):
        constants = compress(results, run.graph.is_constant)
        ctx.mark_non_differentiable(*[y for y in constants if y is not None])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    if _private.in_forward_mode():
        ctx.save_for_forward(*tensors)


def _backward(ctx: Any, grad_outputs: Results, is_plain: bool) -> Results:
    """Return the gradients: plain ones, or the outputs of a further node."""
    tensors = ctx.saved_tensors  # raises if one was edited in place since forward
    if is_plain:
        results = _plain_gradients(ctx.graph, tensors, grad_outputs)
    else:
        results = _derivative(Gradients, ctx.graph, tensors, grad_outputs)
    if not _private.backward_retains_graph():
        del ctx.graph  # PyTorch frees only what went through save_for_backward
    return None, *results  # the first is for `run`


def _plain_gradients(graph: Graph, tensors: Tensors, grad_outputs: Results) -> Results:
    reached, upstream = [], []
    for output, gy in zip(graph.outputs, grad_outputs, strict=True):
        if gy is not None and output is not None:
            reached.append(output)
            upstream.append(as_dense_array(gy))
    with OneBlasThread(), _SEEDED:
        grads = lk.grad(reached, graph.leaves, upstream, retain_graph=True)
    results = []
    for grad, x in zip(grads, tensors, strict=True):
        tensor = None if grad is None else torch.from_numpy(grad)  # lk.grad's arrays are new
        results.append(tensor if tensor is None or x.is_cpu else tensor.to(x.device))
    return tuple(results)


def _derivative(
    kind: type[Derivative], graph: Graph, tensors: Tensors, vectors: Results
) -> Results:
    given = {i: vector for i, vector in enumerate(vectors) if vector is not None}
    return apply(kind(graph, list(given)), [*tensors, *given.values()])


def _stacked(rows: Sequence[Results]) -> Results:
    """Join the slices' results. A derivative that only some slices have is zero in the others."""
    if len(set(map(len, rows))) > 1:
        raise _uneven()
    results: list[torch.Tensor | None] = []
    for column in zip(*rows, strict=True):
        found = [y for y in column if y is not None]
        if len({y.shape for y in found}) > 1:
            raise _uneven()
        filled = [torch.zeros_like(found[0]) if y is None else y for y in column] if found else []
        results.append(torch.stack(filled) if filled else None)
    return tuple(results)


def _uneven() -> Exception:
    return lk.InputError(
        "The outputs of a layerkit layer differ in shape or number between the samples of a "
        "torch.vmap. Pad them to one shape, or use a Python loop."
    )
