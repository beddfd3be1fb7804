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

    def __init__(self, run: Callable[[Any], Any]) -> None:
        self._run = checkify.checkify(run, checkify.index_checks)
        self._problems: dict[tuple[Any, ...], str | None] = {}

    def check(self, arrays: Sequence[lk.Array], dtypes: Sequence[Any]) -> None:
        """Raise an InputError if an index is out of range, and none was in the first inputs."""
        if not any(array.dtype.kind in "iu" for array in arrays):
            return
        key = tuple((a.shape, a.dtype.kind in "iu" and a.tobytes()) for a in arrays)
        if key not in self._problems:
            self._problems[key] = self._problem(arrays, dtypes)
        if self._problems[key] and not next(iter(self._problems.values())):
            raise lk.InputError(self._problems[key])

    def _problem(self, arrays: Sequence[lk.Array], dtypes: Sequence[Any]) -> str | None:
        pairs = zip(arrays, dtypes, strict=True)
        try:
            error, _ = self._run([jax.device_put(array.astype(dtype)) for array, dtype in pairs])
        except Exception:  # not all code can be traced; a fault of its own shows in forward
            return None
        return error.get()
