"""Recording the calls that a program makes to ``custom_vjp`` and ``custom_jvp`` functions.

Under jit, grad or scan a call's arguments are tracers, and it is not known yet whether they will be
differentiated. So they are also passed to a *tap*: an identity with a ``custom_jvp``, whose result
is dropped. Its rule runs just when they are differentiated, and sees which of them are. A callback
then hands their values to the recorder when the program computes them.

A callback stays in a compiled program, and costs time at each step. Once some have fired in vain
often enough, JAX's cache key is changed, so that the program is compiled again without them.
"""

import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

import layerkit as lk
from layerkit.backends import Recorder

from . import _private
from ._arrays import Constant, holds_numbers, is_float
from ._callback import send
from ._rules import bound_arguments, is_users, rule_of

__tracebackhide__ = True  # a report shows the layer's own lines

_cache_key: Any = jax.make_user_context(None)  # type: ignore[no-untyped-call]
#: The cache key during ``jax.export``, which then traces anew and gets no taps.
_EXPORTING = "exporting"
#: After this many callbacks in vain, the program is compiled again.
_SPENT_CALLBACKS = 200
#: After this many taps in vain, calls of one kind get no more.
_SPENT_TAPS = 16


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Offer each call of a hand-written rule to ``recorder``, for a block."""
    recorder.reducers |= dict.fromkeys((jax.custom_vjp, jax.custom_jvp), _reduce)
    before = _cache_key.get_global()
    _cache_key.set_global(object())  # what is compiled already has no taps
    try:
        with (
            _private.intercepting(_Watcher(recorder).on_call),
            _private.around_export(lambda: _cache_key(_EXPORTING)),
        ):
            yield
    finally:
        with suppress(Exception):  # an error of the program's own shows where it reads the result
            jax.effects_barrier()  # type: ignore[no-untyped-call]
        _cache_key.set_global(before)


def _reduce(function: Any) -> Any:
    """Pickle a function with a rule by its attributes, since its ``__new__`` needs arguments."""
    return object.__new__, (type(function),), vars(function)


class _Watcher:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.spent_taps: Counter[Any] = Counter()
        self.spent_callbacks = itertools.count(1)
        #: The code of each rule that has been met.
        self._rules: set[Any] = set()

    def on_call(self, function: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = call(*args, **kwargs)  # first, since a test may pass input that it must refuse
        if is_users(function):
            self._rules.add(getattr(_private.backward_of(function), "__code__", None))
            seen = _Call(self, function, args, kwargs)
            if not seen.traced:
                seen.offer_now()
            elif self.spent_taps[seen.kind] < _SPENT_TAPS and self._can_tap(seen):
                seen.tap()
        return result

    def _can_tap(self, call: "_Call") -> bool:
        """Say whether the tracers stand for values that a callback could receive.

        They do not in an export or a Pallas kernel, if a length is symbolic, or if a rule makes
        the call and may pass tangents.
        """
        if _cache_key.value == _EXPORTING:
            return False
        lengths = [length for tracer in call.traced.values() for length in tracer.shape]
        if any(map(jax.export.is_symbolic_dim, lengths)):
            return False
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code in self._rules or _private.is_pallas(frame):
                return False
        return True


class _Call:
    """One call, with its arguments flattened."""

    def __init__(self, watcher: _Watcher, function: Any, args: Any, kwargs: Any) -> None:
        self._watcher, self._function = watcher, function
        leaves, self._structure = jax.tree.flatten((args, kwargs))
        #: The tracers, by position. A callback must not keep them.
        self.traced = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.core.Tracer)}
        self._leaves = [None if i in self.traced else x for i, x in enumerate(leaves)]
        self._positions = list(self.traced)
        flags = [x if isinstance(x, bool | str) else getattr(x, "ndim", None) for x in leaves]
        self.kind = getattr(function, "__name__", None), *self._positions, *flags
        self._place: Any = None

    def _offer(self, values: Sequence[Any], is_moved: Sequence[bool] | None) -> Any:
        recorder, leaves = self._watcher.recorder, self._with(values)
        if not any(map(is_float, leaves)):
            return recorder.pass_over(self._function, rule_of(self._function))
        return recorder.offer(
            self._function,
            rule_of(self._function),
            [str(self._moved(is_moved)), *leaves],
            is_differentiated=is_moved is not None,
            place=self._place,
        )

    def _moved(self, is_moved: Sequence[bool] | None) -> list[int]:
        return list(itertools.compress(self._positions, is_moved or ()))

    def _with(self, values: Sequence[Any]) -> list[Any]:
        # Outside jit, a traced number arrives as a Python float.
        arrays = [
            np.asarray(x, jnp.result_type(x)) if isinstance(x, float | complex) else x
            for x in values
        ]
        known = dict(zip(self._positions, arrays, strict=True))
        return [known.get(i, leaf) for i, leaf in enumerate(self._leaves)]

    def offer_now(self) -> None:
        """Offer a call that has no tracer."""
        if keep := self._offer([], None):
            keep(self._example([], None))

    def tap(self) -> None:
        """Pass the tracers through a tap."""
        self._place = self._watcher.recorder.place()
        tracers, self.traced = list(self.traced.values()), {}

        @jax.custom_jvp
        def tap(*values: Any) -> Any:
            self._send(values, None)
            return values

        def rule(values: Any, tangents: Any) -> Any:
            is_moved = [not isinstance(tangent, SymbolicZero) for tangent in tangents]
            self._send(values, is_moved if any(is_moved) else None)
            return values, tangents

        tap.defjvp(rule, symbolic_zeros=True)
        tap(*tracers)

    def _send(self, values: Sequence[Any], is_moved: Sequence[bool] | None) -> None:
        """Have the values offered when they are computed; under vmap, the first sample's."""

        def receive(*values: Any) -> None:
            if keep := self._offer(values, is_moved):
                keep(self._example(values, is_moved))
            elif not next(self._watcher.spent_callbacks) % _SPENT_CALLBACKS:
                _cache_key.set_global(object())

        if self._offer(values, is_moved) is None:
            self._watcher.spent_taps[self.kind] += is_moved is not None
        elif any(isinstance(value, jax.core.Tracer) for value in values):
            send(receive, values)
        else:
            receive(*values)

    def _example(self, values: Sequence[Any], is_moved: Sequence[bool] | None) -> lk.Example:
        """Return the call on copies of its arrays, since a later call may donate them."""
        moved, leaves = self._moved(is_moved), self._with(values)
        is_constant = [is_moved is not None and i not in moved for i in range(len(leaves))]
        copies, given = (
            bound_arguments(self._function, *jax.tree.unflatten(self._structure, found))
            for found in (list(map(_copy, leaves, is_constant)), leaves)
        )
        static = _private.static_positions(self._function)
        args = [given[i] if i in static else arg for i, arg in enumerate(copies)]
        return lk.Example(self._function, *args)


def _copy(value: Any, is_constant: bool) -> Any:
    if not holds_numbers(value):
        return value
    return Constant(np.array(value)) if is_constant and is_float(value) else np.array(value)
