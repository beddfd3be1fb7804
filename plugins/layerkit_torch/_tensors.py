"""Conversions between tensors and arrays."""

import torch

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
