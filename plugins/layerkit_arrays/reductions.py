"""Functions that add up along axes. In float16 they add in float32, or a long sum would stall."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import layerkit as lk

from .axes import Axes, position, positions


class LogSumExpFunction(lk.Function):
    """A smooth maximum along axes: ``y = log Σ exp(x)``, which does not overflow.

    Gradient: ``gx = gy softmax(x)``. Where all of ``x`` is ``−∞``, so is ``y``, and ``gx`` is zero.

    Args:
        axis: The axis or axes to reduce; None reduces all.
        keepdims: Keep those axes, with length 1.
    """

    signature = "x: float ..."

    def __init__(self, axis: Axes = None, keepdims: bool = False) -> None:
        self.axis, self.keepdims = axis, keepdims

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        xp, axes = self.xp, positions(self.axis, x.ndim)
        wide = _widened(x)
        # y = m + log Σ exp(x − m) for any finite m. With the largest x, exp cannot overflow.
        peak = wide.max(axes, keepdims=True) if x.size else wide.sum(axes, keepdims=True)
        peak = xp.where(xp.isfinite(peak), peak, 0)
        with np.errstate(divide="ignore", over="ignore"):  # only where y is infinite
            self.powers = xp.exp(wide - peak)
            self.total = self.powers.sum(axes, keepdims=True)
            y = (peak + xp.log(self.total)).astype(x.dtype, copy=False)
        return y if self.keepdims else y.squeeze(axes)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        total = self.xp.where(self.total == 0, 1, self.total)
        return gy.reshape(total.shape) / total * self.powers

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(1), rng.standard_normal((2, 4, 3), dtype=np.float32))


class CumsumFunction(lk.Function):
    """The running sum along an axis: ``y[i] = x[0] + … + x[i]``, of the shape of ``x``.

    Gradient: ``gx[i] = gy[i] + gy[i + 1] + …``, the running sum from the other end.

    Args:
        axis: The axis of the sums.
    """

    signature = "x: ..."

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        axis = position(self.axis, x.ndim)
        if x.dtype.kind != "f":
            return x.cumsum(axis)
        return _widened(x).cumsum(axis).astype(x.dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        xp = self.xp
        return xp.flip(xp.flip(_widened(gy), self.axis).cumsum(self.axis), self.axis)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        yield lk.Example(cls(1), rng.standard_normal((2, 4, 3), dtype=np.float32))


class VarFunction(lk.Function):
    """The variance along axes: ``y = Σ (x − mean(x))² / (n − correction)``, over ``n`` elements.

    Gradient: ``gx = 2 gy (x − mean(x)) / (n − correction)``.

    Args:
        axis: The axis or axes to reduce; None reduces all.
        correction: 1, as in PyTorch, gives the unbiased estimate. 0 gives what NumPy's ``var``
            does, and what normalization layers use. It must be below ``n``.
        keepdims: Keep those axes, with length 1.
    """

    signature = "x: float ..."

    def __init__(self, axis: Axes = None, *, correction: float = 1, keepdims: bool = False) -> None:
        if isinstance(axis, bool):  # torch.var(x, False) sets `unbiased`
            raise TypeError(f"var takes an axis. For unbiased={axis}, pass correction={axis:d}.")
        self.axis, self.correction, self.keepdims = axis, correction, keepdims

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        axes = positions(self.axis, x.ndim)
        n = math.prod(x.shape[axis] for axis in axes)
        if n <= max(self.correction, 0):
            raise lk.InputError(
                f"var with correction={self.correction} needs more than {n} element(s) along axes "
                f"{axes} of shape {x.shape}. Reduce more of them, or lower the correction."
            )
        self.divisor = float(n - self.correction)
        wide = _widened(x)
        self.centred = wide - wide.mean(axes, keepdims=True)
        y = (self.centred * self.centred).sum(axes, keepdims=True) / self.divisor
        self.kept_shape = y.shape
        return (y if self.keepdims else y.squeeze(axes)).astype(x.dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (gy,) = grad_outputs
        return _widened(gy).reshape(self.kept_shape) * (2 / self.divisor) * self.centred

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 4, 3), dtype=np.float32)
        yield lk.Example(cls((0, -1)), x)


def _widened(array: lk.Array) -> lk.Array:
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)
