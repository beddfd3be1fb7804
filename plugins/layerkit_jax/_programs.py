"""A layer's forward and backward as functions of a flat list of JAX arrays, and under jit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import layerkit as lk

from ._arrays import as_cotangent
from ._stops import Run, with_stops_held

__tracebackhide__ = True  # a report shows the layer's own lines

#: Each program runs a few times on small arrays, so optimising it would cost more than it saves.
_QUICK_COMPILATION = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}


def differentiate(run: Run, values: Sequence[Any], needs_grad: Sequence[bool]) -> tuple[Any, Any]:
    """Return the outputs of ``run``, and a pull-back to the needed gradients, by position."""

    def of_needed(needed: dict[int, Any]) -> list[Any]:
        return run([needed.get(i, value) for i, value in enumerate(values)])

    outputs, backward = jax.vjp(of_needed, {i: v for i, v in enumerate(values) if needs_grad[i]})
    return outputs, backward


def cotangents(outputs: Sequence[Any], upstream: Sequence[lk.Array | None]) -> list[Any]:
    """Return upstream gradients as JAX's arrays, with zeros for an output that is not used."""
    pairs = zip(outputs, upstream, strict=True)
    return [
        jax.device_put(np.zeros(y.shape, y.dtype)) if u is None else as_cotangent(u, y)
        for y, u in pairs
    ]


class Programs(NamedTuple):
    """A layer under jit. ``point`` is where its stopped values are held; None holds none."""

    #: ``result(values)`` returns all that the layer does.
    result: Any
    #: ``forward(values, point)`` returns the outputs.
    forward: Any
    #: ``both(values, point, cotangents)`` returns the outputs, and the gradients by position.
    both: Any


def jitted(result: Callable[..., Any], run: Run, needs_grad: Sequence[bool]) -> Programs:
    """Return the programs of a layer. Each is compiled at its first call with each shape."""

    def forward(values: Sequence[Any], point: Sequence[Any] | None) -> list[Any]:
        return run(values) if point is None else with_stops_held(run, values, point)

    def both(values: Sequence[Any], point: Sequence[Any] | None, seeds: Sequence[Any]) -> Any:
        outputs, backward = differentiate(partial(forward, point=point), values, needs_grad)
        return outputs, backward(seeds)[0]

    jit = partial(jax.jit, compiler_options=_QUICK_COMPILATION)
    return Programs(jit(result), jit(forward), jit(both))
