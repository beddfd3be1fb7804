"""Finding writes into tensors, which have no read-only flag."""

from collections.abc import Callable, Mapping
from typing import Any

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

    def require_unchanged(self, rule: str, again: Callable[[], object] | None = None) -> None:
        """Raise if the backward of ``rule`` has written into one. ``again`` runs that once more."""
        for name in self.changed():
            tensor, stamp = self._watched[name]
            if again and _stamp(tensor)[1:] == stamp[1:] and not _writes_into(tensor, again):
                continue  # unsqueeze_ on a view counts as an edit, and changes only that view
            raise lk.errors.WriteError(
                f"{rule}.backward wrote into {name}, which others share.\nMake a new tensor "
                "(`a = a * b`, not `a *= b` or `a.mul_(b)`), or .clone() it first."
            )


def _writes_into(tensor: torch.Tensor, run: Callable[[], object]) -> bool:
    """Say whether ``run`` has an operator write into a tensor's memory, if only the same values."""
    version, reshapes = _private.version(tensor), 0

    def note(operator: Any, args: Any, result: Any) -> None:
        nonlocal reshapes
        if torch.Tag.inplace_view in operator.tags:
            reshapes += args[0].untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()

    with _private.AfterEachOperator(note):
        run()
    return _private.version(tensor) - version > reshapes


def _stamp(tensor: torch.Tensor) -> tuple[int, torch.Size, bytes]:
    return _private.version(tensor), tensor.shape, copy_to_numpy(tensor).tobytes()
