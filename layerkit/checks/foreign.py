"""Handing another framework's layers to the plugins that can wrap them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..core.devices import is_array
from ..core.example import Example
from ..core.function import Function
from ..core.variable import Variable
from ..model.link import Link
from ..registry import Registry


def is_ours(layer: Any) -> bool:
    """Say whether ``layer`` is a Function or a Link, or such a class."""
    return issubclass(layer if isinstance(layer, type) else type(layer), Function | Link)


def adapt(layer: Any, inputs: Sequence[Any], registry: Registry) -> Example | None:
    """Return ``layer`` and ``inputs`` as an Example of ours, if a plugin knows them."""
    if is_ours(layer):
        return None
    found = registry._hooks(bundled_only=True).layerkit_adapt(layer=layer, inputs=tuple(inputs))
    is_function = hasattr(layer, "__code__") and all(map(_is_plain, inputs))
    if found is None and not is_function:
        found = registry._hooks().layerkit_adapt(layer=layer, inputs=tuple(inputs))
    return found  # type: ignore[no-any-return]


def adapted(example: Example, registry: Registry) -> Example:
    """Return ``example`` itself, or what a plugin makes of it, with the same name and waivers."""
    found = adapt(example.layer, example.inputs, registry)
    if found is None:
        return example
    return Example(found.layer, *found.inputs, waive=found.waive | example.waive, name=example.name)


@contextmanager
def frameworks_seeded(seed: int, registry: Registry) -> Iterator[None]:
    """Have the plugins seed their frameworks for this block."""
    with ExitStack() as stack:
        for context in registry._hooks().layerkit_seeded(seed=seed):
            stack.enter_context(context)
        yield


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return is_array(value) or isinstance(value, Variable | np.generic | int | float | str | None)
