"""The fully connected layer. This is the reference plugin: read it, then copy it."""

import layerkit as lk

from .function import LinearFunction
from .link import Linear

__all__ = ["Linear", "LinearFunction"]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer the layer as ``F.linear`` and ``L.Linear``."""
    registry.add(LinearFunction, name="linear")
    registry.add(Linear)
