"""Rules for joining arrays and for splitting one. Each is the other's gradient."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from ..operations import COPIES, PIECES
from ..tracer import record
from .common import JOINS, Rule, along, always, define, is_traced, np, shape_of
from .movement import moved


def _concatenate(g: Any, y: Any, arrays: Any, axis: Any = 0, dtype: Any = None) -> Any:
    if axis is None:
        raise NotImplementedError("with axis=None")
    if _is_one_array(arrays):
        return record(PIECES, (g, arrays.shape[0], axis), {})
    ends = accumulate(
        np.shape(array)[axis] if is_list(array) else array.shape[axis] for array in arrays[:-1]
    )
    return np.split(g, list(ends), axis)


def _stack(g: Any, y: Any, arrays: Any, axis: Any = 0) -> Any:
    if is_traced(axis) or _is_one_array(arrays):
        return np.moveaxis(g, axis, 0)
    return [g[along(axis, i)] for i in range(len(arrays))]


def _is_one_array(arrays: Any) -> bool:
    """Say whether what is joined are the rows of one value."""
    return is_traced(arrays) or not is_list(arrays)


def is_list(array: Any) -> bool:
    """Say whether an operand is written as a list, and so has no shape of its own."""
    return isinstance(array, list | tuple)


def _joined_by(name: str) -> Rule:
    """Return the rule for a join whose axis depends on the ranks."""

    def rule(g: Any, y: Any, arrays: Any) -> Any:
        if _is_one_array(arrays):
            return moved(name)(g, y, np.asarray(arrays) if is_list(arrays) else arrays)
        if any(map(is_list, arrays)):
            arrays = [np.array(a) if is_list(a) else a for a in arrays]
        if name in ("hstack", "vstack") and all(always(np.ndim(a) >= 2) for a in arrays):
            return _concatenate(g, y, arrays, 1 if name == "hstack" else 0)
        return _by_owner(getattr(np, name), g, arrays)

    return rule


def _by_owner(join: Callable[[Any], Any], g: Any, arrays: Any) -> list[Any]:
    """Join each array's own number, to see where it went."""
    owner = join(tuple(np.full(shape_of(a), i) for i, a in enumerate(arrays)))
    return [g[owner == i].reshape(shape_of(a)) for i, a in enumerate(arrays)]


def _indexed(name: str, axis: int, rank: int) -> Rule:
    """``np.r_`` and ``np.c_`` concatenate along an axis, once each part has at least this rank."""

    def rule(g: Any, y: Any, indexer: Any, parts: Any) -> Any:
        if type(parts) is not tuple or any(isinstance(part, slice | str) for part in parts):
            raise NotImplementedError("of a single array, or with a slice or a string")
        parts = [np.array(part) if is_list(part) else part for part in parts]
        if all(always(np.ndim(part) >= rank) for part in parts):
            return _concatenate(g, y, parts, axis)
        return _by_owner(getattr(np, name).__getitem__, g, parts)

    return rule


def _parts(g: Any, y: Any) -> list[Any]:
    return [np.zeros_like(y[i]) if part is None else part for i, part in enumerate(g)]


def _split(g: Any, y: Any, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return np.concatenate(_parts(g, y), axis)


def _appended(position: int) -> Rule:
    def rule(g: Any, y: Any, arr: Any, values: Any, axis: Any = None) -> Any:
        if axis is not None:
            return _concatenate(g, y, [arr, values], axis)[position]
        return np.split(g, [np.size(arr)])[position].reshape(shape_of((arr, values)[position]))

    return rule


JOINS.update({"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "r_", "c_"})
JOINS.update({"array", "asarray"})
define("concatenate", _concatenate)
define("stack", _stack)
for _name in ("hstack", "vstack", "dstack", "column_stack"):
    define(_name, _joined_by(_name))
define("r_", None, _indexed("r_", 0, 1))
define("c_", None, _indexed("c_", -1, 2))
define("append", _appended(0), _appended(1))
define("split array_split", _split)
define("hsplit", lambda g, y, ary, sections: np.hstack(_parts(g, y)))
define("vsplit", lambda g, y, ary, sections: np.vstack(_parts(g, y)))
define("unstack", lambda g, y, x, axis=0: np.stack(_parts(g, y), axis))
define(PIECES.name, lambda g, y, ary, sections, axis: np.concatenate(g, axis))
define(COPIES.name, lambda g, y, array, count: g.sum(axis=0))
