"""Means and deviations that keep their digits."""

import math
from typing import Any

import numpy as np

import layerkit as lk

Axes = tuple[int, ...]


def working(x: lk.Array) -> lk.Array:
    """Return ``x`` in float32 at least, since squares overflow float16 from 256 on."""
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def average(x: lk.Array, axes: Axes) -> lk.Array:
    """Return the mean over ``axes``, which are kept. It is summed in float64, and 0 if empty."""
    return _wide_average(x, axes).astype(x.dtype)


def centre(x: lk.Array, axes: Axes) -> tuple[lk.Array, lk.Array]:
    """Return ``x − mean`` and the mean.

    The variance is then the average of the squares. ``E[x²] − E[x]²`` would cancel to nothing in
    float32 where the mean is 1e4.
    """
    exact = _wide_average(x, axes)
    mean = exact.astype(x.dtype)
    centred = x - mean
    if mean.dtype != exact.dtype:
        centred -= (exact - mean).astype(x.dtype)  # what rounding took from the mean
    return centred, mean


def scale_and_shift(x: lk.Array, weight: lk.Array | None, bias: lk.Array | None) -> lk.Array:
    """Return ``x weight + bias``, where either may be absent."""
    if weight is not None:
        x = x * weight
    return x if bias is None else x + bias


def result_type(*arrays: lk.Array | None) -> np.dtype[Any]:
    """Return the dtype of arithmetic on those of ``arrays`` that are there."""
    return np.result_type(*[array.dtype for array in arrays if array is not None])


def checked_eps(eps: float) -> float:
    """Return ``eps`` as a Python float, which leaves float32 as float32."""
    if isinstance(eps, bool) or not eps >= 0:
        raise ValueError(f"eps is a small number of 0 or more, such as 1e-5, not {eps!r}.")
    return float(eps)


def _wide_average(x: lk.Array, axes: Axes) -> lk.Array:
    total = x.sum(axes, dtype=np.promote_types(x.dtype, np.float64), keepdims=True)
    mean: lk.Array = total / max(math.prod(x.shape[axis] for axis in axes), 1)
    return mean
