"""One call of a layerkit layer on a pytree of JAX arrays and settings."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk

from . import _derivatives, _host, _seeds
from ._program import Program, Spec, Variables
from ._trial import on_trial_inputs

#: How many kinds of call a layer remembers before it starts afresh.
_REMEMBERED = 256
_INPUTS = (jax.Array, np.ndarray)
#: A Python number may depend on the inputs too, so it cannot stay as the trial run gave it.
_OUTPUTS = (lk.Variable, np.ndarray, np.number, np.bool_, float, int)
_ARRAY = object()


class _Template(NamedTuple):
    """A pytree with its arrays taken out."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, arrays: Sequence[Any]) -> Any:
        given = iter(arrays)
        return self.structure.unflatten([next(given) if x is _ARRAY else x for x in self.leaves])


def _split(tree: Any, kinds: Any) -> tuple[list[Any], _Template]:
    leaves, structure = jax.tree.flatten(tree)
    rest = tuple(_ARRAY if isinstance(x, kinds) else x for x in leaves)
    return [x for x in leaves if isinstance(x, kinds)], _Template(structure, rest)


class _Outcome(NamedTuple):
    """What one run has shown of all calls with the same shapes and settings."""

    template: _Template
    specs: list[Spec]
    draws: bool


class Caller:
    """Calls one layer, and remembers the outcome of each kind of call.

    Args:
        name: The layer's, for errors.
        layer: A function of Variables.
        leaves: Makes those Variables of arrays, given whether each needs a gradient.
    """

    def __init__(
        self,
        name: str,
        layer: Callable[..., Any],
        leaves: Callable[[Sequence[lk.Array], Sequence[bool]], Variables],
    ) -> None:
        self._name, self._layer, self._leaves = name, layer, leaves
        self._outcomes: dict[Hashable, _Outcome] = {}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Any) -> Any:
        """Return the layer's result, with JAX arrays in it."""
        arrays, template = _split((args, kwargs), _INPUTS)
        if any(isinstance(leaf, lk.Variable) for leaf in template.leaves):
            raise lk.InputError(
                "A layer wrapped by to_jax takes arrays. A Variable would lose its gradient."
            )
        arrays = _in_jax_dtypes(arrays)
        kind = _kind_of_call(arrays, template)
        words: Any = None if key is None else jax.random.key_data(key)

        if not (_host.is_traced([words, *arrays]) or _host.is_staging()):
            outputs, outcome = self._observe(template, arrays, words)
            self._remember(kind, outcome)
            return outcome.template.filled(_host.to_device(outputs, outcome.specs))

        def trial(values: Sequence[lk.Array]) -> _Outcome:
            return self._observe(template, values, np.zeros(2, np.uint32))[1]

        outcome = self._outcomes.get(kind) or on_trial_inputs(self._name, trial, arrays)
        self._remember(kind, outcome)
        if words is None:
            words = _seeds.words_at_each_run(arrays) if outcome.draws else _seeds.NO_WORDS
        program = self._program(template, lambda _: None)
        return outcome.template.filled(_derivatives.apply(program, outcome.specs, words, arrays))

    def _program(self, template: _Template, note: Callable[[_Template], None]) -> Program:
        """Return the call as a program, which tells ``note`` the form of the layer's result."""

        def function(leaves: Variables) -> Variables:
            args, kwargs = template.filled([x if x.dtype.kind == "f" else x.data for x in leaves])
            outputs, result = _split(self._layer(*args, **kwargs), _OUTPUTS)
            note(result)
            return [y if isinstance(y, lk.Variable) else _constant(y) for y in outputs]

        return Program(self._name, function, self._leaves)

    def _observe(
        self, template: _Template, arrays: Sequence[Any], words: Any
    ) -> tuple[list[lk.Array], _Outcome]:
        """Run the layer now. Without ``words``, what it draws follows layerkit's stream."""
        results: list[_Template] = []
        stream, draws = lk.rng(), False

        def seed() -> int:
            nonlocal draws
            draws = True
            given = _seeds.words_from(stream) if words is None else words
            return _seeds.seed_from(given, self._name)()

        outputs = self._program(template, results.append)(arrays, seed)
        return outputs, _Outcome(results[0], _host.specs_of(outputs, arrays), draws)

    def _remember(self, kind: Hashable, outcome: _Outcome) -> None:
        if len(self._outcomes) >= _REMEMBERED:
            self._outcomes.clear()
        if kind is not None:
            self._outcomes[kind] = outcome


def _constant(output: Any) -> lk.Variable:
    return lk.Variable(np.asarray(output), requires_grad=False)


def _in_jax_dtypes(arrays: Sequence[Any]) -> list[Any]:
    """Convert as JAX's operators do. A traced Python float takes the dtype of those beside it."""
    arrays = [x if isinstance(x, jax.Array) else _canonical(x) for x in arrays]
    for x in arrays:
        if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
            raise lk.InputError(
                f"A layer wrapped by to_jax takes real numbers, not {x.dtype}. Pass real and "
                "imaginary parts apart, and a random key as key=."
            )
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    weak = {id(x) for x in floats if getattr(x, "weak_type", False)}
    return [x.astype(jnp.result_type(*floats)) if id(x) in weak else x for x in arrays]


def _canonical(array: lk.Array) -> lk.Array:
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _kind_of_call(arrays: Sequence[Any], template: _Template) -> Hashable:
    """Return all that the outputs' shapes and dtypes depend on; None if that has no hash."""
    kind = (
        template,
        tuple(map(type, template.leaves)),  # since 1 == 1.0 == True
        tuple((x.shape, x.dtype) for x in arrays),
        jax.dtypes.canonicalize_dtype(np.float64),
    )
    try:
        hash(kind)
    except TypeError:
        return None
    return kind
