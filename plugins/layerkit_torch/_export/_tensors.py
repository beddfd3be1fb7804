"""Giving arrays to PyTorch, and taking its gradients."""

from collections.abc import Sequence
from sys import getrefcount

import numpy as np
import torch

import layerkit as lk

from .._private import is_batched_gradient
from .._tensors import as_array


def is_shareable(tensor: torch.Tensor) -> bool:
    """Say whether ``as_array`` returns this tensor's own memory."""
    return tensor.is_cpu and tensor.dtype != torch.bfloat16


def as_tensor(array: lk.Array) -> torch.Tensor:
    """Return a tensor on the array's own memory if PyTorch can use it, and else on a copy."""
    usable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if usable else array.copy())


def as_dense_array(gradient: torch.Tensor) -> lk.Array:
    """Return a gradient's array. The broadcast one of ``.sum()`` is copied, for BLAS."""
    if is_batched_gradient(gradient):
        raise lk.errors.GraphError(
            "A layerkit layer cannot take is_grads_batched=True or vectorize=True. "
            "Leave that flag out, or use torch.func.jacrev or torch.vmap."
        )
    array = as_array(gradient)
    return array.copy() if 0 in array.strides else array


def like_inputs(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Undo what ``as_array`` did to the inputs: leaving their device, and widening bfloat16."""
    dtypes = {tensor.dtype for tensor in tensors}
    if output.dtype == torch.float32 and torch.bfloat16 in dtypes and torch.float32 not in dtypes:
        output = output.bfloat16()
    devices = [tensor.device for tensor in tensors if not tensor.is_cpu]
    return output.to(devices[0]) if devices else output


def hand_over(output: lk.Variable) -> torch.Tensor:
    """Return an output as a tensor that may be edited in place, as ``ReLU(inplace=True)`` does.

    That costs a copy only if its memory is also an input's, or is kept for backward.
    """
    array = output.data
    if not _is_only_view(array):
        return torch.from_numpy(array.copy(order="K"))
    array = array.view()
    array.setflags(write=True)
    return as_tensor(array)


def _is_only_view(array: lk.Array) -> bool:
    """Say whether ``array`` is dense, and nothing else refers to the memory that it shows.

    No flag can say this, since a layer keeps an output by a plain assignment. Copying every output
    instead would hold each activation twice until backward.
    """
    return (
        type(array.base) is np.ndarray
        and array.base.flags.owndata
        and array.base.flags.writeable
        and getrefcount(array.base) == 2  # the reference of `array`, and the argument's
        and array.flags.forc
    )
