"""Conversions between JAX's arrays and NumPy's."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk
from layerkit.backends import Leaf, as_complex, as_pairs


@dataclass(frozen=True)
class Constant:
    """Marks a float argument of a recorded call that was not differentiated."""

    array: lk.Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's."""
        return tuple(self.array.shape)


def is_float(value: Any) -> bool:
    """Say whether ``value`` is an array of a float dtype, bfloat16 and complex ones included."""
    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.inexact))


def dtype_name(value: Any) -> str:
    """Name an array's dtype; for a complex one, that of its parts."""
    return str((np.finfo(value.dtype).dtype if jnp.iscomplexobj(value) else value.dtype).name)


def holds_numbers(value: Any) -> bool:
    """Say whether ``value`` is an array. A random key counts as a setting, not as an array."""
    if not isinstance(value, jax.Array | np.ndarray | np.inexact):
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
    return array.astype(np.float32) if _is_exotic(array.dtype) else as_pairs(array)


def as_gradient(cotangent: Any) -> lk.Array:
    """Return a cotangent as slopes. For z = a + ib, JAX's is ∂L/∂a − i ∂L/∂b."""
    return as_array(np.conj(cotangent) if jnp.iscomplexobj(cotangent) else cotangent)


def as_cotangent(gradient: lk.Array, like: Any) -> jax.Array:
    """Return the cotangent for the array ``like``, given the slopes along its elements."""
    array = as_complex(gradient).conj() if jnp.iscomplexobj(like) else gradient
    return jax.device_put(np.array(array, like.dtype))  # type: ignore[no-any-return]


def as_jax(array: lk.Array, leaf: Leaf) -> jax.Array:
    """Return the JAX array that ``array`` stands for."""
    if leaf.is_complex:
        array = as_complex(array)
    given = jnp.dtype(leaf.dtype)
    is_exotic = array.dtype == np.float32 and _is_exotic(given)
    # Unlike jnp.array, this compiles nothing for a new shape.
    return jax.device_put(array.astype(given if is_exotic else array.dtype))  # type: ignore[no-any-return]


def _is_exotic(dtype: np.dtype[Any]) -> bool:
    return jnp.issubdtype(dtype, jnp.floating) and not issubclass(dtype.type, np.floating)
