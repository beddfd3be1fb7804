"""NumPy's functions that need no rule: each is traced as the simpler ones that define it."""

import math
from functools import reduce
from operator import add, matmul
from typing import Any

from ..operations import DEFINITIONS
from .common import always, np


def _single(number: Any) -> Any:
    """Refuse an array, for which the caller's formula does not hold."""
    if not always(np.ndim(number) == 0):
        raise TypeError("this function can be traced with a single number here, not an array")
    return number


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    weights = np.asarray(weights) if isinstance(weights, list | tuple) else weights
    if not always(weights.ndim == a.ndim):  # one weight for each place along the axis
        mean = (np.moveaxis(a, axis, -1) * weights).sum(axis=-1) / weights.sum()
        return np.expand_dims(mean, axis) if keepdims else mean
    total = (a * weights).sum(axis=axis, keepdims=keepdims)
    return total / weights.sum(axis=axis, keepdims=keepdims)


def _nansum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.where(np.isnan(a), 0, a).sum(axis=axis, keepdims=keepdims)


def _nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = (~np.isnan(a)).sum(axis=axis, keepdims=keepdims, dtype=a.dtype)
    return _nansum(a, axis, keepdims=keepdims) / count


def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return a.max(axis=axis, keepdims=keepdims) - a.min(axis=axis, keepdims=keepdims)


def _cov(m: Any, *, rowvar: Any = True, bias: Any = False) -> Any:
    rows = m if rowvar else m.T
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return np.squeeze(centred @ centred.T / (rows.shape[-1] if bias else rows.shape[-1] - 1))


def _gradient(f: Any, spacing: Any = 1, *, axis: Any) -> Any:
    """Central differences, and one-sided ones at both ends."""
    steps = np.moveaxis(np.diff(f, axis=axis), axis, -1)
    parts = [steps[..., :1], (steps[..., :-1] + steps[..., 1:]) / 2, steps[..., -1:]]
    return np.moveaxis(np.concatenate(parts, -1), -1, axis) / _single(spacing)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x if always(x.ndim == 1) else np.moveaxis(x, axis, -1))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2).sum(axis=-1)


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    """Within the segment i, it is fᵢ + t (fᵢ₊₁ − fᵢ) for t = (x − xᵢ) / (xᵢ₊₁ − xᵢ)."""
    xp, fp = np.asarray(xp), np.asarray(fp)
    i = np.clip(np.searchsorted(xp, x) - 1, 0, xp.shape[0] - 2)
    width = xp[i + 1] - xp[i]
    t = np.clip((x - xp[i]) / np.where(width == 0, 1, width), 0, 1)  # there may be one point only
    return fp[i] + t * (fp[i + 1] - fp[i])


def _insert(arr: Any, obj: Any, values: Any, axis: Any) -> Any:
    """Insert one number before the place ``obj``."""
    before, after = np.split(arr, [_single(obj)], axis)
    inserted = np.full_like(arr.sum(axis=axis, keepdims=True), _single(values))
    return np.concatenate([before, inserted, after], axis)


def _matrix_power(a: Any, n: Any) -> Any:
    if n < 1:
        raise TypeError("this function can be traced for a power of 1 or more")
    return reduce(matmul, [a] * n)


def _meshgrid(*vectors: Any, indexing: Any = "xy") -> Any:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        vector.ravel()[tuple(slice(None) if other == axis else None for other in sorted(axes))]
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    zeros = np.zeros_like(reduce(add, lines), bool)
    return tuple(line + zeros for line in lines)


DEFINITIONS.update(
    {
        "average": _average,
        "nansum": _nansum,
        "nanmean": _nanmean,
        "ptp": _ptp,
        "cov": _cov,
        "gradient": _gradient,
        "trapezoid": _trapezoid,
        "interp": _interp,
        "insert": _insert,
        "meshgrid": _meshgrid,
        "logaddexp2": lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
        "linalg.matrix_power": _matrix_power,
        "linalg.multi_dot": lambda arrays: reduce(matmul, arrays),
    }
)
