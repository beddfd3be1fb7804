"""PyTorch code as a layerkit Function."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch

import layerkit as lk

from ._recording import Code, Recording, Setting
from ._surrogates import with_surrogates
from ._tensors import as_array, dtype_for

__tracebackhide__ = True  # a report shows the layer's own lines

_Result = TypeVar("_Result")
_ABOUT_DTYPES = re.compile("dtype|scalar type|double", re.IGNORECASE)


class _Traits(NamedTuple):
    """What a trial call shows of a layer."""

    #: The outputs that are kept out of the graph, as by ``mark_non_differentiable``.
    constant_outputs: frozenset[int]
    is_random: bool
    #: The Functions on its way that have a ``surrogate_forward``.
    estimators: Sequence[Any]


class TorchFunction(lk.Function):
    """Runs ``code``. :func:`function_class` makes a subclass for each layer."""

    _traits: ClassVar[_Traits | None] = None

    def __init__(self, code: Code) -> None:
        self._code = code
        self._seed: int | None = None

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        # None holds the place of a setting. Inputs beyond the code's only join the graph.
        places = [i for i, array in enumerate(inputs) if array is not None]
        self._places = places[: len(self._code.inputs)]
        self._arrays = [inputs[i] for i in self._places]
        needs_grad = [self.needs_grad[i] for i in self._places]
        seed = self._seed = self._seed or int(self.rng.integers(1, 2**62))
        traits = self._traits or self._try_out(seed)
        # Random numbers fill a tensor in the order of its memory, so a layout would change them.
        self._record(seed, needs_grad, keeps_layout=not traits.is_random)

        outputs = self._recording.outputs
        self._kept = [i for i in range(len(outputs)) if i not in traits.constant_outputs]
        arrays = [as_array(outputs[i]).copy("K") for i in self._kept]
        return self._widened(arrays)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        given = dict(zip(self._kept, grad_outputs, strict=True))
        upstream = [given.get(i) for i in range(len(self._recording.outputs))]
        grads = self._widened(self._attempt(lambda recording: recording.backward(upstream)))
        return [*map(dict(zip(self._places, grads, strict=True)).get, range(len(inputs)))]

    def _surrogate_forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Record again, so that backward too meets the surrogates' values in the later steps."""
        assert self._traits is not None
        run = with_surrogates(self._code.run, self._traits.estimators)
        self._code = self._code._replace(run=run)
        return self.forward(inputs)

    def _try_out(self, seed: int) -> _Traits:
        self._record(seed, [spec.is_checked for spec in self._code.inputs], keeps_layout=False)
        outputs, cls = self._recording.outputs, type(self)
        constant = {i for i, y in enumerate(outputs) if not y.requires_grad}
        if len(constant) == len(outputs):  # then the graph is cut, which the check is to find
            constant.clear()
        functions = {node._forward_cls for node in self._recording.nodes}
        estimators = [function for function in functions if hasattr(function, "surrogate_forward")]
        if estimators:
            cls.surrogate_forward = cls._surrogate_forward  # type: ignore[attr-defined]
        if len(functions) == 1:
            vars(cls)["backward"].__wrapped__ = functions.pop().backward
        cls._traits = _Traits(frozenset(constant), self._recording.drew, estimators)
        return cls._traits

    def _record(self, seed: int, needs_grad: Sequence[bool], keeps_layout: bool) -> None:
        given = [spec.dtype for spec in self._code.inputs]
        dtypes = list(map(dtype_for, self._arrays, given))
        self._settings = [
            Setting(seed, needs_grad, dtypes, torch.get_default_dtype(), keeps_layout)
        ]
        if torch.float64 in dtypes and dtypes != given:
            # Code for float32 may mix in a torch.zeros(n), or a tensor that it has captured.
            first = self._settings[0]
            self._settings += [first._replace(default_dtype=torch.float64)]
            self._settings += [first._replace(dtypes=given)]
        self._is_narrowed = False
        self._latest: Recording | None = None
        self._recording = self._attempt(lambda recording: recording)

    def _attempt(self, use: Callable[[Recording], _Result]) -> _Result:
        """Use the recording. If PyTorch refuses float64, record again in the next setting."""
        while True:
            try:
                self._latest = self._latest or Recording(
                    self._code, self._arrays, self._settings[0]
                )
                return use(self._latest)
            except RuntimeError as error:
                if len(self._settings) == 1 or not _ABOUT_DTYPES.search(str(error)):
                    raise
                self._latest, self._settings = None, self._settings[1:]
                self._is_narrowed = len(self._settings) == 1

    def _widened(self, arrays: Sequence[Any]) -> list[Any]:
        """Answer in float64 where that was asked for, and the code could only run in less."""
        if not self._is_narrowed:
            return list(arrays)
        return [a if a is None or a.dtype.kind != "f" else a.astype(np.float64) for a in arrays]


def function_class(name: str, signature: str | None, source: Any) -> type[TorchFunction]:
    """Make the class for one layer, which reports name and place as they would the layer itself."""

    def backward(self: TorchFunction, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        return TorchFunction.backward(self, inputs, grad_outputs)

    vars(backward)["__wrapped__"] = source
    return type(name, (TorchFunction,), {"signature": signature, "backward": backward})
