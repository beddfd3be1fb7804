"""Finding writes into tensors, which have no read-only flag."""

from collections.abc import Mapping

import torch

import layerkit as lk

from .. import _private
from ._tensors import copy_to_numpy

__tracebackhide__ = True  # a report shows the layer's own lines


class Guard:
    """Remembers tensors by name. It compares bytes too, since ``.data`` writes go uncounted."""

    def __init__(self, tensors: Mapping[str, torch.Tensor | None]) -> None:
        self._watched = {name: (t, _stamp(t)) for name, t in tensors.items() if t is not None}

    def changed(self) -> list[str]:
        """Name the tensors that were written to, or resized."""
        return [name for name, (tensor, stamp) in self._watched.items() if _stamp(tensor) != stamp]

    def require_unchanged(self, rule: str) -> None:
        """Raise if the backward of ``rule`` has written into one."""
        for name in self.changed():
            raise lk.errors.WriteError(
                f"{rule}.backward wrote into {name}, which others share.\nMake a new tensor "
                "(`a = a * b`, not `a *= b` or `a.mul_(b)`), or .clone() it first."
            )


def _stamp(tensor: torch.Tensor) -> tuple[int, torch.Size, bytes]:
    return _private.version(tensor), tensor.shape, copy_to_numpy(tensor).tobytes()
