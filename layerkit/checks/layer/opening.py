"""Choosing the backend for an example, and opening its layer."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...core.devices import is_array
from ...core.example import Example, declared
from ...core.variable import Variable
from ...errors import InputError
from ...model.link import Link
from ...registry import Registry
from .backend import Backend
from .inputs import FlatExample, is_function
from .monitor import before_call
from .native import NativeBackend
from .open_layer import OpenLayer


class NothingToCheckError(InputError):
    """The layer has no float input or parameter, or no float output."""


def is_ours(layer: Any) -> bool:
    """Say whether ``layer`` is a Function or a Link, or such a class."""
    return is_function(layer) or issubclass(layer if isinstance(layer, type) else type(layer), Link)


def choose_backend(example: Example, registry: Registry) -> tuple[Example, Backend]:
    """Return the example, as a plugin may have adapted it, and the backend that runs it."""
    return claim(example, registry) or (example, NativeBackend())


def claim(example: Example, registry: Registry) -> tuple[Example, Backend] | None:
    """Ask the plugins, the bundled ones first, whether the example is of their framework."""
    if is_ours(example.layer) and not inspect.ismethod(example.layer):  # F.linear may get tensors
        return None
    if found := _ask(example, registry._hooks(bundled_only=True)):
        return found
    # A plain function of NumPy's arrays is ours, and needs no other plugin to be imported.
    arguments = [*example.inputs, *example.kwargs.values()]
    if hasattr(example.layer, "__code__") and _is_plain(arguments):
        return None
    return _ask(example, registry._hooks())


def _ask(example: Example, hooks: Any) -> tuple[Example, Backend] | None:
    if (backend := hooks.layerkit_backend(example=example)) is not None:
        return example, backend
    if (adapted := hooks.layerkit_adapt(layer=example.layer, inputs=example.inputs)) is None:
        return None
    merged = Example(
        adapted.layer,
        *adapted.inputs,
        kwargs=example.kwargs | adapted.kwargs,
        waive=adapted.waive | example.waive,
        name=example.name,
        **declared(adapted) | declared(example),
    )
    backend = None if is_ours(merged.layer) else hooks.layerkit_backend(example=merged)
    return merged, backend or NativeBackend()


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return is_array(value) or isinstance(value, Variable | np.generic | int | float | str | None)


@contextmanager
def opened(backend: Backend, example: FlatExample, seed: int) -> Iterator[OpenLayer]:
    """Open a layer, once it is known to run and to have something to check."""
    before_call(example.leaves, example.arrays)  # opening calls the layer too
    with backend.open(example, seed) as layer:
        if not example.claims_forward:
            require_differentiable(layer)
        else:
            layer.vjp([array.copy("K") for array in layer.point])
        yield layer


def require_differentiable(layer: OpenLayer) -> None:
    """Run forward, and raise unless there is a gradient to check."""
    outputs, _ = layer.vjp([array.copy("K") for array in layer.point])
    has_gradient = any(leaf.requires_grad for leaf in layer.leaves)
    if not has_gradient or not outputs:
        lacks = "float output" if has_gradient else "float input and no trainable parameter"
        raise NothingToCheckError(
            f"There is nothing to differentiate: {layer.example.name} has no {lacks}. "
            "Pass float arrays, such as x.astype(float); integers have no gradient."
        )
