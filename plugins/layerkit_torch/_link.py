"""An ``nn.Module`` as a layerkit Link. The link holds all state, so the module never changes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

import layerkit as lk

from ._function import TorchFunction
from ._recording import Code, Input
from ._tensors import as_array, dtype_for

__tracebackhide__ = True  # a report shows the layer's own lines

#: The plain attributes that a forward may keep state in.
_STATE = (torch.Tensor, int, float)


class ModuleLink(lk.Link):
    """Has the parameters, buffers, children and mode of a module, under the same names.

    Each layer gets a subclass, whose class attributes below are neither copied nor replayed.
    """

    _module: ClassVar[nn.Module]
    #: Calls the module, given the tensors of its arguments.
    _call: ClassVar[Callable[[Sequence[torch.Tensor]], Any]]
    _arguments: ClassVar[Sequence[Input]]
    _function: ClassVar[type[TorchFunction]]

    def __init__(self) -> None:
        super().__init__()
        _mirror(self._module, self, {})
        #: The plain attributes that calls have changed, by the module's name and their own.
        self._changed: dict[tuple[str, str], Any] = {}
        self._strays = list(_unregistered(self._module))
        for prefix, name in self._strays:  # a Variable that is no Parameter is the same mistake
            vars(_find(self, prefix))[name] = lk.Variable(np.zeros((), np.float32))

    def forward(self, *inputs: Any) -> Any:
        originals = dict(self._module.named_parameters())
        parameters = {name: _find(self, name) for name in originals}
        specs = [
            Input(name, None, p.dtype, p.device, p.requires_grad) for name, p in originals.items()
        ]
        state = _State(self)
        code = Code(type(self).__name__, [*self._arguments, *specs], state.run, None, state.resume)
        arguments = [value for value in pytree.tree_leaves(inputs) if value is not None]
        strays = [vars(_find(self, prefix))[name] for prefix, name in self._strays]
        outputs = self._function(code)(*arguments, *parameters.values(), *strays)
        state.commit()
        return outputs


class _State:
    """The link's state at the start of one call, from which that call can run many times."""

    def __init__(self, link: ModuleLink) -> None:
        self._link, self._changed = link, link._changed
        self._modules = dict(link._module.named_modules())
        self._modes = {name: _find(link, name).training for name in self._modules}
        self._buffers = {
            (prefix, name): array.copy()
            for prefix in self._modules
            for name, array in _find(link, prefix).named_buffers(recurse=False)
        }
        self._new_buffers: dict[tuple[str, str], lk.Array] = {}
        self._new_changed = self._changed

    def run(self, tensors: list[torch.Tensor]) -> Any:
        """Call the module with the tensors of its arguments, and then those of its parameters."""
        link, count = self._link, len(self._link._arguments)
        parameters = dict(zip(map(id, link._module.parameters()), tensors[count:], strict=True))
        floats = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
        dtype = floats.pop() if len(floats) == 1 else None
        with _restoring(list(self._modules.values())):
            lent: dict[tuple[str, str], Any] = {}
            for prefix, module in self._modules.items():
                lent |= self._lend(prefix, module, parameters, dtype)
            result = type(link)._call(tensors[:count])
            self._collect(lent)
            self._last = [dict(vars(module)) for module in self._modules.values()]
        return result

    @contextmanager
    def resume(self) -> Iterator[None]:
        """Give the modules the attributes with which the last run ended."""
        with _restoring(list(self._modules.values())):
            for module, attributes in zip(self._modules.values(), self._last, strict=True):
                vars(module).update(attributes)
            yield

    def _lend(
        self, prefix: str, module: nn.Module, parameters: dict[int, Any], dtype: torch.dtype | None
    ) -> dict[tuple[str, str], Any]:
        """Give the module copies of the link's state, and return its plain attributes' values."""
        attributes = vars(module)
        attributes["training"] = self._modes[prefix]
        attributes["_parameters"] = {
            n: parameters.get(id(p)) for n, p in module._parameters.items()
        }
        attributes["_buffers"] = buffers = dict(module._buffers)
        for name, original in buffers.items():
            if (array := self._buffers.get((prefix, name))) is not None:
                tensor = torch.tensor(array)
                if original is not None:
                    tensor = tensor.to(original.device, dtype_for(array, original.dtype))
                buffers[name] = _fresh(tensor, dtype if dtype != torch.float32 else None)

        attributes |= {name: v for (place, name), v in self._changed.items() if place == prefix}
        lent = {}
        for name, value in attributes.items():
            if isinstance(value, _STATE):
                lent[prefix, name] = _fresh(value, dtype)
                attributes[name] = _fresh(value, dtype)
            elif isinstance(value, torch.Generator):
                attributes[name] = value.clone_state()
            elif type(value) in (list, dict) and name not in ("_parameters", "_buffers"):
                attributes[name] = copy.copy(value)
        return lent

    def _collect(self, lent: dict[tuple[str, str], Any]) -> None:
        """Note what the call did to the buffers and the plain attributes."""
        changed = {}
        for prefix, module in self._modules.items():
            for name, tensor in module.named_buffers(recurse=False):
                self._new_buffers[prefix, name] = as_array(tensor)
            for name, value in vars(module).items():
                # What is in the graph was computed from parameters, and will be again.
                is_state = isinstance(value, _STATE) and not getattr(value, "requires_grad", False)
                if is_state and not _same(value, lent.get((prefix, name))):
                    changed[prefix, name] = value
        self._new_changed = self._changed | changed if changed else self._changed

    def commit(self) -> None:
        """Give the link the state that the last run ended in."""
        self._link._changed = self._new_changed
        for (prefix, name), value in self._new_changed.items():  # so that a report can name them
            shown = as_array(value) if isinstance(value, torch.Tensor) else value
            vars(_find(self._link, prefix))[name] = shown
        for (prefix, name), array in self._new_buffers.items():
            before = self._buffers.get((prefix, name))
            if before is None or not np.array_equal(before, array, equal_nan=True):
                persistent = name not in self._modules[prefix]._non_persistent_buffers_set
                array = array if before is None else array.astype(before.dtype)
                _find(self._link, prefix).register_buffer(name, array, persistent)


@contextmanager
def _restoring(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Put back every attribute. Working on copies instead would miss hooks and closures."""
    saved = [dict(vars(module)) for module in modules]
    try:
        yield
    finally:
        for module, attributes in zip(modules, saved, strict=True):
            vars(module).clear()
            vars(module).update(attributes)


def _fresh(value: Any, dtype: torch.dtype | None) -> Any:
    """Return a copy for one call to use up; of a float tensor, in the call's ``dtype``."""
    if isinstance(value, torch.Tensor):
        return value.detach().to(dtype=dtype if value.is_floating_point() else None, copy=True)
    return value


def _same(value: Any, other: Any) -> bool:
    if type(value) is not type(other):
        return False
    return torch.equal(value, other) if isinstance(value, torch.Tensor) else bool(value == other)


def _mirror(module: nn.Module, link: lk.Link, twins: dict[int, Any]) -> lk.Link:
    """Give ``link`` the members of ``module``. What is tied there is tied here."""
    link.training = module.training
    for name, parameter in module._parameters.items():
        if parameter is not None:
            twin = lk.Parameter(as_array(parameter), parameter.requires_grad)
            link.register_parameter(_free(name), twins.setdefault(id(parameter), twin))
    for name, buffer in module.named_buffers(recurse=False):
        link.register_buffer(name, as_array(buffer), name not in module._non_persistent_buffers_set)
    for name, child in module._modules.items():
        if child is not None:
            if id(child) not in twins:
                twins[id(child)] = _mirror(child, lk.Link(), twins)
            link.add_link(_free(name), twins[id(child)])
    return link


def _unregistered(root: nn.Module) -> Iterator[tuple[str, str]]:
    """Yield each attribute that hides something trainable, such as a plain list of modules."""
    known = {id(parameter) for parameter in root.parameters()}
    for prefix, module in root.named_modules():
        for name, value in vars(module).items():
            for leaf in pytree.tree_leaves(value):
                is_child = isinstance(leaf, nn.Module) and module not in leaf.modules()
                tensors = leaf.parameters() if is_child else [leaf]
                if any(_is_trainable(t) and id(t) not in known for t in tensors):
                    yield prefix, name


def _is_trainable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf


def _find(link: lk.Link, path: str) -> Any:
    for name in filter(None, path.split(".")):
        link = getattr(link, _free(name))
    return link


def _free(name: str) -> str:
    """Step aside from a name that every Link has, such as ``links``."""
    return f"{name}_" if hasattr(lk.Link, name) else name
