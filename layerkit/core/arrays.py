"""Array types, and the tuple in which a Function receives its arrays."""

from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ..errors import FunctionError

#: A NumPy array, or a CuPy array on a GPU.
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
#: What ``forward`` returns: one array, or one per output.
Outputs: TypeAlias = Array | Sequence[Array] | Any
#: What ``backward`` returns: one gradient per input, with ``None`` for zero.
Gradients: TypeAlias = Array | Sequence[Array | None] | Any | None


class Arrays(tuple[Any, ...]):
    """The tuple ``inputs`` or ``grad_outputs``.

    NumPy would turn a plain tuple into an array with one more axis, and Python would repeat it
    for ``* 2``. This one refuses both, and says to unpack it.
    """

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        pattern = "(x,)" if len(self) == 1 else ", ".join(f"x{i}" for i in range(len(self)))
        raise FunctionError(
            f"`inputs` and `grad_outputs` are tuples of arrays, and this one (of {len(self)}) was "
            f"used as an array. Fix: unpack it first, as in `{pattern} = inputs` or "
            "`(gy,) = grad_outputs`."
        )

    __array__ = __neg__ = __abs__ = __float__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _refuse
    __matmul__ = __rmatmul__ = __lt__ = __le__ = __gt__ = __ge__ = __setitem__ = _refuse

    def __add__(self, other: Any) -> Any:
        return (*self, *other) if isinstance(other, tuple) else self._refuse()

    def __radd__(self, other: Any) -> Any:
        return (*other, *self) if isinstance(other, tuple) else self._refuse()

    def __getitem__(self, index: Any) -> Any:
        try:
            return tuple.__getitem__(self, index)
        except TypeError:
            pass  # so that the refusal is not chained to this
        return self._refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self._refuse()
        raise AttributeError(f"a tuple of arrays has no attribute {name!r}")


def read_only(array: Array) -> Array:
    """Return a view that cannot be written to; CuPy has no such flag."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.setflags(write=False)
    return array


def unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Sum ``gradient`` over the axes along which an input of ``shape`` was broadcast."""
    if gradient.shape == shape:
        return gradient
    added = gradient.ndim - len(shape)
    stretched = (added + axis for axis, length in enumerate(shape) if length == 1)
    summed: Array = gradient.sum(axis=(*range(added), *stretched), keepdims=True)
    return summed.reshape(shape)
