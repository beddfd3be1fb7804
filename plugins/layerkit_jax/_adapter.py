"""Recognising JAX's functions and inputs, and wrapping them for the harness."""

import inspect
from contextlib import suppress
from typing import Any

import jax

import layerkit as lk

from ._function import JaxFunction
from ._tree import Tree, as_array

__tracebackhide__ = True  # a report shows the layer's own lines

_JAX_CALLABLES = (jax.custom_vjp, jax.custom_jvp, jax.stages.Wrapped)


def adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Return the Example for ``layer`` at ``inputs``, or None if neither is JAX's."""
    has_arrays = any(isinstance(leaf, jax.Array) for leaf in _leaves(inputs))
    if isinstance(layer, type) or not (has_arrays or isinstance(layer, _JAX_CALLABLES)):
        return None
    owner = getattr(layer, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, lk.Function):  # such as F.linear
        return lk.Example(layer, *(as_array(x) if isinstance(x, jax.Array) else x for x in inputs))

    tree = Tree(inputs, getattr(layer, "nondiff_argnums", ()))
    name = getattr(getattr(layer, "func", layer), "__name__", type(layer).__name__)
    arguments = _argument_names(layer, len(inputs))

    def backward(self: JaxFunction, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        return JaxFunction.backward(self, inputs, grad_outputs)

    # A report says where the backward is written, and follows __wrapped__ to find it.
    rule = getattr(layer, "bwd", None) or getattr(layer, "jvp", None)
    vars(backward)["__wrapped__"] = rule or layer
    cls = type(name, (JaxFunction,), {"backward": backward})
    if not any(isinstance(value, dict) for value in tree.inputs):
        marks = ("?" * (value is None) for value in tree.inputs)
        cls.signature = ", ".join(map(str.__add__, arguments, marks))  # type: ignore[attr-defined]
        return lk.Example(cls(layer, tree), *tree.inputs)

    flat = cls(layer, tree)

    def of_trees(*inputs: Any) -> Any:
        groups = (value.values() if isinstance(value, dict) else [value] for value in inputs)
        return flat(*(array for group in groups for array in group))

    listed = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in arguments]
    of_trees.__name__, vars(of_trees)["__signature__"] = name, inspect.Signature(listed)
    return lk.Example(of_trees, *tree.inputs)


def _leaves(inputs: tuple[Any, ...]) -> list[Any]:
    try:
        return jax.tree.leaves(inputs)
    except (TypeError, ValueError):  # a dict whose keys cannot be sorted is no pytree
        return []


def _argument_names(function: Any, count: int) -> list[str]:
    names = [f"input_{position}" for position in range(count)]
    with suppress(TypeError, ValueError):  # a built-in does not tell
        for position, parameter in enumerate(inspect.signature(function).parameters.values()):
            if position < count and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                names[position] = parameter.name
    return names
