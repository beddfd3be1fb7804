"""Holding the results of ``stop_gradient`` at the values that they have at one point.

Under jit, scan or vmap those results are tracers, and cannot be recorded. So the layer is mapped
over a batch of two: the point, and the values that it is asked about. Each ``stop_gradient`` then
gives both members of the batch the first one's value.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp

from layerkit.backends import Stops

from . import _private
from ._arrays import is_float
from ._rules import cache_key

__tracebackhide__ = True  # a report shows the layer's own lines

_AXIS = "layerkit_stops"
#: The modules that lie between a caller of ``stop_gradient`` and its work on one array.
_ON_THE_WAY = ("lax", "traceback_util", "tree", "tree_util")


Run = Callable[[Sequence[Any]], list[Any]]


def find_stops(run: Run, values: Sequence[Any], stops: Stops) -> None:
    """Add the lines that call ``stop_gradient`` to ``stops``; none if ``run`` cannot be traced."""

    def noted(stopped: Any) -> Any:
        stops.add_place()
        return stopped

    try:
        with _replacing_stopped(noted, cache=object()):
            jax.eval_shape(lambda traced: run(traced), values)
    except Exception:
        stops.places.clear()


def with_stops_held(run: Run, values: Sequence[Any], point: Sequence[Any]) -> list[Any]:
    """Return ``run(values)``, with every stopped value as it is at ``point``."""
    pairs = {
        i: jnp.stack([jnp.asarray(at_point, value.dtype), value])
        for i, (at_point, value) in enumerate(zip(point, values, strict=True))
        if is_float(value)
    }

    def of_floats(floats: dict[int, Any]) -> list[Any]:
        return run([floats.get(i, value) for i, value in enumerate(values)])

    with _replacing_stopped(lambda x: jax.lax.all_gather(x, _AXIS)[0], cache=_AXIS):
        return [both[1] for both in jax.vmap(of_floats, axis_name=_AXIS)(pairs)]


@contextmanager
def _replacing_stopped(replace: Callable[[Any], Any], cache: object) -> Iterator[None]:
    """Replace what the layer stops. JAX keeps what it traces meanwhile under the key ``cache``."""
    rules_running = 0

    def on_rule(function: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        nonlocal rules_running
        rules_running += 1  # what a rule's forward stops is for its own backward to answer for
        try:
            return call(*args, **kwargs)
        finally:
            rules_running -= 1

    def on_stop(stopped: Any) -> Any:
        if rules_running or not is_float(stopped) or _is_called_by_jax():
            return stopped
        return replace(stopped)

    with cache_key(cache), _private.intercepting(on_rule), _private.after_stop_gradient(on_stop):
        yield


def _is_called_by_jax() -> bool:
    """Say whether JAX or this package asks for the stop, as ``solve`` does beside its own rule."""
    frame = inspect.currentframe()
    modules = []
    while frame := frame and frame.f_back:
        modules.append(str(frame.f_globals.get("__name__")))
    for module in modules:
        if module in (__name__, _private.__name__):
            continue
        if not module.startswith(("jax.", f"{__package__}.")):
            return False
        if module.rpartition(".")[2] not in _ON_THE_WAY:
            return True
    return True
