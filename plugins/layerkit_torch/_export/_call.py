"""One call of a layerkit layer on tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import layerkit as lk

from .._private import in_transform
from ._buffers import Buffers
from ._nested import found_in, replaced
from ._node import LayerkitFunction, apply
from ._runs import ARRAYS, LayerRun
from ._seeds import mapped_where_draws_differ

__all__ = ["LayerkitFunction", "call"]


def call(
    layer: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    parameters: Sequence[lk.Parameter] = (),
    values: Sequence[torch.Tensor] = (),
    buffers: Buffers | None = None,
) -> Any:
    """Run ``layer`` on arguments with tensors anywhere in them, and ``values`` for parameters."""
    inputs = found_in([*args, *kwargs.values()], (torch.Tensor, lk.Variable))
    for value in inputs:
        if isinstance(value, lk.Variable):
            raise lk.InputError(
                "A layer wrapped by to_torch takes tensors. A Variable would lose its gradient."
            )
    if in_transform():
        inputs += mapped_where_draws_differ()
    if buffers:
        inputs += buffers.tensors
    run = LayerRun(layer, args, kwargs, parameters, buffers)
    outputs = apply(run, [*inputs, *values])
    return replaced(run.result, ARRAYS, iter(outputs))
