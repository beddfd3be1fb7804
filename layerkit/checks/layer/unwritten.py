"""Finding results that depend on memory which was never written.

What ``np.empty`` returns is often zeros, or an earlier right result, so such a fault shows only by
luck. Here the layer runs with each of those functions wrapped, to fill its memory with NaN. If that
puts a NaN into a result which has none when the memory is filled with zeros, the memory was read.

The wrappers are in place for single runs only, and after a run without them. So a compiler such as
Numba, which looks up ``np.empty`` on its first call, finds the real function.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from .memory import tolerating_refusal
from .open_layer import Allocator, OpenLayer
from .protocol import Leaf, Unwritten
from .transforms import pull
from .user_code import Place, is_users, users_modules

#: Of the lines that allocate, this many are tried alone, to find the one whose memory is read.
_PLACES_TRIED = 8


class Allocation(NamedTuple):
    """A call of the allocator ``name`` in the user's code."""

    name: str
    place: Place


@contextmanager
def filling(
    allocators: Sequence[Allocator], value_for: Callable[[Allocation], float]
) -> Iterator[list[Allocation]]:
    """Fill what the user's code allocates in this thread, for a block, and list those calls."""
    seen: list[Allocation] = []
    thread = threading.current_thread()

    def wrapped(allocator: Allocator, real: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(real)
        def allocate(*args: Any, **kwargs: Any) -> Any:
            array = real(*args, **kwargs)
            frame = inspect.currentframe()
            caller = frame and frame.f_back
            if caller and is_users(caller) and threading.current_thread() is thread:
                place = Place(caller.f_code.co_filename, caller.f_lineno)
                seen.append(Allocation(allocator.name, place))
                allocator.fill(array, value_for(seen[-1]))
            return array

        return allocate

    with ExitStack() as undo:
        modules = users_modules()
        for allocator in allocators:
            name, real = allocator.name, getattr(allocator.owner, allocator.name)
            importers = [module for module in modules if vars(module).get(name) is real]
            for owner in (allocator.owner, *importers):  # as after `from numpy import empty`
                if name in vars(owner):
                    undo.callback(setattr, owner, name, real)
                else:  # a class inherits it
                    undo.callback(delattr, owner, name)
                setattr(owner, name, wrapped(allocator, real))
        yield seen


def find_unwritten(layer: OpenLayer) -> Unwritten | None:
    """Return the first result, at the layer's point, that unwritten memory reaches."""

    def run(value_for: Callable[[Allocation], float]) -> tuple[_NaNs, list[Allocation]]:
        with filling(layer.allocators(), value_for) as seen:
            return _nans(layer), seen

    with tolerating_refusal():  # the check meets an exception again, and reports it
        with_nan, seen = run(lambda allocation: np.nan)
        if not seen or not any(is_nan.any() for is_nan in with_nan.values()):
            return None
        with_zeros, _ = run(lambda allocation: 0.0)
        for where, is_nan in with_nan.items():
            is_unwritten = is_nan & ~with_zeros[where]
            if not is_unwritten.any():
                continue
            candidates = list(dict.fromkeys(seen))
            for faulty in candidates[:_PLACES_TRIED]:
                alone, _ = run(lambda a: np.nan if a == faulty else 0.0)  # noqa: B023
                if (alone[where] & is_unwritten).any():
                    break
            else:
                faulty = candidates[-1]
            first = [int(i) for i in np.argwhere(is_unwritten)[0]]
            count = int(is_unwritten.sum())
            return Unwritten(where, count, is_nan.size, first, faulty.name, *faulty.place)
    return None


#: Which elements are NaN, for each float output by its index and then each gradient by its leaf.
_NaNs = dict[int | Leaf, Array]


def _nans(layer: OpenLayer) -> _NaNs:
    outputs, pull_back = layer.vjp(layer.point)
    gradients = pull(pull_back, [np.ones_like(output) for output in outputs])
    results = [*enumerate(outputs), *zip(layer.leaves, gradients, strict=True)]
    return {where: np.isnan(array) for where, array in results if isinstance(array, np.ndarray)}  # type: ignore[misc]
