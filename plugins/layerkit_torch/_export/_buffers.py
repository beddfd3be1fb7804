"""A module's buffers under ``torch.func``, where they go through the transforms as inputs do."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

import layerkit as lk

from .._tensors import as_array
from ._loan import paired_buffers, set_buffer
from ._tensors import as_tensor


class Buffers:
    """The buffers of some modules and their links.

    Attributes:
        tensors: The modules' tensors, which the transforms may have wrapped.
    """

    def __init__(self, pairs: Sequence[tuple[nn.Module, lk.Link]]) -> None:
        self._links = [link for _, link in pairs]
        self._places: list[tuple[lk.Link, str, lk.Array]] = []
        self.tensors: list[torch.Tensor] = []
        for module, link in pairs:
            for name, own, tensor in paired_buffers(module, link):
                self._places.append((link, name, own))
                self.tensors.append(tensor)

    @contextmanager
    def lent(self, tensors: Sequence[torch.Tensor], shared: Collection[int]) -> Iterator[None]:
        """Give the links copies for a block, and then write what has changed into the tensors.

        Args:
            tensors: They end with the plain tensor behind each buffer, or with a slice of it.
            shared: The positions of those that other slices of a ``vmap`` get too.
        """
        places = list(enumerate(self._places, len(tensors) - len(self._places)))
        copies = {id(tensors[i]): as_array(tensors[i]).copy() for i, _ in places}  # ties hold
        names = self._names()
        for i, (link, name, _) in places:
            set_buffer(link, name, copies[id(tensors[i])])
        try:
            yield
            arrays = [getattr(link, name) for link, name, _ in self._places]
            made = [place for key, place in self._names().items() if key not in names]
        finally:
            for link, name, own in self._places:
                set_buffer(link, name, own)

        for link, name in made:
            setattr(link, name, None)
        if made:
            raise _not_in_place(*made[0])
        changes = []
        for (i, (link, name, _)), array in zip(places, arrays, strict=True):
            if array is None or array.shape != tensors[i].shape:
                raise _not_in_place(link, name)
            if not np.array_equal(array, as_array(tensors[i]), equal_nan=True):
                if i in shared:
                    raise _not_mapped(link, name)
                changes.append((tensors[i], array))
        for tensor, array in changes:
            tensor.data.copy_(as_tensor(array))  # backward reads the copy, so it need not know

    def _names(self) -> dict[tuple[int, str], tuple[lk.Link, str]]:
        return {
            (id(link), name): (link, name)
            for link in self._links
            for name, _ in link.named_buffers(recurse=False)
        }


def _not_in_place(link: lk.Link, name: str) -> Exception:
    return lk.errors.LinkError(
        f"{type(link).__name__} made, resized or removed its buffer {name!r} under torch.func, "
        "which can only update one in place. Call the module once outside the transform first."
    )


def _not_mapped(link: lk.Link, name: str) -> Exception:
    return lk.errors.LinkError(
        f"{type(link).__name__} changes its buffer {name!r}, which all samples of this vmap share. "
        "Call .eval() first, or map the buffers too, through torch.func.functional_call."
    )
