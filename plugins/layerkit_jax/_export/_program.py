"""A layer's call, or a gradient of it, as a pure function from NumPy arrays to NumPy arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import layerkit as lk

Variables = Sequence[lk.Variable]
#: An array's shape and dtype in JAX.
Spec = jax.ShapeDtypeStruct


def spec(shape: Sequence[int], dtype: Any) -> Spec:
    """Describe one array."""
    return Spec(shape, dtype)  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Program:
    """A function of Variables that gives the same outputs whenever it has the same seed.

    Attributes:
        name: The layer's, for errors.
        function: Maps the leaves to the outputs.
        leaves: Makes a leaf of each array, given whether each needs a gradient.
        differentiated: The positions of the leaves that ``function`` takes gradients for.
    """

    name: str
    function: Callable[[Variables], Variables]
    leaves: Callable[[Sequence[lk.Array], Sequence[bool]], Variables]
    differentiated: frozenset[int] = frozenset()

    def __call__(self, arrays: Sequence[Any], seed: Callable[[], int]) -> list[lk.Array]:
        """Return the outputs. ``seed`` is called if the layer draws."""
        needs_grad = [i in self.differentiated for i in range(len(arrays))]
        try:
            with lk.enable_grad(), lk.seeded(seed):
                outputs = self.function(self.leaves(list(map(_for_numpy, arrays)), needs_grad))
        except ValueError as error:
            if "destination is read-only" in str(error):
                error.add_note(
                    "Under to_jax, inputs and parameters are read-only. Keep what changes, such as "
                    "running statistics, in a link's buffers."
                )
            raise
        return [y.data for y in outputs]

    def gradient(self, count: int, wanted: Sequence[int], reached: Sequence[int]) -> "Program":
        """Return the program that runs this one again, and then its backward.

        It takes this one's ``count`` arrays, then the outputs at the positions ``reached`` as the
        first run gave them, and then their cotangents. It gives the gradients of those ``wanted``.
        """

        def function(leaves: Variables) -> Variables:
            again = self.function(leaves[:count])
            outputs = [again[i] for i in reached]
            first, upstream = leaves[count : count + len(reached)], leaves[count + len(reached) :]
            if not all(_agree(y.data, old.data) for y, old in zip(outputs, first, strict=True)):
                raise lk.errors.GraphError(
                    f"{self.name} gave other outputs when to_jax ran it again for backward. Draw "
                    "random numbers from self.rng or lk.rng(), and keep state in a link's buffers."
                )
            inputs = [leaves[i] for i in wanted]
            grads = lk.grad(outputs, inputs, upstream, create_graph=True)
            return [
                lk.Variable(np.zeros_like(x.data), requires_grad=False) if g is None else g
                for g, x in zip(grads, inputs, strict=True)
            ]

        return Program(self.name, function, self.leaves, self.differentiated | set(wanted))


def _for_numpy(value: Any) -> lk.Array:
    """Return a read-only array. NumPy has no bfloat16, which therefore travels as float32."""
    array = np.asarray(value)
    array = array.astype(np.float32) if array.dtype == jax.numpy.bfloat16 else array.view()
    array.setflags(write=False)
    return array


#: Two runs may differ by this share of the largest output. It allows for bfloat16's rounding.
_ROUNDING = 0.01


def _agree(again: lk.Array, first: lk.Array) -> bool:
    if np.array_equal(again, first):
        return True
    with np.errstate(all="ignore"):
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        return np.allclose(again.astype(first.dtype), first, 0, _ROUNDING * scale, equal_nan=True)
