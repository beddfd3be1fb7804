"""Two questions that the harness asks of arrays."""

import numpy as np

from ..core.arrays import Array
from ..core.devices import to_device


def same_bytes(first: Array, second: Array) -> bool:
    """Compare two arrays exactly, NaN included."""
    return to_device(first, "cpu").tobytes() == to_device(second, "cpu").tobytes()


def largest(array: Array) -> float:
    """Return the largest finite magnitude in ``array``."""
    return float(np.max(abs(array), initial=0, where=np.isfinite(array)))
