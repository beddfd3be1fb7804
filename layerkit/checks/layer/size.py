"""Refusing an example that is too large to check, before any of it is copied."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...errors import InputError

#: The limit on the elements of an example's inputs and parameters together.
MOST_ELEMENTS = 200_000_000
#: The peak memory of a right layer's check, in bytes for each element: at least as for a weight
#: in ``check_gradients``, and at most as for an elementwise layer's input in ``check_layer``.
_LEAST_BYTES, _MOST_BYTES = 90, 700


class TooLargeError(InputError):
    """An example is past the limit on size, or would not fit into this machine's memory."""


def require_moderate_size(name: str, values: Iterable[Any]) -> None:
    """Raise unless the arrays among ``values``, of any framework, are small enough to check."""
    elements = sum(map(_elements, values))
    least, most = elements * _LEAST_BYTES, elements * _MOST_BYTES
    if elements > MOST_ELEMENTS:
        limit = f"The limit is {MOST_ELEMENTS:,} elements"
    elif least > (memory := _physical_memory()):
        limit = f"This machine has {memory / 1e9:,.1f} GB"
    else:
        return
    raise TooLargeError(
        f"{name} has {elements:,} elements in its inputs and parameters, and checking it would "
        f"need {least / 1e9:,.0f} GB to {most / 1e9:,.0f} GB of memory. {limit}. "
        "Check a smaller example."
    )


def _elements(value: Any) -> int:
    with suppress(Exception):  # a setting has no shape, and a lazy parameter none yet
        return int(math.prod(value.shape))
    return 0


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):  # Windows
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
