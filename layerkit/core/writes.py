"""A log of the kit's writes into arrays, so that backward never reads changed values.

The log goes by the memory's owner, so it covers every view of a parameter, and detached ones too.
"""

import itertools
import weakref
from typing import Any

from .arrays import Array
from .locks import lock_of

_ticks = itertools.count(1)
#: The time of the latest write. While it stands still, a backward pass looks nothing up.
now = 0
_latest: dict[int, tuple[int, str, "weakref.ref[Any]"]] = {}


def owner_of(array: Any) -> Any:
    """Follow views, and the helper objects of ``as_strided``, to the array that they show."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        if hasattr(array, "dtype"):
            owner = array
    return owner


def record(array: Array, writer: str) -> None:
    """Note that ``writer``, such as "an optimizer step", changed ``array`` in place."""
    global now
    owner = owner_of(array)
    key = id(owner)
    forget = _latest.pop  # the callback may run at exit, when the module's names are gone
    with lock_of(record):  # or two threads could set the time back
        now = next(_ticks)
        _latest[key] = now, writer, weakref.ref(owner, lambda _: forget(key, None))


def writer_since(array: Array, time: int) -> str | None:
    """Return what changed the memory of ``array`` after ``time``, if anything did."""
    entry = _latest.get(id(owner_of(array)))
    return entry[1] if entry and entry[0] > time else None
