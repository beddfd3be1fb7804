"""Conversions between JAX's arrays and NumPy's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk
from layerkit.backends import Leaf


def is_float(value: Any) -> bool:
    """Say whether ``value`` is an array of a float dtype, bfloat16 included."""
    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.floating))


def holds_numbers(value: Any) -> bool:
    """Say whether ``value`` is an array. A random key counts as a setting, not as an array."""
    if not isinstance(value, jax.Array | np.ndarray | np.floating):
        return False
    return not jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def with_other_keys(tree: Any, number: int) -> Any:
    """Fold a number into each random key in a pytree. A raw key is a pair of uint32."""

    def fold(value: Any) -> Any:
        if not isinstance(value, jax.Array):
            return value
        is_raw = value.dtype == np.uint32 and value.shape == (2,)
        is_typed = not holds_numbers(value) and value.shape == ()
        return jax.random.fold_in(value, number % 2**32) if is_raw or is_typed else value

    return jax.tree.map(fold, tree)


def as_array(value: Any) -> lk.Array:
    """Return a NumPy copy. A float that NumPy lacks, such as bfloat16, travels as float32."""
    array = np.array(value)
    return array.astype(np.float32) if _is_exotic(array.dtype) else array


def as_jax(array: lk.Array, leaf: Leaf) -> jax.Array:
    """Return the JAX array that ``array`` stands for."""
    given = jnp.dtype(leaf.dtype)
    is_exotic = array.dtype == np.float32 and _is_exotic(given)
    # Unlike jnp.array, this compiles nothing for a new shape.
    return jax.device_put(array.astype(given if is_exotic else array.dtype))  # type: ignore[no-any-return]


def _is_exotic(dtype: np.dtype[Any]) -> bool:
    return jnp.issubdtype(dtype, jnp.floating) and not issubclass(dtype.type, np.floating)
