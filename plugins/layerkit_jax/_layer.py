"""A JAX function or module as a pure function of arrays.

At the example's shapes a layer runs eagerly, where XLA cannot simplify a NaN away. But JAX then
compiles each operation anew for each shape, and a ``scan`` for each call. So the whole layer is
jitted at other shapes, and at all if it is slow. Code that cannot be traced stays eager.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import compress
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk
from layerkit.backends import (
    BackwardError,
    Call,
    FlatExample,
    Leaf,
    Misshapen,
    OpenLayer,
    Output,
    PullBack,
    Rule,
    Stops,
    outputs_in,
    replaying,
)

from . import _private, _rules
from ._arrays import (
    as_array,
    as_gradient,
    as_jax,
    dtype_name,
    holds_numbers,
    is_float,
    with_other_keys,
)
from ._programs import Programs, cotangents, differentiate, jitted
from ._raw_gradients import raw_gradients
from ._stops import find_stops
from ._traits import Traits, find_traits
from ._weights import JaxSnapshot, weights_of, with_weights
from ._work import COMPILATION, EAGER_LINE, compiled_work

__tracebackhide__ = True  # a report shows the layer's own lines


class JaxLayer(OpenLayer):
    """Each call is ``jax.vjp`` of the layer, as a function of its arguments and its weights.

    Args:
        example: The layer and its arguments.
        seed: JAX has no global random state. This seeds NumPy's, and the keys of a second use.
        traits: What an earlier opening of the same layer found; None for the first.
        open_call: Opens a single call.
        cleanup: Leaves the layer as it was found, when it closes.
    """

    def __init__(
        self,
        example: FlatExample,
        seed: int,
        traits: Traits | None,
        open_call: Callable[[lk.Example, int], AbstractContextManager[OpenLayer]],
        cleanup: ExitStack,
    ) -> None:
        super().__init__(example, seed)
        self._weights = weights_of(example.layer)
        self._open_call = open_call
        snapshot = partial(JaxSnapshot, example.roots)
        first_call = self._first_call if traits is None or traits.has_state else lambda: None
        self._replay = cleanup.enter_context(replaying(snapshot, first_call, seed))
        self.traits = traits or self._find_traits()
        for weight, is_trainable in zip(self._weights, self.traits.trainable, strict=True):
            kind = "parameter" if is_trainable else "buffer"
            name, value, _ = weight
            leaf = Leaf(name, name, dtype_name(value), is_trainable, kind, jnp.iscomplexobj(value))  # type: ignore[arg-type]
            self.hold(leaf, as_array(value))
        self._programs = self.traits.jitted if len(self.leaves) == len(self.traits.shapes) else {}

    def _first_call(self) -> None:
        with _precision(self.point):
            inputs = map(as_jax, self.point, self.leaves)
            self._outputs([*inputs, *(weight.value for weight in self._weights)])

    def _find_traits(self) -> Traits:
        with _precision(self.point):
            inputs = list(map(as_jax, self.point, self.leaves))
            has_state = bool(self._replay.dirty)
            return find_traits(self._outputs, inputs, self._weights, has_state=has_state)

    def _result(self, values: Sequence[Any]) -> Any:
        count = len(self.example.leaves)
        args, kwargs = self.example.fill(values[:count])
        if not self.replays:
            args, kwargs = with_other_keys((args, kwargs), self.seed + 1)
        # Rebuilt together, a stand-in that refers to the layer gets the same weights.
        layer, stand_in = with_weights((self.example.layer, self.stand_in), values[count:])
        if stand_in is not None:
            return stand_in(*args, **kwargs)
        result = layer(*args, **kwargs)
        if self.uses_surrogates and hasattr(layer, "surrogate_forward"):  # it needs no rule
            return _rules.with_values(result, layer.surrogate_forward(*args, **kwargs))
        return result

    def _outputs(self, values: Sequence[Any]) -> list[Any]:
        return [jnp.asarray(y) for y in _floats_in(self._result(values))]

    @contextmanager
    def _running(self, arrays: Sequence[lk.Array]) -> Iterator[None]:
        has_surrogate = any(hasattr(f, "surrogate_forward") for f in self.traits.functions)
        uses_surrogates = self.uses_surrogates and has_surrogate
        with _precision(arrays), _rules.surrogates() if uses_surrogates else nullcontext():
            yield

    def _values(self, arrays: Sequence[lk.Array]) -> list[jax.Array]:
        """Prepare a call at ``arrays``, and return them as JAX's."""
        values = list(map(as_jax, arrays, self.leaves))
        self.traits.bounds.check(self._outputs, values, arrays)
        if self.replays:
            self._replay.rewind()
        return values

    def forward(self, arrays: Sequence[lk.Array]) -> list[lk.Array]:
        """Return the float outputs of a plain call, which runs no rule."""
        with self._running(arrays):
            values = self._values(arrays)
            if self._may_jit(arrays):
                with self._or_else_eagerly():
                    return list(map(as_array, self._jitted().forward(values, self._stops_point())))
            return list(map(as_array, self._outputs(values)))

    def outputs(self, arrays: Sequence[lk.Array]) -> list[Output]:
        """Return all of a plain call's result."""
        with self._running(arrays):
            values = self._values(arrays)
            if self._may_jit(arrays):
                with self._or_else_eagerly():
                    return _listed(self._jitted().result(values))
            return _listed(self._result(values))

    def vjp(
        self, arrays: Sequence[lk.Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[list[lk.Array], PullBack]:
        """Return the float outputs as the rules compute them, and the backward pass."""
        if needs_grad is None and self._may_jit(arrays):
            with self._or_else_eagerly():
                return self._jitted_vjp(arrays)
        return self._eager_vjp(arrays, needs_grad)

    def holding_stops(self) -> Self | None:
        """Return the layer with each stopped value as it is at the point; None if it stops none."""
        if self.traits.stops is None:
            self.traits.stops = Stops(self.point)
            with self._running(self.point):
                find_stops(self._outputs, self._values(self.point), self.traits.stops)
        other = copy.copy(self)
        other.stops = Stops(self.point)
        other.stops.places = self.traits.stops.places
        return other if other.stops.places else None

    # Under jit

    def _may_jit(self, arrays: Sequence[lk.Array]) -> bool:
        is_new = not {array.shape for array in arrays} <= set(self.traits.shapes)
        is_quicker = (is_new or self.traits.is_slow) and not self.traits.has_state
        return bool(self.stops or (is_quicker and not jax.config.jax_disable_jit))  # type: ignore[attr-defined]

    def _or_else_eagerly(self) -> AbstractContextManager[None]:
        """Pass over an exception, which the eager call raises again if it is the layer's fault."""
        return nullcontext() if self.stops else suppress(Exception)

    def _stops_point(self) -> list[jax.Array] | None:
        return list(map(as_jax, self.stops.point, self.leaves)) if self.stops else None

    def _jitted(self) -> Programs:
        view = self.uses_surrogates, id(self.stand_in), None if self.replays else self.seed
        if view not in self._programs:
            needs_grad = [leaf.requires_grad for leaf in self.leaves]
            self._programs[view] = jitted(self._result, self._outputs, needs_grad)
        return self._programs[view]

    def _jitted_vjp(self, arrays: Sequence[lk.Array]) -> tuple[list[lk.Array], PullBack]:
        _, forward, both = self._jitted()
        with self._running(arrays):
            values, point = self._values(arrays), self._stops_point()
            plain = forward(values, point)
            outputs, _ = both(values, point, cotangents(plain, [None] * len(plain)))

        def pull_back(upstream: Sequence[lk.Array | None]) -> list[Any]:
            with self._running(arrays):
                _, gradients = both(values, point, cotangents(outputs, upstream))
            return _by_position(gradients, len(values))

        return list(map(as_array, outputs)), pull_back

    # Eagerly

    def _eager_vjp(
        self, arrays: Sequence[lk.Array], needs_grad: Sequence[bool] | None
    ) -> tuple[list[lk.Array], PullBack]:
        if needs_grad is None:
            needs_grad = [leaf.requires_grad for leaf in self.leaves]
        with self._running(arrays):
            values = self._values(arrays)
            outputs, backward = differentiate(self._outputs, values, needs_grad)

        def pull_back(upstream: Sequence[lk.Array | None]) -> list[Any]:
            with self._running(arrays):
                seeds = cotangents(outputs, upstream)
                try:
                    (gradients,) = backward(seeds)
                except Exception as error:
                    return self._after_refusal(error, values, seeds)
            return _by_position(gradients, len(values))

        return [as_array(output) for output in outputs], pull_back

    def _after_refusal(
        self, error: Exception, values: Sequence[Any], seeds: Sequence[Any]
    ) -> list[Any]:
        """Diagnose what JAX refused from a ``custom_vjp`` that is the layer; else blame a rule."""
        functions = self.traits.functions
        blamed = BackwardError(_rules.rule_of(functions[0]) if len(functions) == 1 else None)
        if isinstance(self.example.layer, jax.custom_vjp):
            try:
                gradients = raw_gradients(self.example, values, self._result(values), seeds)
            except lk.errors.FunctionError as mistake:
                raise blamed from mistake
            except Exception:  # the rule itself raises, as `error` tells
                raise blamed from error
            if any(isinstance(gradient, Misshapen) for gradient in gradients):
                return gradients
        raise blamed from error

    # Transforms

    def second_vjp(
        self,
        arrays: Sequence[lk.Array],
        upstream: Sequence[lk.Array],
        weights: Sequence[lk.Array | None],
    ) -> list[lk.Array | None]:
        """Return ``jax.vjp`` of the layer's own ``jax.vjp``."""
        needs_grad = [leaf.requires_grad for leaf in self.leaves]

        def backward(both: Sequence[Any]) -> list[Any]:
            _, pull_back = differentiate(self._outputs, both[: len(arrays)], needs_grad)
            # With conjugates around it, backward maps slopes to slopes, as the checker has it.
            (gradients,) = pull_back([jnp.conj(u) for u in both[len(arrays) :]])
            return [jnp.conj(gradients[i]) for i in sorted(gradients)]

        with self._running(arrays):
            values = self._values(arrays)
            values += [jnp.conj(u) for u in cotangents(self._outputs(values), upstream)]
            outputs, pull_back = differentiate(
                backward, values, needs_grad + [True] * len(upstream)
            )
            (second,) = pull_back(cotangents(outputs, list(compress(weights, needs_grad))))
        return _by_position(second, len(values))

    def calls_defining(self, name: str) -> list[Call]:
        """Return the whole layer, if a ``custom_vmap`` is in it."""
        with self._running(self.point), suppress(Exception):  # not all code can be traced
            jaxpr = jax.make_jaxpr(self._outputs)(self._values(self.point))
            if name == "vmap" and _private.has_vmap_rule(jaxpr):
                return [Call(Rule(self.example.name, None), lambda: nullcontext(self))]
        return []

    def vmap(self, arrays: Sequence[lk.Array], axes: Sequence[int | None]) -> list[lk.Array]:
        """Return the outputs under ``jax.vmap``."""
        in_axes = [*axes, *[None] * len(self._weights)]
        with self._running(arrays):
            values = list(map(as_jax, arrays, self.leaves))
            return list(map(as_array, jax.vmap(self._outputs, [in_axes])(values)))

    # Looking inside

    def uncompiled(self) -> AbstractContextManager[object]:
        """Turn jit off for a block."""
        return jax.disable_jit()

    def work(self) -> float:
        """Estimate the seconds of a forward from its jaxpr; or from its lines, if it has none."""
        if not self.traits.has_state:
            with self._running(self.point), suppress(Exception):
                traced = self._jitted().forward.trace(self._values(self.point), self._stops_point())
                return compiled_work(traced.jaxpr.jaxpr)
        # Memory is not counted: it would include the compiler's, which varies.
        return EAGER_LINE * self.lines_run()

    def setup_work(self) -> float:
        """Estimate the seconds of compiling for a new shape."""
        return COMPILATION

    def calls(self) -> list[Call]:
        """List the calls of the user's ``custom_vjp`` and ``custom_jvp`` functions."""
        layer = self.example.layer
        if layer in self.traits.functions:
            return [Call(_rules.rule_of(layer), lambda: nullcontext(self), is_layer=True)]
        if not self.traits.functions:
            return []

        # A recording of one leaf alone tells which functions its gradient passes through.
        trainable = [leaf for leaf in self.leaves if leaf.requires_grad]
        met = {leaf: [call.function for call in self._record([leaf])] for leaf in trainable}
        calls = []
        for function, args, kwargs in self._record(trainable):
            alone = partial(self._open_call, lk.Example(function, *args, kwargs=kwargs), self.seed)
            leaves = [leaf for leaf in trainable if function in met[leaf]]
            calls.append(Call(_rules.rule_of(function), alone, leaves))
        return calls

    def _record(self, leaves: Sequence[Leaf]) -> list[_rules.RecordedCall]:
        """List the calls that the gradients of these leaves pass through."""
        with self._running(self.point):
            needs_grad = [leaf in leaves for leaf in self.leaves]
            values = self._values(self.point)
            return _rules.record_calls(lambda: differentiate(self._outputs, values, needs_grad))


def _by_position(gradients: dict[int, Any], count: int) -> list[lk.Array | None]:
    return [as_gradient(gradients[i]) if i in gradients else None for i in range(count)]


def _floats_in(result: Any) -> list[Any]:
    return [y for y in jax.tree.leaves(result) if is_float(y) or isinstance(y, float)]


def _listed(result: Any) -> list[Output]:
    return outputs_in(
        result, lambda y: as_array(y) if holds_numbers(y) else None, _floats_in(result)
    )


@contextmanager
def _precision(arrays: Sequence[lk.Array]) -> Iterator[None]:
    # With 64 bits on for float32 too, every jnp.zeros(n) would widen the result.
    is_wide = any(array.dtype == np.float64 for array in arrays) or jax.enable_x64.value
    # On a GPU, products are in TF32 by default, whose 10 bits make a right rule look wrong.
    with jax.enable_x64(is_wide), jax.default_matmul_precision("highest"):
        yield
