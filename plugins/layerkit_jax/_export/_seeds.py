"""The seed of a call. It is an array of words in JAX's program, so that backward gets it too."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

import layerkit as lk

from ._program import spec

#: The words for a layer that draws nothing.
NO_WORDS = np.zeros(0, np.uint32)


def is_key(value: Any) -> bool:
    """Say whether ``value`` is a random key. A raw key is a pair of uint32."""
    if not isinstance(value, jax.Array | np.ndarray):
        return False
    is_raw = value.dtype == np.uint32 and value.shape == (2,)
    return bool(is_raw or jnp.issubdtype(value.dtype, jax.dtypes.prng_key))


def words_from(generator: np.random.Generator) -> lk.Array:
    """Draw the words of one seed."""
    return generator.integers(2**32, size=2, dtype=np.uint32)


def _draw(*ignored: Any) -> lk.Array:
    return words_from(lk.rng())


def words_at_each_run(arrays: Sequence[Any]) -> Any:
    """Return words that a compiled program draws anew at each run, and ``vmap`` for each sample."""
    mapped = [jax.lax.stop_gradient(x).ravel()[:0].astype(bool) for x in arrays]
    return io_callback(_draw, spec((2,), np.uint32), *mapped)


def seed_from(words: Any, name: str) -> Callable[[], int]:
    """Return the function that gives the seed, if the layer ``name`` draws."""

    def seed() -> int:
        if not words.size:
            raise lk.InputError(
                f"{name} draws random numbers in backward, or only for some inputs, so to_jax has "
                "no seed for it. Pass key=jax.random.key(...)."
            )
        return int.from_bytes(np.asarray(words).tobytes(), "little")

    return seed
