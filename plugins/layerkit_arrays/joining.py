"""Joining arrays along an axis, and splitting one. Each is the other's backward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import layerkit as lk

from .axes import position


class _Join(lk.Function):
    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        if not inputs:
            raise lk.InputError(f"{type(self).__name__} needs one array or more.")


class ConcatenateFunction(_Join):
    """The Function behind :func:`concatenate`, with one input per array."""

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        axis = position(self.axis, inputs[0].ndim)
        if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}) > 1:
            raise lk.InputError(
                f"concatenate: only axis {axis} may differ among the shapes {_shapes(inputs)}."
            )
        return self.xp.concatenate(list(inputs), axis)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return _pieces(gy, [x.shape[self.axis] for x in inputs], self.axis)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(
            cls(1), *(rng.standard_normal((4, n), dtype=np.float32) for n in (2, 1, 3))
        )


class StackFunction(_Join):
    """The Function behind :func:`stack`, with one input per array."""

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        if len({x.shape for x in inputs}) > 1:
            raise lk.InputError(f"stack: the shapes must be equal, but are {_shapes(inputs)}.")
        return self.xp.stack(list(inputs), position(self.axis, inputs[0].ndim + 1))

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return tuple(self.xp.moveaxis(gy, self.axis, 0))

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(-1), *rng.standard_normal((2, 4, 3), dtype=np.float32))


class SplitFunction(lk.Function):
    """The Function behind :func:`split`, with one output per piece."""

    signature = "x: ..."

    def __init__(self, split_size_or_sections: int | Sequence[int], axis: int = 0) -> None:
        self.sizes, self.axis = split_size_or_sections, axis

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        length = x.shape[position(self.axis, x.ndim)]
        sizes: Any = self.sizes
        if isinstance(sizes, int | np.integer) and sizes > 0:
            sizes = [min(sizes, length - start) for start in range(0, length or 1, sizes)]
        if np.ndim(sizes) != 1 or min(sizes, default=-1) < 0 or sum(sizes) != length:
            raise lk.InputError(
                f"split takes the length of each piece, or lengths that add up to {length}, that "
                f"of axis {self.axis} in shape {x.shape}; {self.sizes!r} is neither."
            )
        return _pieces(x, sizes, self.axis)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        return self.xp.concatenate(list(grad_outputs), self.axis)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(2, axis=1), rng.standard_normal((3, 5), dtype=np.float32))


def concatenate(arrays: Sequence[Any], axis: int = 0) -> lk.Variable:
    """Join arrays or Variables along an axis that they have; the others must be equal.

    Along axis 1, ``(n, a)`` and ``(n, b)`` give ``(n, a + b)``. Each gets its slice of ``gy``.
    """
    return ConcatenateFunction(axis)(*_sequence("concatenate", arrays))


def stack(arrays: Sequence[Any], axis: int = 0) -> lk.Variable:
    """Join arrays or Variables of one shape along a new axis.

    Along axis 0, ``k`` of shape ``(n, m)`` give ``(k, n, m)``. Each gets its slice of ``gy``.
    """
    return StackFunction(axis)(*_sequence("stack", arrays))


def split(
    x: Any, split_size_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[lk.Variable, ...]:
    """Cut ``x`` into pieces of given lengths, as PyTorch's ``split`` does, and unlike NumPy's.

    Args:
        x: An array or a Variable. Its gradient is that of the pieces, joined.
        split_size_or_sections: The length of every piece, of which the last may be shorter; or
            the length of each. On an axis of 6, ``2`` and ``[2, 2, 2]`` both give three pieces.
        axis: The axis to cut.
    """
    pieces = SplitFunction(split_size_or_sections, axis)(x)
    return pieces if isinstance(pieces, tuple) else (pieces,)


def _sequence(owner: str, arrays: Any) -> tuple[Any, ...]:
    if hasattr(arrays, "shape"):  # F.stack(a, b) would join the rows of a
        raise TypeError(f"{owner} takes its arrays in a list, as in F.{owner}([a, b]).")
    found = tuple(arrays)
    if any(array is None for array in found):
        raise lk.InputError(f"{owner}: one of the arrays is None.")
    return found


def _pieces(array: lk.Array, sizes: Sequence[int], axis: int) -> list[lk.Array]:
    before = (slice(None),) * (axis % array.ndim)
    return [array[(*before, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


def _shapes(arrays: lk.Arrays) -> str:
    """List the different shapes, and no more than fit in a line."""
    return ", ".join(list(dict.fromkeys(str(array.shape) for array in arrays))[:6])
