"""Telling whether an example is PyTorch's."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import nn

import layerkit as lk

from .. import _private
from .._tensors import as_array
from ._backend import TorchBackend
from ._randomness import seeded
from ._rules import function_of
from ._tensors import tensors_in

#: A function that is given no tensor is searched for a Function through this many helpers.
_DEEPEST = 3


def backend_for(example: lk.Example) -> TorchBackend | None:
    """Return a backend if the layer or its arguments are PyTorch's."""
    layer = example.layer
    owner = layer.__self__ if inspect.ismethod(layer) else layer
    has_arguments = bool(example.inputs or example.kwargs)
    if _is_subclass(owner, lk.Function) or (_is_subclass(layer, nn.Module) and has_arguments):
        return None  # these need `adapt` first
    is_pytorchs = (
        isinstance(owner, nn.Module)
        or _is_subclass(layer, nn.Module)
        or _private.is_operator(layer)
        or bool(tensors_in((example.inputs, example.kwargs)))
        # Given Variables, a Function would run only its forward, and any backward would pass.
        or _uses_a_function(layer, _DEEPEST)
    )
    return TorchBackend() if is_pytorchs else None


def adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Construct a module that is given as a class, or convert the tensors given to one of ``F``."""
    if _is_subclass(layer, nn.Module):
        with seeded(0):
            return lk.Example(layer(), *inputs)
    if _is_subclass(getattr(layer, "__self__", None), lk.Function) and tensors_in(inputs):
        found, rebuild = _private.flatten(inputs)
        arrays = [as_array(v) if isinstance(v, torch.Tensor) else v for _, v in found]
        return lk.Example(layer, *rebuild(arrays))
    return None


def _is_subclass(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def _uses_a_function(layer: Any, depth: int) -> bool:
    """Say whether a layer is an ``autograd.Function``, or refers to one, itself or by a helper."""
    if function_of(layer) is not None:
        return True
    if isinstance(layer, partial):
        return _uses_a_function(layer.func, depth)
    if not depth or not inspect.isfunction(layer):
        return False
    try:
        scopes = inspect.getclosurevars(layer)
    except ValueError:  # it closes over a name that has no value yet
        return False
    values = [*scopes.globals.values(), *scopes.nonlocals.values()]
    modules = [vars(value) for value in values if inspect.ismodule(value)]
    values += [module.get(name) for module in modules for name in layer.__code__.co_names]
    return any(_uses_a_function(value, depth - 1) for value in values)
