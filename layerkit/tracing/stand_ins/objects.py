"""Stand-ins for ``self``, for other objects that hold settings, and for the settings themselves."""

from __future__ import annotations

import copy
import enum
import inspect
from argparse import Namespace
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.devices import is_array
from ..kinds import NUMBERS, is_plain_class
from ..nodes import Node, found_in, variable
from ..operations import CLASS_NAME, attribute, call_of
from ..sites import site_of, users_frame
from ..trace import Trace
from ..tracer import wrapped
from .helpers import call_helper, whole_method
from .options import Options
from .proxies import ModuleStandIn, dotted


class Scope(Protocol):
    """Lets an object's methods run as copies. ``scopes`` has the one implementation."""

    trace: Trace

    def stand_in(self, value: Any, spelling: str | None = None) -> Any:
        """Return what traced code gets for a value, which printed source would call so."""

    def copied(self, function: FunctionType) -> FunctionType:
        """Return a function with the same code, and stand-ins for its globals."""


class State(NamedTuple):
    """What lies behind an ObjectStandIn."""

    real: Any
    scope: Scope
    #: What the object is in the trace, such as ``self.config``; None if the traced code made it.
    node: Node | None
    #: The attributes that traced code has set.
    stored: dict[str, Any]
    #: Those, and the stand-ins for all that it has read.
    known: dict[str, Any]


class ObjectStandIn:
    """An object whose methods run as copies. What they store is kept here, not in the object."""

    __slots__ = ("__state__",)

    def __init__(self, real: Any, scope: Scope, node: Node | None = None) -> None:
        object.__setattr__(self, "__state__", State(real, scope, node, {}, {}))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """``isinstance`` needs the real class. Code that spells this out may read a setting."""
        is_spelled_out = site_of(users_frame()).instruction().argval == "__class__"
        return class_of(self) if is_spelled_out else type(state_of(self).real)

    def __setattr__(self, name: str, value: Any) -> None:
        state = state_of(self)
        state.stored[name] = state.known[name] = value

    def __delattr__(self, name: str) -> None:
        state = state_of(self)
        del state.stored[name], state.known[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        state = state_of(self)
        if name == "__dict__":
            return _all_attributes(self)
        if name not in state.known:
            member = _class_member(state.real, name)
            if isinstance(member, FunctionType):
                return partial(_call_method, self, name, member)
            if isinstance(member, classmethod | property):
                _pin_member(state, name, member)
                return _bound(self, member)
            state.known[name] = _attribute(state, name)
        return state.known[name]


def state_of(stand_in: ObjectStandIn) -> State:
    """Return what lies behind a stand-in. It has no public attribute: those are the object's."""
    state: State = stand_in.__state__
    return state


def class_of(owner: ObjectStandIn) -> Any:
    """Return the stand-in for an object's class."""
    state = state_of(owner)
    pin_class(state)
    name = _spelling(state.node)
    return state.scope.stand_in(type(state.real), name and f"type({name})")


def inherited(cls: type, owner: ObjectStandIn) -> Any:
    """Return what stands for ``super(cls, owner)``."""
    classes = type(state_of(owner).real).__mro__
    members: dict[str, Any] = {}
    for base in reversed(classes[classes.index(cls) + 1 :]):
        members |= vars(base)

    class Super:
        def __getattribute__(self, name: str) -> Any:
            if isinstance(members.get(name), FunctionType | classmethod | property):
                return _bound(owner, members[name])
            return state_of(owner).scope.stand_in(getattr(super(cls, owner), name))

    return Super()


def _spelling(node: Node | None) -> str | None:
    """Return the name of an object that is simply there, as ``self`` is."""
    return node.operation.spelling if node and node.operation.form == "name" else None


def _class_member(real: Any, name: str) -> Any:
    """Return an attribute as the class has it; None if the instance has its own."""
    if name in getattr(real, "__dict__", ()):
        return None
    return inspect.getattr_static(type(real), name, None)


def _bound(owner: ObjectStandIn, member: Any) -> Any:
    """Do as Python does for a method, a class method or a property, but with a copy of it."""
    scope = state_of(owner).scope
    if isinstance(member, property):
        getter = member.fget
        if isinstance(getter, FunctionType):
            return scope.copied(getter)(owner)
        return member.__get__(owner)
    if isinstance(member, classmethod):
        return partial(scope.stand_in(member.__func__), class_of(owner))
    return partial(scope.copied(member), owner)


def _pin_member(state: State, name: str, member: Any) -> None:
    """Note that the trace has the steps of a method, which a subclass may override."""
    if isinstance(member, classmethod):
        name, member = f"{name}.__func__", member.__func__
    if _spelling(state.node) == "self":
        state.scope.trace.pin(variable(f"type(self).{name}", member))
    else:
        pin_class(state)


def pin_class(state: State) -> None:
    """Note that the trace depends on an object's class, which another may take the place of."""
    if state.node and _spelling(state.node) != "self":
        state.scope.trace.pin(state.scope.trace.add(CLASS_NAME, (state.node,), {}))


def _call_method(
    owner: ObjectStandIn, name: str, function: FunctionType, /, *args: Any, **kwargs: Any
) -> Any:
    state = state_of(owner)

    def traced() -> Any:
        _pin_member(state, name, function)
        return state.scope.copied(function)(owner, *args, **kwargs)

    operation = whole_method(name) if state.node and not has_holder((args, kwargs)) else None
    return call_helper(state.scope.trace, operation, (state.node, *args), kwargs, traced)


def has_holder(arguments: Any) -> bool:
    """Say whether an object or a module is among them. A helper that gets one must be followed."""
    found = [*found_in(arguments, ObjectStandIn), *found_in(arguments, ModuleStandIn)]
    return bool(found)


def _all_attributes(owner: ObjectStandIn) -> dict[str, Any]:
    """Return ``vars(owner)``."""
    state = state_of(owner)
    if state.node and state.scope.trace.is_symbolic:
        state.scope.trace.refuse(
            "The trace cannot tell which settings this reads. Name each, as in `self.eps` or "
            '`getattr(self, "eps", 0)`.'
        )
    for name in vars(state.real):
        getattr(owner, name)
    return state.known


def _attribute(state: State, name: str) -> Any:
    """Return what traced code gets for an attribute that is no method."""
    real, scope, node, trace = state.real, state.scope, state.node, state.scope.trace
    if node and trace.is_symbolic and not (name.startswith("__") or hasattr(real, name)):
        trace.decide(trace.add(call_of(hasattr, "hasattr"), (node, name), {}))  # as in a `try`
    value = getattr(real, name)
    if isinstance(value, ModuleType):
        trace.uses_xp = trace.uses_xp or name == "xp"
    if node is None or isinstance(value, ModuleType):
        return scope.stand_in(value)
    read = trace.add(attribute(name), (node,), {})
    if isinstance(_class_member(real, name), staticmethod) and isinstance(value, FunctionType):
        trace.pin(read)
        return scope.stand_in(value, dotted(_spelling(node), name))
    return setting(scope, read)


def is_a_holder(value: Any) -> bool:
    """Say whether an object has just attributes and methods, as a configuration has."""
    return is_plain_class(type(value)) or type(value) in (SimpleNamespace, Namespace)


def setting(scope: Scope, node: Node) -> Any:
    """Return what traced code gets for a setting. A write to that leaves the real one alone."""
    trace, value = scope.trace, node.value
    if trace.is_symbolic:
        trace.settings.append(node)
        trace.note_whether_none(node)
    if is_a_holder(value):
        return ObjectStandIn(value, scope, node)
    if callable(value):
        trace.pin(node)
        return scope.stand_in(value)
    if isinstance(value, np.random.Generator | np.random.RandomState) and not trace.is_symbolic:
        return copy.deepcopy(value)
    if type(value) is dict or (isinstance(value, dict) and trace.is_symbolic):
        return Options(trace, node, partial(setting, scope))
    if is_array(value) and not isinstance(value, np.ndarray):
        return scope.stand_in(value)
    traceable = (*NUMBERS, str, tuple, np.ndarray, np.dtype, np.random.Generator)
    is_a_container = isinstance(value, range | slice | set | frozenset)
    is_a_container = is_a_container or (type(value) is list and bool(value))
    is_traceable = isinstance(value, traceable) or (is_a_container and trace.is_symbolic)
    if is_traceable and not (isinstance(value, enum.Enum) and _spelling(node)):
        return wrapped(trace, node)
    if value is not None:
        trace.pin(node)  # such as an enum: what is done with it goes unrecorded
    return list(value) if type(value) is list else value
