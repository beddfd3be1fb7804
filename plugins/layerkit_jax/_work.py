"""The work of a JAX layer, read from its jaxpr: estimated seconds, the same in every run."""

import math
from collections.abc import Iterator
from typing import Any

from jax.extend.core import Jaxpr

#: The seconds for tracing and compiling a small layer's forward and backward at a new shape.
COMPILATION = 0.15
#: The seconds for a line of Python, in a layer that cannot be traced.
EAGER_LINE = 20e-6
#: The seconds for an operation under jit, for one that runs eagerly, and for each element written.
_OPERATION, _EAGER_OPERATION, _ELEMENT = 0.2e-6, 100e-6, 3e-9
#: A jaxpr does not say how often a ``while_loop`` runs.
_ITERATIONS = 16
#: Outside jit these are compiled at each call, since their bodies are new functions each time.
_CONTROL_FLOW = ("scan", "while", "cond")


def compiled_work(jaxpr: Jaxpr) -> float:
    """Return the work of a call under jit."""
    work = 0.0
    for equation in jaxpr.eqns:
        is_while = equation.primitive.name == "while"
        repeats = _ITERATIONS if is_while else equation.params.get("length", 1)
        elements = sum(math.prod(getattr(y.aval, "shape", ())) for y in equation.outvars)
        inside = sum(map(compiled_work, _bodies(equation)))
        work += _OPERATION + (repeats * inside or elements * _ELEMENT)
    return work


def eager_overhead(jaxpr: Jaxpr) -> float:
    """Return the further work of a call outside jit."""
    work = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name in _CONTROL_FLOW:
            work += COMPILATION
        elif equation.primitive.name == "jit":
            work += _EAGER_OPERATION
        else:
            work += _EAGER_OPERATION + sum(map(eager_overhead, _bodies(equation)))
    return work


def _bodies(equation: Any) -> Iterator[Jaxpr]:
    """Yield the jaxprs inside an equation, such as a loop's body or the branches of a ``cond``."""
    for value in equation.params.values():
        for item in value if isinstance(value, tuple) else [value]:
            body = getattr(item, "jaxpr", item)
            if isinstance(body, Jaxpr):
                yield body
