"""Where an instance keeps a setting, and how to make one that has another value there."""

import copy
import inspect
from dataclasses import replace
from typing import Any

from ..checks.layer.seeds import all_seeded
from ..tracing.nodes import Node
from ..tracing.stand_ins.objects import is_a_holder
from .points import Point

#: The attributes and keys that lead from ``self`` to a setting, as in ``("config", "eps")``.
Address = tuple[str, ...]


def address_of(node: Any) -> Address | None:
    """Return where a node is read from, if that is ``self`` or something that it holds."""
    if type(node) is not Node:
        return None
    if node.operation.form == "name":
        return () if node.operation.spelling == "self" else None
    name = _name_read(node)
    owner = None if name is None else address_of(node.args[0])
    return None if owner is None or name is None else (*owner, name)


def _name_read(node: Node) -> str | None:
    """Return the attribute or the key that a node reads from its first argument."""
    if not node.args or type(node.args[0]) is not Node:
        return None
    owner, operation = node.args[0].value, node.operation
    if operation.form == "attribute":
        is_an_object = is_a_holder(owner) or hasattr(owner, "__dict__") or hasattr(owner, "_fields")
        return operation.name if is_an_object else None
    is_of_a_dict = type(owner) is dict and operation.name in ("getitem", "get")
    if (is_of_a_dict or operation.name == "getattr") and type(node.args[1]) is str:
        return node.args[1]
    return None


def setting_at(point: Point, address: Address) -> Any:
    """Return a point's value for a setting; None if it has none."""
    value: Any = point.layer
    for name in address:
        value = _member(value, name)
    return value


def _member(owner: Any, name: str) -> Any:
    return owner.get(name) if type(owner) is dict else getattr(owner, name, None)


def with_setting(point: Point, address: Address, value: Any) -> Point | None:
    """Return the point with another value for a setting; None if that cannot be set."""
    try:
        layer = _with_setting(point.layer, address, value)
    except (AttributeError, TypeError, ValueError):  # it is a property, or read-only
        return None
    return replace(point, layer=layer, description=f"self.{'.'.join(address)} = {value!r}")


def constructed(point: Point, address: Address, value: Any) -> Point | None:
    """Do the same through ``__init__``, which may make arrays that must fit the setting."""
    cls, name = type(point.layer), address[0]
    names = inspect.signature(cls.__init__).parameters
    if address[1:] or name not in names:
        return None
    arguments = {key: getattr(point.layer, key) for key in names if hasattr(point.layer, key)}
    try:
        with all_seeded(0):
            layer = cls(**arguments | {name: value})
    except Exception:  # it refuses the value, or needs an argument that the instance has not kept
        return None
    return replace(point, layer=layer, description=f"{name}={value!r}")


def _with_setting(owner: Any, address: Address, value: Any) -> Any:
    """Return a copy of an object with another value at an address."""
    name, *rest = address
    if rest:
        value = _with_setting(_member(owner, name), tuple(rest), value)
    if type(owner) is dict:
        return owner | {name: value}
    if hasattr(owner, "_fields"):
        return owner._replace(**{name: value})
    other = copy.copy(owner)
    object.__setattr__(other, name, value)
    return other
