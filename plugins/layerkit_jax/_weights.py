"""The weights of the modules that a layer is or holds. A module is a callable pytree of arrays."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax

from layerkit.backends import Found, Snapshot

from ._arrays import is_float


def is_module(value: Any) -> bool:
    """Say whether ``value`` is a callable pytree of JAX arrays, as Equinox's modules are."""
    if isinstance(value, type) or not callable(value):
        return False
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


class Weight(NamedTuple):
    """One float array in a module."""

    name: str
    value: jax.Array
    #: False for what Flax keeps as another Variable than a Param, such as a running mean.
    is_trainable: bool


class JaxSnapshot(Snapshot):
    """Finds the modules. They need no slots, since each call gets new ones in their places.

    Attributes:
        weights: The float arrays of all modules, in order.
    """

    libraries = Snapshot.libraries | {"jax", "equinox", "flax"}

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._modules: list[Any] = []
        self.weights: list[Weight] = []
        super().__init__(roots)

    def visit(self, found: Found) -> None:
        """Note a module's weights; search anything else."""
        if is_module(found.value):
            self._modules.append(found.value)
            self.weights += _weights_of(found.name, found.value)
        elif not isinstance(found.value, jax.stages.Wrapped):
            # What a jitted function captures is compiled into it, so no other value would reach it.
            super().visit(found)

    @contextmanager
    def holding(self, values: Sequence[Any]) -> Iterator[Any]:
        """Yield the layer with ``values`` for its weights. What it changes in them is dropped."""
        remaining = iter(values)
        replace = partial(jax.tree.map, lambda leaf: next(remaining) if is_float(leaf) else leaf)
        with self.replacing({id(module): replace(module) for module in self._modules}):
            yield self.roots[""]


def _weights_of(prefix: str, module: Any) -> Iterator[Weight]:
    nnx = sys.modules.get("flax.nnx")

    def is_variable(value: Any) -> bool:
        return nnx is not None and isinstance(value, nnx.Variable)

    for path, member in jax.tree.leaves_with_path(module, is_leaf=is_variable):
        name = f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}".strip(".")
        is_trainable = nnx is None or not is_variable(member) or isinstance(member, nnx.Param)
        yield from (Weight(name, v, is_trainable) for v in jax.tree.leaves(member) if is_float(v))
