"""The float inputs that are masks. The checks of forward leave them their two values."""

import numpy as np

from ..layer.seeds import stream
from .resizing import resized
from .subject import Subject, Variant
from .sweeps import mask_values


def masks(subject: Subject) -> set[int]:
    """Return the positions of the float inputs that are masks, whose values are not to be moved.

    After the first input, a matrix of ones is taken for a mask that hides nothing.
    """
    return {
        index
        for index, array in enumerate(subject.arrays)
        if array.dtype.kind == "f"
        and index
        and (mask_values(array) or (array.ndim > 1 and (array == 1).all()))
    }


def with_masks_kept(subject: Subject, variant: Variant) -> Variant:
    """Put a mask's own values back. At others, ``x * mask`` and ``mask == 0`` need not agree."""
    if variant.arrays is None:
        return variant
    arrays = list(variant.arrays)
    for index in subject.once(masks):
        old, new = subject.arrays[index], arrays[index]
        is_its_own = np.isin(new, [0, *np.unique(old)])
        repeated = resized(old, new.shape, False, stream(subject.seed, "masks"))
        arrays[index] = np.where(is_its_own, new, repeated)
    return variant._replace(arrays=arrays)
