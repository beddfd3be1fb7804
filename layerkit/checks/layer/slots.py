"""One piece of a layer's state, remembered so that it can be put back."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.devices import to_device


class Slot:
    """Reads a piece of state now, and can later compare it or write it back.

    Args:
        read: Returns the state, in a form that later changes leave alone.
        write: Sets the state to something that ``read`` returned.
        same: Says whether two such values are the same.
    """

    def __init__(
        self,
        read: Callable[[], Any],
        write: Callable[[Any], object],
        same: Callable[[Any, Any], bool],
    ) -> None:
        self._read, self._write, self._same = read, write, same
        self._saved = read()

    def changed(self) -> bool:
        """Say whether the state differs from what it was."""
        return not self._same(self._read(), self._saved)

    def restore(self) -> None:
        """Put the state back."""
        self._write(self._saved)

    def adopt(self, other: "Slot") -> None:
        """Take the state that another slot of the same kind has saved."""
        self._write(other._saved)


def same_bytes(first: Array, second: Array) -> bool:
    """Compare two arrays exactly, NaN included."""
    return to_device(first, "cpu").tobytes() == to_device(second, "cpu").tobytes()


def same_objects(first: list[Any], second: list[Any]) -> bool:
    """Compare two lists by identity, since ``==`` on arrays gives no single answer."""
    return list(map(id, first)) == list(map(id, second))


def items_slot(container: Any) -> Slot:
    """Remember the items of a list, set, deque or dict. An object's attributes are a dict too."""
    if isinstance(container, dict):
        return Slot(
            read=lambda: [part for item in container.items() for part in item],
            write=partial(_refill_dict, container),
            same=same_objects,
        )
    return Slot(lambda: list(container), partial(_refill, container), same_objects)


def _refill_dict(container: dict[Any, Any], keys_and_values: list[Any]) -> None:
    container.clear()
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        container[key] = value


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def array_slot(array: Array) -> Slot:
    """Remember the elements of an array."""

    def write(values: Array) -> None:
        array[...] = values

    return Slot(array.copy, write, same_bytes)


def generator_slot(source: Any) -> Slot:
    """Remember the position of a Generator, a RandomState or the module ``numpy.random``."""
    if hasattr(source, "get_state"):
        return Slot(partial(source.get_state, legacy=False), source.set_state, _same_position)
    bits = source.bit_generator if isinstance(source, np.random.Generator) else source
    return Slot(lambda: bits.state, partial(setattr, bits, "state"), _same_position)


def _same_position(first: Any, second: Any) -> bool:
    return pickle.dumps(first) == pickle.dumps(second)  # nested dicts that hold arrays
