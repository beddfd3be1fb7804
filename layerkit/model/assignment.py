"""The rules for assigning to a link's attributes, which keep a parameter from being lost."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.devices import array_module, is_array
from ..core.variable import Variable, values_of
from .members import cycle, is_link, is_parameter, unpack, walk

_FIXES = {
    "parameter": "Change its values with .assign(array), or assign a Parameter or None",
    "buffer": "Assign an array or None",
    "link": "Assign a Link or None",
}
_SOURCES = {
    "parameter": "Pass lk.Parameter(array)",
    "buffer": "Pass an array",
    "link": "Pass an instance of a Link, such as L.ReLU(); call a plain function in forward",
}


def kind_of(value: object) -> str | None:
    """Return ``"parameter"`` or ``"link"``, or None for any other value."""
    if is_parameter(value):
        return "parameter"
    if is_link(value):
        return "link"
    return None


def wrong_kind(link: object, name: str, kind: str, value: object) -> TypeError:
    """Describe a value that cannot stand where a parameter, buffer or link is expected."""
    place, got = f"{type(link).__name__}.{name}", type(value).__name__
    if name not in vars(link):
        return TypeError(f"{place} is to be a {kind}, but its type is {got}. {_SOURCES[kind]}.")
    return TypeError(
        f"{place} is a {kind}, so it cannot take a value of type {got}. "
        f"{_FIXES[kind]}; to reuse the name for something else, `del` it first."
    )


def as_buffer(link: object, name: str, value: Any, current: Array | None) -> Array:
    """Return ``value`` as an array that a load can write into."""
    if isinstance(value, Variable) and not is_parameter(value):
        return value.data.copy()
    if isinstance(value, np.generic):  # what arithmetic on a 0-d array gives
        return np.asarray(value)
    if isinstance(value, int | float) and current is not None and not current.ndim:
        number: Array = array_module(current).asarray(value, np.result_type(current.dtype, value))
        return number
    if not is_array(value):
        raise wrong_kind(link, name, "buffer", value)
    array: Array = values_of(value)
    return array.copy() if isinstance(array, np.ndarray) and not array.flags.writeable else array


def check_class(cls: type) -> None:
    """Refuse the places in a class where the walk over an instance would not find a member."""
    if vars(cls).get("__slots__"):
        raise TypeError(f"{cls.__name__} has __slots__, which would hide its members. Remove them.")
    for name, value in vars(cls).items():
        if kind := kind_of(value):
            raise TypeError(
                f"{cls.__name__}.{name} is a {kind} of the class, which would never be trained or "
                f"saved. Assign self.{name} in __init__."
            )


def check_not_hiding(name: str, value: object, inherited: object) -> None:
    """Refuse a member, or data, under the name of one of Link's own attributes."""
    if kind_of(value) or (callable(inherited) and not callable(value)):
        raise TypeError(f"{name!r} is an attribute of every Link. Choose another name.")


def check_members(link: object, name: str, value: object) -> None:
    """Refuse a set of members, a link's own parent, and a parameter that arithmetic has lost."""
    for place, found in unpack(name, value):
        if is_link(found):
            for prefix, below, _ in walk(found, f"{place}."):
                if below is link:
                    raise cycle(prefix.rstrip("."), link)
        elif found._node is not None and _is_being_built(link):
            raise TypeError(
                f"{type(link).__name__}.{place} is a computed Variable, which would never be "
                "trained or saved. Do the arithmetic inside, as in lk.Parameter(array * 0.1), "
                "or in forward."
            )


def _is_being_built(link: object) -> bool:
    """Say whether the link's ``__init__`` is running, and not a trial call made from it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        relevant = code.co_name in ("__init__", "__post_init__", "__call__", "forward")
        if relevant and code.co_argcount and frame.f_locals.get(code.co_varnames[0]) is link:
            return code.co_name in ("__init__", "__post_init__")
        frame = frame.f_back
    return False
