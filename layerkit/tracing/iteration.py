"""Stand-ins for ``enumerate``, ``zip`` and their kin, which keep a loop's indices traced.

In a symbolic trace, each is written as plain loops over traced ranges, which can be rolled up.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .loops.recording import LENGTH, RANGE
from .operations import call_of
from .tracer import Tracer, record, value_of


def _is_symbolic(value: Any) -> bool:
    return type(value) is Tracer and value._trace.is_symbolic


def _enumerate(sequence: Any, start: Any = 0) -> Iterator[Any]:
    if not _is_symbolic(sequence):
        return enumerate(sequence, start)
    indices = record(RANGE, (record(LENGTH, (sequence,), {}),), {})
    return ((i + start if start else i, sequence[i]) for i in indices)


def _zip(*sequences: Any, strict: bool = False) -> Iterator[Any]:
    if not (sequences and all(map(_is_symbolic, sequences))):
        return zip(*sequences, strict=strict)
    lengths = [record(LENGTH, (sequence,), {}) for sequence in sequences]
    shortest = record(call_of(min, "min"), tuple(lengths), {}) if lengths[1:] else lengths[0]
    indices = record(RANGE, (lengths[0] if strict else shortest,), {})
    return (tuple(sequence[i] for sequence in sequences) for i in indices)


def is_filled_by_a_loop(items: Any) -> bool:
    """Say whether it is a list of arrays, of which a loop has made several."""
    if type(items) is not list or not all(
        _is_symbolic(x) and hasattr(value_of(x), "shape") for x in items
    ):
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


def stand_in_for(function: Any) -> Any:
    """Return what stands for one of the library functions above; None for any other."""
    pairs = [(itertools.product, _product), (np.ndindex, _ndindex), (np.ndenumerate, _ndenumerate)]
    return next((stand_in for real, stand_in in pairs if function is real), None)


BUILTINS = {"enumerate": _enumerate, "zip": _zip, "sum": _sum}
