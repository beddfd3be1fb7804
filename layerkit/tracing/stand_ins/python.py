"""Stand-ins for the builtins that would demand a plain value, or hide a branch from the trace."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import iteration
from ..kinds import is_data
from ..operations import call_of
from ..sites import users_frame
from ..tracer import Tracer, chosen, node_of, record
from .objects import ObjectStandIn, class_of, inherited, pin_class, setting, state_of
from .proxies import StandIn, real_of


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
            state = state_of(owner)
            trace = state.scope.trace
            is_a_setting = name not in state.stored and is_data(getattr(state.real, name, None))
            if trace.is_symbolic and state.node and is_a_setting:
                args = (state.node, name, *node_of(default))
                return setting(state.scope, trace.add(call_of(real, real.__name__), args, {}))
        return real(owner, name, *default)

    return call


def _isinstance(value: Any, kinds: Any) -> Any:
    """A setting may have another type in another call, so this decides a branch."""
    if type(value) is Tracer and node_of(value) in value._trace.settings:
        return record(call_of(isinstance, "isinstance"), (value, real_of(kinds)), {})
    if type(value) is ObjectStandIn:
        pin_class(state_of(value))
    return isinstance(value, kinds)


def _type(*args: Any) -> Any:
    return class_of(args[0]) if type(args[0]) is ObjectStandIn else type(*args)


def _super(*args: Any) -> Any:
    """Without arguments, take the class and the instance from the caller, as Python does."""
    if not args:
        frame = users_frame()
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    cls, instance = real_of(args)
    return inherited(cls, instance) if type(instance) is ObjectStandIn else super(cls, instance)


BUILTINS = {
    **vars(builtins),
    **{n: builtin(n) for n in ("float", "int", "len", "list", "max", "min", "range", "tuple")},
    **iteration.BUILTINS,
    "getattr": _asking(getattr),
    "hasattr": _asking(hasattr),
    "isinstance": _isinstance,
    "super": _super,
    "type": StandIn(type, _type),
}
