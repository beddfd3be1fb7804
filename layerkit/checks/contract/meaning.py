"""Making a derived input keep what the example plainly means."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ..report import reasons
from .check import SkipCheck
from .integers import following, integer_inputs
from .probing import integers_named
from .structure import Restore, refuse_large_matrix, structure_of, with_triangles_kept
from .subject import Subject, Variant


def structures(subject: Subject) -> dict[int, Restore]:
    """Return how to restore the structure of each float input that has one, by position."""
    floats = [(i, array) for i, array in enumerate(subject.arrays) if array.dtype.kind == "f"]
    found = {
        i: structure_of(array, is_first=i == floats[0][0], is_alone=len(floats) == 1)
        for i, array in floats
    }
    return {i: restore for i, restore in found.items() if restore is not None}


def padding_indices(subject: Subject, limit: int | None) -> set[int]:
    """Return the indices that the layer calls padding. It may give those no gradient on purpose."""
    return {index % limit if limit else index for index in integers_named(subject, "pad")}


def kept(subject: Subject, before: Sequence[Array], after: Sequence[Array]) -> list[Array] | None:
    """Mend the arrays ``after``, which were derived from ``before``; None if they cannot be."""
    arrays = list(after)
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if new is old or new.dtype.kind != "f" or not new.size:
            continue
        refuse_large_matrix(old, new)
        if (restore := subject.once(structures).get(index)) and np.isfinite(new).all():
            arrays[index] = restore(new.astype(np.float64)).astype(new.dtype)

    if all(old.shape == new.shape for old, new in zip(before, after, strict=True)):
        return arrays
    arrays = list(map(with_triangles_kept, before, arrays))
    for index, meaning in subject.once(integer_inputs).items():
        integers = following(meaning, index, before, arrays)
        if integers is None:
            return None
        added = set(np.setdiff1d(integers, before[index]).tolist())
        if meaning.limit and added and added & padding_indices(subject, meaning.limit):
            return None
        repeats_more = _repeats(integers) > _repeats(before[index])
        if repeats_more and "repeated-indices" in subject.example.waive:
            return None
        arrays[index] = integers
    return arrays


def _repeats(integers: Array) -> int:
    return integers.size - np.unique(integers).size


def meaningful(subject: Subject, variant: Variant) -> Variant:
    """Mend the arrays of a variant of the example, or skip it."""
    if variant.arrays is None:
        return variant
    arrays = kept(subject, subject.arrays, variant.arrays)
    if arrays is None:
        raise SkipCheck(reasons.loses_meaning(variant.description))
    return variant._replace(arrays=arrays)
