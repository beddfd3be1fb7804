"""Making tensors of the checker's arrays, and arrays of a layer's tensors."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

import layerkit as lk
from layerkit.backends import Leaf, as_complex, as_pairs

from .. import _private
from .._tensors import as_array


def tensors_in(tree: Any) -> list[torch.Tensor]:
    """List the tensors in nested containers and dataclasses."""
    found = []
    for _, value in _private.flatten(tree)[0]:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, Mapping):
            found += tensors_in(list(value.values()))
        elif is_dataclass(value) and not isinstance(value, type):
            found += tensors_in([getattr(value, field.name, None) for field in fields(value)])
    return found


def is_array(value: Any) -> bool:
    """Say whether an argument is one of the layer's leaves. A sparse constant is a setting."""
    return isinstance(value, torch.Tensor) and (
        value.layout == torch.strided or value.requires_grad
    )


def has_gradients(tensor: torch.Tensor) -> bool:
    """Say whether a tensor is of a dtype that can be differentiated."""
    return tensor.is_floating_point() or tensor.is_complex()


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's name as NumPy would write it; for a complex one, that of its parts."""
    return str(dtype.to_real()).removeprefix("torch.")


def dtype_for(array: lk.Array, leaf: Leaf) -> torch.dtype:
    """Return the dtype of the tensor that ``array`` stands for. Bfloat16 travels as float32."""
    if leaf.dtype == "bfloat16" and array.dtype == np.float32:
        return torch.bfloat16
    return _namesake(array.dtype).to_complex() if leaf.is_complex else _namesake(array.dtype)


@cache
def _namesake(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)  # type: ignore[no-any-return]


def device_of(given: Any) -> torch.device:
    """Return the device of an argument. A NumPy array stands for a tensor on the CPU."""
    return given.device if isinstance(given, torch.Tensor) else torch.device("cpu")


def copy_to_numpy(tensor: torch.Tensor) -> lk.Array:
    """Return a copy, with complex numbers as pairs. A view would forbid the layer to resize."""
    return as_pairs(as_array(tensor.detach().to_dense().clone()))


def laid_out(array: lk.Array, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Copy ``array`` into a tensor with the same strides, gaps and broadcast axes included."""
    if dtype.is_complex:
        array = as_complex(array)
    if array.flags.c_contiguous or min(array.strides) < 0:  # PyTorch has no negative strides
        return torch.from_numpy(array.copy()).to(device, dtype, copy=True)
    strides = [stride // array.itemsize for stride in array.strides]
    span = 1 + sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
    memory = torch.tensor(as_strided(array, (span,), (array.itemsize,))).to(device, dtype)
    return memory.new_empty(0).set_(memory.untyped_storage(), 0, array.shape, strides)
