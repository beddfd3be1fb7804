"""A module's mode and buffers, lent to its link for one call."""

from torch import nn

import layerkit as lk

from .._tensors import as_array
from ._tensors import as_tensor, is_shareable


class Loan:
    """Gives ``link`` the mode and the buffers of ``module``, until :meth:`end`."""

    def __init__(self, module: nn.Module, link: lk.Link) -> None:
        self._module, self._link, self._was_training = module, link, link.training
        #: For each buffer: the link's own array, the module's tensor, and the array that was lent.
        self._buffers = {}
        if module._buffers:
            for name, own in link.named_buffers(recurse=False):
                if (tensor := module._buffers.get(name)) is not None:
                    self._buffers[name] = own, tensor, as_array(tensor)
            vars(link).update({name: lent for name, (_, _, lent) in self._buffers.items()})
        if link.training != module.training:
            link.training = module.training

    def end(self) -> None:
        """Give the link its own state back, and the module what the call did to the buffers."""
        module, link = self._module, self._link
        if link.training != self._was_training:
            link.training = self._was_training
        for name, array in list(link.named_buffers(recurse=False)):
            if name not in self._buffers:  # the link made it in this call
                module.register_buffer(name, as_tensor(array), name in link.state_dict())
                continue
            own, tensor, lent = self._buffers[name]
            if not is_shareable(tensor):
                module._buffers[name] = as_tensor(array).to(tensor)
            elif array is not lent:  # no copy_: backward may still read the old values
                module._buffers[name] = as_tensor(array)
            else:
                vars(link)[name] = own
