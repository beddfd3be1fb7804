"""Variable: an array that remembers the call that made it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..errors import DeviceError, GraphError, InputError
from . import gradient_free
from .arrays import Array, read_only
from .devices import array_module, device_of, on_gpu, to_device
from .grad_mode import mode
from .graph import Node, propagate
from .locks import lock_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

#: Operators are Functions, which make Variables. They add themselves here, so that imports
#: run one way.
OPERATORS: dict[str, Callable[..., Variable]] = {}

Axes = int | tuple[int, ...] | None


def holds_variable(value: object) -> bool:
    """Say whether ``value`` is a Variable that needs a gradient, or a sequence with one in it."""
    if isinstance(value, (list, tuple)):
        return any(map(holds_variable, value))
    return isinstance(value, Variable) and value.requires_grad


def as_array(value: Any) -> Array:
    """Return ``value`` as an array of real numbers, or say why it is none."""
    if isinstance(value, Variable):
        if value.requires_grad:
            raise InputError(
                "Expected an array, but got a Variable, whose gradient would be dropped. "
                "Pass its .data for the values alone."
            )
        return value.data
    if holds_variable(value):
        raise InputError(
            "Making an array of Variables would drop their gradients. "
            "Pass them one by one (*inputs), join them with F.stack, or pass .data."
        )
    try:
        array: Array = value if on_gpu(value) else np.asarray(value)
    except RuntimeError as error:
        if not getattr(value, "requires_grad", False):
            raise
        raise InputError(
            f"This {type(value).__name__} has a gradient in another framework. To run a layer in "
            "PyTorch, wrap it in layerkit_torch.to_torch; for the values alone, pass .detach()."
        ) from error
    if array.dtype.kind == "c":
        raise InputError("Complex numbers are not supported: pass real and imaginary parts apart.")
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"Expected an array of numbers, but got a {type(value).__name__} "
            f"(as an array, of dtype {array.dtype})."
        )
    return array


class Variable:
    """An array with a gradient.

    Args:
        data: The values. An array is kept, not copied.
        requires_grad: Whether ``backward`` computes a gradient for it. Never true for integers.

    Attributes:
        data: The array. That of a computed Variable is read-only.
        grad: The gradient accumulated so far on a leaf, or None.
    """

    __slots__ = ("__weakref__", "_index", "_node", "_requires_grad", "data", "grad")

    data: Array
    grad: Array | None
    _node: Node | None
    _index: int

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        self.data = as_array(data)
        self.grad = None
        self._node = None
        self._requires_grad = bool(requires_grad) and self.data.dtype.kind == "f"

    @property
    def requires_grad(self) -> bool:
        """Whether ``backward`` computes a gradient for this Variable."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self._requires_grad = bool(value) and self.dtype.kind == "f"
        if not value:
            self._node = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set ``requires_grad``, and return this Variable."""
        if requires_grad and self.dtype.kind != "f":
            raise InputError(
                f"A Variable of dtype {self.dtype} cannot have a gradient. "
                "Convert it first, with .astype(np.float32)."
            )
        self.requires_grad = requires_grad
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.data.size

    def item(self) -> Any:
        """Return the only element as a Python number."""
        return self.data.item()

    def detach(self) -> Variable:
        """Return a constant that shares this Variable's values."""
        constant = Variable(self.data, requires_grad=False)
        if mode.stops is not None:
            mode.stops.detached(self, constant)
        return constant

    def backward(self, grad: ArrayLike | None = None, *, retain_graph: bool = False) -> None:
        """Add the gradient of this Variable to the ``grad`` of every leaf that it came from.

        Args:
            grad: The gradient arriving from upstream; needed unless there is just one element.
            retain_graph: Keep what the calls saved, so that backward can run again.
        """
        totals = propagate([(self, self._seed(grad))], retain_graph)
        lock = lock_of(Variable)  # one for all leaves: most live too briefly to be worth their own
        for total in totals.values():
            leaf = total.leaf
            if leaf._requires_grad:
                gradient = total.take()
                with lock:
                    if (earlier := leaf.grad) is not None:
                        gradient += earlier
                    leaf.grad = gradient

    def _seed(self, grad: Any) -> Array:
        data = self.data
        if not self._requires_grad:
            raise GraphError(
                "This Variable has no gradient to follow: it is an integer, was made under "
                "no_grad(), or depends on no Variable with requires_grad=True."
            )
        if grad is None:
            if data.size != 1:
                raise GraphError(
                    f"backward() on shape {data.shape} needs the upstream gradient. "
                    "Pass one of that shape, or reduce first, as in .sum().backward()."
                )
            grad = array_module(data).ones(data.shape, data.dtype)
        else:
            grad = as_array(values_of(grad))
            grad = to_device(grad, device_of(data)).astype(data.dtype, copy=False)
        if grad.shape != data.shape:
            raise GraphError(
                f"backward() got a gradient of shape {grad.shape} for a Variable of shape "
                f"{data.shape}. They must be the same."
            )
        return grad  # type: ignore[no-any-return]

    @property
    def T(self) -> Variable:  # noqa: N802
        """This Variable with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Variable:  # noqa: N802
        """This Variable with its last two axes exchanged: each matrix of a stack, transposed."""
        if self.ndim < 2:
            raise InputError(f"mT needs two axes or more, but the shape is {self.shape}.")
        return self.swapaxes(-2, -1)

    def reshape(self, *shape: int | Sequence[int]) -> Variable:
        """Return the same elements in another shape."""
        return OPERATORS["reshape"](self, _one_tuple(shape))

    def transpose(self, *axes: int | Sequence[int] | None) -> Variable:
        """Put all the axes in the given order, or reverse them. See also :meth:`swapaxes`."""
        order = None if axes in ((), (None,)) else _one_tuple(axes)
        if order is not None and len(order) == 2 < self.ndim:
            raise InputError(
                f"transpose takes the order of all {self.ndim} axes. To exchange two, as PyTorch's "
                f"does, use swapaxes{order}."
            )
        return OPERATORS["transpose"](self, order)

    def swapaxes(self, axis1: int, axis2: int) -> Variable:
        """Exchange two axes."""
        order = list(range(self.ndim))
        i, j = (normalize_axis_index(axis, self.ndim) for axis in (axis1, axis2))
        order[i], order[j] = j, i
        return self.transpose(order)

    def squeeze(self, axis: Axes = None) -> Variable:
        """Remove ``axis``, which has length 1, or else every axis of that length."""
        return self.reshape(self.data.squeeze(axis).shape)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Variable:
        """Sum over ``axis``, or over everything."""
        return OPERATORS["sum"](self, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Variable:
        """Average over ``axis``, or over everything."""
        return OPERATORS["mean"](self, axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Variable:
        """Return the largest values along ``axis``, or of all. Tied ones share the gradient."""
        return OPERATORS["max"](self, axis, keepdims)

    def abs(self) -> Variable:
        """Return the absolute values, as the builtin ``abs`` does. The gradient at zero is zero."""
        return OPERATORS["absolute"](self)

    __abs__ = abs

    def astype(self, dtype: DTypeLike) -> Variable:
        """Convert to ``dtype``; the gradient is converted back."""
        return OPERATORS["astype"](self, dtype)

    def __getitem__(self, index: Any) -> Variable:
        return OPERATORS["getitem"](self, index)

    def __neg__(self) -> Variable:
        return OPERATORS["negative"](self)

    def __add__(self, other: Any) -> Variable:
        return OPERATORS["add"](self, other)

    def __radd__(self, other: Any) -> Variable:
        return OPERATORS["add"](other, self)

    def __sub__(self, other: Any) -> Variable:
        return OPERATORS["subtract"](self, other)

    def __rsub__(self, other: Any) -> Variable:
        return OPERATORS["subtract"](other, self)

    def __mul__(self, other: Any) -> Variable:
        return OPERATORS["multiply"](self, other)

    def __rmul__(self, other: Any) -> Variable:
        return OPERATORS["multiply"](other, self)

    def __truediv__(self, other: Any) -> Variable:
        return OPERATORS["divide"](self, other)

    def __rtruediv__(self, other: Any) -> Variable:
        return OPERATORS["divide"](other, self)

    def __pow__(self, other: Any) -> Variable:
        return OPERATORS["power"](self, other)

    def __rpow__(self, other: Any) -> Variable:
        return OPERATORS["power"](other, self)

    def __matmul__(self, other: Any) -> Variable:
        return OPERATORS["matmul"](self, other)

    def __rmatmul__(self, other: Any) -> Variable:
        return OPERATORS["matmul"](other, self)

    # A comparison has no gradient, so it gives a plain array of booleans.
    def __lt__(self, other: Any) -> Any:
        return self.data < values_of(other)

    def __le__(self, other: Any) -> Any:
        return self.data <= values_of(other)

    def __gt__(self, other: Any) -> Any:
        return self.data > values_of(other)

    def __ge__(self, other: Any) -> Any:
        return self.data >= values_of(other)

    def __eq__(self, other: object) -> Any:
        return self.data == values_of(other)

    def __ne__(self, other: object) -> Any:
        return self.data != values_of(other)

    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Variable]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.data)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        values = np.array2string(to_device(self.data, "cpu"), separator=", ", prefix=opening)
        constant = "" if self._requires_grad else ", requires_grad=False"
        return f"{opening}{values}, dtype={self.dtype}{constant})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if on_gpu(self.data):
            raise DeviceError('This Variable is on the GPU: use lk.to_device(v.data, "cpu").')
        return np.array(self.data, dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `array + variable` arrives here, as np.add(array, variable).
        if method == "__call__" and not kwargs and ufunc.__name__ in OPERATORS:
            return OPERATORS[ufunc.__name__](*inputs)
        if method == "at" or ufunc not in gradient_free.UFUNCS:
            raise _would_drop_the_gradient(ufunc)
        if any(isinstance(out, Variable) for out in kwargs.get("out", ())):
            raise TypeError(f"np.{ufunc.__name__} cannot write into a Variable. Leave out= out.")
        return _on_values(getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in gradient_free.FUNCTIONS or holds_variable(
            gradient_free.copied_arguments(function, args, kwargs)
        ):
            raise _would_drop_the_gradient(function)
        return _on_values(function, args, kwargs)

    def __getstate__(self) -> Any:
        """Leave the graph behind: the copy of a computed Variable is a constant."""
        attributes, slots = cast(Any, object.__getstate__(self))
        if self._node is not None:
            slots = {**slots, "_node": None, "_requires_grad": False}
        return attributes, slots


def values_of(value: Any) -> Any:
    """Return a Variable's array, and anything else as it is."""
    return value.data if isinstance(value, Variable) else value


def _on_values(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function of NumPy's with each Variable's array in its place, in sequences too."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(plain, value))
        return read_only(value.data) if isinstance(value, Variable) else value

    return function(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})


def _would_drop_the_gradient(function: Any) -> TypeError:
    return TypeError(
        f"np.{function.__name__} would drop the gradient of a Variable. Use its operators and "
        "methods or layerkit.functions, or pass .data if you want no gradient."
    )


def _one_tuple(args: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(args[0]) if len(args) == 1 and np.iterable(args[0]) else args
