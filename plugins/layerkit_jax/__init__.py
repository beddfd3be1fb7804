"""The bridge to JAX: check any function of JAX arrays, ``jax.custom_vjp`` included.

Importing this package does not import JAX.
"""

import sys
from typing import Any

import layerkit as lk

__all__: list[str] = []


@lk.hookimpl
def layerkit_adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Wrap a function that is given JAX arrays, has a custom derivative, or is jitted."""
    if sys.modules.get("jax") is None:  # then none of its objects exists
        return None
    from ._adapter import adapt

    return adapt(layer, inputs)
