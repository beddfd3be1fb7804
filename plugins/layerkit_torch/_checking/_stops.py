"""Following stopped values through PyTorch's operations. layerkit's ``Stops`` has the idea."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from layerkit.backends import Stops

from .. import _private
from ._tensors import has_gradients

__tracebackhide__ = True  # a report shows the layer's own lines

#: These give no gradient. They must see the true values, or a tie with a threshold would part.
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "isclose", "bucketize", "searchsorted"}


class StopFollower(TorchFunctionMode):
    """Sees each operation of one call of a layer, inside :meth:`following`."""

    def __init__(self, stops: Stops) -> None:
        super().__init__()
        self._stops = stops
        #: What is running: a "detach", another "operation", a hand-written "function", or nothing.
        self._inside: str | None = None
        stops.start_call()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Follow a block. A mode is off inside PyTorch's functions, so ``detach`` is wrapped."""
        real = torch.Tensor.detach

        def detach(tensor: torch.Tensor) -> torch.Tensor:
            result = real(tensor)
            if self._inside == "operation" and tensor.requires_grad:  # as in gumbel_softmax
                self._stops.stop([result])
                return self._held(result)  # type: ignore[no-any-return]
            return result

        torch.Tensor.detach = detach  # type: ignore[assignment]
        try:
            with self:
                yield
        finally:
            torch.Tensor.detach = real

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if self._inside:
            return func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        return self._run(func, name, args, kwargs or {}, name if name == "detach" else "operation")

    def apply(self, apply: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        """Call a Function. What its forward detaches is for its own backward to answer for."""
        if self._inside == "function":
            return apply(*args, **kwargs)
        return self._run(apply, "apply", args, kwargs, "function")

    def _run(self, func: Any, name: str, args: Sequence[Any], kwargs: Any, kind: str) -> Any:
        outer, self._inside = self._inside, kind
        try:
            return self._follow(func, name, args, kwargs)
        finally:
            self._inside = outer

    def _follow(self, func: Any, name: str, args: Sequence[Any], kwargs: Any) -> Any:
        found, rebuild = _private.flatten((tuple(args), kwargs))
        values = [value for _, value in found]
        has_gradient = any(isinstance(v, torch.Tensor) and v.requires_grad for v in values)
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        # An attribute such as .data is no deliberate stop, wherever it is read.
        stops = name.rstrip("_") == "detach" or not (torch.is_grad_enabled() or name == "__get__")

        if has_gradient and not stops:
            if name.strip("_") not in _COMPARISONS:
                held = list(map(self._held, values))
                if is_in_place and held[0] is not values[0]:
                    held[0] = values[0].copy_(held[0])
                args, kwargs = rebuild(held)
            if func is functional.embedding and kwargs["padding_idx"] is not None:
                args = (args[0], self._with_held_row(args[1], kwargs["padding_idx"]), *args[2:])
            return func(*args, **kwargs)

        if name == "requires_grad_" and not has_gradient:  # it starts a graph of its own
            args[0].data = self._held(args[0])
        result = func(*args, **kwargs)
        written = args[0] if is_in_place else result
        results = [
            v for _, v in _private.flatten(written)[0] if isinstance(v, torch.Tensor | float)
        ]
        if has_gradient:
            self._stops.stop(results)
        else:
            self._stops.pass_on(values, results)
        if isinstance(result, float) and self._stops.is_stopped(result):  # from .item()
            return float(self._stops.held(result, np.float64(result)))
        return result

    def _held(self, value: Any) -> Any:
        """Return what stands for ``value`` in the graph."""
        is_float = isinstance(value, torch.Tensor) and has_gradients(value)
        if not (is_float and self._stops.is_stopped(value)) or value.requires_grad:
            return value
        return self._stops.held(value, value.clone()).to(value.dtype, copy=True)

    def _with_held_row(self, weight: torch.Tensor, row: int) -> torch.Tensor:
        """Hold an embedding's padding row, which is read like any other but gets no gradient."""
        table = weight.clone()
        table[row] = weight[row].detach()
        return table
