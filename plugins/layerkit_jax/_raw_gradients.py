"""What the backward rule of a ``custom_vjp`` returns, when JAX itself refuses it.

JAX raises an error for a gradient of the wrong shape, and does not give the gradient. To name the
mistake, the rule's two halves are called directly.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import layerkit as lk
from layerkit.backends import FlatExample, Misshapen

from . import _private, _rules
from ._arrays import as_gradient, is_float

__tracebackhide__ = True  # a report shows the layer's own lines


def raw_gradients(
    example: FlatExample, values: Sequence[Any], result: Any, seeds: Sequence[Any]
) -> list[Any]:
    """Return an array, a ``Misshapen`` or None for each leaf.

    Args:
        example: Its layer is the ``custom_vjp``.
        values: The leaves, as JAX's arrays.
        result: What the layer returns for them.
        seeds: The upstream gradient of each float output.
    """
    function = example.layer
    remaining = iter(seeds)
    upstream = jax.tree.map(
        lambda y: next(remaining) if is_float(y) else np.zeros(np.shape(y), jax.dtypes.float0),
        result,
    )
    args = _rules.bound_arguments(function, *example.fill(values))
    static = _private.static_positions(function)
    free = tuple(arg for position, arg in enumerate(args) if position not in static)
    returned = _private.raw_gradients(function, args, upstream)
    if not isinstance(returned, tuple | list) or len(returned) != len(free):
        raise lk.errors.FunctionError(
            f"The backward rule of {example.name} must return a tuple of {len(free)}: "
            "a gradient or None for each argument outside nondiff_argnums."
        )

    found: dict[int, Any] = {}

    def note(gradient: Any, value: Any) -> None:
        if gradient is not None and is_float(value):
            array = as_gradient(gradient)
            is_right = np.shape(gradient) == value.shape
            found[id(value)] = array if is_right else Misshapen(array, value.shape)

    jax.tree.map(note, tuple(returned), free, is_leaf=lambda gradient: gradient is None)
    return [found.get(id(value)) for value in values]
