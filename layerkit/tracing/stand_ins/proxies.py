"""The stand-ins for a function, a class and a module."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..kinds import is_users
from ..nodes import replaced

#: Gives what traced code gets for an attribute, from its name and its real value.
Member = Callable[[str, Any], Any]


class StandIn:
    """A function or a class. Its calls go to ``call``, and its attributes through ``member``."""

    def __init__(
        self, real: Any, call: Callable[..., Any], member: Member = lambda _, value: value
    ) -> None:
        self._real, self._call, self._member = real, call, member

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and not is_users(self._real):
            return np.dtype(self._real)  # by this, NumPy reads an unknown object as a dtype
        return self._member(name, getattr(self._real, name))

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._real)

    def __subclasscheck__(self, cls: Any) -> bool:
        return issubclass(real_of(cls), self._real)

    def __getitem__(self, key: Any) -> Any:
        return self._real[real_of(key)]

    def __or__(self, other: Any) -> Any:
        return self._real | real_of(other)

    __ror__ = __or__

    def __eq__(self, other: object) -> bool:
        return bool(self._real == real_of(other))

    def __hash__(self) -> int:
        return hash(self._real)


def real_of(nest: Any) -> Any:
    """Return ``nest`` with the real function or class in place of each StandIn."""
    return replaced(nest, StandIn, lambda stand_in: stand_in._real)


class ModuleStandIn:
    """A module, which the layer's module calls ``spelling``.

    Its attributes go through ``stand_in(value, spelling)``.
    """

    def __init__(
        self, module: ModuleType, spelling: str | None, stand_in: Callable[[Any, str | None], Any]
    ) -> None:
        self._module, self._spelling, self._stand_in = module, spelling, stand_in

    def __getattr__(self, name: str) -> Any:
        return self._stand_in(getattr(self._module, name), dotted(self._spelling, name))


def dotted(owner: str | None, name: str) -> str | None:
    """Spell an attribute, if printed source has a name for its owner."""
    return owner and f"{owner}.{name}"
