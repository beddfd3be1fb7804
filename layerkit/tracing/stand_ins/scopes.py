"""Copies of the user's functions, which find a stand-in for each of their globals."""

import dis
import enum
import functools
from collections.abc import Callable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...core.arrays import read_only
from ...core.devices import is_array, to_device
from ..kinds import is_data, is_plain_class, is_users
from ..nodes import Operation, variable
from ..trace import Trace
from ..tracer import Tracer, wrapped
from .helpers import call_helper
from .libraries import library_stand_in
from .objects import ObjectStandIn, has_holder, is_a_holder, setting
from .proxies import ModuleStandIn, StandIn, dotted
from .python import BUILTINS


class TracedScope:
    """Makes the stand-ins for one trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def copied(self, function: FunctionType) -> FunctionType:
        """Return a function with the same code, and stand-ins for its globals and cells."""
        names, code = dict(function.__globals__), function.__code__
        is_in_layers_module = function.__globals__ is self.trace.module_globals
        for name in sorted(names.keys() & _globals_read(code)):
            names[name] = self._global(name, names[name], is_named=is_in_layers_module)
        names["__builtins__"] = BUILTINS

        cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                if name != "__class__":  # which super() needs as it is
                    cell = CellType(self.stand_in(cell.cell_contents))
            cells.append(cell)
        other = FunctionType(code, names, function.__name__, function.__defaults__, tuple(cells))
        other.__kwdefaults__ = function.__kwdefaults__
        return other

    def _global(self, name: str, value: Any, *, is_named: bool) -> Any:
        if not is_named or name.startswith("__"):
            return self.stand_in(value)
        if name.isupper() and callable(value) and not is_a_holder(value):  # as in ACT = np.tanh
            self.trace.pin(variable(name, value))
        return self.stand_in(value, name)

    def stand_in(self, value: Any, spelling: str | None = None) -> Any:
        """Return what traced code gets for a value, which printed source would call so."""
        if type(value) in (Tracer, StandIn, ObjectStandIn, ModuleStandIn):
            return value
        if (other := library_stand_in(self.trace, value, spelling)) is not value:
            return other
        if isinstance(value, ModuleType):
            return ModuleStandIn(value, spelling, self.stand_in) if is_users(value) else value
        if isinstance(value, type):
            return self._class(value, spelling)
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return self._method(value, spelling)
        if isinstance(value, FunctionType | functools._lru_cache_wrapper) and is_users(value):
            return self._helper(value, spelling)
        if type(value) is functools.partial:
            return functools.partial(self.stand_in(value.func), *value.args, **value.keywords)
        if is_array(value):
            value = read_only(to_device(value, "cpu"))
        if spelling and self.trace.is_symbolic and _is_a_setting(value):
            return setting(self, variable(spelling, value))
        is_of_this_module = type(value).__module__ == self.trace.module_globals.get("__name__")
        if spelling and self.trace.is_symbolic and is_of_this_module:
            self.trace.refuse(
                f"{spelling} has special methods, so the trace cannot tell what is read from it. "
                "Keep its values in a dataclass, a dict or an array."
            )
        return wrapped(self.trace, variable(spelling or "", value)) if is_array(value) else value

    def _class(self, cls: type, spelling: str | None) -> Any:
        if not is_users(cls) or issubclass(cls, BaseException | tuple | enum.Enum):
            return cls

        def new(*args: Any, **kwargs: Any) -> Any:
            instance = cls(*args, **kwargs)
            return ObjectStandIn(instance, self) if is_plain_class(cls) else instance

        def member(name: str, value: Any) -> Any:
            if name.startswith("__"):
                return value
            if spelling and callable(value):  # which may be a setting, as `act = np.tanh` is
                self.trace.pin(variable(f"{spelling}.{name}", value))
            return self.stand_in(value, dotted(spelling, name))

        return StandIn(cls, new, member)

    def _method(self, method: MethodType, spelling: str | None) -> Callable[..., Any]:
        """Let the method of another object, or a class's, run as a copy too."""
        owner = method.__self__
        if isinstance(owner, type):
            owner = self._class(owner, spelling and spelling.rpartition(".")[0])
        elif spelling and is_a_holder(owner):
            owner = self.stand_in(owner, f"{spelling}.__self__")
        return functools.partial(self._helper(method.__func__, None), owner)

    def _helper(self, function: Any, spelling: str | None) -> StandIn:
        inner = function if isinstance(function, FunctionType) else function.__wrapped__
        whole = Operation("helper", function, spelling) if spelling else None

        def call(*args: Any, **kwargs: Any) -> Any:
            traced = functools.partial(self.copied(inner), *args, **kwargs)
            operation = None if has_holder((args, kwargs)) else whole
            return call_helper(self.trace, operation, args, kwargs, traced)

        return StandIn(function, call)


def _is_a_setting(value: Any) -> bool:
    """Say whether a value of a module or a class is data, which a program may well change."""
    if isinstance(value, dict):
        return not (value and all(map(callable, value.values())))  # a table of functions is code
    if isinstance(value, tuple | list | set | frozenset):
        return not any(map(callable, value))
    return is_data(value) or is_a_holder(value) or isinstance(value, enum.Enum)


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> frozenset[str]:
    """Return the globals that a function reads, also in its comprehensions and inner functions."""
    loads = [i for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    inner = [_globals_read(other) for other in code.co_consts if isinstance(other, CodeType)]
    return frozenset(load.argval for load in loads).union(*inner)
