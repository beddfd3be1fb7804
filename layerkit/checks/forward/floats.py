"""The float formats by name. NumPy lacks bfloat16, whose values travel as float32."""

from collections.abc import Iterable

import numpy as np

from ...core.arrays import Array

HALVES = ("bfloat16", "float16")
#: The distance from 1 to the next float.
SPACINGS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}


def shortest(dtypes: Iterable[str]) -> str:
    """Return the float with the fewest digits among these dtypes; float64 if there is none."""
    return max({*dtypes, "float64"} & SPACINGS.keys(), key=SPACINGS.__getitem__)


def extremes(dtype: str) -> tuple[float, float]:
    """Return the smallest positive value of a float, and its largest."""
    info = np.finfo("float32" if dtype == "bfloat16" else dtype)
    return float(info.smallest_subnormal), float(info.max)


def rounded(array: Array, dtype: str) -> Array:
    """Round a float array to the values that ``dtype`` has, and return them in float64."""
    if array.dtype.kind != "f":
        return array
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return array.astype(dtype).astype(np.float64)
        fraction, exponent = np.frexp(array.astype(np.float64))
        steps = 2 / SPACINGS[dtype]
        return np.asarray(np.ldexp(np.rint(fraction * steps) / steps, exponent))


def rms(values: Array) -> float:
    """Return the root mean square of the finite values; 0 if there are none."""
    finite = values[np.isfinite(values)].astype(np.float64)
    scale = float(np.abs(finite).max(initial=0))
    return scale * float(np.sqrt(np.mean((finite / scale) ** 2))) if scale else 0.0
