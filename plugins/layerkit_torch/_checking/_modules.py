"""``nn.Module``, as the checks for modules handle it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

import layerkit as lk
from layerkit.backends import FlatExample, Modules

from .. import _private
from ._recording import Recording, Setting
from ._rules import Watcher
from ._state import TorchSnapshot, lazy_like
from ._tensors import copy_to_numpy

__tracebackhide__ = True  # a report shows the layer's own lines


class TorchModules(Modules):
    """PyTorch's modules. ``is_widened`` says whether the example makes them float64."""

    def __init__(self, is_widened: Callable[[], bool]) -> None:
        self._is_widened = is_widened

    def used_by(self, layer: Any) -> list[nn.Module]:
        """Return the layer if it is a module; else the outermost modules that it refers to."""
        if isinstance(layer, nn.Module):
            return [layer]
        found = TorchSnapshot({"": layer}).modules.values()
        children = {id(child) for module in found for child in module.children()}
        return [module for module in found if id(module) not in children]

    def call(
        self, module: Any, example: FlatExample, seed: int
    ) -> tuple[list[lk.Array], list[Any]]:
        """Return the module's float outputs, and the leaves that their graph reaches."""
        needs_grad = [leaf.requires_grad for leaf in example.leaves]
        setting = Setting(seed, self._is_widened())
        recording = Recording(module, example, needs_grad, setting, Watcher())
        return [copy_to_numpy(output) for output in recording.outputs], recording.reached()

    def registered(self, module: nn.Module) -> dict[str, lk.Array]:
        """Return a copy of each parameter and buffer that has values."""
        tensors = [*module.named_parameters(), *module.named_buffers()]
        return {name: copy_to_numpy(tensor) for name, tensor in tensors if not is_lazy(tensor)}

    def attributes(self, module: nn.Module) -> dict[str, Any]:
        """Return the tensors and numbers that the module and those below it hold."""
        found: dict[str, Any] = self.registered(module)
        for prefix, part in module.named_modules():
            for attribute, value in vars(part).items():
                name = f"{prefix}.{attribute}".lstrip(".")
                # What is in a graph was computed from the parameters, and will be again.
                if isinstance(value, torch.Tensor) and not value.requires_grad:
                    found[name] = copy_to_numpy(value)
                elif isinstance(value, int | float | np.number | np.ndarray):
                    found[name] = value
        return found

    def unsaved(self, module: nn.Module) -> dict[str, Any]:
        """Return a copy of each buffer that is not persistent."""
        return {
            f"{prefix}.{name}".lstrip("."): _clone(getattr(part, name))
            for prefix, part in module.named_modules()
            for name in _private.unsaved_buffers(part)
        }

    def assign(self, module: nn.Module, buffers: Mapping[str, Any]) -> None:
        """Set buffers to copies of these values."""
        for path, value in buffers.items():
            prefix, _, name = path.rpartition(".")
            setattr(module.get_submodule(prefix), name, _clone(value))

    def copy(self, module: nn.Module) -> nn.Module:
        """Return a deep copy, also of the computed and lazy tensors that PyTorch refuses."""
        tensors = TorchSnapshot({"": module}).tensors.values()
        copies = {id(t): t.detach().clone() for t in tensors if not t.is_leaf}
        copies |= {id(t): lazy_like(t) for t in tensors if is_lazy(t)}
        return copy.deepcopy(module, copies)


def _clone(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else tensor.detach().clone()
