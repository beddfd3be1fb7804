"""The Tracer, which acts as an array or a number and records what is done with it.

Nodes never change, but arrays do. So a Tracer is a handle: ``a[i] = v`` makes a node for the
updated array, and points the handle at that. A view keeps a link to the Tracer that it shows. A
write to the view updates that one, and the view is taken anew whenever that one has changed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from . import draws, operations, sequences
from .loops import recording
from .nodes import Node, Operation, found_in, replaced
from .operations import GETITEM, PART, SETITEM, attribute, call_of, method
from .sites import users_frame
from .trace import Trace, is_inexact

_DROPS_THE_GRADIENT = (
    "A value is handed to code that cannot be traced, which would drop its gradient. "
    "Write this step with NumPy's own functions and operators."
)
#: An array's attributes that give its memory as something other than its numbers.
_RAW = {"view", "tobytes", "data", "ctypes", "base", "flat"}
#: Their second argument decides how many arrays they return.
_OF_ANY_LENGTH = {"multiply", "array_split", "hsplit", "vsplit"}


class _View(NamedTuple):
    """How a view was taken: ``operation(owner, *args, **kwargs)``, while the owner was ``of``."""

    owner: Tracer
    of: Node
    operation: Operation
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


class Tracer:
    """Stands for the value of a node. It has no public attribute, since those are the value's."""

    __slots__ = ("_current", "_trace", "_view")

    def __init__(self, trace: Trace, node: Node, view: _View | None = None) -> None:
        self._trace, self._current, self._view = trace, node, view

    @property
    def _node(self) -> Node:
        view = self._view
        if view is not None and (now := view.owner._node) is not view.of:
            self._current = self._trace.add(view.operation, (now, *view.args), view.kwargs)
            self._view = view._replace(of=now)
        return self._current

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Have ``isinstance`` answer as it does for the value."""
        return type(self._current.value)

    # Writing

    def _become(self, node: Node) -> None:
        """Take on the result of a write, and pass it on to the array that this is a view of."""
        view = self._view
        if view is None:
            self._current = node
            return
        owner, new = view.owner, Tracer(self._trace, node)
        if view.operation is GETITEM:
            owner._become(self._trace.add(SETITEM, (owner._node, *view.args, node), {}))
        elif view.operation.name in ("asarray", "ascontiguousarray", "astype"):
            owner._become(node)
        else:  # the same view of each element's number shows where the new values go
            numbers = record(call_of(np.arange), (owner.size,), {}, self._trace)
            places = record(view.operation, (numbers.reshape(owner.shape), *view.args), view.kwargs)
            elements = owner.flatten()
            elements[places] = new
            owner._become(elements.reshape(owner.shape)._node)

    def _overwrite(self, result: Any) -> Tracer:
        """Do ``self[...] = result``, without a node for that where the result already fits."""
        old, new = self._current.value, value_of(result)
        is_array = type(result) is Tracer and isinstance(new, np.ndarray)
        if is_array and (new.shape, new.dtype) == (old.shape, old.dtype):
            self._become(result._node)
        else:
            self[...] = result
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        view = value._view if type(value) is Tracer else None
        if view and view.owner is self and sequences.are_same(view.args, _frozen((index,))):
            return  # the end of `a[i] += v`, which has written through the view already
        record(SETITEM, (self, index, value), {})

    # Reading

    def __getattr__(self, name: str) -> Any:
        node = self._node
        if name.startswith("__"):  # such as __array_interface__, which gives the memory away
            raise AttributeError(name)
        if name in _RAW and node.is_active:
            self._trace.refuse(f"`.{name}` reads an array's memory. Use its values instead.")
        if not callable(getattr(node.value, name)) or name == "type":
            return record(attribute(name), (self,), {})
        return partial(self._call_method, name)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, list) and name not in ("copy", "count", "index"):
            self._trace.refuse(f"`.{name}` changes a traced list. Join lists with + instead.")
        if isinstance(self, np.random.Generator) and name == "shuffle":
            args[0][...] = self.permutation(*args, **kwargs)
            return None
        if isinstance(self, np.random.Generator):
            return record(draws.draw(name), (self, *args), kwargs)
        if name == "fill":
            self[...] = args[0]
            return None
        if name == "sort":
            self._overwrite(record(call_of(np.sort), (self, *args), kwargs))
            return None
        if name in ("reshape", "transpose") and len(args) > 1:
            args = (args,)
        return record(method(name), (self, *args), kwargs)

    def __getitem__(self, index: Any) -> Any:
        return record(GETITEM, (self, index), {})

    def __iter__(self) -> Iterator[Any]:
        trace, node = self._trace, self._node
        if isinstance(node.value, set | frozenset):  # whose items have no place to be read from
            return iter(list(self._plain()))
        is_array = isinstance(node.value, np.ndarray)  # then each row is a view
        if not sequences.is_in_a_loop(trace):
            sequences.pin_count(trace, node)
            if is_array:
                return (self[row] for row in range(len(self)))
            return (wrapped(trace, item) for item in sequences.items(trace, node))
        if is_array:
            return (self[row] for row in Tracer(trace, recording.indices(trace, node)))
        return recording.iterations(trace, node, partial(wrapped, trace), _last_nodes)

    def __reversed__(self) -> Any:
        return self[::-1] if self._trace.is_symbolic else iter(self[::-1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return record(method("__call__"), (self, *args), kwargs)  # as in x.dtype.type(0.5)

    def __array_ufunc__(self, ufunc: Any, how: str, *args: Any, **kwargs: Any) -> Any:
        if how == "__call__" and not kwargs and ufunc.__name__ in _OPERATORS:
            return record(_OPERATORS[ufunc.__name__], args, {})  # as `array * tracer` arrives
        return record(call_of(ufunc if how == "__call__" else getattr(ufunc, how)), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return record(call_of(function), args, kwargs)

    def __copy__(self) -> Any:
        return self.copy() if hasattr(self, "copy") else self

    def __round__(self, *digits: Any) -> Any:
        return record(call_of(round, "round"), (self, *digits), {})

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    # Python demands plain values of these

    def _plain(self) -> Any:
        if self._node.is_active:
            self._trace.refuse(_DROPS_THE_GRADIENT)
        return self._trace.pin(self._node)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._plain(), dtype)

    def __float__(self) -> float:
        return float(self._plain())

    def __int__(self) -> int:
        return int(self._trace.pin(self._node))

    def __index__(self) -> int:
        index = operator.index(self._node.value)
        self._trace.pin(self._node)
        return index

    def __len__(self) -> int:
        return len(self._node.value)

    def __hash__(self) -> int:
        return hash(chosen(self) if isinstance(self, str) else self._plain())

    def __contains__(self, item: Any) -> bool:
        return bool(record(method("__contains__"), (self, item), {}))

    def __bool__(self) -> bool:
        return self._trace.decide(self._node)

    def __format__(self, specification: str) -> str:
        return format(value_of(chosen(self)), specification)

    def __str__(self) -> str:
        return str(value_of(chosen(self)))

    def __repr__(self) -> str:
        return repr(self._node.value)


def _in_place(operation: Operation) -> Callable[[Tracer, Any], Any]:
    def update(tracer: Tracer, other: Any) -> Any:
        result = record(operation, (tracer, other), {})
        return tracer._overwrite(result) if isinstance(tracer, np.ndarray) else result

    return update


def _add_operators() -> None:
    for name, operation in (operations.BINARY | operations.PLAIN).items():
        setattr(Tracer, f"__{name}__", lambda *args, op=operation: record(op, args, {}))
    for name, operation in operations.BINARY.items():
        setattr(Tracer, f"__r{name}__", lambda b, a, op=operation: record(op, (a, b), {}))
        setattr(Tracer, f"__i{name}__", _in_place(operation))


_add_operators()
_OPERATORS = {op.name: op for op in (*operations.BINARY.values(), *operations.PLAIN.values())}


def node_of(value: Any) -> Any:
    """Return ``value`` with each Tracer's present node in its place."""
    return replaced(value, Tracer, lambda tracer: tracer._node)


def _last_nodes(value: Any) -> Any:
    """Do the same without taking a view anew. Only a list is searched, as a loop may fill one."""
    if type(value) is list:
        return list(map(_last_nodes, value))
    return value._current if type(value) is Tracer else value


def value_of(value: Any) -> Any:
    """Return ``value`` with each Tracer's present value in its place."""
    return replaced(value, Tracer, lambda tracer: tracer._node.value)


def chosen(value: Any) -> Any:
    """Return the plain string for a setting that picks a function, a mode or a formula."""
    is_a_name = type(value) is Tracer and isinstance(value, str)
    return value._trace.choose(value._node) if is_a_name else value


def trace_of(value: Any) -> Trace | None:
    """Return the trace of the first Tracer in ``value``, if there is one."""
    return next((tracer._trace for tracer in found_in(value, Tracer)), None)


def wrapped(trace: Trace, node: Node, view: _View | None = None) -> Any:
    """Return what the code gets for a node: a Tracer, several, or the plain value."""
    value = node.value
    if isinstance(value, tuple | list) and (node.is_active or list(found_in(value, np.ndarray))):
        if node.operation.name in _OF_ANY_LENGTH and type(node.args[1]) is Node:
            trace.pin(trace.add(call_of(len, "len")._replace(name="count"), (node,), {}))
        parts = [wrapped(trace, trace.add(PART, (node, i), {})) for i in range(len(value))]
        return getattr(type(value), "_make", type(value))(parts)
    if trace.is_symbolic:
        return None if value is None else Tracer(trace, node, view)
    if node.is_active or (isinstance(value, np.ndarray) and is_inexact(value)):
        return Tracer(trace, node, view)
    return value.copy("K") if isinstance(value, np.ndarray) else value  # it may be written to


def record(
    operation: Operation,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    trace: Trace | None = None,
) -> Any:
    """Apply an operation to Tracers and plain values. Without any trace, just compute it."""
    trace = trace_of((args, kwargs)) or trace
    if trace is None:
        return operation.function(*args, **kwargs)
    if kwargs.get("out") is not None:
        return _into(operation, args, dict(kwargs), trace)
    definition = operations.DEFINITIONS.get(operation.name)
    if definition and any(map(trace.may_be_active, found_in(node_of((args, kwargs)), Node))):
        return definition(*args, **kwargs)
    if whole := _as_rows(operation, args, kwargs):
        return record(*whole, {})
    if trace.is_symbolic and trace.is_in_users_code:
        name_variables(trace, users_frame())

    node_args, node_kwargs = _frozen((tuple(args), dict(kwargs)))
    if trace.is_symbolic:
        node_args = tuple(sequences.joined(trace, arg) for arg in node_args)
        node_kwargs = {key: sequences.joined(trace, arg) for key, arg in node_kwargs.items()}
    node = trace.add(operation, node_args, node_kwargs)

    first: Any = args[0] if args else None
    if operation.is_update:
        return _write(first, node, trace)
    if operation.name.startswith("rng."):
        after = (node_args[0], node, operation.spelling, *node_args[1:])
        first._current = trace.add(draws.ADVANCED, after, node_kwargs)
    is_view = type(first) is Tracer and _shares_memory(node.value, first._node.value)
    view = _View(first, node_args[0], operation, node_args[1:], node_kwargs) if is_view else None
    return wrapped(trace, node, view)


def _as_rows(
    operation: Operation, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Operation, tuple[Any, ...]] | None:
    """Find ``np.split(x, n)`` and ``[x] * n`` for a traced n, whose lists have no fixed length."""
    if not (args[1:] and type(args[1]) is Tracer and isinstance(args[1], int)):
        return None
    if operation.name == "split" and isinstance(args[0], np.ndarray):
        return operations.PIECES, (*args, kwargs.get("axis", 0))[:3]
    if operation.name == "multiply" and type(args[0]) in (list, tuple) and len(args[0]) == 1:
        is_an_array = type(item := args[0][0]) is Tracer and item._node.is_active
        return (operations.COPIES, (item, args[1])) if is_an_array else None
    return None


def _frozen(arguments: Any) -> Any:
    """Return the arguments as they are now. The code may write into a plain array later."""
    return replaced(
        node_of(arguments), np.ndarray, lambda a: a.copy("K") if a.flags.writeable else a
    )


def _shares_memory(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


def _write(target: Any, updated: Node, trace: Trace) -> None:
    if type(target) is Tracer:
        target._become(updated)
    elif updated.is_active:
        trace.refuse(_DROPS_THE_GRADIENT)
    else:
        target[...] = updated.value


def _into(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], trace: Trace) -> Any:
    """Apply an operation that has ``out=``, and perhaps ``where=``."""
    out = kwargs.pop("out")
    (out,) = out if type(out) is tuple else (out,)
    where = partial(record, call_of(np.where), kwargs={}, trace=trace)
    if "where" in kwargs and isinstance(operation.function, np.ufunc):
        mask = kwargs.pop("where")
        harmless = tuple(where((mask, arg, 1)) if np.ndim(value_of(arg)) else arg for arg in args)
        result = where((mask, record(operation, harmless, kwargs, trace), out))
    else:
        result = record(operation, args, kwargs, trace)
    if type(out) is Tracer:
        return out._overwrite(result)
    if type(result) is Tracer and result._node.is_active:
        return result  # `array *= tracer` binds the name to this
    out[...] = value_of(result)
    return out


def name_variables(trace: Trace, frame: FrameType) -> None:
    """Name nodes after the variables that hold them, in a frame and in the one seen before it."""
    for seen in dict.fromkeys([trace.last_frame or frame, frame]):
        for name, value in seen.f_locals.items():
            if type(value) is Tracer and value._trace is trace:
                value._current.names.setdefault(seen.f_code, name)
    trace.last_frame = frame
