"""Finding and replacing values inside plain containers."""

from collections.abc import Iterable, Iterator
from typing import Any

_CONTAINERS = (tuple, list, dict)


def found_in(values: Iterable[Any], kinds: Any) -> list[Any]:
    """List all of these ``kinds`` among ``values``, also inside plain containers."""
    found = []
    for value in values:
        if isinstance(value, kinds):
            found.append(value)
        elif isinstance(value, _CONTAINERS):
            found += found_in(value.values() if isinstance(value, dict) else value, kinds)
    return found


def replaced(value: Any, kinds: Any, others: Iterator[Any]) -> Any:
    """Return ``value`` with the next of ``others`` for each thing that :func:`found_in` lists."""
    if isinstance(value, kinds):
        return next(others)
    if isinstance(value, dict):
        return {key: replaced(item, kinds, others) for key, item in value.items()}
    if isinstance(value, _CONTAINERS):
        rebuild = getattr(value, "_make", type(value))  # a named tuple has its own way
        return rebuild([replaced(item, kinds, others) for item in value])
    return value
