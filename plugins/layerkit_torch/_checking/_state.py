"""The state that a PyTorch layer holds: modules, tensors and generators."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parameter import is_lazy

import layerkit as lk
from layerkit.backends import Found, Slot, Snapshot

from ._randomness import seeded
from ._rules import function_of
from ._tensors import copy_to_numpy, has_gradients

_PLAIN_TENSORS = (torch.Tensor, nn.Parameter, nn.UninitializedParameter, nn.UninitializedBuffer)


class TorchSnapshot(Snapshot):
    """All that a module holds is state, and so is every tensor, wherever it is found.

    Args:
        roots: Where the search starts, by name.
        widens: Whether :meth:`isolated` makes the float tensors float64.

    Attributes:
        modules: Every module that was found, by dotted name.
        tensors: Every dense tensor that was found, by dotted name.
    """

    generator_types = (*Snapshot.generator_types, torch.Generator)
    libraries = Snapshot.libraries | {"torch"}

    def __init__(self, roots: Mapping[str, Any], *, widens: bool = False) -> None:
        self._widens = widens
        self.modules: dict[str, nn.Module] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self._in_modules: set[int] = set()
        super().__init__(roots)

    def visit(self, found: Found) -> None:
        """Add the slots of one value, and follow its members."""
        value = found.value
        if issubclass(type(value), torch.Tensor):
            self._visit_tensor(found)
        elif issubclass(type(value), nn.Module):
            self._visit_module(found._replace(is_state=True))
        elif issubclass(type(value), torch.Generator):
            self.add_generator(found.name, Slot(value.get_state, value.set_state, torch.equal))
        elif function := function_of(value):
            self.follow(found, [("", function.forward), ("", function.backward)])
        else:
            super().visit(found)

    def _visit_module(self, found: Found) -> None:
        module = found.value
        self.modules[self.unique_name(found.name, self.modules)] = module
        # The registered members come first, so that they get their usual names.
        self.follow(found, module.named_parameters())
        self.follow(found, module.named_buffers())
        self.follow(found, module.named_children())
        self.visit_attributes(found)
        # A lazy module's first call changes its class.
        self.slots.append(Slot(lambda: type(module), partial(setattr, module, "__class__"), is_))

    def _visit_tensor(self, found: Found) -> None:
        tensor = found.value
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
            return
        self.tensors[self.unique_name(found.name, self.tensors)] = tensor
        if found.is_state:
            self._in_modules.add(id(tensor))
        if tensor.is_leaf and not is_lazy(tensor):
            self.slots += _tensor_slots(tensor)

    def parameter_values(self) -> dict[str, lk.Array]:
        """Return a copy of each trainable tensor that has values."""
        return {
            name: copy_to_numpy(tensor)
            for name, tensor in self.tensors.items()
            if tensor.is_leaf and tensor.requires_grad and not is_lazy(tensor)
        }

    @contextmanager
    def isolated(self, seed: int) -> Iterator[None]:
        """Put a copy in the place of each tensor, and seed PyTorch.

        A copy has no history and no hooks. So the caller's graphs stay valid, and neither an
        optimizer nor DistributedDataParallel learns of the check's backward passes.
        """
        with torch.inference_mode(False), seeded(seed):
            tensors = [t for t in self.tensors.values() if type(t) in _PLAIN_TENSORS]
            with self.replacing({id(tensor): self._copy(tensor) for tensor in tensors}):
                yield

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        new: torch.Tensor
        if is_lazy(tensor):
            new = lazy_like(tensor)
        elif isinstance(tensor, nn.Parameter):
            new = nn.Parameter(tensor.detach().clone(), tensor.requires_grad)
        else:
            # What a module has computed in an earlier call, as a hidden state, is a constant.
            is_constant = not tensor.is_leaf and id(tensor) in self._in_modules
            new = tensor.detach().clone().requires_grad_(tensor.requires_grad and not is_constant)
        new.__dict__ = copy.copy(tensor.__dict__)
        if self._widens and has_gradients(new):
            new.data = new.data.to(torch.promote_types(new.dtype, torch.float64))
        return new


def lazy_like(tensor: torch.Tensor) -> torch.Tensor:
    """Return a new parameter or buffer that has no values yet, like this one."""
    kind: Any = type(tensor)
    new: torch.Tensor = kind(tensor.requires_grad, tensor.device, tensor.dtype)
    return new


def _tensor_slots(tensor: torch.Tensor) -> list[Slot]:
    """Remember what a tensor points at, and the values in its memory."""
    memory = tensor.data  # writes through it do not count as in-place operations on the tensor

    def read() -> _Fields:
        return _Fields(tensor.data, tensor.requires_grad, tensor.grad)

    def write(fields: _Fields) -> None:
        tensor.data, tensor.requires_grad, tensor.grad = fields

    return [Slot(read, write, _same_fields), Slot(memory.clone, memory.copy_, _same_values)]


class _Fields(NamedTuple):
    data: torch.Tensor
    requires_grad: bool
    grad: torch.Tensor | None


def _same_fields(first: _Fields, second: _Fields) -> bool:
    return (
        first.data.data_ptr() == second.data.data_ptr()
        and first.data.dtype == second.data.dtype
        and first.requires_grad == second.requires_grad
        and first.grad is second.grad
    )


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    return copy_to_numpy(first).tobytes() == copy_to_numpy(second).tobytes()
