"""Adam's update as one pass over memory, compiled by Numba at its first use."""

from __future__ import annotations

import importlib
import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array


class Factors(NamedTuple):
    """The numbers of one step of Adam, in the order in which it uses them."""

    #: 1 − lr weight_decay if the decay is decoupled, and else 1.
    shrink: float
    #: −1 to maximize, and else 1.
    sign: float
    #: weight_decay if it goes into the gradient, and else 0.
    decay: float
    beta1: float
    beta2: float
    #: eps and lr, with both corrections for the averages' start at zero.
    eps: float
    rate: float


def fused_update(factors: Factors, flush: bool, p: Array, grad: Array, *moments: Array) -> bool:
    """Update ``p`` and its moments, and with ``flush`` zero their denormals.

    Return False, with nothing changed, if Numba is absent or these arrays are not for the kernel.
    """
    if p.dtype not in (np.float32, np.float64) or not all(map(_is_plain, (p, *moments))):
        return False
    kernel = _kernel(p.dtype.name)
    if kernel is None:
        return False
    _keep_freed_memory()
    m, v, *largest = (moment.reshape(-1) for moment in moments)
    grad = np.require(grad, p.dtype, ["C", "A", "E"])  # a copy only if it was set by hand
    floor = np.finfo(p.dtype).tiny if flush else 0
    numbers = np.array([*factors, 1 - factors.beta1, 1 - factors.beta2, floor], p.dtype)
    kernel(p.reshape(-1), grad.reshape(-1), m, v, largest[0] if largest else v[:0], numbers)
    return True


@cache
def _keep_freed_memory() -> None:
    """Have glibc keep the freed gradients' memory for the next step.

    It returns free memory to the system beyond twice the largest block, of up to 32 MiB, that was
    ever freed. Faulting those pages in again at each step costs more than the kernel saves. So one
    such block is allocated and freed, untouched. Elsewhere that has no effect.
    """
    np.empty(31 * 2**20, np.uint8)


def _is_plain(array: Any) -> bool:
    """Say whether this is a NumPy array that is writable, aligned and in C order."""
    return isinstance(array, np.ndarray) and array.flags.carray


def _adam(p: Array, grad: Array, m: Array, v: Array, largest: Array, numbers: Array) -> None:
    """Do the operations of ``Adam._update`` in their order, so that both round alike.

    The arrays are flat, and ``largest`` is empty without amsgrad. All have one dtype, which a
    Python float here would widen to float64.
    """
    shrink, sign, decay, beta1, beta2, eps, rate, rest1, rest2, floor = numbers
    zero = floor - floor
    for i in range(len(p)):
        value = p[i] * shrink
        g = grad[i] * sign
        if decay:
            g += decay * value
        mean = m[i] * beta1 + g * rest1
        square = v[i] * beta2 + g * rest2 * g
        m[i] = zero if abs(mean) < floor else mean
        v[i] = zero if square < floor else square
        if len(largest):
            square = np.maximum(largest[i], square)
            largest[i] = zero if square < floor else square
        p[i] = value - mean / (np.sqrt(square) + eps) * rate


@cache
def _kernel(dtype: str) -> Any:
    """Compile ``_adam`` for one dtype, or load it from Numba's cache. None without Numba."""
    try:
        numba: Any = importlib.import_module("numba")
    except (ImportError, OSError) as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "numba"):
            message = f"fused=True has no effect, since Numba cannot be imported: {error}"
            warnings.warn(message, stacklevel=1)
        return None
    if numba.config.DISABLE_JIT:  # Python would run the loop
        return None
    array = getattr(numba, dtype)[::1]
    signature = numba.void(array, array.copy(readonly=True), array, array, array, array)
    # NumPy's error model has no check for a division by zero, which would prevent vectorizing.
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(_adam)
    except Exception:  # no folder is writable, the disk is full, or the cache is damaged
        return numba.njit(signature, **options)(_adam)
