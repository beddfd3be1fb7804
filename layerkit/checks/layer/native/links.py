"""Links, as the checks for modules handle them."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.devices import is_array
from ....core.grad_mode import enable_grad
from ....core.variable import values_of
from ....model.link import Link
from ..backend import Modules
from ..inputs import FlatExample
from .trace import Trace


class Links(Modules):
    """layerkit's modules."""

    def used_by(self, layer: Any) -> list[Link]:
        """Return the layer itself, if it is a link."""
        return [layer] if isinstance(layer, Link) else []

    def call(self, module: Link, example: FlatExample, seed: int) -> tuple[list[Array], list[Any]]:
        """Return the link's float outputs, and the Variables that their graph reaches."""
        args, kwargs = example.native()
        with enable_grad():
            trace = Trace(module(*args, **kwargs), [])
        return trace.values(), trace.reached()

    def registered(self, module: Link) -> dict[str, Array]:
        """Return a copy of each parameter and buffer that has values."""
        arrays = {name: p.data for name, p in module.named_parameters() if p.initialized}
        arrays |= dict(module.named_buffers())
        return {name: array.copy() for name, array in arrays.items()}

    def attributes(self, module: Link) -> dict[str, Any]:
        """Return the arrays and numbers that the link and those below it hold."""
        return {
            f"{prefix}.{name}".lstrip("."): values_of(value)
            for prefix, link in module.named_links()
            for name, value in vars(link).items()
            if is_array(values_of(value)) or isinstance(value, int | float | np.number)
        }

    def unsaved(self, module: Link) -> dict[str, Any]:
        """Return a copy of each buffer that is not persistent."""
        return {
            f"{prefix}.{name}".lstrip("."): copy.copy(getattr(link, name))
            for prefix, link in module.named_links()
            for name, is_persistent in link._buffers.items()
            if not is_persistent
        }

    def assign(self, module: Link, buffers: Mapping[str, Any]) -> None:
        """Set buffers to copies of these values."""
        links = dict(module.named_links())
        for path, value in buffers.items():
            prefix, _, name = path.rpartition(".")
            setattr(links[prefix], name, copy.copy(value))
