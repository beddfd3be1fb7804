"""What a plugin needs to add a check of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.example import Example


class SkipCheck(Exception):
    """Raised by a check that does not apply to an example. Its message is the reason."""


@dataclass(frozen=True)
class Check:
    """A named check, as a plugin's ``layerkit_checks`` returns it.

    Attributes:
        name: What reports, waivers and test ids call it, such as ``"finite-outputs"``.
        run: ``run(example, rng)`` returns to pass, raises ``AssertionError`` to fail, and raises
            :class:`SkipCheck` to skip. The harness puts the layer's state back afterwards.
    """

    name: str
    run: Callable[[Example, np.random.Generator], object]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or not callable(self.run):
            raise TypeError('Write Check("name", run), where run takes an Example and an rng.')
