"""The Operation for each of Python's operators and NumPy's functions."""

import copy
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .nodes import Operation

#: Under the name of each special method: that of NumPy's function, and the sign.
_BINARY = {
    "add": ("add", "+"),
    "sub": ("subtract", "-"),
    "mul": ("multiply", "*"),
    "truediv": ("divide", "/"),
    "floordiv": ("floor_divide", "//"),
    "mod": ("remainder", "%"),
    "pow": ("power", "**"),
    "matmul": ("matmul", "@"),
    "and": ("bitwise_and", "&"),
    "or": ("bitwise_or", "|"),
    "xor": ("bitwise_xor", "^"),
    "lshift": ("left_shift", "<<"),
    "rshift": ("right_shift", ">>"),
}
_OTHERS = {
    "lt": ("less", "<"),
    "le": ("less_equal", "<="),
    "gt": ("greater", ">"),
    "ge": ("greater_equal", ">="),
    "eq": ("equal", "=="),
    "ne": ("not_equal", "!="),
    "neg": ("negative", "-"),
    "pos": ("positive", "+"),
    "invert": ("invert", "~"),
}


def _operators(table: dict[str, tuple[str, str]]) -> dict[str, Operation]:
    return {
        method: Operation(name, getattr(operator, f"__{method}__"), sign, "operator")
        for method, (name, sign) in table.items()
    }


#: The operators that also have a reflected and an in-place form; and the rest.
BINARY = _operators(_BINARY)
PLAIN = _operators(_OTHERS) | {"abs": Operation("absolute", abs, "abs")}

GETITEM = Operation("getitem", operator.getitem, "", "index")
#: One of the arrays that a function such as ``np.split`` returns.
PART = Operation("part", operator.getitem, "", "index")
IS = Operation("is", operator.is_, "is", "operator")
CLASS_NAME = Operation("class_name", lambda a: type(a).__name__, "type({0}).__name__", "template")
#: A list whose length is a setting is traced as one array, with a row for each item.
PIECES = Operation(
    "pieces",
    lambda *args: np.stack(np.split(*args)),
    "np.stack(np.split({0}, {1}, {2}))",
    "template",
)
COPIES = Operation("copies", lambda a, n: np.stack([a] * n), "np.stack([{0}] * {1})", "template")
#: NumPy's objects that make an array when they are indexed, as in ``np.r_[a, b]``.
INDEXERS = {getattr(np, name): name for name in ("r_", "c_", "mgrid", "ogrid")}

#: These write into their first argument, and return nothing.
_WRITING = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
#: These leave memory as they find it. A trace must be repeatable, so it takes zeros.
_ZEROED: dict[str, Any] = {"empty": np.zeros, "empty_like": np.zeros_like}


def _on_a_copy(write: Callable[..., Any]) -> Callable[..., Any]:
    def updated(target: Any, *args: Any, **kwargs: Any) -> Any:
        target = copy.copy(target)
        write(target, *args, **kwargs)
        return target

    return updated


def _add_into(target: Any, index: Any, value: Any) -> None:
    target[index] += value


def _subtract_from(target: Any, index: Any, value: Any) -> None:
    target[index] -= value


SETITEM = Operation("setitem", _on_a_copy(operator.setitem), "=", "index", is_update=True)
ADD_INTO = Operation("add_into", _on_a_copy(_add_into), "+=", "index", is_update=True)
SUBTRACT_FROM = Operation(
    "subtract_from", _on_a_copy(_subtract_from), "-=", "index", is_update=True
)


def indexing(indexer: Any) -> Operation:
    """Return the operation ``indexer[index]``, for one of the ``INDEXERS``."""
    return Operation(INDEXERS[indexer], operator.getitem, "", "index")


def name_of(function: Any) -> str:
    """Return a function's key in the table: "exp", "linalg.inv", "add.at", "scipy.linalg.expm"."""
    if isinstance(function, np.vectorize):
        function = function.pyfunc
    name: str = getattr(function, "__name__", type(function).__name__)
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{ufunc.__name__}.{name}"
    package, *modules = str(getattr(function, "__module__", "")).split(".")
    if package == "numpy" and modules[:1] in (["linalg"], ["fft"], ["random"], ["polynomial"]):
        return f"{modules[0]}.{name}"
    if isinstance(function, np.ufunc) or package in ("numpy", "math", "builtins"):
        return name
    return ".".join([package, *modules[:1], name])


def call_of(function: Any, spelling: str | None = None) -> Operation:
    """Return the operation that calls one of NumPy's, SciPy's or Python's functions."""
    name = name_of(function)
    is_scipys = isinstance(function, np.ufunc) and not hasattr(np, name)  # they name no module
    if spelling is None:
        prefix = "scipy.special." if is_scipys else "np."
        spelling = name if name.startswith("scipy.") else prefix + name
    if name in _WRITING or name.endswith(".at"):
        return Operation(name, _on_a_copy(function), spelling, is_update=True)
    return Operation(name, _ZEROED.get(name, function), spelling)


@cache
def method(name: str) -> Operation:
    """Return the operation ``owner.name(...)``. An array's methods share the functions' rules."""

    def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    return Operation(name, call, name, "method")


@cache
def attribute(name: str) -> Operation:
    """Return the operation ``owner.name``."""
    return Operation(name, operator.attrgetter(name), name, "attribute")


#: By name, the functions that are traced as other operations. ``rules.composites`` has them.
DEFINITIONS: dict[str, Callable[..., Any]] = {}

#: The results of these have no slope, whatever their arguments are.
FLAT = frozenset(
    {
        *("empty_like", "ones_like", "zeros_like", "spacing", "heaviside", "floor_divide"),
        "helper",  # it is recorded as one operation only if that is so
        *("around", "ceil", "fix", "floor", "rint", "round", "sign", "trunc"),
    }
)
