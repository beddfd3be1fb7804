"""Every use of PyTorch's private names, each behind a name of ours.

None has a fallback. Each has a test in ``test_private.py``, which fails if PyTorch drops the name
or changes what it does.
"""

from typing import Any, Self

import torch
from torch import nn


def backward_retains_graph() -> bool:
    """Say, inside a ``backward``, whether the running pass was given ``retain_graph=True``."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


class CustomizableModule(nn.Module):
    """A module whose subclasses can follow a conversion, and choose their name in ``repr``.

    PyTorch has no public hook for either. The methods to override start with an underscore, which
    leaves the public names free for parameters and children.
    """

    def _after_conversion(self) -> None:
        """Run after ``.to()``, ``.double()`` or their kin, called on this module or a parent."""

    def _display_name(self) -> str:
        """Return the name that ``repr`` and PyTorch's errors show."""
        return type(self).__name__

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        self._after_conversion()
        return self

    def _get_name(self) -> str:
        return self._display_name()
