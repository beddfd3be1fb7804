"""Picking elements by their positions along one axis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk

from .axes import position


class TakeAlongAxisFunction(lk.Function):
    """Picks elements along an axis: for ``axis=1``, ``y[i, j, k] = x[i, indices[i, j, k], k]``.

    This is PyTorch's ``take_along_dim``, and does the job of its ``gather``.

    Shapes: ``x`` and ``indices`` have the same number of axes, and the other axes broadcast. Along
    ``axis``, ``y`` is as long as ``indices``. A negative index counts from the end.

    Gradient: each element gets the sum of ``gy`` over the places that picked it.

    Args:
        axis: The axis that the indices count along. None flattens both arrays first.
    """

    signature = "x, indices: int ..."

    def __init__(self, axis: int | None = None) -> None:
        self.axis = axis

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, indices = inputs
        if self.axis is None:
            x, indices = x.reshape(-1), indices.reshape(-1)
        axis = 0 if self.axis is None else position(self.axis, x.ndim)
        _check(x.shape, indices, axis)
        # On every other axis, a place picks from its own position.
        index: list[Any] = [self.xp.asarray(own) for own in np.indices(x.shape, sparse=True)]
        index[axis] = indices.astype(np.intp, copy=False)
        self.index, self.shape = tuple(index), x.shape
        return x[self.index]

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x, _ = inputs
        (gy,) = grad_outputs
        gx = self.xp.zeros(self.shape, np.promote_types(gy.dtype, np.float32))
        self.xp.add.at(gx, self.index, gy)  # `+=` would count a repeated index only once
        return gx.reshape(x.shape), None

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((3, 5), dtype=np.float32)
        yield lk.Example(cls(1), x, np.array([[0, 0], [4, 1], [2, 3]]))


def _check(shape: tuple[int, ...], indices: lk.Array, axis: int) -> None:
    others = [pair for i, pair in enumerate(zip(shape, indices.shape, strict=False)) if i != axis]
    if len(shape) != indices.ndim or any(n != m and 1 not in (n, m) for n, m in others):
        raise lk.InputError(
            f"take_along_axis: x of shape {shape} and indices of shape {indices.shape} need the "
            f"same number of axes, and apart from axis {axis}, lengths that are equal or 1. "
            "Add an axis with indices[..., None]."
        )
    length = shape[axis]
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -length <= index < length:
            raise lk.InputError(
                f"take_along_axis: the index {index} is out of range for axis {axis} of {shape}."
            )
