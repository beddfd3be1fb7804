"""``to_jax``: layerkit's layers, run inside JAX. Importing this imports JAX."""

from ._wrapping import to_jax

__all__ = ["to_jax"]
