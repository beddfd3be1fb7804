"""Rules for reading and writing by index, and for sorting."""

from typing import Any

import numpy

from ..tracer import value_of
from .common import (
    JOINS,
    Rule,
    Scattered,
    define,
    everywhere,
    may_repeat,
    np,
    shape_of,
    unbroadcast,
    writable,
)
from .movement import moved, numbers_like


def _getitem(g: Any, y: Any, a: Any, index: Any) -> Any:
    parts = index if type(index) is tuple else (index,)
    if isinstance(a, numpy.ndarray | numpy.generic) and all(map(_keeps_all, parts)):
        inverse = tuple(0 if part is None else part for part in parts)
        while inverse and inverse[-1] == slice(None) and ... not in inverse:
            inverse = inverse[:-1]
        return g[inverse if len(inverse) != 1 else inverse[0]] if inverse else g
    return Scattered(index, g)


def _keeps_all(part: Any) -> bool:
    """Say whether a part of an index only adds an axis, or keeps or reverses some."""
    if type(part) is slice:
        is_plain = type(part.step) in (int, type(None))
        return part.start is part.stop is None and is_plain and part.step in (None, -1)
    return part is None or part is ...


def _overwritten(g: Any, y: Any, a: Any, index: Any, value: Any) -> Any:
    g = writable(g, index)
    g[index] = 0
    return g


def _written(g: Any, y: Any, a: Any, index: Any, value: Any) -> Any:
    taken = g[index]
    if may_repeat(index) and any(_repeats(*pair) for pair in everywhere((a, index))):
        # Only the last write to an element counts.
        turns = numbers_like(taken)
        last = writable(np.zeros(a.shape, int), turns)
        last[index] = turns
        taken = taken * (last[index] == turns)
    return _fitted(taken, value)


def _repeats(a: Any, index: Any) -> bool:
    places = numbers_like(a)[index]
    return bool(numpy.unique(places).size < places.size)


def _fitted(taken: Any, value: Any) -> Any:
    """An assignment broadcasts its value, which may also have leading axes of length 1."""
    if numpy.ndim(value_of(value)) > numpy.ndim(value_of(taken)):
        return taken.reshape(value.shape)
    return unbroadcast(taken, value)


def _at_extreme(position: int) -> Rule:
    """For ``np.maximum.at``: all that equal the result share its gradient."""

    def rule(g: Any, y: Any, a: Any, index: Any, values: Any) -> Any:
        is_chosen = values == y[index]
        ties = writable((a == y).astype(a.dtype), (index, is_chosen))
        np.add.at(ties, index, is_chosen)
        share = g / ties
        return unbroadcast(share[index] * is_chosen, values) if position else share * (a == y)

    return rule


def _segments(g: Any, y: Any, a: Any, indices: Any, axis: Any = 0) -> Any:
    """For ``np.add.reduceat``. Where the indices do not rise, a segment has one element."""
    starts = np.asarray(indices)
    counts = np.maximum(np.diff(starts, append=a.shape[axis]), 1)
    places = np.arange(counts.sum()) + np.repeat(starts + counts - np.cumsum(counts), counts)
    return moved("take")(np.repeat(g, counts, axis), y, a, places, axis)


define("add.reduceat", _segments)
define("getitem", _getitem)
define("setitem", _overwritten, None, _written)
define("add_into add.at", lambda g, y, a, i, v: g, None, lambda g, y, a, i, v: _fitted(g[i], v))
define("subtract.at", lambda g, y, a, i, v: g, None, lambda g, y, a, i, v: -_fitted(g[i], v))
define("maximum.at minimum.at", _at_extreme(0), None, _at_extreme(1))
define("bincount", None, lambda g, y, x, weights=None, minlength=0: g[x])


def _put_over(g: Any, y: Any, arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    g = writable(g, indices)
    np.put_along_axis(g, indices, 0, axis)
    return g


def _put(g: Any, y: Any, arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    return unbroadcast(np.take_along_axis(g, indices, axis), values)


def _off_diagonal(g: Any, y: Any, a: Any, val: Any) -> Any:
    g = writable(g)
    np.fill_diagonal(g, 0)
    return g


def _copied_over(g: Any, y: Any, dst: Any, src: Any, casting: Any = None, where: Any = True) -> Any:
    return np.where(where, 0, g)


def _copied(g: Any, y: Any, dst: Any, src: Any, casting: Any = None, where: Any = True) -> Any:
    return unbroadcast(np.where(where, g, 0), src)


define("put_along_axis", _put_over, None, _put)
define("fill_diagonal", _off_diagonal, lambda g, y, a, val: unbroadcast(np.diagonal(g), val))
define("copyto", _copied_over, _copied)


def _choices(g: Any, y: Any, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    chosen = np.select(condlist, list(range(len(choicelist))), -1)
    return [unbroadcast(np.where(chosen == i, g, 0), c) for i, c in enumerate(choicelist)]


def _default(g: Any, y: Any, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    return unbroadcast(np.select(condlist, [0] * len(choicelist), g), default)


JOINS.add("select")
define("select", None, _choices, _default)


def _sort(g: Any, y: Any, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    """Each element gets the g at its rank."""
    rank = np.argsort(np.argsort(a, axis), axis)
    return np.take_along_axis(g, rank, axis).reshape(shape_of(a))


def _partition(g: Any, y: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    return _sort(np.take_along_axis(g, np.argsort(y, axis), axis), y, a, axis)


define("sort", _sort)
define("partition", _partition)
