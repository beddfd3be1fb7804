"""The backend for JAX's functions and modules, and how an example is recognised as theirs."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import jax
import numpy as np

import layerkit as lk
from layerkit.backends import Advice, Backend, FlatExample, Leaf, OpenLayer, Reading

from . import _private
from ._arrays import Constant, as_array, as_jax, dtype_name, holds_numbers, is_float
from ._layer import JaxLayer
from ._rules import has_rule
from ._traits import Traits
from ._weights import is_module, weights_of

__tracebackhide__ = True  # a report shows the layer's own lines


def backend_for(example: lk.Example) -> "JaxBackend | None":
    """Return a backend if the layer or its arguments are JAX's."""
    layer = example.layer
    if isinstance(layer, type) or _is_layerkits(layer):
        return None
    is_jaxs = (
        has_rule(layer)
        or isinstance(layer, jax.stages.Wrapped)
        or is_module(layer.__self__ if inspect.ismethod(layer) else layer)
        or _holds_jax_array((example.inputs, example.kwargs))
    )
    return JaxBackend() if is_jaxs else None


def adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Convert the JAX arrays that are given to one of layerkit's own ``F``."""
    if not _is_layerkits(layer) or not _holds_jax_array(inputs):
        return None
    return lk.Example(layer, *(as_array(x) if isinstance(x, jax.Array) else x for x in inputs))


def _is_layerkits(layer: Any) -> bool:
    owner = getattr(layer, "__self__", None)
    return isinstance(owner, type) and issubclass(owner, lk.Function)


def _holds_jax_array(tree: Any) -> bool:
    try:
        return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))
    except (TypeError, ValueError):  # a dict whose keys cannot be sorted is no pytree
        return False


class JaxBackend(Backend):
    """JAX, for one example."""

    advice = Advice(
        upstream="the cotangents",
        replay="Pass the random key as an argument, and keep no state outside the pytrees.",
        accumulate="`.at[index].set(gy)` with repeated indices; use `.at[index].add(gy)`.",
        cut_graph="a stop_gradient that leaves no gradient, or a detour through NumPy",
        value="the forward rule of a custom_vjp, or a custom_jvp's rule, returns another value "
        "than the function.",
        layout="a callback that takes its arrays to be in C order.",
        dtype="jnp.zeros or a constant without dtype=, or a fixed .astype().",
        saved="the residuals",
        needs_grad="the symbolic zeros",
        surrogate="{name}.surrogate_forward = lambda x, *rest: {factor}x",
    )
    half_dtype = "bfloat16"
    transforms = ("second-order", "vmap")  # JAX makes a custom_jvp's backward from its rule

    def __init__(self) -> None:
        self._traits: Traits | None = None

    def flatten(self, argument: Any) -> tuple[list[tuple[str, Any]], Callable[..., Any]]:
        """Take any pytree apart."""
        found, structure = jax.tree.flatten_with_path(argument)
        values = [(jax.tree_util.keystr(path), value) for path, value in found]
        return values, lambda others: jax.tree.unflatten(structure, others)

    def static_arguments(self, layer: Any) -> Sequence[int]:
        """Return a rule's ``nondiff_argnums``."""
        return _private.static_positions(layer) if has_rule(layer) else ()

    def read(self, layer: Any, values: Sequence[Any]) -> list[Reading | None]:
        """Convert the arrays. A Variable that requires no gradient marks a constant."""
        return [_read(value) for value in values]

    def native(self, array: lk.Array, leaf: Leaf, given: Any) -> jax.Array:
        """Return a JAX array, in the dtype given if the user's settings allow that."""
        return as_jax(array, leaf)

    def weights(self, layer: Any) -> Sequence[Any]:
        """Return the arrays that a module or a closure holds."""
        return [weight.value for weight in weights_of(layer)]

    @contextmanager
    def open(self, example: FlatExample, seed: int) -> Iterator[JaxLayer]:
        """Give the layer as a pure function."""
        with ExitStack() as cleanup:
            layer = JaxLayer(example, seed, self._traits, _open_call, cleanup)
            self._traits = layer.traits
            yield layer


def _read(value: Any) -> Reading | None:
    if isinstance(value, lk.Variable):
        return Reading(np.asarray(value.data), value.dtype.name, value.requires_grad)
    if isinstance(value, Constant) and (reading := _read(value.array)):
        return reading._replace(requires_grad=False)
    if holds_numbers(value):
        return Reading(as_array(value), dtype_name(value), is_float(value), np.iscomplexobj(value))
    return None


def _open_call(example: lk.Example, seed: int) -> AbstractContextManager[OpenLayer]:
    backend = JaxBackend()
    return backend.open(FlatExample(example, backend), seed)
