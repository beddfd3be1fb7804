"""NumPy's statistics that need no rule: each is traced as the simpler functions that define it."""

from typing import Any

from ..operations import DEFINITIONS
from .common import always, np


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


def _nanvar(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _nanmean((a - _nanmean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)


def _covariances(m: Any, y: Any, rowvar: Any, ddof: Any) -> Any:
    rows = np.atleast_2d(m if rowvar else m.T)
    if y is not None:
        rows = np.vstack([rows, y if rowvar else y.T])
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return centred @ centred.T / (rows.shape[-1] - ddof)


def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    return np.squeeze(_covariances(m, y, rowvar, (0 if bias else 1) if ddof is None else ddof))


def _corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    covariance = _covariances(x, y, rowvar, 1)
    spread = np.sqrt(np.diagonal(covariance))
    return np.squeeze(covariance / np.outer(spread, spread))


def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """Interpolate between the two sorted elements around the place q (n − 1)."""
    ordered = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, -1))
    ordered, place = np.moveaxis(ordered, -1, 0), np.multiply(q, ordered.shape[-1] - 1)
    below, above = np.floor(place).astype(int), np.ceil(place).astype(int)
    share = np.reshape(place - below, np.shape(q) + (1,) * (ordered.ndim - 1)).astype(a.dtype)
    lower, upper = np.take(ordered, below, 0), np.take(ordered, above, 0)
    result = lower + share * (upper - lower)
    return result.reshape(np.shape(q) + a.sum(axis, keepdims=True).shape) if keepdims else result


DEFINITIONS.update(
    {
        "average": _average,
        "nansum": _nansum,
        "nanmean": _nanmean,
        "nanvar": _nanvar,
        "nanstd": lambda *args, **kwargs: np.sqrt(_nanvar(*args, **kwargs)),
        "ptp": _ptp,
        "cov": _cov,
        "corrcoef": _corrcoef,
        "quantile": _quantile,
        "percentile": lambda a, q, *args, **kwargs: _quantile(
            a, np.divide(q, 100), *args, **kwargs
        ),
    }
)
