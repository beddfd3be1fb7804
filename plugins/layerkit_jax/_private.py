"""Every use of a name that JAX or Equinox does not promise to keep, each behind a name of ours.

None has a fallback. Each has a test in ``test_private.py``, which fails if the name is dropped or
changes what it does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

import jax
from jax._src.export import _export
from jax._src.lax import lax
from jax.interpreters import partial_eval

__tracebackhide__ = True  # a report shows the layer's own lines


def backward_of(function: Any) -> Any:
    """Return the Python function that gives a ``custom_vjp``'s or ``custom_jvp``'s derivative."""
    if parts := wrapped_functions(function):
        return parts[-1]
    return function.bwd if isinstance(function, jax.custom_vjp) else function.jvp


def forwards_of(function: Any) -> list[Any]:
    """Return the Python functions that give the value of a ``custom_vjp`` or ``custom_jvp``."""
    if parts := wrapped_functions(function):
        return parts[:-1]
    return [function.fun, function.fwd] if isinstance(function, jax.custom_vjp) else [function.fun]


#: The module of Equinox's wrappers, and of its guard against a tangent where none may be.
EQUINOX_MODULE = "equinox._ad"


def wrapped_functions(function: Any) -> list[Any]:
    """List the user's functions from which a decorator has made this rule, the backward last.

    The decorators are ``jax.custom_gradient``, and Equinox's ``filter_custom_vjp`` and
    ``filter_custom_jvp``. For any other rule the list is empty.
    """
    module = getattr(function, "__module__", None)
    if module not in (jax.custom_gradient.__module__, EQUINOX_MODULE):
        return []
    match _closure(function.fun):
        case {"fun": both_ways}:
            return [both_ways, both_ways]
        case {"self": wrapper}:
            return [wrapper.fn, wrapper.fn_fwd, wrapper.fn_bwd]
        case {"fn": forward}:
            return [forward, _closure(function.jvp).get("fn_jvp")]
    return []


def _closure(function: Any) -> dict[str, Any]:
    cells = getattr(function, "__closure__", None)
    if not cells:
        return {}
    names = function.__code__.co_freevars
    return {name: cell.cell_contents for name, cell in zip(names, cells, strict=True)}


def static_positions(function: Any) -> Sequence[int]:
    """Return the ``nondiff_argnums`` of a ``custom_vjp`` or ``custom_jvp``."""
    return tuple(function.nondiff_argnums)


def raw_gradients(function: Any, args: Sequence[Any], upstream: Any) -> Any:
    """Call the two halves of a ``custom_vjp`` directly, and return whatever its backward does."""
    _, residuals = function.fwd(*args)
    return function.bwd(*(args[i] for i in function.nondiff_argnums), residuals, upstream)


@contextmanager
def intercepting(on_call: Callable[..., Any]) -> Iterator[None]:
    """Route every call of a ``custom_vjp`` or ``custom_jvp`` through ``on_call`` for a block.

    It takes the function, its real ``__call__``, the arguments and the keyword arguments.
    """
    kinds: list[Any] = [jax.custom_vjp, jax.custom_jvp]
    real = [kind.__call__ for kind in kinds]

    def routed(call: Any) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: on_call(self, call.__get__(self), args, kwargs)

    try:
        for kind, call in zip(kinds, real, strict=True):
            kind.__call__ = routed(call)
        yield
    finally:
        for kind, call in zip(kinds, real, strict=True):
            kind.__call__ = call


@contextmanager
def after_stop_gradient(replace: Callable[[Any], Any]) -> Iterator[None]:
    """Have ``stop_gradient`` return ``replace(array)`` for each of its arrays, for a block."""
    real = lax._stop_gradient

    def stop(array: Any) -> Any:
        lax._stop_gradient = real  # it may call itself
        try:
            return real(replace(real(array)))  # type: ignore[no-untyped-call]
        finally:
            lax._stop_gradient = stop

    lax._stop_gradient = stop
    try:
        yield
    finally:
        lax._stop_gradient = real


def differentiated_inputs(function: Callable[..., Any], args: Sequence[Any]) -> list[bool]:
    """Say for each argument whether the derivative of ``function`` reads its tangent at all."""
    _, derivative = jax.linearize(function, *args)
    program = jax.make_jaxpr(derivative)(*args).jaxpr
    _, is_read = partial_eval.dce_jaxpr(program, [True] * len(program.outvars))
    return list(is_read)


def has_vmap_rule(jaxpr: Any) -> bool:
    """Say whether a traced program calls a ``custom_vmap``, however deep inside."""
    return "custom_vmap_call" in str(jaxpr)


@contextmanager
def around_export(block: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """Have ``jax.export`` trace and lower inside ``block()``, even if it was imported by name."""
    real = _export._export_internal

    def exporter(*args: Any, **kwargs: Any) -> Any:
        export = real(*args, **kwargs)

        def in_block(*args: Any, **kwargs: Any) -> Any:
            with block():
                return export(*args, **kwargs)

        return in_block

    _export._export_internal = exporter
    try:
        yield
    finally:
        _export._export_internal = real


def is_pallas(frame: FrameType) -> bool:
    """Say whether a frame runs Pallas's own code, as one does while a kernel is traced."""
    return str(frame.f_globals.get("__name__")).startswith("jax._src.pallas")


def known_value(array: Any) -> Any:
    """Return an array, or the one that a tracer stands for. Under ``jit`` or ``vmap``, None."""
    if not isinstance(array, jax.core.Tracer):
        return array
    return array.to_concrete_value()  # type: ignore[no-untyped-call]
