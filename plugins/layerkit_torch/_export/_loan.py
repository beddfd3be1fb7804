"""A module's mode and buffers, lent to its link for one call."""

from typing import NamedTuple

import torch
from torch import nn

import layerkit as lk

from .._tensors import as_array
from ._tensors import as_tensor, is_shareable


class _Buffer(NamedTuple):
    """One buffer during a call."""

    #: The link's array from before the call.
    own: lk.Array
    #: The module's tensor.
    tensor: torch.Tensor
    #: The tensor as an array, which the link holds in place of its own.
    lent: lk.Array


class Loan:
    """Gives ``link`` the mode of ``module``, and its buffers if asked, until :meth:`end`."""

    def __init__(self, module: nn.Module, link: lk.Link, with_buffers: bool) -> None:
        self._with_buffers = with_buffers
        self._module = module
        self._link = link
        self._was_training = link.training
        self._lent = {
            name: _Buffer(own, tensor, as_array(tensor))
            for name, own, tensor in (paired_buffers(module, link) if with_buffers else ())
        }
        for name, buffer in self._lent.items():
            set_buffer(link, name, buffer.lent)
        if link.training != module.training:
            link.training = module.training

    def end(self) -> None:
        """Give the link its own state back, and the module what the call did to the buffers."""
        module, link = self._module, self._link
        if link.training != self._was_training:
            link.training = self._was_training
        if not self._with_buffers:
            return
        for name, array in list(link.named_buffers(recurse=False)):
            buffer = self._lent.get(name)
            if buffer is None:  # the link made it in this call
                module.register_buffer(name, as_tensor(array), name in link.state_dict())
            elif not is_shareable(buffer.tensor):
                setattr(module, name, as_tensor(array).to(buffer.tensor))
            elif array is not buffer.lent:  # no copy_: backward may still read the old values
                setattr(module, name, as_tensor(array))
            else:
                set_buffer(link, name, buffer.own)


def paired_buffers(module: nn.Module, link: lk.Link) -> list[tuple[str, lk.Array, torch.Tensor]]:
    """List the name, the link's array and the module's tensor of each buffer that both have."""
    pairs = []
    for name, array in link.named_buffers(recurse=False):
        tensor = getattr(module, name, None)
        if isinstance(tensor, torch.Tensor):
            pairs.append((name, array, tensor))
    return pairs


def set_buffer(link: lk.Link, name: str, array: lk.Array) -> None:
    """Make a buffer this very array. An assignment would copy one that is read-only."""
    vars(link)[name] = array
