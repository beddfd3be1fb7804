"""Rules for a list that a loop fills. Its gradient is a list too, or an array of as many rows."""

from typing import Any

import numpy

from ..nodes import Operation
from ..operations import GETITEM
from ..tracer import Tracer, node_of
from .common import JOINS, always, define, np


def _split_like(g: Any, parts: Any, axis: int) -> Any:
    return numpy.split(g, numpy.cumsum([part.shape[axis] for part in parts])[:-1], axis)


_SPLIT_LIKE = Operation(
    "list.split",
    _split_like,
    "np.split({0}, np.cumsum([part.shape[{2}] for part in {1}])[:-1], {2})",
    "template",
)


def _whole(operation: Operation, g: Any, *args: Any) -> Tracer:
    """Record an operation whose result stays one list, and is not taken apart."""
    return Tracer(g._trace, g._trace.add(operation, node_of((g, *args)), {}))


def _stack(g: Any, y: Any, arrays: Any, axis: Any = 0) -> Any:
    return np.moveaxis(g, axis, 0)


def _concatenate(g: Any, y: Any, arrays: Any, axis: Any = 0) -> Any:
    return _whole(_SPLIT_LIKE, g, arrays, axis)


def _hstack(g: Any, y: Any, arrays: Any) -> Any:
    if always(np.ndim(arrays[0]) == 0):
        return g
    return _concatenate(g, y, arrays, 0 if always(y.ndim == 1) else 1)


def _vstack(g: Any, y: Any, arrays: Any) -> Any:
    return g if always(np.ndim(arrays[0]) == 1) else _concatenate(g, y, arrays)


def _column_stack(g: Any, y: Any, arrays: Any) -> Any:
    return g.T if always(np.ndim(arrays[0]) == 1) else _concatenate(g, y, arrays, 1)


JOINS.add("list.append")
define(
    "list.append",
    lambda g, y, a, item: _whole(GETITEM, g, slice(None, -1)),
    lambda g, y, a, item: _whole(GETITEM, g, -1),
)
define("list.reverse", lambda g, y, a, index: _whole(GETITEM, g, index))
define("list.array", lambda g, y, a: g)
define("list.stack", _stack)
define("list.concatenate", _concatenate)
define("list.hstack", _hstack)
define("list.vstack", _vstack)
define("list.column_stack", _column_stack)
