"""Checking the ``axis`` of a function against its input."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

import layerkit as lk

#: One axis, several, or None for all.
Axes: TypeAlias = int | Sequence[int] | None


def position(axis: int, ndim: int) -> int:
    """Return ``axis`` counted from the front."""
    if not isinstance(axis, int | np.integer) or not -ndim <= axis < ndim:
        raise lk.InputError(f"There is no axis {axis!r} among {ndim} axes.")
    return axis % ndim


def positions(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Return each of ``axes`` counted from the front."""
    if axes is None:
        return tuple(range(ndim))
    listed = axes if isinstance(axes, Sequence) else [axes]
    found = tuple(position(axis, ndim) for axis in listed)
    if len(set(found)) < len(found):
        raise lk.InputError(f"An axis is named twice in {axes!r}, among {ndim} axes.")
    return found
