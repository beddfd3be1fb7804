"""The functions of ``libdevice``, which return None in the interpreter, computed by NumPy."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

import layerkit as lk

from . import _private

__tracebackhide__ = True  # a report shows the kernel's own lines

_MODULES = [f"triton.language.extra.{part}libdevice" for part in ("", "cuda.", "hip.")]
_erfc = np.vectorize(math.erfc, otypes=[float])

#: These have the same name and meaning in NumPy.
_NAMESAKES = """
    abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod
    hypot isinf isnan log log10 log1p log2 pow rint signbit sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NAMESAKES.split()},
    "div_rn": np.divide,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": _erfc,
    "fast_cosf": np.cos,
    "fast_dividef": np.divide,
    "fast_expf": np.exp,
    "fast_log2f": np.log2,
    "fast_logf": np.log,
    "fast_powf": np.pow,
    "fast_sinf": np.sin,
    "fast_tanhf": np.tanh,
    "fma": lambda x, y, z: x.astype(float) * y + z,
    "nearbyint": np.rint,
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x, dtype=float)),  # halves go away from zero
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt_rn": np.sqrt,
}


def replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """Yield each module and name that has a function of ``libdevice``, with its replacement."""
    for name in _MODULES:  # now, since a kernel's module may import them later
        importlib.import_module(name)
    for module in list(sys.modules.values()):
        scope = getattr(module, "__dict__", {})
        # A kernel's module has the language, and may have done `from ...libdevice import tanh`.
        if scope.get("__name__") in _MODULES or "tl" in scope or "triton" in scope:
            for name, value in list(scope.items()):
                if isinstance(value, FunctionType) and value.__module__ in _MODULES:
                    yield module, name, _replacement(value.__name__)


def _replacement(name: str) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        if name not in _FUNCTIONS:
            raise lk.errors.CannotCheckError(
                f"Triton's interpreter lacks libdevice.{name}. Check this kernel on a GPU."
            )
        return _private.elementwise(_FUNCTIONS[name], *args)

    return function
