"""Cutting large arrays into pieces that fit the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..core.arrays import Array
from ..core.devices import on_gpu

#: An update makes a dozen passes; over this many elements at a time, they stay in the cache.
_BLOCK = 65536


def blocks(*arrays: Any) -> Iterator[Sequence[Array]]:
    """Cut arrays of one shape, in any memory layout, into matching views of a block or less."""
    first = arrays[0]
    if first.size <= _BLOCK or on_gpu(first):
        yield arrays if first.ndim else [array[None] for array in arrays]
    elif rows := _BLOCK * len(first) // first.size:
        for start in range(0, len(first), rows):
            yield [array[start : start + rows] for array in arrays]
    else:
        for row in zip(*arrays, strict=True):
            yield from blocks(*row)
