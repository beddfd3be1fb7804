"""The values of the layer's module and class: numbers, strings, tuples and configurations.

Backward reads these when it runs, as it does the instance's settings. But no probe may change
them, since other threads would see that. So where forward has branched on one, or has handed it to
plain Python, backward is known to hold for its present value only. ``guards`` then tests for that.
"""

import sys
from collections.abc import Iterator
from inspect import getattr_static
from typing import Any

import numpy as np

from ..tracing.nodes import Node, ancestors
from ..tracing.operations import CLASS_NAME, call_of


def is_constant(node: Any) -> bool:
    """Say whether a node is computed from such values, and from nothing that a call brings."""
    nodes = ancestors(node) if type(node) is Node else []
    names = {other.operation.spelling for other in nodes if other.operation.form == "name"} - {""}
    is_of_the_call = any(name == "self" or name.startswith("inputs[") for name in names)
    return bool(names) and not is_of_the_call and not any(map(_may_vary, nodes))


def _may_vary(node: Node) -> bool:
    name = node.operation.name
    return name == "helper" or name.startswith("random.") or bool(node.unbound)


def constants_behind(node: Node) -> list[Node]:
    """List the last constants on each way to a node: ``2 * SIZE`` for ``n % (2 * SIZE)``."""
    nodes = ancestors(node, lambda other: [] if is_constant(other) else other.parents())
    return list(filter(is_constant, nodes))


def is_of_a_class(node: Node) -> bool:
    """Say whether it is an object's class, or a function from that, as with ``act = np.tanh``."""
    if node.operation is CLASS_NAME:
        return True
    if node.operation.form != "attribute" or not callable(node.value):
        return False
    return node.operation.name not in getattr(node.args[0].value, "__dict__", ())


def names_of(value: Any, layer: Any) -> list[str]:
    """List what the layer's module can call a function, a property or a class."""
    module = getattr(sys.modules.get(type(layer).__module__), "__dict__", {})
    names = [name for name, other in module.items() if other is value and not name.isupper()]
    names += [f"np.{name}" for name, other in vars(np).items() if other is value]
    if isinstance(value, np.ufunc):  # such as SciPy's
        names.append(call_of(value).spelling)
    return names or list(_as_overridden_method(value, layer))


def _as_overridden_method(value: Any, layer: Any) -> Iterator[str]:
    """Name a method only if some subclass overrides it, and would inherit this backward."""
    cls = type(layer)
    heirs = [other for other in _subclasses(cls) if other.backward is cls.backward]
    owner = cls.__qualname__
    if "<locals>" in owner:  # the module has no name for the class
        return
    for name in dir(cls):
        if all(getattr_static(heir, name, 0) is getattr_static(cls, name, 0) for heir in heirs):
            continue
        member = getattr(cls, name, None)
        if member is value:
            yield f"{owner}.{name}"
        elif getattr(member, "__func__", None) is value:  # a class method
            yield f"{owner}.{name}.__func__"


def _subclasses(cls: type) -> Iterator[Any]:
    direct: list[type] = cls.__subclasses__()
    for subclass in direct:
        yield subclass
        yield from _subclasses(subclass)
