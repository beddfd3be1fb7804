"""Telling apart the values that traced code meets: NumPy's, the user's, and plain data."""

import enum
import sys
from types import ModuleType
from typing import Any

import numpy as np

NUMBERS = (int, float, complex, np.number, np.bool_)
_NUMERICAL_PACKAGES = {"numpy", "scipy", "math"}
#: Special methods that do not change how an instance's attributes are read or used in arithmetic.
_HARMLESS = {"__init__", "__post_init__", "__call__", "__repr__", "__eq__", "__hash__"}
_HARMLESS |= {"__setattr__", "__delattr__", "__getstate__", "__setstate__", "__replace__"}
_HARMLESS |= {"__str__", "__lt__", "__le__", "__gt__", "__ge__"}


def is_numerical(value: Any) -> bool:
    """Say whether it is from a package whose functions are recorded as single operations."""
    return _package(value) in _NUMERICAL_PACKAGES


def is_users(value: Any) -> bool:
    """Say whether it is neither numerical nor from the standard library."""
    return not is_numerical(value) and _package(value) not in sys.stdlib_module_names


def is_plain_class(cls: type) -> bool:
    """Say whether it is the user's, and its instances have just attributes and methods."""
    if not is_users(cls) or issubclass(cls, BaseException | tuple | enum.Enum):
        return False
    for base in cls.__mro__[:-1]:
        methods = {name for name, member in vars(base).items() if callable(member)}
        if any(name.startswith("__") for name in methods - _HARMLESS):
            return False
    return True


def is_exception(value: Any) -> bool:
    """Say whether it is an exception's class."""
    return isinstance(value, type) and issubclass(value, BaseException)


def is_data(value: Any) -> bool:
    """Say whether a value has no methods of the user's, which would have to be traced."""
    if type(value) in (tuple, list):
        return all(map(is_data, value))
    return value is None or isinstance(value, (*NUMBERS, str, slice, range, np.ndarray, np.dtype))


def _package(value: Any) -> str:
    if isinstance(value, np.ufunc | np.vectorize):
        return "numpy"
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]
