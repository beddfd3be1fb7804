"""The Functions behind Variable's operators and methods."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Arrays, Gradients, unbroadcast
from .devices import array_module, is_array
from .function import Function
from .variable import OPERATORS, Axes, Variable, as_array, values_of

_BASIC_INDEX = (int, np.integer, slice, type(None), type(...))
_NUMBER = (int, float, np.integer, np.floating)


class _Binary(Function):
    """An operator on two inputs that broadcast against each other."""

    def left(self, a: Any, b: Any, gy: Any) -> Any:
        """Return the gradient of ``a``, before broadcasting is undone."""
        return gy

    def right(self, a: Any, b: Any, gy: Any) -> Any:
        """Return the gradient of ``b``, before broadcasting is undone."""
        return gy

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Gradients:
        a, b = inputs
        (gy,) = grad_outputs
        need_a, need_b = self.needs_grad
        return (
            unbroadcast(self.left(a, b, gy), a.shape) if need_a else None,
            unbroadcast(self.right(a, b, gy), b.shape) if need_b else None,
        )


class Add(_Binary):
    """``a + b``."""

    def forward(self, inputs: Arrays) -> Any:
        a, b = inputs
        return a + b


class Subtract(_Binary):
    """``a - b``."""

    def forward(self, inputs: Arrays) -> Any:
        a, b = inputs
        return a - b

    def right(self, a: Any, b: Any, gy: Any) -> Any:
        return -gy


class Multiply(_Binary):
    """``a * b``."""

    def forward(self, inputs: Arrays) -> Any:
        a, b = inputs
        return a * b

    def left(self, a: Any, b: Any, gy: Any) -> Any:
        return gy * b

    def right(self, a: Any, b: Any, gy: Any) -> Any:
        return gy * a


class Divide(_Binary):
    """``a / b``."""

    def forward(self, inputs: Arrays) -> Any:
        a, b = inputs
        return a / b

    def left(self, a: Any, b: Any, gy: Any) -> Any:
        return gy / b

    def right(self, a: Any, b: Any, gy: Any) -> Any:
        return -(gy / b) * (a / b)  # b * b would overflow sooner


class Power(_Binary):
    """``a ** b``. Both gradients take their limit, zero, where the formula gives 0 · ∞."""

    def forward(self, inputs: Arrays) -> Any:
        a, b = inputs
        return a**b

    def left(self, a: Any, b: Any, gy: Any) -> Any:
        b = b.astype(gy.dtype, copy=False)
        return gy * b * a ** self.xp.where(b == 0, b, b - 1)

    def right(self, a: Any, b: Any, gy: Any) -> Any:
        a = a.astype(gy.dtype, copy=False)
        return gy * a**b * self.xp.log(self.xp.where(a == 0, self.xp.ones_like(a), a))


class MatMul(Function):
    """``a @ b``, with NumPy's rules for vectors and stacks."""

    def forward(self, inputs: Arrays) -> Any:
        a, b = inputs
        return a @ b

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Gradients:
        a, b = inputs
        (gy,) = grad_outputs
        # A vector is a column on the right and a row on the left; forward dropped that axis.
        if b.ndim == 1:
            b, gy = b[:, None], gy[..., None]
        if a.ndim == 1:
            a, gy = a[None, :], gy[..., None, :]
        ga = gb = None
        if self.needs_grad[0]:
            ga = unbroadcast(gy @ b.swapaxes(-1, -2), a.shape).reshape(inputs[0].shape)
        if self.needs_grad[1]:
            gb = unbroadcast(a.swapaxes(-1, -2) @ gy, b.shape).reshape(inputs[1].shape)
        return ga, gb


class Negative(Function):
    """``-x``."""

    def forward(self, inputs: Arrays) -> Any:
        return -inputs[0]

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        return -grad_outputs[0]


class Absolute(Function):
    """``abs(x)``."""

    def forward(self, inputs: Arrays) -> Any:
        return abs(inputs[0])

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        return grad_outputs[0] * self.xp.sign(inputs[0])


class Reshape(Function):
    """``x.reshape(shape)``."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Any:
        return inputs[0].reshape(self.shape)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        return grad_outputs[0].reshape(inputs[0].shape)


class Transpose(Function):
    """``x.transpose(axes)``."""

    def __init__(self, axes: tuple[int, ...] | None) -> None:
        self.axes = axes

    def forward(self, inputs: Arrays) -> Any:
        return inputs[0].transpose(self.axes)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        (gy,) = grad_outputs
        if self.axes is None:
            return gy.T
        order = [axis % gy.ndim for axis in self.axes]
        return gy.transpose([order.index(axis) for axis in range(gy.ndim)])


class Sum(Function):
    """``x.sum(axis)``."""

    def __init__(self, axis: Axes, keepdims: bool) -> None:
        self.axis, self.keepdims = axis, keepdims

    def forward(self, inputs: Arrays) -> Any:
        return inputs[0].sum(axis=self.axis, keepdims=self.keepdims)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        (x,), (gy,) = inputs, grad_outputs
        if x.ndim and self.axis is not None and not self.keepdims:
            gy = self.xp.expand_dims(gy, self.axis)
        gx = self.xp.empty(x.shape, gy.dtype)
        gx[...] = gy  # quicker than broadcast_to, here and in a matrix product further on
        return gx


class Mean(Sum):
    """``x.mean(axis)``."""

    def forward(self, inputs: Arrays) -> Any:
        return inputs[0].mean(axis=self.axis, keepdims=self.keepdims)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        (x,), (gy,) = inputs, grad_outputs
        share = gy.size / x.size if x.size else 0.0
        return super().backward(inputs, Arrays([gy * share]))


class Max(Function):
    """``x.max(axis)``. Tied elements share the gradient."""

    def __init__(self, axis: Axes, keepdims: bool) -> None:
        if hasattr(axis, "shape") and not isinstance(axis, np.integer):
            raise TypeError("max reduces one array. For the larger of two, use F.maximum(a, b).")
        self.axis, self.keepdims = axis, keepdims

    def forward(self, inputs: Arrays) -> Any:
        self.peak = inputs[0].max(axis=self.axis, keepdims=True)
        return self.peak if self.keepdims else self.peak.squeeze(self.axis)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        (x,), (gy,) = inputs, grad_outputs
        chosen = (x == self.peak) | self.xp.isnan(x)  # a NaN is the maximum, yet equals nothing
        ties = chosen.sum(axis=self.axis, keepdims=True)
        return self.xp.where(chosen, (gy.reshape(ties.shape) / ties).astype(gy.dtype), 0)


class AsType(Function):
    """``x.astype(dtype)``."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    def forward(self, inputs: Arrays) -> Any:
        return inputs[0].astype(self.dtype)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        return grad_outputs[0].astype(inputs[0].dtype)


class GetItem(Function):
    """``x[index]``."""

    def __init__(self, index: Any) -> None:
        parts = index if isinstance(index, tuple) else (index,)
        self.may_repeat = not all(isinstance(part, _BASIC_INDEX) for part in parts)
        if self.may_repeat:  # copied, since the caller may fill its array anew before backward
            parts = tuple(copy.deepcopy(values_of(part)) for part in parts)
        self.index = parts

    def forward(self, inputs: Arrays) -> Any:
        return inputs[0][self.index]

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        (x,), (gy,) = inputs, grad_outputs
        gx = self.xp.zeros(x.shape, x.dtype)
        if self.may_repeat:
            self.xp.add.at(gx, self.index, gy)  # `+=` would count a repeated index once
        else:
            gx[self.index] = gy
        return gx


def _operand(value: Any, other: Any) -> Any:
    """Give numbers, lists and integers the precision of the floats beside them.

    So float32 stays float32, where NumPy would widen it.
    """
    array, like = values_of(value), values_of(other)
    if (is_array(array) and array.dtype.kind == "f") or not is_array(like):
        return value
    if like.dtype.kind != "f":
        return value
    if is_array(array):
        return as_array(array).astype(like.dtype)
    return array_module(like).asarray(
        value if isinstance(value, _NUMBER) else as_array(value), like.dtype
    )


def _binary(function: Function) -> Callable[[Any, Any], Variable]:
    return lambda a, b: function(_operand(a, b), _operand(b, a))


def _method(function: Callable[..., Function]) -> Callable[..., Variable]:
    return lambda x, *settings: function(*settings)(x)


OPERATORS.update(
    add=_binary(Add()),
    subtract=_binary(Subtract()),
    multiply=_binary(Multiply()),
    divide=_binary(Divide()),
    power=_binary(Power()),
    matmul=_binary(MatMul()),
    negative=Negative(),
    absolute=Absolute(),
    reshape=_method(Reshape),
    transpose=_method(Transpose),
    sum=_method(Sum),
    mean=_method(Mean),
    max=_method(Max),
    astype=_method(AsType),
    getitem=_method(GetItem),
)
