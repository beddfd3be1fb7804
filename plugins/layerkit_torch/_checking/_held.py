"""Finding the parameters and buffers that a PyTorch layer holds.

A search of the layer's attributes finds most. The graph of a first call shows the others, and
which of them have a gradient to check. So it does not matter how the layer reaches them.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from layerkit.backends import Leaf

from ._recording import Recording
from ._state import TorchSnapshot
from ._tensors import copy_to_numpy, dtype_name, has_gradients

__tracebackhide__ = True  # a report shows the layer's own lines


class Held(NamedTuple):
    """A tensor that the layer holds."""

    tensor: torch.Tensor
    leaf: Leaf
    #: Whether the layer is a module, and has it among its parameters.
    is_registered: bool
    #: Whether it is outside forward's graph, and gets a gradient all the same.
    is_hidden: bool


def find_held(
    layer: Any,
    originals: Mapping[int, str],
    start: TorchSnapshot,
    first: Recording,
    call: Callable[[], Recording],
    cleanup: ExitStack,
) -> list[Held]:
    """List each tensor that the search finds, and then each that only the graph does.

    Args:
        layer: What the example calls.
        originals: Its :func:`own_parameters`, from before copies took their places.
        start: The state that each call starts from.
        first: A call from that state.
        call: Makes another such call.
        cleanup: Restores the tensors that ``start`` does not know.
    """
    registered = own_parameters(layer) | dict(originals)
    searched = {name: t for name, t in start.tensors.items() if t.is_leaf and not is_lazy(t)}

    recording = call()
    in_graph = {id(tensor): tensor for tensor in recording.reached()}
    outside = [t for t in searched.values() if t.requires_grad and id(t) not in in_graph]
    hidden = _reached_in_backward(recording, outside)
    start.restore()

    # A leaf that each call makes anew, as for an inner gradient, is not the layer's.
    lasting = in_graph.keys() & {id(tensor) for tensor in first.reached()}
    known = {id(tensor) for tensor in searched.values()}
    unnamed = [t for key, t in in_graph.items() if key in lasting and key not in known]
    cleanup.callback(TorchSnapshot({"": unnamed}).restore)

    found = [(name, name, tensor) for name, tensor in searched.items()]
    for number, tensor in enumerate(unnamed):
        if key := originals.get(id(tensor)):  # a reference that no copy could be put in
            found.append((f"{key} (by another reference)", key, tensor))
        else:
            found.append((f"parameter {number}", f"parameter {number}", tensor))

    # A module's own parameters count even if the graph misses them, which is then a failure.
    used = lasting | hidden | registered.keys()
    return [
        Held(t, _leaf(name, key, t, is_used=id(t) in used), id(t) in registered, id(t) in hidden)
        for name, key, t in found
        if has_gradients(t)
    ]


def own_parameters(layer: Any) -> dict[int, str]:
    """Return the name of each registered parameter by its id, if the layer is a module."""
    named = layer.named_parameters() if isinstance(layer, nn.Module) else ()
    return {id(parameter): name for name, parameter in named}


def _reached_in_backward(recording: Recording, tensors: list[torch.Tensor]) -> set[int]:
    """Return the ids of those that get a gradient, as a reentrant checkpoint's parameters do."""
    if tensors:
        with suppress(Exception):  # the check meets it again, and reports it
            upstream = [np.ones_like(copy_to_numpy(y)) for y in recording.outputs]
            pairs = zip(tensors, recording.backward(upstream, tensors), strict=True)
            return {id(tensor) for tensor, gradient in pairs if gradient is not None}
    return set()


def _leaf(name: str, key: str, tensor: torch.Tensor, *, is_used: bool) -> Leaf:
    is_checked = tensor.requires_grad and is_used
    kind = "parameter" if is_checked or isinstance(tensor, nn.Parameter) else "buffer"
    return Leaf(name, key, dtype_name(tensor.dtype), is_checked, kind, tensor.is_complex())  # type: ignore[arg-type]
