"""The backend for PyTorch's Functions, modules, operators and callables of tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

import layerkit as lk
from layerkit.backends import Advice, Backend, FlatExample, Leaf, Reading, as_pairs

from .. import _private
from .._tensors import as_array
from . import _hazards, _operators
from ._layer import TorchLayer
from ._modules import TorchModules
from ._recording import Recording, Setting
from ._rules import Watcher, argument_names, function_of
from ._state import TorchSnapshot
from ._tensors import device_of, dtype_for, dtype_name, has_gradients, is_array, laid_out

__tracebackhide__ = True  # a report shows the layer's own lines


class TorchBackend(Backend):
    """PyTorch, for one example.

    Args:
        is_widened: Whether float64 is the default dtype, and what the layer holds is made float64.
            None leaves that to the example: it is, if the layer cannot take its inputs otherwise.
    """

    advice = Advice(
        upstream="grad_outputs",
        replay="Draw from PyTorch's generator, and keep state in a module's buffers, "
        "which the checker replays. On a GPU, call torch.use_deterministic_algorithms(True).",
        accumulate="`gx[index] = gy`, or += with repeated indices; use index_add_ or scatter_add_.",
        cut_graph=".data, .item(), NumPy, a hook, or a .detach() that leaves no gradient",
        value="forward takes another route if ctx.needs_input_grad or requires_grad says so.",
        layout=".view() or raw strides on a tensor that is not contiguous, or a write through "
        ".reshape();\ncall .contiguous() first.",
        dtype="torch.zeros, torch.ones or a random draw without dtype=, or a fixed .float() or "
        ".double().",
        saved="ctx",
        needs_grad="ctx.needs_input_grad",
        parameter="assign an nn.Parameter to an attribute, and keep modules in an nn.ModuleList",
        surrogate="surrogate_forward = staticmethod(lambda x, *rest: {factor}x)",
    )
    half_dtype = "bfloat16"
    transforms = ("second-order", "jvp", "vmap")
    checks = MappingProxyType(
        {
            "schema": _operators.schema,
            "fake-kernel": _operators.fake_kernel,
            "autocast": _hazards.autocast,
            "checkpoint": _hazards.checkpoint,
            "saved-tensors": _hazards.saved_tensors,
        }
    )

    def __init__(self, is_widened: bool | None = None) -> None:
        self._is_widened = is_widened
        self._open: list[TorchLayer] = []
        self.modules = TorchModules(lambda: bool(self._is_widened))

    # Arguments

    def flatten(self, argument: Any) -> tuple[list[tuple[str, Any]], Callable[..., Any]]:
        """Take apart all that PyTorch knows as a container."""
        return _private.flatten(argument)

    def read(self, layer: Any, values: Sequence[Any]) -> list[Reading | None]:
        """Convert the tensors. Arrays and Variables count as such, since ``examples`` yields them.

        As in ``gradcheck``, if any tensor requires a gradient, those that do not are constants.
        """
        is_any_marked = any(isinstance(v, torch.Tensor) and v.requires_grad for v in values)
        readings: list[Reading | None] = []
        for value in values:
            if is_array(value):
                is_checked = value.requires_grad if is_any_marked else has_gradients(value)
                array, dtype = as_pairs(as_array(value.detach().clone())), dtype_name(value.dtype)
                readings.append(Reading(array, dtype, is_checked, value.is_complex()))
            elif isinstance(value, lk.Variable):
                readings.append(Reading(value.data, value.dtype.name, value.requires_grad))
            elif isinstance(value, np.ndarray):
                array, kind = as_pairs(value), value.dtype.kind
                readings.append(Reading(array, array.dtype.name, kind in "fc", kind == "c"))
            else:
                readings.append(None)
        return readings

    def native(self, array: lk.Array, leaf: Leaf, given: Any) -> torch.Tensor:
        """Return a tensor with the dtype, the device and the ``requires_grad`` of ``given``."""
        tensor = laid_out(array, dtype_for(array, leaf), device_of(given))
        return tensor.requires_grad_(getattr(given, "requires_grad", False))

    def weights(self, layer: Any) -> Sequence[Any]:
        """Return a module's parameters."""
        return list(layer.parameters()) if isinstance(layer, nn.Module) else ()

    def argument_names(self, layer: Any) -> Sequence[str]:
        """Name the arguments after those of ``forward``."""
        if function := function_of(layer):
            return argument_names(function)
        if _private.is_operator(layer):
            return _private.operator_arguments(layer)
        return super().argument_names(layer.forward if isinstance(layer, nn.Module) else layer)

    def name_of(self, layer: Any) -> str:
        """Return the name by which a report calls the layer."""
        return (
            _private.operator_name(layer) if _private.is_operator(layer) else super().name_of(layer)
        )

    # Opening

    def snapshot(self, roots: Mapping[str, Any]) -> TorchSnapshot:
        """Find the state that these objects hold."""
        return TorchSnapshot(roots, widens=bool(self._is_widened))

    @contextmanager
    def open(self, example: FlatExample, seed: int) -> Iterator[TorchLayer]:
        """Give the layer as a pure function, and then leave it as it was found."""
        if isinstance(example.layer, torch.jit.ScriptModule):
            raise lk.InputError(
                f"{example.name} is TorchScript. Check the module that it was made from."
            )
        if self._open:  # its last call has left the parameters in float64, or frozen
            self._open[-1].put_back()
        try:
            roots = self._roots(example, seed)
        except (RuntimeError, ValueError) as error:
            if "is not differentiable with respect to" in str(error):
                raise lk.InputError(
                    f"{error} To make it a constant, set requires_grad=True on the other inputs."
                ) from error
            # Those used to gradcheck pass doubles, which a float32 module refuses.
            floats = {array.dtype.name for array in example.arrays if array.dtype.kind == "f"}
            if self._is_widened is not None or floats != {"float64"}:
                raise
            self._is_widened = True
            roots = self._roots(example, seed)
        self._is_widened = bool(self._is_widened)
        with ExitStack() as cleanup:
            layer = TorchLayer(example, Setting(seed, self._is_widened), roots, _open_call, cleanup)
            self._open.append(layer)
            cleanup.callback(self._open.pop)
            yield layer

    def _roots(self, example: FlatExample, seed: int) -> dict[str, Any]:
        """Return the layer, its settings, and the modules that it calls but no search finds."""
        roots = example.roots
        snapshot = self.snapshot(roots)
        known = {id(module): module for module in snapshot.modules.values()}
        with ExitStack() as cleanup:

            def before_forward(module: nn.Module, args: Any) -> None:
                if id(module) not in known:
                    roots[snapshot.unique_name(type(module).__name__, roots)] = module
                    more = self.snapshot({"": module})
                    known.update({id(part): part for part in more.modules.values()})
                    cleanup.enter_context(more.undisturbed(seed))

            cleanup.enter_context(snapshot.undisturbed(seed))
            cleanup.enter_context(register_module_forward_pre_hook(before_forward))
            needs_grad = [leaf.requires_grad for leaf in example.leaves]
            setting = Setting(seed, bool(self._is_widened))
            Recording(example.layer, example, needs_grad, setting, Watcher())
        return roots


def _open_call(example: lk.Example, seed: int, is_widened: bool) -> Any:
    backend = TorchBackend(is_widened)
    return backend.open(FlatExample(example, backend), seed)
