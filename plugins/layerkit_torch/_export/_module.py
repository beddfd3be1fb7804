"""``to_torch``: a link as an ``nn.Module``, and a Function as a function of tensors."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, overload

import torch
from torch import nn

import layerkit as lk

from .._private import CustomizableModule, in_transform
from .._tensors import as_array
from ._buffers import Buffers
from ._call import call
from ._loan import Loan, paired_buffers, set_buffer
from ._refusals import untraced
from ._tensors import as_tensor, is_shareable

# During a call a link holds its module's tensors, so threads take turns.
_calling = threading.RLock()


def _renew_lock() -> None:
    """A forked child would otherwise wait for a thread that only its parent has."""
    global _calling
    _calling = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_renew_lock)


@overload
def to_torch(layer: lk.Link) -> nn.Module: ...
@overload
def to_torch(layer: Callable[..., Any]) -> Callable[..., Any]: ...
def to_torch(layer: Any) -> Any:
    """Make a layerkit layer usable inside PyTorch.

    Args:
        layer: A Link; or a Function, its class, or a function of Variables such as ``F.softmax``.

    Returns:
        For a link, an ``nn.Module`` with its parameters and buffers under the same names and on
        the same memory. For the others, a function of tensors.
    """
    if isinstance(layer, lk.Link):
        return _mirror(layer)
    if isinstance(layer, type) and issubclass(layer, lk.Function):
        layer = layer.apply
    elif isinstance(layer, type | nn.Module) or not callable(layer):
        raise TypeError(f"to_torch takes a Link instance or a Function, not {layer!r}.")
    elif isinstance(getattr(layer, "__self__", None), lk.Link):
        raise TypeError("to_torch would not train the parameters behind a method. Pass the link.")

    def function(*args: Any, **kwargs: Any) -> Any:
        return untraced(call)(layer, args, kwargs)

    function.__name__ = function.__qualname__ = getattr(layer, "__name__", type(layer).__name__)
    function.__doc__ = layer.__doc__
    return function


class _Indexed(nn.Module):
    """Stands for a container. An item is found under the name that its key has in the state."""

    def __getitem__(self, key: int | str) -> Any:
        names = self._item_names()
        if isinstance(key, int) and key < 0:
            key += 1 + max((int(name) for name in names if name.isdecimal()), default=-1)
        if str(key) not in names:
            raise KeyError(f"{key!r} is no parameter or link here. These are: {', '.join(names)}.")
        return getattr(self, str(key))

    def _item_names(self) -> list[str]:
        """List this module's own parameters and its children, a tied one under each name."""
        parameters = self.named_parameters(recurse=False, remove_duplicate=False)
        modules = self.named_modules(remove_duplicate=False)
        return [name for name, _ in [*parameters, *modules] if name and "." not in name]

    __iter__ = None  # indices have gaps where a step is a plain function; use children()


class LinkModule(_Indexed, CustomizableModule):
    """Runs a link on this module's tensors, which are looked up at each call and so never stale."""

    def __init__(self, link: lk.Link) -> None:
        super().__init__()
        self._link = link
        self.training = link.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return untraced(self._run)(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        modules = self._link_modules()
        bindings: dict[lk.Parameter, torch.Tensor] = {}
        for module in modules:
            bindings.update(module._bindings())
        loans = []
        with _calling:
            buffers = Buffers([(m, m._link) for m in modules]) if in_transform() else None
            try:
                for module in modules:
                    loans.append(Loan(module, module._link, with_buffers=buffers is None))
                return call(self._link, args, kwargs, [*bindings], [*bindings.values()], buffers)
            finally:
                for loan in reversed(loans):
                    loan.end()

    def _link_modules(self) -> list["LinkModule"]:
        """List the modules of this link and of each link below it."""
        modules, seen = [self], {self}
        for parent in modules:  # the list grows meanwhile
            for name, link in parent._link.named_children():
                module = _member(parent, name)
                if getattr(module, "_link", None) is not link:
                    raise lk.errors.LinkError(
                        f"The child {name!r} was added or replaced after to_torch, in "
                        f"{type(parent._link).__name__}. Change the link, not the module, and then "
                        "call to_torch again."
                    )
                if module not in seen:
                    seen.add(module)
                    modules.append(module)
        return modules

    def _bindings(self) -> Iterator[tuple[lk.Parameter, torch.Tensor]]:
        for name, parameter in self._link.named_parameters(recurse=False):
            tensor = _member(self, name)
            if not isinstance(tensor, torch.Tensor):
                raise lk.errors.LinkError(
                    f"The parameter {name!r} of {type(self._link).__name__} has no tensor in its "
                    "module. Call to_torch again after adding or removing a parameter."
                )
            yield parameter, tensor

    def train(self, mode: bool = True) -> Self:
        self._link.train(mode)  # a link may override this, say to keep a child frozen
        for module in self._link_modules():
            module.training = module._link.training
        return self

    def _after_conversion(self) -> None:
        """Keep the link on this module's memory after ``.double()`` and its kin."""
        for parameter, tensor in self._bindings():
            if is_shareable(tensor):
                parameter.data = as_array(tensor)
        for name, _, tensor in paired_buffers(self, self._link):
            if is_shareable(tensor):
                set_buffer(self._link, name, as_array(tensor))

    def _display_name(self) -> str:
        return type(self._link).__name__

    def extra_repr(self) -> str:
        return self._link.extra_repr()


def _mirror(root: lk.Link) -> LinkModule:
    """Build a tree of modules with the link's names. What is tied there is tied here."""
    if root.has_uninitialized_params:
        raise lk.errors.LinkError(
            f"This {type(root).__name__} has lazy parameters without a shape. "
            "Call it once, or load a checkpoint, before to_torch."
        )
    saved = dict.fromkeys(root.state_dict())  # it alone lists every name of a tied member
    members = [*root.named_links(), *root.named_parameters(), *root.named_buffers()]
    top = LinkModule(root)
    twins: dict[int, Any] = {}
    for path in filter(None, dict.fromkeys([*saved, *(name for name, _ in members)])):
        value, module = root, top
        for name in path.split("."):
            value = _member(value, name)
            if value is None:  # a key that a state-dict hook made up
                break
            if id(value) not in twins:
                twins[id(value)] = _twin(value)
            _register(module, name, twins[id(value)], persistent=path in saved)
            module = twins[id(value)]
    return top


def _twin(value: Any) -> nn.Module | torch.Tensor:
    if isinstance(value, lk.Link):
        return LinkModule(value)
    if isinstance(value, Mapping | Sequence):
        return _Indexed()
    if isinstance(value, lk.Parameter):
        return nn.Parameter(as_tensor(lk.to_device(value.data, "cpu")), value.requires_grad)
    return as_tensor(lk.to_device(value, "cpu"))


def _register(module: nn.Module, name: str, twin: Any, persistent: bool) -> None:
    if getattr(module, name, twin) is not twin:
        raise lk.errors.LinkError(f"Every nn.Module has an attribute {name!r}. Rename that member.")
    if isinstance(twin, nn.Module | nn.Parameter):
        setattr(module, name, twin)
    else:
        module.register_buffer(name, twin, persistent)


def _member(value: Any, path: str) -> Any:
    """Follow a dotted name through modules, links and containers; None if it leads nowhere."""
    for name in filter(None, path.split(".")):
        if isinstance(value, nn.Module):
            value = getattr(value, name, None)
        elif isinstance(value, Mapping):
            items = {str(key): item for key, item in value.items()}
            value = items[name] if name in items else getattr(value, name, None)
        elif isinstance(value, Sequence) and name.isdecimal():
            value = value[int(name)]
        else:
            value = getattr(value, name, None)
    return value
