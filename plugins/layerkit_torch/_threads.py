"""Keeping PyTorch's threads out of the way of NumPy's.

After each parallel operation PyTorch's OpenMP threads spin for some milliseconds, in case another
follows. They do so on the very cores that NumPy's BLAS is about to need.
"""

import ctypes
from collections.abc import Iterable

import torch

#: On fewer elements BLAS uses one thread, and waking PyTorch's again would cost more than it saves.
_LARGE = 2**16
_OMP_PAUSE_SOFT = 1

try:  # part of OpenMP 5; the lookup finds the runtime that PyTorch is linked to
    _pause = ctypes.CDLL(torch._C.__file__).omp_pause_resource_all
except (AttributeError, OSError):
    _pause = None  # type: ignore[assignment]


def free_the_cores(tensors: Iterable[torch.Tensor]) -> None:
    """Stop the spinning before NumPy works on ``tensors``. PyTorch resumes by itself."""
    if _pause is not None and sum(tensor.numel() for tensor in tensors) >= _LARGE:
        _pause(_OMP_PAUSE_SOFT)
