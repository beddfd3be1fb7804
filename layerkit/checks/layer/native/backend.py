"""The backend for Functions, Links and callables of Variables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.devices import is_array, to_device
from ....core.function import Function
from ....core.variable import Variable, as_array
from ....model.link import Link
from ..backend import Advice, Backend
from ..inputs import FlatExample, Flattened, Reading, flatten, signature_of
from ..protocol import Leaf
from .layer import NativeLayer, as_argument
from .links import Links
from .state import NativeSnapshot


class NativeBackend(Backend):
    """layerkit's own."""

    modules = Links()
    requires_float64 = True
    half_dtype = "float16"
    advice = Advice(
        upstream="grad_outputs",
        replay="Draw random numbers from self.rng, and keep state in a Link's buffers, "
        "which the checker replays.",
        accumulate="`gx[index] = gy`, or += with repeated indices; "
        "use np.add.at, or += slice by slice.",
        cut_graph=".data, NumPy, or a .detach() that leaves no gradient",
        value="forward takes another route if self.needs_grad says so.",
        layout="writing through .ravel() or .reshape(), which may be a copy;\n"
        "or order='K', .strides or a buffer taken as C-ordered.",
        dtype="np.zeros, np.ones or a random draw without dtype=, or a scalar as np.sqrt(2).",
        saved="the Function's self",
        needs_grad="self.needs_grad",
        parameter="assign an lk.Parameter to an attribute in __init__",
        surrogate="def surrogate_forward(self, inputs): return {factor}inputs[0]",
    )

    def flatten(self, argument: Any) -> Flattened:
        """Take containers apart, except a list of numbers, which is one array."""
        return flatten(argument, lambda v: type(v) in (list, tuple, dict) and not _is_numbers(v))

    def read(self, layer: Any, values: Sequence[Any]) -> list[Reading | None]:
        """Convert the arrays and Variables, and those bare numbers that are inputs."""
        # Beside an array, a bare number is a setting, as in F.dropout(x, 0.5). But a Function's
        # instance takes no settings.
        numbers_count = isinstance(layer, Function) or not any(map(_is_array_like, values))
        return [_read(value, numbers_count) for value in values]

    def native(self, array: Array, leaf: Leaf, given: Any) -> Any:
        """Return a Variable for a leaf that has a gradient, or was given as one."""
        return as_argument(array, leaf, given, leaf.requires_grad)

    def argument_names(self, layer: Any) -> Sequence[str]:
        """Name the arguments after the signature, or after a link's ``forward``."""
        if signature := signature_of(layer):
            return signature.names
        if isinstance(layer, Link) and type(layer).__call__ is Link.__call__:
            layer = layer.forward
        return super().argument_names(layer)

    def weights(self, layer: Any) -> Sequence[Any]:
        """Return a link's parameters."""
        return list(layer.parameters()) if isinstance(layer, Link) else ()

    @contextmanager
    def open(self, example: FlatExample, seed: int) -> Iterator[NativeLayer]:
        """Give the layer as a pure function, and then leave it as it was found."""
        with ExitStack() as cleanup:
            yield NativeLayer(example, seed, self, cleanup)

    def snapshot(self, roots: Mapping[str, Any]) -> NativeSnapshot:
        """Find the state that these objects hold."""
        return NativeSnapshot(roots)


def _read(value: Any, numbers_count: bool) -> Reading | None:
    if isinstance(value, Variable):
        return Reading(to_device(value.data, "cpu"), value.dtype.name, value.requires_grad)
    if isinstance(value, list):
        is_input = numbers_count or np.asarray(value).dtype.kind in "fc"  # [0, 1] may name axes
    elif isinstance(value, float) and not isinstance(value, np.floating):
        is_input = numbers_count
    else:
        is_input = _is_array_like(value) or isinstance(value, complex)
    if not is_input:
        return None
    array = to_device(as_array(value), "cpu")
    return Reading(array, array.dtype.name, array.dtype.kind == "f")


def _is_array_like(value: Any) -> bool:
    """Say whether it is a Variable, a NumPy float, or an array of any framework."""
    is_foreign = hasattr(type(value), "__dlpack__")
    return is_array(value) or is_foreign or isinstance(value, Variable | np.inexact)


def _is_numbers(value: Any) -> bool:
    """Say whether it is a list, or nested lists, of Python's numbers."""
    if type(value) is not list or not value:
        return False
    return all(type(item) in (bool, int, float, complex) or _is_numbers(item) for item in value)
