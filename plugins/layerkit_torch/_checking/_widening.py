"""Running a layer in float64 where its own code asks for float32, as ``x.float()`` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ._work import eagerly

__tracebackhide__ = True  # a report shows the layer's own lines


@contextmanager
def float64_for_float32() -> Iterator[None]:
    """For a block, have each operation that is asked for float32 give float64."""
    with eagerly(), _Widening():
        yield


class _Widening(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.float:
            return torch.Tensor.double(*args, **kwargs)
        if func is torch.Tensor.view:  # it reads the same bits as another dtype
            return func(*args, **kwargs)
        return func(*map(_widened, args), **{key: _widened(v) for key, v in kwargs.items()})


def _widened(argument: Any) -> Any:
    return torch.float64 if argument is torch.float32 else argument
