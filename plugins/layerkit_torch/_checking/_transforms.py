"""A layer under PyTorch's transforms. Each function returns one that takes the same arguments."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from .. import _private
from ._rules import function_of
from ._tensors import is_array, tensors_in

__tracebackhide__ = True  # a report shows the layer's own lines

Layer = Callable[..., Any]
#: A layer as a function from the tensors among its arguments to those in its result.
Flat = Callable[..., tuple[torch.Tensor, ...]]


def _transformed(layer: Any, transform: Callable[[Flat, list[torch.Tensor]], Any]) -> Layer:
    """Return the layer that gives ``transform(flat layer, tensors)``."""
    function = function_of(layer)

    def call(*args: Any, **kwargs: Any) -> Any:
        found, rebuild = _private.flatten((args, kwargs))
        values = [value for _, value in found]

        def flat(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            others = iter(tensors)
            args, kwargs = rebuild([next(others) if is_array(v) else v for v in values])
            return tuple(tensors_in((function.apply if function else layer)(*args, **kwargs)))

        return transform(flat, list(filter(is_array, values)))

    return call


def forward_mode(layer: Any, tangents: Sequence[torch.Tensor | None]) -> Layer:
    """Return the layer with each output's tangent in its place."""

    def transform(flat: Flat, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        with forward_ad.dual_level():
            pairs = zip(tensors, tangents, strict=True)
            dual: Any = forward_ad.make_dual
            duals = [x if v is None else dual(x, v.to(x)) for x, v in pairs]
            outputs = map(forward_ad.unpack_dual, flat(*duals))
            return [torch.zeros_like(y) if slope is None else slope for y, slope in outputs]

    return _transformed(layer, transform)


def mapped(layer: Any, axes: Sequence[int | None]) -> Layer:
    """Return the layer under ``torch.vmap``, with the batch along these axes of its tensors."""
    return _transformed(layer, lambda flat, tensors: torch.vmap(flat, tuple(axes))(*tensors))


def checkpointed(layer: Any, *, is_reentrant: bool) -> Layer:
    """Return the layer under activation checkpointing, which runs forward again in backward."""

    def transform(flat: Flat, tensors: list[torch.Tensor]) -> Any:
        def on_copies(*tensors: torch.Tensor) -> Any:  # a layer may edit its input in place
            return flat(*(tensor.clone() for tensor in tensors))

        # Its decorator would import Dynamo, which takes seconds.
        return inspect.unwrap(checkpoint)(on_copies, *tensors, use_reentrant=is_reentrant)

    return _transformed(layer, transform)


def autocast(layer: Any, dtype: torch.dtype | None = None) -> Layer:
    """Return the layer with its forward under autocast; by default, to the device's usual dtype."""

    def transform(flat: Flat, tensors: list[torch.Tensor]) -> Any:
        with torch.autocast(tensors[0].device.type if tensors else "cpu", dtype):
            return flat(*tensors)

    return _transformed(layer, transform)
