"""Conversions between tensors and arrays."""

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
