"""Rules for sums, extremes and running totals along axes."""

import math
from functools import reduce
from operator import mul
from typing import Any

from ..tracer import value_of
from .common import (
    RULES,
    Rule,
    along,
    always,
    conjugate,
    define,
    everywhere,
    is_traced,
    largest,
    np,
    unbroadcast,
)


def kept(reduced: Any, axis: Any, keepdims: Any) -> Any:
    """Put the reduced axes back, with length 1."""
    if axis is None or keepdims:
        return reduced
    return reduced[along(axis, None)] if type(axis) is int else np.expand_dims(reduced, axis)


def _count(a: Any, axis: Any, g: Any) -> Any:
    """Return the number of elements that go into one result."""
    if axis is None:
        return a.size
    if is_traced(axis) and any(isinstance(value, tuple) for value in everywhere(axis)):
        return a.size // largest(g.size, 1)
    return reduce(mul, [a.shape[i] for i in (axis if type(axis) is tuple else [axis])] or [1])


def _sum(
    g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False,
    where: Any = None, initial: Any = None,
) -> Any:  # fmt: skip
    spread = np.broadcast_to(kept(g, axis, keepdims), a.shape)
    return spread if where is None else spread * where


def _mean(
    g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False,
    where: Any = None,
) -> Any:  # fmt: skip
    if where is not None:
        counted = np.broadcast_to(where, a.shape)
        return kept(g, axis, keepdims) * counted / counted.sum(axis, a.dtype, keepdims=True)
    return np.broadcast_to(kept(g, axis, keepdims) / _count(a, axis, g), a.shape)


def _var(
    g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0,
    keepdims: Any = False,
) -> Any:  # fmt: skip
    centred = a - a.mean(axis=axis, keepdims=True)
    count = _count(a, axis, g) - ddof if is_traced(ddof) or ddof else _count(a, axis, g)
    return 2 * kept(g, axis, keepdims) / count * conjugate(centred)


def _std(g: Any, y: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    return _var(g / (2 * y), y, a, *args, **kwargs)


def _extreme(
    g: Any, y: Any, a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None,
    where: Any = None,
) -> Any:  # fmt: skip
    """The largest or smallest element gets g. Tied ones share it."""
    is_chosen = a == kept(y, axis, keepdims)
    is_chosen = is_chosen if where is None else is_chosen & where
    ties = is_chosen.sum(axis=axis, keepdims=True, dtype=a.dtype)
    return is_chosen * kept(g, axis, keepdims) / (ties if initial is None else np.maximum(ties, 1))


def _prod(g: Any, y: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """An element's slope is the product of those before and after it. y / a would fail at 0."""
    if isinstance(axis, tuple):
        return kept(g * y, axis, keepdims) / a
    if axis is None:
        return _prod(g.reshape(()), y, a.ravel(), 0).reshape(a.shape)
    after = np.flip(_product_before(np.flip(a, axis), axis), axis)
    return kept(g, axis, keepdims) * _product_before(a, axis) * after


def _product_before(a: Any, axis: Any) -> Any:
    first = np.ones_like(a.sum(axis=axis, keepdims=True))
    return np.delete(np.cumprod(np.concatenate([first, a], axis), axis), -1, axis)


def _logsumexp(g: Any, y: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return kept(g, axis, keepdims) * np.exp(a - kept(y, axis, keepdims))


def _median(g: Any, y: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """The two middle elements get half each. For an odd count, they are the same one."""
    if axis is None:
        return _median(g.reshape(()), y, a.ravel(), 0).reshape(a.shape)
    rank, n = np.argsort(np.argsort(a, axis), axis), a.shape[axis]
    half = kept(g, axis, keepdims) / 2
    return half * (rank == (n - 1) // 2) + half * (rank == n // 2)


def _norm(g: Any, y: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    is_of_matrices = isinstance(axis, tuple) or (axis is None and always(x.ndim == 2))
    if ord is not None and is_of_matrices and ord != "fro":
        return kept(g, axis, keepdims) * _slope_of_singular_values(x, ord, axis)
    g, norm = kept(g, axis, keepdims), kept(y, axis, keepdims)
    norm = np.where(norm == 0, 1, norm)
    if ord is None or is_of_matrices or (not is_traced(ord) and ord == 2):
        return g * conjugate(x) / norm
    if math.isinf(value_of(ord)):
        return np.sign(x) * _extreme(g, kept(y, axis, keepdims), abs(x), axis, keepdims=True)
    return g * np.sign(x) * (abs(x) / norm) ** (ord - 1)


def _slope_of_singular_values(x: Any, order: Any, axis: Any) -> Any:
    """The spectral norm is the first singular value, and the nuclear norm is their sum."""
    if order not in (2, "nuc") or not (axis is None or tuple(axis) == (-2, -1)):
        raise NotImplementedError("of a matrix, other than 'fro', or 2 or 'nuc' over the last axes")
    u, _, vt = np.linalg.svd(x, full_matrices=False)
    return u @ vt if order == "nuc" else u[..., :1] @ vt[..., :1, :]


def _along_first_axis(rule: Rule) -> Rule:
    """A ufunc's methods work along axis 0 by default."""
    return lambda g, y, a, axis=0, **kwargs: rule(g, y, a, axis, **kwargs)


define("sum", _sum)
define("mean", _mean)
define("var", _var)
define("std", _std)
define("max amax nanmax min amin nanmin", _extreme)
define("prod", _prod)
define("median", _median)
define("linalg.norm", _norm)
define("scipy.special.logsumexp", _logsumexp)
define("add.reduce", _along_first_axis(_sum))
define("multiply.reduce", _along_first_axis(_prod))
define("maximum.reduce minimum.reduce", _along_first_axis(_extreme))
define("logaddexp.reduce", _along_first_axis(_logsumexp))
define(
    "scipy.special.softmax",
    lambda g, y, x, axis=None: y * (g - (g * y).sum(axis=axis, keepdims=True)),
)
define(
    "scipy.special.log_softmax",
    lambda g, y, x, axis=None: g - np.exp(y) * g.sum(axis=axis, keepdims=True),
)


# Running totals


def _cumsum(g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """Each element is in its own total and in all later ones."""
    if axis is None:
        return np.cumsum(g[::-1])[::-1].reshape(a.shape)
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis)


def _cumprod(g: Any, y: Any, a: Any, axis: Any = None) -> Any:
    """∂yⱼ/∂aᵢ = yⱼ / aᵢ for j ≥ i. For the first zero, it is yⱼ with a 1 in that zero's place."""
    if axis is None:
        return _cumprod(g, y, a.ravel(), 0).reshape(a.shape)
    is_zero = a == 0
    is_first_zero = is_zero & (np.cumsum(is_zero, axis) == 1)
    usual = _cumsum(g * y, y, a, axis) / np.where(is_zero, 1, a)
    at_zero = _cumsum(g * np.cumprod(np.where(is_first_zero, 1, a), axis), y, a, axis)
    return np.where(is_first_zero, at_zero, usual)


def _running_logsumexp(g: Any, y: Any, a: Any, axis: Any = 0) -> Any:
    """Σⱼ≥ᵢ gⱼ exp(aᵢ − yⱼ), as a triangle of pairs: exp(aᵢ) and exp(−yⱼ) alone could overflow."""
    g, y, a = (np.moveaxis(array, axis, -1) for array in (g, y, a))
    is_later = np.tri(a.shape[-1], dtype=bool)
    weights = np.exp(np.where(is_later, a[..., None, :] - y[..., None], -np.inf))
    return np.moveaxis((g[..., None] * weights).sum(axis=-2), -1, axis)


def _running_extreme(g: Any, y: Any, a: Any, axis: Any = 0) -> Any:
    """Each result's g goes to the last element so far that has set a record."""
    g, y, a = (np.moveaxis(array, axis, -1) for array in (g, y, a))
    holders = np.maximum.accumulate(np.where(a == y, np.arange(a.shape[-1]), 0), axis=-1)
    taken = RULES["take_along_axis"][0]
    assert taken is not None
    return np.moveaxis(taken(g, y, a, holders, -1), -1, axis)


def _diff(g: Any, y: Any, a: Any, n: Any = 1, axis: Any = -1) -> Any:
    if is_traced(n):
        raise NotImplementedError("with an order that is a setting")
    for _ in range(n):
        zero = np.zeros_like(g.sum(axis=axis, keepdims=True))
        g = np.concatenate([zero, g], axis) - np.concatenate([g, zero], axis)
    return g


def _diff_with_ends(position: int) -> Rule:
    def rule(
        g: Any, y: Any, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None
    ) -> Any:
        joined = _diff(g, y, a, n, axis)
        if prepend is None and append is None:
            return joined
        start = 0 if prepend is None else prepend.shape[axis] if always(np.ndim(prepend) > 0) else 1
        parts = np.split(joined, [start, start + a.shape[axis]], axis)
        return unbroadcast(parts[position], (prepend, a, append)[position])

    return rule


define("cumsum", _cumsum)
define("cumprod", _cumprod)
define("add.accumulate", _along_first_axis(_cumsum))
define("multiply.accumulate", _along_first_axis(_cumprod))
define("logaddexp.accumulate", _running_logsumexp)
define("maximum.accumulate minimum.accumulate", _running_extreme)
define("diff", _diff_with_ends(1), None, None, _diff_with_ends(0), _diff_with_ends(2))
