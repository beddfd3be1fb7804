"""Which differences count when the comparison runs in a half float.

Its rounding is so coarse that a right formula may lose all digits where an input is extreme. At the
example's own values any difference counts. At other values, one tells of the formula only if it is
gross; the rest is left to the note on accuracy.
"""

import numpy as np

from ...forward.allowance import size_of
from ...forward.differences import OtherValues
from ...forward.floats import rms
from ...gradients.vectors import largest
from ...layer.protocol import Leaf
from ..length_choice import BROADCASTING
from ..subject import Subject
from .runs import Case

#: The traits of inputs whose values are not like the example's.
_OF_OTHER_VALUES = ("small", "large", "mean", "negative", "values", "zeros", "ties")
#: A difference is gross from this share of the array's size on.
_GROSS = 0.1
#: Inputs up to this size are in ordinary use.
_ORDINARY = 100


def tells_of_formula(subject: Subject, case: Case, found: OtherValues) -> bool:
    """Say whether a difference is more than a loss of accuracy."""
    compared, is_gradient = found.compared, isinstance(found.where, Leaf)
    if compared.wanted.dtype.kind != "f":  # among many scores, rounding swaps a few
        return bool(compared.is_wrong.mean() > _GROSS) and case.trait not in _OF_OTHER_VALUES
    is_shortened = _is_shortened(subject, case)
    if case.trait not in _OF_OTHER_VALUES and not is_shortened:
        return True

    size = max((largest(a) for a in case.variant.arrays or () if a.dtype.kind == "f"), default=0)
    is_extreme = case.trait == "mean" or (case.trait == "large" and size > _ORDINARY)
    if is_extreme or (is_gradient and is_shortened):
        return False
    if not np.isfinite(compared.errors).all():
        return case.trait != "small" and not is_gradient
    return rms(compared.errors) > _GROSS * max(size_of(compared.wanted), found.usual)


def is_worth_a_note(subject: Subject, case: Case, found: OtherValues) -> bool:
    """Pass over indices, and the overflow of a product whose factors have all been enlarged."""
    pairs = zip(subject.arrays, case.variant.arrays or (), strict=False)
    changed = sum(not np.array_equal(old, new) for old, new in pairs)
    return found.compared.wanted.dtype.kind == "f" and (case.trait != "large" or changed <= 1)


def _is_shortened(subject: Subject, case: Case) -> bool:
    """Say whether an axis has been cut so short that its variance may be next to zero."""
    pairs = zip(subject.arrays, case.variant.arrays or (), strict=False)
    lengths = [pair for old, new in pairs for pair in zip(old.shape, new.shape, strict=False)]
    return any(now < was and now <= BROADCASTING for was, now in lengths)
