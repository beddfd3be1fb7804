"""The bridge to JAX: check any function of JAX arrays, and run layerkit's layers inside it.

Importing this package does not import JAX.
"""

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import layerkit as lk

if TYPE_CHECKING:
    from layerkit.backends import Backend, Recorder

    from ._export import to_jax

__all__ = ["to_jax"]


@lk.hookimpl
def layerkit_backend(example: lk.Example) -> "Backend | None":
    """Claim a module, or a function that is given JAX arrays, has a custom rule, or is jitted."""
    if sys.modules.get("jax") is None:  # then none of its objects exists
        return None
    from ._backend import backend_for

    return backend_for(example)


@lk.hookimpl
def layerkit_adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Convert the JAX arrays that are given to one of layerkit's own ``F``."""
    if sys.modules.get("jax") is None:
        return None
    from ._backend import adapt

    return adapt(layer, inputs)


@lk.hookimpl
def layerkit_record(recorder: "Recorder") -> AbstractContextManager[None]:
    """Record the calls of ``custom_vjp`` and ``custom_jvp``, once the program imports JAX."""
    from layerkit.backends import on_import

    def recording() -> AbstractContextManager[None]:
        from ._capture import recording

        return recording(recorder)

    return on_import("jax", recording)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "to_jax":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from ._export import to_jax
        except ModuleNotFoundError as error:
            if error.name != "jax":
                raise
            raise ModuleNotFoundError("to_jax needs JAX: pip install jax", name="jax") from None
        return to_jax
