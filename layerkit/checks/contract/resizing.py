"""Making an array like a given one, in another shape."""

import numpy as np

from ...core.arrays import Array
from ..report import reasons
from .check import SkipCheck

#: A new shape may have this many times the elements of the example's, and this many more.
_GROWTH_FACTOR, _GROWTH = 4, 300_000
#: A mixed value lies this share of the way between two old ones, so that it equals neither.
_MIXING = (0.1, 0.9)


class TooLarge(SkipCheck):
    """A derived shape has far more elements than the example's."""


def resized(array: Array, shape: tuple[int, ...], mix: bool, rng: np.random.Generator) -> Array:
    """Return an array of ``shape`` that repeats ``array``; ``mix`` makes the repeats differ."""
    if not array.size:
        return np.asarray(rng.random(shape)).astype(array.dtype)
    if np.prod(shape, dtype=float) > _GROWTH_FACTOR * array.size + _GROWTH:
        raise TooLarge(reasons.too_large(shape))
    new = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    is_longer = any(wanted > length for wanted, length in zip(shape, new.shape, strict=True))
    for axis, length in enumerate(shape):
        new = new.take(np.arange(length) % new.shape[axis], axis)
    return mixed(new, rng) if mix and is_longer else new


def mixed(array: Array, rng: np.random.Generator) -> Array:
    """Return other values in the same range, each between two of those in ``array``."""
    finite = np.isfinite(array)
    new = array.copy()
    share = rng.uniform(*_MIXING, finite.sum())
    new[finite] = share * array[finite] + (1 - share) * rng.permutation(array[finite])
    return new


def lengthened(array: Array, axis: int, length: int, mix: bool, seed: int) -> Array:
    """Return an array with another length along one axis.

    With ``mix``, each new element lies between two old ones in its own column. So every column
    keeps its range, and with one ``seed``, an array that lies below another still does. Half of the
    old elements go to the far end, so that the last block may hold a maximum too.
    """
    rng, old = np.random.default_rng(seed), array.shape[axis]
    shape = list(array.shape)
    shape[axis] = length
    new = resized(array, tuple(shape), mix and old == 1, rng)
    if mix and 1 < old < length:
        added = np.moveaxis(new, axis, 0)[old:]
        partners = (np.arange(old, length) + rng.integers(1, old, length - old)) % old
        others = np.moveaxis(array, axis, 0)[partners]
        share = rng.uniform(*_MIXING, added.shape)
        with np.errstate(invalid="ignore"):
            between = share * added + (1 - share) * others
        np.copyto(added, between, where=np.isfinite(between), casting="same_kind")
    if length > old:
        new = new.take(np.r_[: old // 2, old:length, old // 2 : old], axis)
    return new


def untied(array: Array, rng: np.random.Generator) -> Array:
    """Part any zeros and ties, by moving each element a little within the array's range."""
    finite = array[np.isfinite(array)].astype(np.float64)
    if finite.all() and np.unique(finite).size == finite.size:
        return array
    low, high = finite.min(), finite.max()
    if low == high:
        low, high = sorted((0, high or 1))
    new = array.copy()
    new[np.isfinite(array)] = finite + _MIXING[0] * (rng.uniform(low, high, finite.size) - finite)
    return new
