"""A function's arguments, as a flat list of arrays and a template of all else."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk


def is_float(array: Any) -> bool:
    """Say whether ``array`` has a float dtype, bfloat16 included."""
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def as_array(value: Any) -> lk.Array:
    """Return a NumPy copy. A float that NumPy lacks, such as bfloat16, travels as float32."""
    array = np.array(value)
    is_exotic = is_float(array) and not issubclass(array.dtype.type, np.floating)
    return array.astype(np.float32) if is_exotic else array


class Tree:
    """The arguments of one call, each of which may be a pytree.

    Args:
        arguments: The arguments as given.
        static: The positions of those that are passed on untouched, whatever they hold.

    Attributes:
        dtypes: The dtype of each array. A random key counts as a setting, not as an array.
        inputs: The arguments for the harness: arrays, flat dicts of them, and None for a setting.
    """

    def __init__(self, arguments: Sequence[Any], static: Sequence[int] = ()) -> None:
        found, self._structure = jax.tree.flatten_with_path(tuple(arguments))
        self._leaves = [leaf for _, leaf in found]
        self._places: list[int] = []
        self.dtypes: list[Any] = []
        self.inputs: list[Any] = [None] * len(arguments)
        for place, ((first, *inside), leaf) in enumerate(found):
            if first.idx in static or not _holds_numbers(leaf):
                continue
            self._places.append(place)
            self.dtypes.append(leaf.dtype)
            value: Any = leaf if isinstance(leaf, lk.Variable) else as_array(leaf)
            if inside:
                key = jax.tree_util.keystr(tuple(inside), simple=True, separator=".")
                value = (self.inputs[first.idx] or {}) | {
                    int(key) if key.isdecimal() else key: value
                }
            self.inputs[first.idx] = value

    def fill(self, arrays: Sequence[Any]) -> Any:
        """Return the arguments, with ``arrays`` in the places of their own."""
        replaced = dict(zip(self._places, arrays, strict=True))
        leaves = [replaced.get(place, leaf) for place, leaf in enumerate(self._leaves)]
        return jax.tree.unflatten(self._structure, leaves)

    def pick(self, like: Sequence[Any]) -> list[Any]:
        """Return what stands at each array's place in ``like``, where None fills a whole branch."""
        blank = jax.tree.unflatten(self._structure, range(len(self._leaves)))
        found: dict[int, Any] = {}

        def note(value: Any, places: Any) -> None:
            if value is not None and places is not None:
                (place,) = jax.tree.leaves(places)
                found[place] = value

        jax.tree.map(note, tuple(like), blank, is_leaf=lambda value: value is None)
        return [found.get(place) for place in self._places]


def _holds_numbers(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array | np.ndarray | np.floating | lk.Variable):
        return False
    return not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
