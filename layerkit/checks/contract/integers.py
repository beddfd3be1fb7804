"""What an example's integer inputs plainly mean, and how they follow a change of shape.

A signature's ``int[n]`` says that they are indices into the axis n. Without one, their values and a
few calls of forward decide:

- A *permutation* has each index once, and forward refuses one more, or its inverse is passed too.
- *Offsets* rise to the length of an axis, or start segments of it. *Counts* add up to that length.
- All others are *indices*. Their limit is the length L at which forward takes L − 1 and refuses L.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.arrays import Array
from .probing import Probe, probing
from .signatures import Position, named_axes, spec_of
from .subject import Subject

#: So few indices may be a permutation by chance.
_SHORTEST_PERMUTATION = 3
#: This many of the lengths above the largest index are tried as its limit.
_LIMITS_TRIED = 4


@dataclass(frozen=True)
class Integers:
    """The meaning of one integer input."""

    kind: Literal["indices", "permutation", "offsets", "counts"]
    #: The axes of the float inputs that it refers to.
    axes: Sequence[Position] = ()
    #: What indices stay below, if that is known.
    limit: int | None = None
    #: For a permutation, the earlier input that it is the inverse of.
    inverse_of: int | None = None


def integer_inputs(subject: Subject) -> dict[int, Integers]:
    """Return the meaning of each integer input, by position."""
    arrays = subject.arrays
    chosen = [i for i, array in enumerate(arrays) if array.dtype.kind in "iu" and array.size]
    if not chosen:
        return {}
    with probing(subject) as probe:
        return {
            i: _declared(subject, i)
            or _permutation(probe, arrays, i)
            or _segments(probe, arrays, i)
            or _indices(probe, arrays, i)
            for i in chosen
        }


def _float_axes(arrays: Sequence[Array], length: int) -> list[Position]:
    return [
        (index, axis)
        for index, array in enumerate(arrays)
        for axis in range(-array.ndim, 0)
        if array.dtype.kind == "f" and array.shape[axis] == length
    ]


def _replaced(arrays: Sequence[Array], index: int, array: Array) -> list[Array]:
    return [array if i == index else old for i, old in enumerate(arrays)]


def _takes_value(probe: Probe, arrays: Sequence[Array], index: int, value: int) -> bool:
    array = arrays[index].copy()
    if value > np.iinfo(array.dtype).max:
        return False
    array.flat[array.argmax()] = value
    return probe.accepts(_replaced(arrays, index, array))


def _declared(subject: Subject, index: int) -> Integers | None:
    spec = spec_of(subject, subject.inputs.leaves[index])
    if spec is None or spec.bound is None:
        return None
    if spec.bound.isdecimal():
        return Integers("indices", limit=int(spec.bound))
    axes = (named_axes(subject, subject.arrays) or {}).get(spec.bound)
    if not axes or _inverse(subject.arrays, index) is not None:
        return None
    return Integers("indices", axes, subject.arrays[axes[0][0]].shape[axes[0][1]])


def _is_permutation(array: Array) -> bool:
    if array.dtype.kind not in "iu" or not array.ndim or array.shape[-1] < 2:
        return False
    return bool((np.sort(array) == np.arange(array.shape[-1])).all())


def _inverse(arrays: Sequence[Array], index: int) -> int | None:
    """Find the other input that is the inverse of this permutation."""
    if not _is_permutation(arrays[index]):
        return None
    inverse = np.argsort(arrays[index])
    others = (i for i, a in enumerate(arrays) if i != index and _is_permutation(a))
    return next((i for i in others if np.array_equal(arrays[i], inverse)), None)


def _permutation(probe: Probe, arrays: Sequence[Array], index: int) -> Integers | None:
    if (inverse := _inverse(arrays, index)) is not None:
        return Integers("permutation", inverse_of=inverse if inverse < index else None)
    if not _is_permutation(arrays[index]) or arrays[index].shape[-1] < _SHORTEST_PERMUTATION:
        return None
    if (np.diff(arrays[index]) == 1).all():  # an arange is anyone's first choice of indices
        return None
    is_table_larger = _takes_value(probe, arrays, index, arrays[index].shape[-1])
    return None if is_table_larger else Integers("permutation")


def _segments(probe: Probe, arrays: Sequence[Array], index: int) -> Integers | None:
    array = arrays[index].astype(np.int64)
    if array.ndim != 1 or array.size < 2 or array.min() < 0:
        return None
    end, total, steps = int(array[-1]), int(array.sum()), np.diff(array)
    # Labels and sequence lengths come one to a row, and may look like any of these by chance.
    is_per_row = any(a.dtype.kind == "f" and a.shape[:1] == array.shape for a in arrays)
    spans_an_axis = array[0] == 0 and end != array.size

    if (steps >= 0).all() and _float_axes(arrays, end) and (spans_an_axis or not is_per_row):
        found = Integers("offsets", _float_axes(arrays, end))
    elif (steps > 0).all() and array[0] == 0 and not is_per_row:
        found = Integers("offsets")
    elif _float_axes(arrays, total) and not is_per_row:
        found = Integers("counts", _float_axes(arrays, total))
    else:
        return None
    return None if _only_selects(probe, arrays, index) else found


def _only_selects(probe: Probe, arrays: Sequence[Array], index: int) -> bool:
    """Say whether the integers just pick outputs: reversed or repeated, they bring no new one."""
    array = arrays[index]
    usual = probe.outputs(arrays)
    backwards = probe.outputs(_replaced(arrays, index, array[::-1]))
    repeated = probe.outputs(_replaced(arrays, index, np.full_like(array, array.max())))
    if usual is None or backwards is None or repeated is None:
        return False
    shape = usual[0].shape
    return all(
        other[0].shape == shape
        and np.isin(other[0].astype("float32"), usual[0].astype("float32")).all()
        for other in (backwards, repeated)
    )


def _indices(probe: Probe, arrays: Sequence[Array], index: int) -> Integers:
    largest = int(arrays[index].max())
    floats = [array for array in probe.layer.point if array.dtype.kind == "f"]
    lengths = sorted({n for array in floats for n in array.shape if n > max(largest, 1)})
    for length in lengths[:_LIMITS_TRIED]:
        if not _takes_value(probe, arrays, index, length):
            if not _takes_value(probe, arrays, index, length - 1):
                break
            return Integers("indices", _float_axes(arrays, length), length)
    else:
        # Code that compares labels with classes refuses none. Only one axis may fit them, though.
        others = [length for length in lengths if length not in arrays[index].shape]
        if len(others) == 1 and largest > 1 and _takes_value(probe, arrays, index, 2 * others[0]):
            return Integers("indices", _float_axes(arrays, others[0]), others[0])
    return Integers("indices")


def following(
    meaning: Integers, index: int, before: Sequence[Array], after: Sequence[Array]
) -> Array | None:
    """Return the integers at ``index`` that suit the shapes of ``after``, if any do."""
    old, new = before[index], after[index]
    if meaning.kind == "permutation":
        if meaning.inverse_of is not None:
            return np.argsort(after[meaning.inverse_of]).astype(old.dtype)
        return np.argsort(np.argsort(new, kind="stable")).astype(old.dtype)
    if not new.size:
        return new

    changes = {
        (leaf, axis): (before[leaf].shape[axis], after[leaf].shape[axis])
        for leaf in range(len(before))
        for axis in range(-min(before[leaf].ndim, after[leaf].ndim), 0)
        if before[leaf].shape[axis] != after[leaf].shape[axis]
    }
    own = {change for (leaf, _), change in changes.items() if leaf == index}
    referred = [changes[axis] for axis in meaning.axes if axis in changes]
    if meaning.kind != "indices" and new.shape != old.shape:
        return None
    if meaning.kind != "indices" and meaning.axes:
        return _stretched(new, meaning, *referred[0]) if referred else new

    if old.ndim == new.ndim == 1 and old.size > 2 and (old[1:] >= old[:-1]).all():
        new = np.sort(new)
    # If only some of the axes that it may refer to change, those may be the wrong ones.
    if referred and (len(referred) == len(meaning.axes) or referred[0][1] < referred[0][0]):
        return _spread(new, *referred[0])
    if meaning.limit is None:  # it may refer to any axis that was long enough, and is no more
        for was, now in set(changes.values()) - own:
            if was >= new.max() >= now:
                is_possible = meaning.kind == "indices" and now > 1
                return (
                    np.minimum(new, now - (was > new.max())).astype(old.dtype)
                    if is_possible
                    else None
                )
    return new


def _spread(indices: Array, was: int, now: int) -> Array | None:
    """Spread indices over an axis of another length. A negative one may be a mark, and stays."""
    if not 0 < now <= np.iinfo(indices.dtype).max:
        return None
    if indices.max() < now < was:  # they fit, and squeezed together they would repeat
        return indices
    spread = indices.astype(np.int64) * (now - 1) // max(was - 1, 1)
    return np.where((indices >= 0) & (indices < was), spread, indices).astype(indices.dtype)


def _stretched(array: Array, meaning: Integers, was: int, now: int) -> Array | None:
    """Stretch segments over an axis of another length, unless one would become empty."""
    ends = array.astype(np.int64) if meaning.kind == "offsets" else np.cumsum(array, dtype=np.int64)
    new_ends = ends * now // was
    sizes, new_sizes = np.diff(ends, prepend=0), np.diff(new_ends, prepend=0)
    if np.count_nonzero(new_sizes) < np.count_nonzero(sizes) or now > np.iinfo(array.dtype).max:
        return None
    return np.asarray(new_ends if meaning.kind == "offsets" else new_sizes, array.dtype)
