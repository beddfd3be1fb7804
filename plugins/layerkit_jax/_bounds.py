"""Refusing derived inputs whose indices are out of range.

NumPy and PyTorch raise for those, and the harness passes over them. JAX clamps them in forward and
drops them in backward, which would make a right layer look wrong.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental import checkify

import layerkit as lk


class Bounds:
    """Judges each new set of shapes and integers against the first, which the user chose."""

    def __init__(self) -> None:
        self._problems: dict[tuple[Any, ...], str | None] = {}

    def check(
        self, run: Callable[[Any], Any], values: Sequence[jax.Array], arrays: Sequence[lk.Array]
    ) -> None:
        """Raise an InputError if an index is out of range, and none was in the first inputs.

        Args:
            run: Calls the layer with a list of JAX arrays.
            values: That list.
            arrays: The same arrays as NumPy's.
        """
        if not any(array.dtype.kind in "iu" for array in arrays):
            return
        key = tuple((a.shape, a.tobytes() if a.dtype.kind in "iu" else None) for a in arrays)
        if key not in self._problems:
            self._problems[key] = _index_error(run, values)
        at_first = next(iter(self._problems.values()))
        if self._problems[key] and not at_first:
            raise lk.InputError(self._problems[key])


def _index_error(run: Callable[[Any], Any], values: Sequence[jax.Array]) -> str | None:
    try:
        error, _ = checkify.checkify(run, checkify.index_checks)(values)
    except Exception:  # not all code can be traced; a fault of its own shows in forward
        return None
    return error.get()
