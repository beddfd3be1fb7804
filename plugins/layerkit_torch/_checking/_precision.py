"""Turning off the shortcuts by which PyTorch changes a result."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .. import _private


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn off TF32 for a block. Its 10 bits would make a right backward look wrong.

    PyTorch has two sets of switches, and refuses to read the older once they disagree. So the
    older, which sets both, is used for as long as it can be read.
    """
    backends: Any = torch.backends
    with _private.flags_unfrozen(), ExitStack() as undo:

        def switch(owner: Any, name: str, value: object) -> None:
            if (before := getattr(owner, name)) != value:
                undo.callback(setattr, owner, name, before)
                setattr(owner, name, value)

        try:
            switch(backends.cudnn, "allow_tf32", False)
        except RuntimeError:
            switch(backends.cudnn.conv, "fp32_precision", "ieee")
            switch(backends.cudnn.rnn, "fp32_precision", "ieee")
        try:
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        except RuntimeError:
            switch(backends.cuda.matmul, "fp32_precision", "ieee")
        yield


@contextmanager
def no_attention_fast_path() -> Iterator[None]:
    """Keep PyTorch's transformer layers on their usual route where no gradient is asked for.

    The fast one gives other outputs at padded positions, which is no fault of the user's layer.
    """
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
