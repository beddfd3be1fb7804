"""Tied weights in other programs' files.

``safetensors.torch.save_model`` stores a tied weight once, and notes each of its other names in the
metadata, as ``{other name: stored name}``. Any other note may look the same, such as
``{"pruned": "weight"}``. So a note counts as a tie only if the link has a place that it fits.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.arrays import Array


class PossibleTie(np.ndarray[Any, Any]):
    """A view of a stored array under a note's name. The type survives a hook's renaming."""


def possible_ties(metadata: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the array for each note that names a stored one, and is not itself stored."""
    return {
        name: arrays[stored].view(PossibleTie)
        for name, stored in metadata.items()
        if isinstance(stored, str) and stored in arrays and name not in arrays
    }
