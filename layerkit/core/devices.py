"""Where an array lives: NumPy on the CPU, or CuPy on a GPU."""

import importlib
import sys
from typing import Any

import numpy as np

from ..errors import DeviceError
from .arrays import Array


def on_gpu(value: object) -> bool:
    """Say whether ``value`` is a CuPy array, without importing CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_array(value: object) -> bool:
    """Say whether ``value`` is an array on either device."""
    return isinstance(value, np.ndarray) or on_gpu(value)


def device_of(array: object) -> str:
    """Return ``"cuda"`` for a CuPy array, else ``"cpu"``."""
    return "cuda" if on_gpu(array) else "cpu"


def array_module(array: object) -> Any:
    """Return the module whose functions work on ``array``: ``cupy`` or ``numpy``."""
    return sys.modules["cupy"] if on_gpu(array) else np


def device_module(device: str) -> Any:
    """Return the array module of ``device``, or say why it cannot be used."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise DeviceError(f'Unknown device {device!r}. Use "cpu" or "cuda".')
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            'The device "cuda" needs CuPy. Install the build for your CUDA version, '
            "such as `pip install cupy-cuda12x`."
        ) from error
    if not cupy.is_available():
        raise DeviceError('CuPy finds no GPU. Check the NVIDIA driver, or use the device "cpu".')
    return cupy


def to_device(array: Any, device: str) -> Array:
    """Return ``array`` on ``"cpu"`` or ``"cuda"``; one that is already there is not copied."""
    if on_gpu(array) and device in ("cpu", "cuda"):
        moved: Array = array.get() if device == "cpu" else array
    else:
        moved = device_module(device).asarray(array)
    return moved
