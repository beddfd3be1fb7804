"""Recognising PyTorch's layers and inputs, and wrapping them for the harness."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

import layerkit as lk

from ._function import function_class
from ._link import ModuleLink
from ._randomness import seeded
from ._recording import Code, Input
from ._surrogates import takes_ctx
from ._tensors import as_array

__tracebackhide__ = True  # a report shows the layer's own lines


def adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Return the Example for ``layer`` at ``inputs``, or None if neither is PyTorch's."""
    owner = getattr(layer, "__self__", layer) if inspect.ismethod(layer) else layer
    cls = owner if isinstance(owner, type) else type(owner)
    if issubclass(cls, torch.autograd.Function):
        return _adapt_function(cls, inputs)
    if isinstance(layer, type) and issubclass(layer, nn.Module):
        if not inputs:
            return lk.Example(type(layer.__name__, (lk.Link,), {})())
        with seeded(0):
            owner = layer = layer()
    has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(inputs))
    if isinstance(owner, nn.Module):
        return _adapt_module(layer, owner, _Arguments(layer, inputs))
    # Given Variables, autograd would run only a Function's forward, and any backward would pass.
    if not has_tensors and not _uses_autograd_function(layer):
        return None
    if isinstance(owner, type) and issubclass(owner, lk.Function):  # such as F.linear
        return lk.Example(layer, *pytree.tree_map_only(torch.Tensor, as_array, inputs))
    return _adapt_callable(layer, _Arguments(layer, inputs))


class _Arguments:
    """A layer's arguments, as a flat list of tensors and a template of all else.

    As in ``gradcheck``, if any tensor requires a gradient, those that do not are constants.

    Attributes:
        names: The name of each argument.
        specs: What is known of each tensor.
        inputs: The arguments for the harness: arrays, flat dicts of them, and None for a setting.
    """

    def __init__(self, function: Any, inputs: Sequence[Any], skip: int = 0) -> None:
        self.names = _argument_names(function, len(inputs), skip)
        given = pytree.tree_map_only((np.ndarray, lk.Variable), _as_tensor, tuple(inputs))
        found, self._structure = pytree.tree_flatten_with_path(given)
        self._leaves = [leaf for _, leaf in found]
        self.tensors = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        marked = any(getattr(leaf, "requires_grad", False) for leaf in pytree.tree_leaves(inputs))
        self.specs: list[Input] = []
        self.inputs: list[Any] = [None] * len(inputs)
        for (first, *inside), leaf in found:
            if not isinstance(leaf, torch.Tensor):
                continue
            position = first.idx  # type: ignore[attr-defined]
            is_checked = leaf.requires_grad if marked else leaf.is_floating_point()
            name = self.names[position] + pytree.keystr(tuple(inside))
            self.specs.append(Input(name, position, leaf.dtype, leaf.device, is_checked))
            value: Any = as_array(leaf)
            if leaf.is_floating_point() and not is_checked:
                value = lk.Variable(value, requires_grad=False)
            if inside:
                key = ".".join(str(part).strip(".[']") for part in inside)
                value = (self.inputs[position] or {}) | {
                    int(key) if key.isdecimal() else key: value
                }
            self.inputs[position] = value

    def calling(self, function: Any) -> Callable[[Sequence[torch.Tensor]], Any]:
        """Return a function that puts tensors in their places, and calls ``function``."""
        held = [*self._leaves, *_captured(function).values()]
        generators = [value for value in held if isinstance(value, torch.Generator)]

        def call(tensors: Sequence[torch.Tensor]) -> Any:
            rest = iter(tensors)
            leaves = [next(rest) if isinstance(v, torch.Tensor) else v for v in self._leaves]
            states = [generator.get_state() for generator in generators]
            try:
                return function(*pytree.tree_unflatten(leaves, self._structure))
            finally:
                for generator, state in zip(generators, states, strict=True):
                    generator.set_state(state)

        return call

    def signature(self) -> str:
        """Name the arguments as a layerkit signature does."""
        pairs = zip(self.names, self.inputs, strict=True)
        return ", ".join(name + "?" * (value is None) for name, value in pairs)


def _as_tensor(value: Any) -> torch.Tensor:
    """Take an array or a Variable for a tensor, as an ``examples(rng)`` method may yield them."""
    if isinstance(value, lk.Variable):
        return torch.tensor(value.data, requires_grad=value.requires_grad)
    return torch.from_numpy(value.copy("K"))


def _adapt_function(function: Any, inputs: tuple[Any, ...]) -> lk.Example:
    arguments = _Arguments(function.forward, inputs, skip=takes_ctx(function))
    if any(isinstance(value, dict) for value in arguments.inputs):
        return _adapt_callable(function.apply, arguments)  # autograd does not look inside a list
    cls = function_class(function.__name__, arguments.signature(), function.backward)
    run = arguments.calling(function.apply)
    return lk.Example(cls(Code(cls.__name__, arguments.specs, run, function)), *arguments.inputs)


def _adapt_callable(function: Any, arguments: _Arguments) -> lk.Example:
    modules = {k: v for k, v in _captured(function).items() if isinstance(v, nn.Module)}
    if modules:  # their parameters are checked, and their buffers replayed, as a module's are
        holder = nn.Module()
        holder._modules.update(modules)
        return _adapt_module(function, holder, arguments)
    name = _name_of(function)
    code = Code(name, arguments.specs, arguments.calling(function))
    if not any(isinstance(value, dict) for value in arguments.inputs):
        cls = function_class(name, arguments.signature(), function)
        return lk.Example(cls(code), *arguments.inputs)
    flat = function_class(name, None, function)(code)

    def nested(*inputs: Any) -> Any:
        return flat(*(value for value in pytree.tree_leaves(inputs) if value is not None))

    return lk.Example(_named(nested, name, arguments.names), *arguments.inputs)


def _adapt_module(layer: Any, module: nn.Module, arguments: _Arguments) -> lk.Example:
    name = _name_of(layer)
    if isinstance(module, torch.jit.ScriptModule):
        raise lk.InputError(f"{name} is TorchScript. Check the module that it was made from.")
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        layer, module = copy.deepcopy((layer, module))
        with seeded(0), torch.no_grad():
            arguments.calling(layer)([tensor.clone() for tensor in arguments.tensors])

    def forward(self: ModuleLink, *inputs: Any) -> Any:
        return ModuleLink.forward(self, *inputs)

    members = {
        "forward": _named(forward, "forward", ["self", *arguments.names]),
        "_module": module,
        "_call": arguments.calling(layer),
        "_arguments": arguments.specs,
        "_function": function_class(name, None, getattr(layer, "forward", layer)),
    }
    link = type(name, (ModuleLink,), members)()
    if {spec.dtype for spec in arguments.specs if spec.dtype.is_floating_point} == {torch.float64}:
        link.astype(np.float64)  # those used to gradcheck pass doubles
    is_whole = layer is module or getattr(layer, "__name__", None) == "forward"
    waive = {} if is_whole else {"unused-parameter": "a function may use only part of a module"}
    return lk.Example(link, *arguments.inputs, waive=waive)


def _argument_names(function: Any, count: int, skip: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):  # a built-in does not tell
        listed = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in listed if p.kind <= p.POSITIONAL_OR_KEYWORD][skip:]
    return [names[i] if i < len(names) else f"input_{i}" for i in range(count)]


def _name_of(layer: Any) -> str:
    if inspect.ismethod(layer) and layer.__name__ in ("apply", "forward"):
        layer = layer.__self__
    return getattr(getattr(layer, "func", layer), "__name__", type(layer).__name__)


def _named(function: Any, name: str, arguments: Sequence[str]) -> Any:
    """Give a wrapper the name and argument names that reports are to show."""
    function.__name__ = name
    kind = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in arguments])
    return function


def _captured(function: Any) -> dict[str, Any]:
    """Return what a callable refers to, by name, to find the modules and generators in it."""
    if isinstance(function, partial):
        given = {str(i): value for i, value in enumerate(function.args)}
        return _captured(function.func) | given | function.keywords
    if inspect.ismethod(function):
        owner: Any = function.__self__
        body = owner.forward if hasattr(owner, "setup_context") else function.__func__
        return _captured(body) | _captured(owner)
    if inspect.isfunction(function):
        scopes = inspect.getclosurevars(function)
        return {**scopes.globals, **scopes.nonlocals}
    return dict(getattr(function, "__dict__", {}))


def _uses_autograd_function(function: Any, depth: int = 3) -> bool:
    """Say whether a plain function refers to an ``autograd.Function``, itself or by a helper."""
    owner = getattr(function, "__self__", None) if inspect.ismethod(function) else function
    if isinstance(owner, type):
        return issubclass(owner, torch.autograd.Function)
    if isinstance(function, partial):
        return _uses_autograd_function(function.func, depth)
    if not depth or not inspect.isfunction(function):
        return False
    try:
        values = list(_captured(function).values())
    except ValueError:  # it closes over a name that has no value yet
        return False
    modules = [vars(value) for value in values if inspect.ismodule(value)]
    values += [module.get(name) for module in modules for name in function.__code__.co_names]
    return any(_uses_autograd_function(value, depth - 1) for value in values)
