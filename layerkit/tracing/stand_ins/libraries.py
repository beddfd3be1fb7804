"""Stand-ins for NumPy, SciPy and ``math``, which record each call as one operation.

Without a trace, only the calls that have a Tracer in them are recorded. The rules run so.
"""

import inspect
import itertools
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ...core.arrays import unbroadcast
from ...core.devices import array_module
from .. import iteration
from ..kinds import is_exception, is_numerical
from ..nodes import Operation
from ..operations import INDEXERS, call_of, indexing
from ..trace import Trace
from ..tracer import record, trace_of
from .proxies import ModuleStandIn, StandIn, real_of

UNBROADCAST = Operation("unbroadcast", unbroadcast, "lk.unbroadcast")
#: Printed source can count on these names, whatever the layer's module has imported.
_USUAL_NAMES = {"numpy": "np", "math": "math"}


def library_stand_in(trace: Trace | None, value: Any, spelling: str | None = None) -> Any:
    """Return the stand-in for a library's module or function. Leave any other value as it is."""
    if isinstance(value, ModuleType) and (is_numerical(value) or value is itertools):
        spelling = _USUAL_NAMES.get(value.__name__, spelling)
        return ModuleStandIn(value, spelling, partial(library_stand_in, trace))
    if any(value is indexer for indexer in INDEXERS):
        return _Indexer(value, trace)
    if not callable(value):
        return value
    if loops := iteration.stand_in_for(value):
        return loops
    if value is unbroadcast:
        return lambda gradient, shape: record(UNBROADCAST, (gradient, shape), {}, trace)
    if value is array_module:
        return lambda array: library_stand_in(trace, np)
    if is_numerical(value) and not (value in (np.errstate, np.ndarray) or is_exception(value)):
        return _primitive(trace, value, spelling)
    return value


class _Indexer:
    """An object such as ``np.r_``."""

    def __init__(self, real: Any, trace: Trace | None) -> None:
        self._real, self._trace = real, trace

    def __getitem__(self, index: Any) -> Any:
        return record(indexing(self._real), (self._real, index), {}, self._trace)


def _primitive(trace: Trace | None, function: Any, spelling: str | None) -> StandIn:
    operation = call_of(function, spelling)

    def call(*args: Any, **kwargs: Any) -> Any:
        if operation.is_update and trace is None and trace_of((args, kwargs)) is None:
            return function(*args, **kwargs)
        if function is np.vectorize:
            made = np.vectorize(*real_of(args), **real_of(kwargs))
            return _primitive(trace, made, _vectorized_spelling(made))
        args = tuple(list(arg) if inspect.isgenerator(arg) else arg for arg in args)
        return record(operation, real_of(args), real_of(kwargs), trace)

    def member(name: str, value: Any) -> Any:
        if isinstance(function, np.ufunc) and callable(value):  # as np.add.at is
            return _primitive(trace, value, f"np.{function.__name__}.{name}")
        return library_stand_in(trace, value) if isinstance(value, FunctionType) else value

    return StandIn(function, call, member)


def _vectorized_spelling(function: np.vectorize) -> str:
    inner = function.pyfunc
    prefix = "math." if inner.__module__ == "math" else ""
    return f"np.vectorize({prefix}{inner.__name__}, otypes=[float])"
