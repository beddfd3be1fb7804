"""losses."""

import layerkit as lk


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer the layers."""
