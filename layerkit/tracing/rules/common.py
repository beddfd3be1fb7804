"""The table itself, and what rules are written with."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy

from ..nodes import Node
from ..operations import ADD_INTO, call_of
from ..stand_ins.libraries import UNBROADCAST, library_stand_in
from ..stand_ins.python import builtin
from ..tracer import Tracer, node_of, record, trace_of, value_of

Rule = Callable[..., Any]

#: By the name of an operation, the rule for each of its arguments.
RULES: dict[str, Sequence[Rule | None]] = {}
#: The operations whose rule takes a list of arrays as it is, and returns one gradient for each.
JOINS: set[str] = set()

#: NumPy and a few other functions, for arrays and Tracers alike.
np: Any = library_stand_in(None, numpy)
largest: Any = builtin("max")
product: Any = library_stand_in(None, math).prod
counted, _tuple = builtin("range"), builtin("tuple")


def define(names: str, *rules: Rule | None) -> None:
    """Enter the rules for one operation, under each of its names."""
    RULES.update(dict.fromkeys(names.split(), rules))


def shape_of(a: Any) -> Any:
    """Return the shape of an array, or of a Python number."""
    return getattr(a, "shape", ())


def unbroadcast(g: Any, a: Any) -> Any:
    """Sum g over the axes along which a was broadcast."""
    return record(UNBROADCAST, (g, shape_of(a)), {})


def axes_between(start: Any, stop: Any) -> Any:
    """Return ``tuple(range(start, stop))``."""
    return _tuple(counted(start, stop))


def along(axis: int, index: Any) -> Any:
    """Return the index that applies ``index`` to one axis, as ``[:, i]`` or ``[..., i, :]`` do."""
    if axis < 0:
        return (..., index, *[slice(None)] * (-1 - axis))
    return (*[slice(None)] * axis, index) if axis else index


def conjugate(a: Any) -> Any:
    """Return the conjugate, with no operation for a real array."""
    return np.conj(a) if numpy.iscomplexobj(value_of(a)) else a


def transposed(a: Any) -> Any:
    """Transpose a matrix, or each of a stack."""
    return a.T if always(a.ndim == 2) else a.swapaxes(-1, -2)


def always(condition: Any) -> bool:
    """Say whether a condition on shapes holds here, and at every point that the source is for."""
    return all(everywhere(condition))


def everywhere(nest: Any) -> list[Any]:
    """List the values of Tracers here, and at every point that the source is for."""
    trace = trace_of(nest)
    return [value_of(nest), *(probe(node_of(nest)) for probe in (trace.probes if trace else ()))]


def is_traced(setting: Any) -> bool:
    """Say whether a setting, such as an axis, is only known when the printed source runs."""
    return type(setting) is Tracer


class Scattered(NamedTuple):
    """A gradient that is ``values`` at ``index``, and zero elsewhere.

    Many of these are added into one array, where a whole array for each would take quadratic time.
    """

    index: Any
    values: Any


def may_repeat(index: Any) -> bool:
    """Say whether an index has an array of integers, which can pick an element twice."""
    parts = value_of(index)
    parts = parts if isinstance(parts, tuple) else (parts,)
    arrays = [
        numpy.asarray(p) for p in parts if isinstance(p, list | tuple | range | numpy.ndarray)
    ]
    return any(array.ndim and array.dtype.kind != "b" for array in arrays)


def summed(shares: Sequence[Any], like: Any) -> Any:
    """Add up the gradients that have reached the value ``like``."""
    scattered = [share for share in shares if isinstance(share, Scattered)]
    whole = [share for share in shares if not isinstance(share, Scattered)]
    if isinstance(like, tuple | list) and not whole:  # several results, of which some may be unused
        parts: list[Any] = [None] * len(like)
        for i, values in scattered:
            parts[i] = values if parts[i] is None else parts[i] + values
        return parts
    total = reduce(add, whole) if whole else None
    if not scattered:
        return total

    return added(np.zeros_like(like) if total is None else total, scattered[::-1])


def added(array: Any, shares: Sequence[Scattered]) -> Any:
    """Return a copy of an array, with each share added at its index."""
    total = writable(array, shares)
    for index, values in shares:
        if may_repeat(index):
            np.add.at(total, index, values)  # += would count a repeated index once
        elif is_traced(total):
            record(ADD_INTO, (total, index, values), {})
        else:
            total[index] += values
    return total


def writable(array: Any, written: Any = None) -> Any:
    """Return a copy of an array to write into. It is a Tracer if it or what is written has one."""
    trace = trace_of((array, written))
    if trace is None:
        return numpy.array(array)
    if is_traced(array) and isinstance(array, numpy.ndarray):
        return Tracer(trace, node_of(array))  # a write makes a new node, so a handle will do
    return record(call_of(numpy.array), (array,), {}, trace)


def is_a_length(value: Any) -> bool:
    """Say whether a value is read from an array's shape, so that it is never negative."""
    node = node_of(value)
    if type(node) is not Node:
        return False
    names = [other.operation.name for other in (node, *node.parents())]
    return names[0] == "len" or names[:2] in (["getitem", "shape"], ["iterated", "shape"])
