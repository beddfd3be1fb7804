"""What traced code finds in place of its modules, builtins, helpers and ``self``.

NumPy hands a call to the Tracer only if one is among its arrays. It does not for ``np.zeros(n)`` or
``np.asarray(x)``, and neither does ``math.sqrt(n)``. So traced code must find another ``np``.
Swapping a module's globals would affect every other thread. Instead, each function runs as a copy
that has the same code, and globals of its own.
"""

from __future__ import annotations

import builtins
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.arrays import read_only, unbroadcast
from ..core.devices import array_module, is_array, to_device
from . import iteration
from .kinds import NUMBERS, is_data, is_exception, is_numerical, is_plain_class, is_users
from .nodes import Node, Operation, found_in, replaced, variable
from .operations import GETITEM, INDEXERS, attribute, call_of, indexing, method
from .trace import Trace
from .tracer import Tracer, chosen, node_of, record, trace_of, value_of, wrapped

#: These would demand a plain value.
_BUILTINS = ("float", "int", "len", "list", "max", "min", "range", "tuple")

UNBROADCAST = Operation("unbroadcast", unbroadcast, "lk.unbroadcast")


class StandIn:
    """A function or a class. Its calls go to ``call``, and all else to the real one."""

    def __init__(self, real: Any, call: Callable[..., Any], trace: Trace | None = None) -> None:
        self._real, self._call, self._trace = real, call, trace

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":  # by which NumPy reads an unknown object as a dtype
            return np.dtype(self._real)
        value = getattr(self._real, name)
        if isinstance(self._real, np.ufunc) and callable(value):  # as np.add.at is
            return _primitive(self._trace, value, f"np.{self._real.__name__}.{name}")
        return _stand_in(self._trace, value) if isinstance(value, FunctionType) else value

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._real)

    def __getitem__(self, key: Any) -> Any:
        return self._real[_real(key)]

    def __or__(self, other: Any) -> Any:
        return self._real | _real(other)

    __ror__ = __or__

    def __eq__(self, other: object) -> bool:
        return bool(self._real == _real(other))

    def __hash__(self) -> int:
        return hash(self._real)


def _real(nest: Any) -> Any:
    return replaced(nest, StandIn, lambda stand_in: stand_in._real)


class ModuleStandIn:
    """A module. Without a trace, only the calls that have a Tracer in them are recorded."""

    def __init__(self, module: ModuleType, spelling: str | None, trace: Trace | None) -> None:
        self._module, self._spelling, self._trace = module, spelling, trace

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        return _stand_in(self._trace, value, self._spelling and f"{self._spelling}.{name}")


class _IndexerStandIn:
    """An object such as ``np.r_``."""

    def __init__(self, real: Any, trace: Trace | None) -> None:
        self._real, self._trace = real, trace

    def __getitem__(self, index: Any) -> Any:
        return record(indexing(self._real), (self._real, index), {}, self._trace)


def _primitive(trace: Trace | None, function: Any, spelling: str | None) -> StandIn:
    operation = call_of(function, spelling)

    def call(*args: Any, **kwargs: Any) -> Any:
        if operation.is_update and trace is None and trace_of((args, kwargs)) is None:
            return function(*args, **kwargs)
        if function is np.vectorize:
            made = np.vectorize(*_real(args), **_real(kwargs))
            return _primitive(trace, made, _vectorized_spelling(made))
        args = tuple(list(arg) if inspect.isgenerator(arg) else arg for arg in args)
        return record(operation, _real(args), _real(kwargs), trace)

    return StandIn(function, call, trace)


def _vectorized_spelling(function: np.vectorize) -> str:
    inner = function.pyfunc
    prefix = "math." if inner.__module__ == "math" else ""
    return f"np.vectorize({prefix}{inner.__name__}, otypes=[float])"


def builtin(name: str) -> StandIn:
    """Return a builtin that is recorded if it is given a Tracer."""
    real = getattr(builtins, name)
    operation = call_of(real, name)
    if name in ("max", "min"):
        operation = operation._replace(name=f"{name}imum")

    def call(*args: Any, **kwargs: Any) -> Any:
        if name in ("max", "min") and len(args) != 2 and not kwargs:
            return iteration.extreme(name, call, *args)
        if name == "len" and type(args[0]) is iteration.Items:
            return args[0].count
        has_tracer = any(type(arg) is Tracer for arg in args)
        has_tracer = has_tracer or (name == "len" and iteration.is_filled_by_a_loop(args[0]))
        is_over_rows = name in ("list", "tuple") and has_tracer and isinstance(args[0], np.ndarray)
        is_over_items = name in ("max", "min") and kwargs
        if not has_tracer or is_over_rows or is_over_items:
            return real(*args, **kwargs)
        return record(operation, args, kwargs)

    return StandIn(real, call)


def _asking(real: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``getattr`` or ``hasattr``, recorded for a setting that may be absent."""

    def call(owner: Any, name: str, *default: Any) -> Any:
        name = chosen(name)
        if type(owner) is ObjectStandIn and (default or real is hasattr):
            instance, trace, node, stored = owner.__state__
            is_a_setting = node and name not in stored and is_data(getattr(instance, name, None))
            if trace.is_symbolic and is_a_setting:
                operation = call_of(real, real.__name__)
                return _setting(trace, trace.add(operation, (node, name, *node_of(default)), {}))
        return real(owner, name, *default)

    return call


def _isinstance(value: Any, kinds: Any) -> Any:
    """A setting may have another type in another instance, so this decides a branch."""
    node = node_of(value) if type(value) is Tracer else None
    if node and node.operation.form == "attribute" and node.args[0].operation.spelling == "self":
        return record(call_of(isinstance, "isinstance"), (value, _real(kinds)), {})
    return isinstance(value, kinds)


_STAND_IN_BUILTINS = vars(builtins) | {name: builtin(name) for name in _BUILTINS}
_STAND_IN_BUILTINS |= {"getattr": _asking(getattr), "hasattr": _asking(hasattr)}
_STAND_IN_BUILTINS |= {"isinstance": _isinstance, **iteration.BUILTINS}


def _stand_in(trace: Trace | None, value: Any, spelling: str | None = None) -> Any:
    """Return what traced code gets for a global, which the module of the layer calls so."""
    if type(value) in (Tracer, StandIn, ObjectStandIn, ModuleStandIn):
        return value
    if isinstance(value, ModuleType):
        spelling = {"numpy": "np", "math": "math"}.get(value.__name__, spelling)
        is_replaced = is_numerical(value) or is_users(value) or value is itertools
        return ModuleStandIn(value, spelling, trace) if is_replaced else value
    if callable(value) and (loops := iteration.stand_in_for(value)):
        return loops
    if any(value is indexer for indexer in INDEXERS):
        return _IndexerStandIn(value, trace)
    if value is unbroadcast:
        return lambda gradient, shape: record(UNBROADCAST, (gradient, shape), {}, trace)
    if value is array_module:
        return lambda array: ModuleStandIn(np, "np", trace)
    if callable(value) and is_numerical(value):
        if value in (np.errstate, np.ndarray) or is_exception(value):
            return value
        return _primitive(trace, value, spelling)
    if trace is None:
        return value
    if isinstance(value, type):
        return _class_stand_in(trace, value)
    if isinstance(value, FunctionType | functools._lru_cache_wrapper) and is_users(value):
        return _helper(trace, value, spelling)
    if is_array(value) or (spelling and trace.is_symbolic and isinstance(value, NUMBERS)):
        value = read_only(to_device(value, "cpu")) if is_array(value) else value
        return wrapped(trace, variable(spelling or "", value))
    return value


def _class_stand_in(trace: Trace, cls: type) -> Any:
    if not is_plain_class(cls):
        return cls
    return StandIn(cls, lambda *args, **kwargs: ObjectStandIn(cls(*args, **kwargs), trace), trace)


# Functions


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _copied(trace: Trace, function: FunctionType) -> FunctionType:
    """Return a function with the same code, and stand-ins for its globals and free variables."""
    scope, code = dict(function.__globals__), function.__code__
    is_in_layers_module = function.__globals__ is trace.module_globals
    for name in scope.keys() & set(_names_in(code)):
        scope[name] = _stand_in(trace, scope[name], name if is_in_layers_module else None)
    scope["__builtins__"] = _STAND_IN_BUILTINS

    cells = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is empty
            if name != "__class__":  # which super() needs as it is
                cell = CellType(_stand_in(trace, cell.cell_contents))
        cells.append(cell)
    other = FunctionType(code, scope, function.__name__, function.__defaults__, tuple(cells))
    other.__kwdefaults__ = function.__kwdefaults__
    return other


def _call_helper(
    trace: Trace, operation: Operation | None, args: Any, kwargs: Any, traced: Callable[[], Any]
) -> Any:
    """Call a helper. If its result has no gradient, a symbolic trace takes it as one operation.

    That prints as the call itself, and leaves the helper free to loop and to branch.
    """

    def as_one_operation() -> Any:
        with suppress(Exception):  # it writes into an argument, or needs more of self
            result = operation and record(operation, _real(args), _real(kwargs), trace)
            return result if is_data(value_of(result)) else None
        return None

    nodes = list(found_in(node_of((args, kwargs)), Node))
    may_change = [node for node in nodes if isinstance(node.value, np.random.Generator)]
    may_change += [
        *found_in((args, kwargs), ObjectStandIn),
        *found_in((args, kwargs), ModuleStandIn),
    ]
    may_get_a_gradient = trace.open_loops and any(map(trace.may_be_active, nodes))
    if not trace.is_symbolic or operation is None or may_change or may_get_a_gradient:
        return traced()
    if not any(node.is_active for node in nodes):
        whole = as_one_operation()
        return traced() if whole is None else whole

    conditions, pinned, loops = len(trace.conditions), len(trace.pinned), len(trace.loops)
    result = traced()
    if result is None or any(node.is_active for node in found_in(node_of(result), Node)):
        return result
    if (whole := as_one_operation()) is None:
        return result
    del trace.conditions[conditions:], trace.pinned[pinned:], trace.loops[loops:]
    return whole


def _helper(trace: Trace, function: Any, spelling: str | None) -> Callable[..., Any]:
    inner = function if isinstance(function, FunctionType) else function.__wrapped__
    operation = Operation("helper", function, spelling) if spelling else None

    def call(*args: Any, **kwargs: Any) -> Any:
        traced = functools.partial(_copied(trace, inner), *args, **kwargs)
        return _call_helper(trace, operation, args, kwargs, traced)

    return StandIn(function, call, trace)


# Objects


class ObjectStandIn:
    """An object whose methods run as copies. What they store is kept here, and not in the object.

    Args:
        real: The object.
        trace: Where its arrays and, in a symbolic trace, its settings are recorded.
        node: What the object is in that trace, as ``self`` or ``self.config``; None if it was made
            by the traced code.
    """

    def __init__(self, real: Any, trace: Trace, node: Node | None = None) -> None:
        vars(self)["__state__"] = real, trace, node, {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__state__[0])

    def __setattr__(self, name: str, value: Any) -> None:
        stored_in(self)[name] = vars(self)[name] = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        real, trace, node, _ = self.__state__
        member = inspect.getattr_static(type(real), name, None)
        if name not in getattr(real, "__dict__", ()):
            if isinstance(member, FunctionType):
                return functools.partial(_call_method, self, name, member)
            if isinstance(member, staticmethod):
                return _helper(
                    trace, member.__func__, f"self.{name}" if node and not node.args else None
                )
            if isinstance(member, property) and isinstance(member.fget, FunctionType):
                return _copied(trace, member.fget)(self)
        if node and trace.is_symbolic and not (name.startswith("__") or hasattr(real, name)):
            trace.decide(trace.add(call_of(hasattr, "hasattr"), (node, name), {}))  # as in a `try`
        value = getattr(real, name)
        if node is None or (callable(value) and not is_plain_class(type(value))):
            vars(self)[name] = _stand_in(trace, _unbound(trace, value))
            if node is not None and name in getattr(real, "__dict__", ()):
                trace.pin(trace.add(attribute(name), (node,), {}))
        elif isinstance(value, ModuleType):
            vars(self)[name] = _stand_in(trace, value)
            trace.uses_xp = trace.uses_xp or name == "xp"
        else:
            vars(self)[name] = _setting(trace, trace.add(attribute(name), (node,), {}))
        return vars(self)[name]


def stored_in(stand_in: ObjectStandIn) -> dict[str, Any]:
    """Return the attributes that traced code has set."""
    stored: dict[str, Any] = stand_in.__state__[3]
    return stored


def traced_method(stand_in: ObjectStandIn, name: str) -> Callable[..., Any]:
    """Return a method that is traced step by step, whatever it returns."""
    real, trace, _, _ = stand_in.__state__
    return functools.partial(_copied(trace, getattr(type(real), name)), stand_in)


def _unbound(trace: Trace, value: Any) -> Any:
    """Let the method of another object, or a class's, run as a copy too."""
    if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
        return functools.partial(_helper(trace, value.__func__, None), value.__self__)
    return value


def _call_method(
    owner: ObjectStandIn, name: str, function: FunctionType, /, *args: Any, **kwargs: Any
) -> Any:
    _, trace, node, _ = owner.__state__
    operation = Operation("helper", functools.partial(_purely, name), name, "method")
    traced = functools.partial(_copied(trace, function), owner, *args, **kwargs)
    return _call_helper(trace, node and operation, (node, *args), kwargs, traced)


def _purely(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method, and raise if it stores anything or draws from ``self.rng``."""
    other = copy.copy(owner)
    object.__setattr__(other, "rng", None)
    before = dict(vars(other))
    result = getattr(other, name)(*args, **kwargs)
    if any(value is not before.get(key, before) for key, value in vars(other).items()):
        raise RuntimeError(f"{name} changes its object.")
    return result


class _Options(dict[Any, Any]):
    """A dict of settings. Asking for a key is recorded, since another instance may have others."""

    def __init__(self, trace: Trace, node: Node) -> None:
        super().__init__(
            {k: _setting(trace, trace.add(GETITEM, (node, k), {})) for k in node.value}
        )
        self._trace, self._node = trace, node

    def _asked(self, name: str, *args: Any) -> Any:
        return _setting(
            self._trace, self._trace.add(method(name), (self._node, *node_of(args)), {})
        )

    def get(self, key: Any, default: Any = None) -> Any:
        if is_data(self._node.value.get(value_of(key))):
            return self._asked("get", key, default)
        return super().get(key, default)

    def __missing__(self, key: Any) -> Any:
        self.__contains__(key)  # a branch, if the code catches the error
        raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        self._trace.pin(self._node)  # another instance may have more
        return super().__iter__()

    def keys(self) -> Any:
        return list(self)

    def values(self) -> Any:
        self._trace.pin(self._node)
        return super().values()

    def items(self) -> Any:
        self._trace.pin(self._node)
        return super().items()

    def __contains__(self, key: object) -> bool:
        return bool(self._asked("__contains__", key))


def _setting(trace: Trace, node: Node) -> Any:
    """Return what traced code gets for an attribute. A write to that leaves the real one alone."""
    value = node.value
    if trace.is_symbolic:
        trace.settings.append(node)
        trace.note_whether_none(node)
    if is_plain_class(type(value)) or type(value) is SimpleNamespace:
        return ObjectStandIn(value, trace, node)
    if isinstance(value, np.random.Generator | np.random.RandomState) and not trace.is_symbolic:
        return copy.deepcopy(value)
    if type(value) is dict:
        return _Options(trace, node)
    if is_array(value) and not isinstance(value, np.ndarray):
        return _stand_in(trace, value)
    traceable = (*NUMBERS, str, tuple, np.ndarray, np.dtype, np.random.Generator)
    is_a_sequence = isinstance(value, range | slice) or (type(value) is list and value)
    if isinstance(value, traceable) or (is_a_sequence and trace.is_symbolic):
        return wrapped(trace, node)
    if value is not None:
        trace.pin(node)  # such as a set or an enum: what is done with it goes unrecorded
    return list(value) if type(value) is list else value
