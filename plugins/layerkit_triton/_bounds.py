"""Finding the lanes of a load or a store that lie outside a kernel's arguments.

The interpreter follows raw addresses, so such a lane reads whatever lies there, or corrupts the
process. A kernel may use all of the storage of each tensor that it is given, and nothing else.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import layerkit as lk


class Bounds:
    """The memory of one launch's ``arguments``, which are given by name."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        found = [(name, x) for name, value in arguments.items() for x in tensors_in(value)]
        storages = [tensor.untyped_storage() for _, tensor in found]
        self._names = [name for name, _ in found]
        self._starts = np.array([storage.data_ptr() for storage in storages], np.int64)
        self._ends = self._starts + np.array([storage.nbytes() for storage in storages], np.int64)

    def outside(self, addresses: lk.Array, mask: lk.Array, width: int) -> lk.Array | None:
        """Say which active lanes lie in no storage; None if none does."""
        active = addresses[np.broadcast_to(mask, addresses.shape)].astype(np.int64)
        if not active.size:
            return None
        if ((self._starts <= active.min()) & (active.max() + width <= self._ends)).any():
            return None  # the usual case: all lie in one
        lanes = addresses.astype(np.int64)[..., None]
        is_inside = ((self._starts <= lanes) & (lanes + width <= self._ends)).any(axis=-1)
        is_outside: lk.Array = mask & ~is_inside
        return is_outside if is_outside.any() else None

    def describe(self, addresses: lk.Array, is_outside: lk.Array, width: int) -> str:
        """Say where those lanes lie, as in "past the end of x_ptr, which has 9 elements"."""
        first = int(addresses.reshape(-1)[0])
        if not self._names:
            return "outside its arguments"
        # An access that starts inside an argument is meant for that one, whatever lies nearer.
        distances = np.maximum(self._starts - first, first + width - self._ends)
        nearest = int(distances.argmin())
        start, end = int(self._starts[nearest]), int(self._ends[nearest])
        side = "before the start" if int(addresses[is_outside][0]) < start else "past the end"
        return f"{side} of {self._names[nearest]}, which has {(end - start) // width} elements"


def tensors_in(value: Any) -> Iterator[Any]:
    """Yield the tensors that an argument is or holds: in a tuple, or as a descriptor's base."""
    if isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)
    elif hasattr(value, "untyped_storage"):
        yield value
    elif hasattr(value, "base"):
        yield from tensors_in(value.base)
