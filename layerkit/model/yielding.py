"""Methods of Link that are newer than release 0.1.0, whose names a subclass may already use."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


class _YieldingMethod:
    """A method that is found only where the name would otherwise mean nothing.

    An instance's attribute and a subclass's come first anyway. This also lets through that of a
    later base, as in ``class Mine(lk.Link, Mixin)``, and the answer of a ``__getattr__``.
    """

    def __init__(self, function: Any) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __set_name__(self, home: type, name: str) -> None:
        self._home, self._name = home, name

    def __get__(self, link: Any, owner: Any) -> Any:
        with suppress(AttributeError):
            return getattr(super(self._home, owner if link is None else link), self._name)
        if link is None:
            if self._name in inspect.get_annotations(owner):
                raise AttributeError(self._name)  # or it would be a dataclass field's default
            return self._function
        if hasattr(owner, "__getattr__"):
            with suppress(AttributeError, KeyError):
                found = owner.__getattr__(link, self._name)
                if getattr(found, "__func__", None) is not self._function:  # not a wrapped link's
                    return found
        return self._function.__get__(link, owner)


def yielding(method: _Method) -> _Method:
    """Mark a method whose name stays free for a subclass's own members, data and methods."""
    return cast(_Method, _YieldingMethod(method))


def is_taken(cls: type, name: str) -> bool:
    """Say whether a member of that name would hide an attribute of the class."""
    if not hasattr(cls, name):
        return False
    found = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
    return not (len(found) == 1 and isinstance(found[0], _YieldingMethod))
