"""Functions whose every output is one of their inputs' elements, which then gets its gradient."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk


class _Broadcasting(lk.Function):
    """A choice, element by element, among inputs that broadcast together."""

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        shapes = [array.shape for array in inputs if array is not None]
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise lk.InputError(
                f"{type(self).__name__}: the shapes {', '.join(map(str, shapes))} do not "
                "broadcast. From the last axis on, the lengths must be equal or 1."
            ) from None

    def _route(self, gy: lk.Array, chosen: Any, source: lk.Array) -> lk.Array:
        """Return the gradient of ``source``, which is ``gy`` where it was ``chosen``."""
        return lk.unbroadcast(self.xp.where(chosen, gy, 0), source.shape)


class ClipFunction(_Broadcasting):
    """Limits ``x`` to a range: ``y = minimum(maximum(x, min), max)``.

    Each bound is a number, or an array that broadcasts with ``x``; one may be left out. The
    gradient goes to ``x`` within the range, ends included, and outside it to the bound. Where
    ``min ≥ max``, ``y`` is ``max``, which gets all of it.
    """

    signature = "x, min?, max?"

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, low, high = inputs
        if low is None and high is None:
            raise lk.InputError("clip needs a bound: pass min, max or both.")
        self.raised = x if low is None else self.xp.maximum(x, low)
        return self.raised if high is None else self.xp.minimum(self.raised, high)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x, low, high = inputs
        (gy,) = grad_outputs
        need_x, need_low, need_high = self.needs_grad
        capped = self.xp.asarray(False) if high is None else self.raised > high
        if low is not None and high is not None:
            capped = capped | (low == high)  # y is then the bound, however x moves
        return (
            self._route(gy, ~capped & (x == self.raised), x) if need_x else None,
            self._route(gy, ~capped & (x < low), low) if need_low else None,
            self._route(gy, capped, high) if need_high else None,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((4, 5), dtype=np.float32)
        low, high = rng.uniform(0.2, 1, (2, 5)).astype(np.float32)
        yield lk.Example(cls(), x, -low, high)
        yield lk.Example(cls(), x, -low, name="one-bound")


class _OneOfTwo(_Broadcasting):
    """The larger or the smaller of two arrays."""

    signature = "a, b"

    def _share(self, inputs: lk.Arrays, gy: lk.Array, a_loses: Any, b_loses: Any) -> lk.Gradients:
        a, b = inputs
        need_a, need_b = self.needs_grad
        share = self.xp.where(a == b, gy / 2, gy)
        return (
            self._route(share, ~a_loses, a) if need_a else None,
            self._route(share, ~b_loses, b) if need_b else None,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        a = rng.standard_normal((4, 5), dtype=np.float32)
        yield lk.Example(cls(), a, rng.standard_normal((4, 1), dtype=np.float32))


class MaximumFunction(_OneOfTwo):
    """The larger of two arrays that broadcast together: ``y = max(a, b)``, element by element.

    The gradient goes to the larger, and half to each where they are equal.
    """

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        a, b = inputs
        return self.xp.maximum(a, b)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        a, b = inputs
        (gy,) = grad_outputs
        return self._share(inputs, gy, a_loses=a < b, b_loses=b < a)


class MinimumFunction(_OneOfTwo):
    """The smaller of two arrays that broadcast together: ``y = min(a, b)``, element by element.

    The gradient goes to the smaller, and half to each where they are equal.
    """

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        a, b = inputs
        return self.xp.minimum(a, b)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        a, b = inputs
        (gy,) = grad_outputs
        return self._share(inputs, gy, a_loses=a > b, b_loses=b > a)


class WhereFunction(_Broadcasting):
    """Chooses between two arrays: ``y = a`` where ``condition`` is true, and ``b`` elsewhere.

    All three broadcast together. The gradient goes to the one that was chosen.
    """

    signature = "condition: bool ..., a, b"

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        condition, a, b = inputs
        return self.xp.where(condition, a, b)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        condition, a, b = inputs
        (gy,) = grad_outputs
        _, need_a, need_b = self.needs_grad
        return (
            None,
            self._route(gy, condition, a) if need_a else None,
            self._route(gy, ~condition, b) if need_b else None,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        a, b = (rng.standard_normal(shape, dtype=np.float32) for shape in [(4, 5), (5,)])
        yield lk.Example(cls(), rng.random((4, 5)) < 0.5, a, b)


class MaxFunction(lk.Function):
    """The largest elements along axes, as NumPy's ``max`` and PyTorch's ``amax`` give them.

    The gradient goes to the largest element; tied ones share it evenly.

    Args:
        axis: The axis or axes to reduce; None reduces all.
        keepdims: Keep those axes, with length 1.
    """

    signature = "x: ..."

    def __init__(self, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> None:
        if hasattr(axis, "shape") and not isinstance(axis, np.integer):
            raise TypeError("max reduces one array. For the larger of two, use F.maximum(a, b).")
        self.axis = tuple(axis) if isinstance(axis, list) else axis
        self.keepdims = keepdims

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        self.peak = x.max(self.axis, keepdims=True)
        return self.peak if self.keepdims else self.peak.squeeze(self.axis)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        chosen = (x == self.peak) | self.xp.isnan(x)  # a NaN is the maximum, yet equals nothing
        ties = chosen.sum(self.axis, keepdims=True)
        share = (gy.reshape(ties.shape) / ties).astype(gy.dtype)
        return self.xp.where(chosen, share, 0)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 3, 4), dtype=np.float32)
        yield lk.Example(cls(1), x, name="one-axis")
        yield lk.Example(cls((0, -1), keepdims=True), x, name="two-axes")
        yield lk.Example(cls(), x, name="all")
