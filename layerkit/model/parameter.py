"""Parameter: a Variable that a link owns and an optimizer trains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ..core import writes
from ..core.arrays import Array
from ..core.devices import device_module, device_of, to_device
from ..core.locks import lock_of
from ..core.variable import Variable, as_array, values_of
from ..errors import InputError, LinkError
from ..initializers import Initializer, as_initializer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


class _Plan(NamedTuple):
    """What is known of a lazy parameter before it has values."""

    shape: tuple[Any, ...] | None
    dtype: np.dtype[Any]
    device: str = "cpu"


class Parameter(Variable):
    """A trainable Variable. Assigning one to a link's attribute registers it.

    Args:
        data: The first values, which are copied.
        requires_grad: False freezes the parameter.
    """

    __slots__ = ("__dict__", "_init", "_plan")

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        if callable(data) or requires_grad not in (True, False):
            raise TypeError(
                "Parameter takes an array, and True or False for requires_grad. To make one from "
                "a shape and an initializer, use Parameter.lazy(shape, init=...)."
            )
        array = as_array(values_of(data))
        if array.dtype.kind != "f" and requires_grad:
            if hasattr(data, "dtype"):
                raise TypeError(
                    f"A parameter of dtype {array.dtype} cannot be trained. Convert it to a float "
                    "dtype, pass requires_grad=False, or use register_buffer."
                )
            array = array.astype(float)  # Parameter(3) means 3.0
        super().__init__(array.copy(), requires_grad)
        self._init: Initializer | None = None
        self._plan: _Plan | None = None

    @classmethod
    def lazy(
        cls,
        shape: int | Sequence[int | None] | None = None,
        dtype: DTypeLike = np.float32,
        init: Any = 0.0,
        requires_grad: bool = True,
    ) -> Self:
        """Make a parameter that gets its values once its whole shape is known.

        Args:
            shape: The length of each axis, with None for those that :meth:`materialize` or a
                checkpoint will give. With no None in it, the parameter is filled at once.
            dtype: A float dtype.
            init: An initializer, a number or an array. :meth:`reset` uses it again.
            requires_grad: False freezes the parameter.
        """
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"A parameter's dtype is a float dtype, not {np.dtype(dtype)}.")
        shape = None if shape is None else _as_shape(shape, may_wait=True)
        self = cls(np.empty(0, dtype), requires_grad)
        del self.data
        self._init = as_initializer(init)
        self._plan = _Plan(shape, np.dtype(dtype))
        if shape is not None and None not in shape:
            self.materialize(self.shape)
        return self

    @property
    def initialized(self) -> bool:
        """Whether the parameter has values."""
        return self._plan is None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis; None stands for one that a lazy parameter does not know yet."""
        plan = self._plan  # read once, since another thread may be initializing
        return self.data.shape if plan is None else plan.shape or ()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        plan = self._plan
        return self.data.dtype if plan is None else plan.dtype

    def _fits(self, shape: tuple[int, ...]) -> bool:
        plan = self._plan
        if plan is not None and plan.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == self.ndim and all(known in (None, n) for known, n in pairs)

    def materialize(self, shape: int | Sequence[int]) -> None:
        """Give a lazy parameter its shape and first values; one of that shape stays as it is."""
        shape = _as_shape(shape, may_wait=False)
        if not self.initialized:
            with lock_of(self):  # of several threads, only the first draws
                if not self.initialized and self._fits(shape):
                    self.assign(self._draw(shape))
        if not self._fits(shape):
            raise InputError(f"A parameter of shape {self.shape} cannot take shape {shape}.")

    def reset(self) -> None:
        """Draw new values from the ``init`` that :meth:`lazy` was given."""
        if self._init is None:
            raise LinkError(
                "This parameter was made from an array, so it cannot be drawn again. Make it with "
                "Parameter.lazy(shape, init=...), or define reset_parameters() on its link."
            )
        if self.initialized:
            self.assign(self._draw(self.shape))

    def _draw(self, shape: tuple[int, ...]) -> Array:
        assert self._init is not None
        values = np.full(shape, np.nan, self.dtype)
        self._init(values)
        if np.isnan(values).any():
            raise InputError(
                "The initializer left NaN in the parameter. It must fill its argument in place, "
                "as in `array[...] = values`, and not return a new array."
            )
        return values

    def assign(self, array: ArrayLike, *, _writer: str = "assign()") -> None:
        """Write ``array``, of this shape or a single number, into the parameter in place."""
        values = as_array(values_of(array))
        if not self._fits(values.shape) and (values.ndim or not self.initialized):
            raise InputError(
                f"Cannot assign values of shape {values.shape} to a parameter of shape "
                f"{self.shape}."
            )
        if self.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                if (values.astype(self.dtype) != values).any():
                    raise InputError(
                        f"A parameter of dtype {self.dtype} cannot hold these {values.dtype} "
                        "values. Round them first, or make the parameter from floats."
                    )
        if self._plan is None:
            self.data[...] = to_device(values, device_of(self.data))
            writes.record(self.data, _writer)
        else:
            self.data = to_device(values, self._plan.device).astype(self.dtype, order="C")
            self._plan = None

    def _convert(self, dtype: DTypeLike | None, device: str | None) -> None:
        """Change the dtype or the device, and stay the object that others have tied or stepped."""
        if self._plan is None:
            before = self.data
            self.data = converted(before, dtype, device)
            if self.data is not before:  # a graph made before would give it the old kind of grad
                writes.record(before, "astype() or to_device()")
            self.grad = None if self.grad is None else converted(self.grad, dtype, device)
        elif dtype is not None:
            self._plan = self._plan._replace(dtype=np.dtype(dtype))
        elif device is not None:
            device_module(device)
            self._plan = self._plan._replace(device=device)

    def __iadd__(self, other: Any) -> Variable:
        raise TypeError(
            "An operator such as += or *= would replace this Parameter by a computed Variable. "
            "Change its values with p.assign(p.data + ...)."
        )

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __imatmul__ = __iadd__

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "data":
                raise _NoValuesError(
                    f"This lazy parameter of shape {self.shape} has no values yet. Call its link "
                    "once, load a checkpoint, or call materialize(shape)."
                )
            return object.__getattribute__(self, name)  # raises what a property raised

    def __repr__(self) -> str:
        if self.initialized:
            return super().__repr__()
        return f"Parameter.lazy(shape={self.shape}, dtype={self.dtype})"


class _NoValuesError(LinkError, AttributeError):
    """Also an AttributeError, so that copying and pickling pass over the empty slot."""


def _as_shape(shape: Any, *, may_wait: bool) -> tuple[Any, ...]:
    """Return ``shape`` as a tuple of lengths, with None for the unknown ones if it ``may_wait``."""
    lengths = tuple(shape) if np.iterable(shape) else (shape,)
    for length in lengths:
        counts = isinstance(length, int | np.integer) and not isinstance(length, bool)
        if not (counts and length >= 0) and not (length is None and may_wait):
            raise InputError(f"A size is an integer of 0 or more, but the shape is {shape}.")
    return lengths


def converted(array: Array, dtype: DTypeLike | None, device: str | None) -> Array:
    """Return ``array`` on ``device`` and, if it holds floats, in ``dtype``; None keeps either."""
    if dtype is not None and array.dtype.kind == "f":
        array = array.astype(dtype, copy=False)
    return array if device is None else to_device(array, device)
