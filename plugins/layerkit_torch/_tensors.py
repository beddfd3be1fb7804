"""Conversions between tensors and arrays."""

from sys import getrefcount

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

import layerkit as lk


def as_array(tensor: torch.Tensor) -> lk.Array:
    """Return the tensor's own memory if NumPy can use it, and else a copy.

    NumPy has no bfloat16, which therefore travels as float32.
    """
    if tensor.layout != torch.strided or tensor.is_meta:
        raise lk.InputError("layerkit takes dense tensors with values, not sparse or meta ones.")
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.detach().float()
    return tensor.numpy(force=True)


def is_shareable(tensor: torch.Tensor) -> bool:
    """Say whether :func:`as_array` returns this tensor's own memory."""
    return tensor.is_cpu and tensor.dtype != torch.bfloat16


def as_tensor(array: lk.Array) -> torch.Tensor:
    """Return a tensor on the array's own memory if PyTorch can use it, and else on a copy."""
    usable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if usable else array.copy())


def hand_over(output: lk.Variable) -> torch.Tensor:
    """Return an output as a tensor that may be edited in place, as ``ReLU(inplace=True)`` does.

    That costs a copy only if its memory is also an input's, or is kept for backward.
    """
    array = output.data
    private = (
        type(array.base) is np.ndarray
        and array.base.flags.owndata
        and array.base.flags.writeable
        and getrefcount(array.base) == 2  # the reference of `array`, and the argument's
        and array.flags.forc
    )
    if not private:
        return torch.from_numpy(array.copy(order="K"))
    array = array.view()
    array.setflags(write=True)
    return as_tensor(array)


def laid_out(array: lk.Array, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Copy ``array`` into a tensor with the same strides, gaps and broadcast axes included."""
    if min(array.strides, default=0) < 0 or not array.size:  # PyTorch has no negative strides
        return torch.from_numpy(array.copy()).to(device, dtype).clone()
    strides = [stride // array.itemsize for stride in array.strides]
    span = 1 + sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
    memory = torch.tensor(as_strided(array, (span,), (array.itemsize,))).to(device, dtype)
    return memory.new_empty(0).set_(memory.untyped_storage(), 0, array.shape, strides)


def dtype_for(array: lk.Array, given: torch.dtype) -> torch.dtype:
    """Return the dtype of the tensor that ``array`` stands for, which at first was ``given``."""
    dtype: torch.dtype = getattr(torch, array.dtype.name)
    return given if (given, dtype) == (torch.bfloat16, torch.float32) else dtype
