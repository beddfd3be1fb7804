"""The bridge to PyTorch: check its custom layers, and train layerkit's layers inside it.

Importing this package does not import PyTorch.
"""

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import layerkit as lk

if TYPE_CHECKING:
    from layerkit.backends import Backend, Recorder

    from ._export import to_torch

__all__ = ["to_torch"]


@lk.hookimpl
def layerkit_backend(example: lk.Example) -> "Backend | None":
    """Claim an ``autograd.Function``, an ``nn.Module``, or a callable that is given tensors."""
    if sys.modules.get("torch") is None:  # then none of its objects exists
        return None
    from ._checking import backend_for

    return backend_for(example)


@lk.hookimpl
def layerkit_adapt(layer: Any, inputs: tuple[Any, ...]) -> lk.Example | None:
    """Construct a module that is given as a class, or convert the tensors given to one of ``F``."""
    if sys.modules.get("torch") is None:
        return None
    from ._checking import adapt

    return adapt(layer, inputs)


@lk.hookimpl
def layerkit_seeded(seed: int) -> AbstractContextManager[None] | None:
    """Make the modules and tensors that ``examples`` makes follow the check's seed."""
    if sys.modules.get("torch") is None:
        return None
    from ._checking import seeded

    return seeded(seed)


@lk.hookimpl
def layerkit_record(recorder: "Recorder") -> AbstractContextManager[None]:
    """Record the calls of Functions and custom operators, once the program imports PyTorch."""
    from layerkit.backends import on_import

    def recording() -> AbstractContextManager[None]:
        from ._checking import recording

        return recording(recorder)

    return on_import("torch", recording)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "to_torch":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from ._export import to_torch
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            advice = "to_torch needs PyTorch: pip install torch"
            raise ModuleNotFoundError(advice, name="torch") from None
        return to_torch
