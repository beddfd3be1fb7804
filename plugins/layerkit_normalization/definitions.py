"""The norms as their formulas say, however slow. The checks compare the layers with these."""

import numpy as np

import layerkit as lk


def layer_norm(
    x: lk.Array,
    weight: lk.Array | None = None,
    bias: lk.Array | None = None,
    *,
    axes: tuple[int, ...],
    eps: float,
) -> lk.Array:
    """Return ``(x − mean) / sqrt(var + eps) weight + bias``, with the moments over ``axes``."""
    mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return _affine((x - mean) / np.sqrt(var + eps), weight, bias)


def rms_norm(
    x: lk.Array, weight: lk.Array | None = None, *, axes: tuple[int, ...], eps: float | None
) -> lk.Array:
    """Return ``x / sqrt(mean(x²) + eps) weight``, with the mean over ``axes``."""
    if eps is None:
        eps = float(np.finfo(np.promote_types(x.dtype, np.float32)).eps)
    return _affine(x / np.sqrt((x**2).mean(axes, keepdims=True) + eps), weight, None)


def fixed_batch_norm(
    x: lk.Array,
    mean: lk.Array,
    var: lk.Array,
    weight: lk.Array | None = None,
    bias: lk.Array | None = None,
    *,
    eps: float,
) -> lk.Array:
    """Return ``(x − mean) / sqrt(var + eps) weight + bias``, with one of each per channel."""
    channels_last = np.moveaxis(x, 1, -1)
    y = _affine((channels_last - mean) / np.sqrt(var + eps), weight, bias)
    return np.moveaxis(y, -1, 1)


def batch_norm(
    x: lk.Array, weight: lk.Array | None = None, bias: lk.Array | None = None, *, eps: float
) -> tuple[lk.Array, lk.Array, lk.Array]:
    """Return the same with each channel's own mean and variance; and those two."""
    others = (0, *range(2, x.ndim))
    mean, var = x.mean(others), x.var(others)
    return fixed_batch_norm(x, mean, var, weight, bias, eps=eps), mean, var


def _affine(x: lk.Array, weight: lk.Array | None, bias: lk.Array | None) -> lk.Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias
