"""Watching the calls of ``custom_vjp`` and ``custom_jvp`` functions inside a layer.

JAX keeps what it has traced, so a jitted part of the layer would not run its Python code again,
and what is traced here must not be kept for the user's own calls. Each way of watching therefore
runs under its own value of a context that is part of JAX's cache keys.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from layerkit.backends import Rule

from . import _private
from ._arrays import Constant, is_float

__tracebackhide__ = True  # a report shows the layer's own lines

cache_key: Any = jax.make_user_context(None)  # type: ignore[no-untyped-call]


def has_rule(layer: Any) -> bool:
    """Say whether ``layer`` has a hand-written derivative."""
    return isinstance(layer, jax.custom_vjp | jax.custom_jvp)


def rule_of(function: Any) -> Rule:
    """Describe the derivative of a ``custom_vjp`` or ``custom_jvp``."""
    named = next(iter(_private.wrapped_functions(function)), function)
    name = getattr(named, "__name__", type(named).__name__)
    return Rule(name, _private.backward_of(function), forwards=_private.forwards_of(function))


def is_users(function: Any) -> bool:
    """Say whether a function with a rule is neither the framework's own nor this package's.

    Either half may be the user's, as the backward is in ``custom_vjp(jnp.round)``.
    """
    own = "jax.", _private.EQUINOX_MODULE, f"{__package__}."
    halves = _private.forwards_of(function)[0], _private.backward_of(function)
    return any(half is not None and not _module(half).startswith(own) for half in halves)


def _module(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__module__", ""))


def functions_called(run: Callable[[], Any]) -> list[Any]:
    """List the user's functions with a rule that ``run`` calls, also in its jitted parts."""
    found = []

    def note(function: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if is_users(function) and function not in found:
            found.append(function)
        return call(*args, **kwargs)

    with _private.intercepting(note):
        run()
        with cache_key(object()), suppress(Exception):  # not all code can be traced
            jax.eval_shape(run)
    return found


def differentiated_weights(run: Callable[..., Any], weights: Sequence[Any]) -> list[bool]:
    """Say for each argument of ``run`` whether a gradient is meant to reach it.

    None is meant to reach a weight that is unused; or is used only under ``stop_gradient``, which
    is how Equinox marks a buffer; or that JAX cannot differentiate, as in ``float(weight)``. The
    user's rules are kept out of this, since they may be wrong: each counts as reading all its
    arguments.
    """

    def reading_all(function: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not is_users(function):
            return call(*args, **kwargs)
        total = sum(jnp.sum(leaf) for leaf in jax.tree.leaves((args, kwargs)) if is_float(leaf))
        args, kwargs = jax.tree.map(_stopped, (args, kwargs))
        result = call(*args, **kwargs)
        return jax.tree.map(lambda y: y + jnp.asarray(total, y.dtype) if is_float(y) else y, result)

    def are_read(positions: Sequence[int]) -> list[bool]:
        def of_chosen(*chosen: Any) -> Any:
            others = dict(zip(positions, chosen, strict=True))
            return run(*(others.get(i, weight) for i, weight in enumerate(weights)))

        chosen = [jnp.asarray(weights[i]) for i in positions]
        outputs, backward = jax.vjp(of_chosen, *chosen)
        jax.eval_shape(backward, outputs)  # it raises for a while_loop
        return _private.differentiated_inputs(of_chosen, chosen)

    def is_read(position: int) -> bool:
        try:
            return are_read([position])[0]
        except (TypeError, ValueError):
            return False

    with cache_key("reading all"), _private.intercepting(reading_all):
        try:
            return are_read(range(len(weights)))
        except (TypeError, ValueError):  # JAX refuses one of them, so each is tried alone
            return [is_read(position) for position in range(len(weights))]


def _stopped(value: Any) -> Any:
    return jax.lax.stop_gradient(value) if isinstance(value, jax.core.Tracer) else value


@contextmanager
def surrogates() -> Iterator[None]:
    """Have each function that has a ``surrogate_forward`` answer with that, for a block."""
    running: list[Any] = []

    def answer(function: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        # A rule may call its own function, and needs the true value there.
        if not hasattr(function, "surrogate_forward") or function in running:
            return call(*args, **kwargs)
        running.append(function)
        try:
            result = call(*args, **kwargs)
        finally:
            running.pop()
        return with_values(result, function.surrogate_forward(*args, **kwargs))

    with cache_key("surrogates"), _private.intercepting(answer):
        yield


def with_values(result: Any, values: Any) -> Any:
    """Return a pytree that has the floats of ``values``, and the gradient of ``result``."""

    def replace(output: Any, value: Any) -> Any:
        if not is_float(output):
            return output
        return jax.lax.stop_gradient(value) + (output - jax.lax.stop_gradient(output))

    outputs, structure = jax.tree.flatten(result)
    pairs = zip(outputs, jax.tree.leaves(values), strict=True)
    return jax.tree.unflatten(structure, [replace(*pair) for pair in pairs])


class RecordedCall(NamedTuple):
    """One call of a function with a rule. Its constant float arguments are marked as such."""

    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]


#: The calls of the recording that is under way. A traced callback may outlast its recording.
_recorded: list[RecordedCall] = []


def record_calls(differentiate: Callable[[], Any]) -> list[RecordedCall]:
    """List the calls of the user's rules that ``differentiate`` sends a tangent through."""
    _recorded.clear()
    # Without jit, only the arguments that are differentiated or mapped are tracers.
    with cache_key("recording"), jax.disable_jit(), _private.intercepting(_record):
        differentiate()
        jax.effects_barrier()  # type: ignore[no-untyped-call]
    calls = list(_recorded)
    _recorded.clear()
    return calls


def _record(function: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, structure = jax.tree.flatten((args, kwargs))
    traced = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]

    def keep(*values: Any) -> None:
        known = dict(zip(traced, values, strict=True))
        concrete = [known[i] if i in known else _constant(leaf) for i, leaf in enumerate(leaves)]
        _recorded.append(RecordedCall(function, *jax.tree.unflatten(structure, concrete)))

    if is_users(function) and any(is_float(leaves[i]) for i in traced):
        jax.debug.callback(keep, *(leaves[i] for i in traced))  # it sees through grad and vmap
    return call(*args, **kwargs)


def _constant(leaf: Any) -> Any:
    return Constant(np.asarray(leaf)) if is_float(leaf) else leaf


def bound_arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Return all arguments by position, the defaults too, as JAX hands them to a rule."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args
