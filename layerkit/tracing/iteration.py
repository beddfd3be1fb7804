"""Stand-ins for ``enumerate``, ``zip`` and their kin, which keep a loop's indices traced.

In a symbolic trace, each is written as plain loops over traced ranges, which can be rolled up.
"""

import builtins
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .loops.recording import LENGTH, RANGE
from .nodes import Operation
from .operations import call_of
from .tracer import Tracer, record, value_of

_MIN = call_of(min, "min")
_COMBINATORS = (itertools.combinations, itertools.permutations, itertools.pairwise)


def _is_symbolic(value: Any) -> bool:
    return type(value) is Tracer and value._trace.is_symbolic


def _as_one_array(items: Any) -> Any:
    """Take a loop's list as a whole, if all its items have one shape."""
    if is_filled_by_a_loop(items) and len({value_of(item).shape for item in items}) == 1:
        return record(call_of(np.array), (items,), {})
    return items


class Items:
    """A sequence whose length is traced. A loop over it goes over a traced range."""

    def __init__(self, count: Any, item: Callable[[Any], Any]) -> None:
        self.count, self._item = count, item

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, record(RANGE, (self.count,), {}))

    def __getitem__(self, index: Any) -> Any:
        return self._item(index + self.count if type(index) is int and index < 0 else index)


def _as_items(sequence: Any) -> Items | None:
    """Return None for a sequence that is not traced."""
    if _is_symbolic(sequence := _as_one_array(sequence)):
        return Items(record(LENGTH, (sequence,), {}), sequence.__getitem__)
    return sequence if type(sequence) is Items else None


def _enumerate(sequence: Any, start: Any = 0) -> Iterable[Any]:
    if (items := _as_items(sequence)) is None:
        return enumerate(sequence, start)
    return Items(items.count, lambda i: (i + start if start else i, items[i]))


def _zip(*sequences: Any, strict: bool = False) -> Iterable[Any]:
    each = list(filter(None, map(_as_items, sequences)))
    if not each or len(each) < len(sequences):
        return zip(*sequences, strict=strict)
    counts = tuple(items.count for items in each)
    count = counts[0] if strict or not counts[1:] else record(_MIN, counts, {})
    return Items(count, lambda i: tuple(items[i] for items in each))


def is_filled_by_a_loop(items: Any) -> bool:
    """Say whether it is a list of arrays, of which a loop has made several."""
    if type(items) is not list:
        return False
    if not all(_is_symbolic(x) and hasattr(value_of(x), "shape") for x in items):
        return False
    serials = [item._node.serial for item in items]
    loops = items[0]._trace.loops if items else []
    return any(sum(o.length.serial < s < o.end.serial for s in serials) > 1 for o in loops)


def _sum(items: Any, start: Any = 0) -> Any:
    """Take a loop's list as a whole, if all its items have one shape."""
    if is_filled_by_a_loop(items) and len({value_of(item).shape for item in items}) == 1:
        total = record(call_of(np.sum), (items,), {"axis": 0})
        return total if type(start) is int and start == 0 else start + total
    return sum(items, start)


def extreme(name: str, of_two: Callable[[Any, Any], Any], *args: Any) -> Any:
    """Do as ``max`` or ``min`` does for any number of items, without a branch on their values."""
    items = args[0] if len(args) == 1 else args
    if not (type(items) is Tracer and isinstance(items, np.ndarray | tuple | list)):
        items = list(items)
        if not is_filled_by_a_loop(items):
            return functools.reduce(of_two, items) if items else getattr(builtins, name)(items)
    if isinstance(items, tuple):  # such as a shape, whose lengths are to stay Python's
        return record(call_of(getattr(builtins, name), name), (items,), {})
    return record(call_of(getattr(np, name)), (items,), {})


def _product(*sequences: Any, repeat: int = 1) -> Iterator[Any]:
    if not any(map(_is_symbolic, sequences)):
        return itertools.product(*sequences, repeat=repeat)
    return _nested([s if _is_symbolic(s) else tuple(s) for s in sequences] * repeat)


def _ndindex(*shape: Any) -> Iterator[Any]:
    if len(shape) == 1 and isinstance(shape[0], tuple):
        shape = tuple(shape[0])
    return _product(*(record(RANGE, (length,), {}) for length in shape))


def _ndenumerate(array: Any) -> Iterator[Any]:
    if type(array) is not Tracer:
        return np.ndenumerate(array)
    shape = [array.shape[axis] for axis in range(value_of(array).ndim)]
    return ((index, array[index]) for index in _ndindex(*shape))


def _nested(sequences: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    if not sequences:
        yield ()
        return
    for item in sequences[0]:
        for others in _nested(sequences[1:]):
            yield (item, *others)


def _tuples_of(function: Any) -> Callable[..., Iterator[Any]]:
    """Have ``itertools.combinations`` or its kin go over the indices, as one traced sequence."""

    def tuples(sequence: Any, *args: Any) -> Iterator[Any]:
        if not _is_symbolic(sequence := _as_one_array(sequence)):
            yield from function(sequence, *args)
            return
        arguments = ", ".join(f"{{{i}}}" for i in range(len(args) + 1))
        spelling = f"list(itertools.{function.__name__}({arguments}))"
        listed = Operation("tuples", lambda *a: list(function(*a)), spelling, "template")
        if type(value_of(sequence)) is range:
            yield from record(listed, (sequence, *args), {})
            return
        indices = record(RANGE, (record(LENGTH, (sequence,), {}),), {})
        for chosen in record(listed, (indices, *args), {}):
            yield tuple(sequence[chosen[i]] for i in range(len(chosen)))

    return tuples


def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    """Of n chunks, the first (length mod n) are longer by one."""
    count = indices_or_sections
    if not (_is_symbolic(ary) and _is_symbolic(count) and isinstance(count, int)):
        return record(call_of(np.array_split), (ary, count, axis), {})
    size, longer = divmod(ary.shape[axis], count)
    rows = ary.swapaxes(0, axis) if axis else ary

    def chunk(i: Any) -> Any:
        start, stop = (k * size + record(_MIN, (k, longer), {}) for k in (i, i + 1))
        return rows[start:stop].swapaxes(0, axis) if axis else rows[start:stop]

    return Items(count, chunk)


def stand_in_for(function: Any) -> Any:
    """Return what stands for one of the library functions above; None for any other."""
    pairs: list[tuple[Any, Any]] = [
        (itertools.product, _product),
        (np.ndindex, _ndindex),
        (np.ndenumerate, _ndenumerate),
        (np.array_split, _array_split),
    ]
    pairs += [(real, _tuples_of(real)) for real in _COMBINATORS]
    return next((stand_in for real, stand_in in pairs if function is real), None)


BUILTINS = {"enumerate": _enumerate, "zip": _zip, "sum": _sum}
