"""The bridge to Triton: its kernels are checked without a GPU, in Triton's interpreter.

A layer that launches kernels is PyTorch's, and that plugin calls it. This one prepares the
interpreter: ``_launches`` runs a kernel, ``_bounds`` watches its loads and stores, and
``_libdevice`` supplies the functions that the interpreter lacks. Importing this package does not
import Triton.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import layerkit as lk

__all__: list[str] = []

_INTERPRET = "TRITON_INTERPRET"


@lk.hookimpl
@contextmanager
def layerkit_running(stage: str) -> Iterator[None]:
    """Have a command choose the interpreter if there is no GPU, and mend it wherever it runs."""
    from layerkit.backends import on_import

    def mended() -> AbstractContextManager[None]:
        from ._launches import mended

        return mended(is_checking=stage == "check")

    with on_import("triton", mended):
        if stage == "command":
            with on_import("triton", _interpreting_without_gpu, before=True):
                yield
        else:
            yield


@contextmanager
def _interpreting_without_gpu() -> Iterator[None]:
    """Set the variable that Triton reads as each kernel is defined, its own too."""
    if _INTERPRET in os.environ or has_gpu():
        yield
        return
    os.environ[_INTERPRET] = "1"
    try:
        yield
    finally:
        os.environ.pop(_INTERPRET, None)


def has_gpu() -> bool:
    """Say whether PyTorch has a GPU, without starting to use it."""
    try:
        import torch
    except ImportError:
        return False
    return bool(torch.cuda.device_count() or torch.xpu.device_count())
