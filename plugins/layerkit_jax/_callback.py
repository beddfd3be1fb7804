"""A callback that shows a traced program's values to Python, under any transform.

Under ``vmap``, ``jax.debug.callback`` is called for every sample, where the first is enough. So it
is wrapped in a primitive without outputs, which has a rule of ours for each transform.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

__tracebackhide__ = True  # a report shows the layer's own lines

Receive = Callable[..., None]

_primitive: Any = Primitive("layerkit_callback")
_primitive.multiple_results = True


def send(receive: Receive, values: Sequence[Any]) -> None:
    """Have ``receive(*values)`` called when the values are computed."""
    _primitive.bind(*values, receive=receive)


def _eagerly(*values: Any, receive: Receive) -> list[Any]:
    receive(*values)
    return []


def _compiled(*values: Any, receive: Receive) -> list[Any]:
    jax.debug.callback(receive, *values)
    return []


def _abstract(*types: Any, receive: Receive) -> Any:
    """Return no outputs, and a callback's effect. Without one it would be removed as dead code."""
    return [], jax.make_jaxpr(lambda: _compiled(receive=receive))().effects


def _jvp(values: Sequence[Any], tangents: Sequence[Any], *, receive: Receive) -> Any:
    send(receive, values)
    return [], []


def _transpose(cotangents: Sequence[Any], *values: Any, receive: Receive) -> list[None]:
    """Send nothing, since a transposed program never computes the values."""
    return [None] * len(values)


def _batch(values: Sequence[Any], axes: Sequence[int | None], *, receive: Receive) -> Any:
    """Send the first sample, unless the batch is empty."""
    pairs = list(zip(values, axes, strict=True))
    if all(axis is None or x.shape[axis] for x, axis in pairs):
        send(receive, [x if axis is None else x.take(0, axis) for x, axis in pairs])
    return [], []


_primitive.def_impl(_eagerly)
_primitive.def_effectful_abstract_eval(_abstract)
mlir.register_lowering(_primitive, mlir.lower_fun(_compiled))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
