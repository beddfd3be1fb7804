"""Calling the user's own functions and methods.

A helper is traced step by step. But if its result has no gradient, a symbolic trace takes it as one
operation. That prints as the call itself, and leaves the helper free to loop and to branch.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..kinds import is_data
from ..nodes import Node, Operation, found_in
from ..trace import Trace
from ..tracer import node_of, record, value_of
from .proxies import real_of


def call_helper(
    trace: Trace, operation: Operation | None, args: Any, kwargs: Any, traced: Callable[[], Any]
) -> Any:
    """Return ``traced()``, or else the same result as one ``operation``, if there is one."""
    nodes = list(found_in(node_of((args, kwargs)), Node))
    may_draw = any(isinstance(node.value, np.random.Generator) for node in nodes)
    may_get_a_gradient = trace.open_loops and any(map(trace.may_be_active, nodes))
    if not trace.is_symbolic or operation is None or may_draw or may_get_a_gradient:
        return traced()
    if not any(node.is_active for node in nodes):
        whole = _as_one_operation(trace, operation, args, kwargs)
        return traced() if whole is None else whole

    conditions, pinned, loops = len(trace.conditions), len(trace.pinned), len(trace.loops)
    result = traced()
    if result is None or any(node.is_active for node in found_in(node_of(result), Node)):
        return result
    if (whole := _as_one_operation(trace, operation, args, kwargs)) is None:
        return result
    del trace.conditions[conditions:], trace.pinned[pinned:], trace.loops[loops:]
    return whole


def _as_one_operation(trace: Trace, operation: Operation, args: Any, kwargs: Any) -> Any:
    with suppress(Exception):  # it writes into an argument, or needs more of self
        result = record(operation, real_of(args), real_of(kwargs), trace)
        return result if is_data(value_of(result)) else None
    return None


def whole_method(name: str) -> Operation:
    """Return the operation ``owner.name(...)``. It raises if it stores or draws anything."""
    return Operation("helper", partial(_purely, name), name, "method")


def _purely(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    other = copy.copy(owner)
    object.__setattr__(other, "rng", None)
    before = dict(vars(other))
    result = getattr(other, name)(*args, **kwargs)
    if any(value is not before.get(key, before) for key, value in vars(other).items()):
        raise RuntimeError(f"{name} changes its object.")
    return result
