"""Describing the difference D = backward − measured, where it has a simple form.

A term that backward lacks keeps its own form in D. A layer norm without its mean term errs by one
number in each row; a softmax without its sum, by one multiple of the output in each row. So D is
fitted by c T, where T is 1, a leaf, the output or the upstream gradient, and c is constant along
some axes. Only the measured elements are needed, so this works for any framework.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .locate import WrongRegion
from .point import Point
from .results import Confined, Like, Proportional


class _Sample(NamedTuple):
    """The measured elements of D, by flat index."""

    indices: Array
    difference: Array
    allowed: Array


def shape_of_difference(
    point: Point, position: int, located: WrongRegion
) -> Proportional | Confined | None:
    """Return the form that the error of one leaf's gradient has, if it has one."""
    sample = _sample(located)
    is_wrong = np.abs(sample.difference) > sample.allowed
    if not is_wrong.any() or not np.isfinite(sample.difference).all():
        return None
    shape = point.arrays[position].shape
    arrays = [(like, a.reshape(-1)[sample.indices]) for like, a in _alike(point, position, located)]

    for like, values in arrays:
        if like != "upstream" and (confined := _confined(like, values, is_wrong)):
            return confined
    for axes in _sets_of_axes(shape):
        groups = _groups(sample.indices, shape, axes)
        if _is_multiple(sample, np.ones(len(groups)), groups):
            return Proportional(None, axes)
        for like, values in arrays:
            if _is_multiple(sample, values, groups):
                return Proportional(like, axes)
    return None


def _sample(located: WrongRegion) -> _Sample:
    """Join the elements that were measured, and the window around the worst one."""
    values = {j: element.value for j, element in located.measured.items()}
    errors = {j: element.uncertainty for j, element in located.measured.items()}
    if (evidence := located.evidence) is not None:
        width = located.claimed.shape[-1] if located.claimed.ndim else 1
        for (row, column), value in np.ndenumerate(evidence.measured):
            if np.isfinite(value):
                top, left = evidence.origin
                values.setdefault((top + row) * width + left + column, float(value))
    largest = max(errors.values(), default=0.0)
    indices = np.array(list(values), int)
    difference = located.claimed.reshape(-1)[indices] - np.array(list(values.values()))
    allowed = thresholds.DEVIATIONS * np.array([errors.get(j, largest) for j in values])
    return _Sample(indices, difference, allowed)


def _alike(point: Point, position: int, located: WrongRegion) -> Iterator[tuple[Like, Array]]:
    """Yield the arrays that have the leaf's shape, the leaf itself first."""
    leaves, shape = point.function.leaves, point.arrays[position].shape
    others = [i for i in range(len(leaves)) if i != position and leaves[i].kind == "input"]
    named: list[tuple[Like, Array]] = [(leaves[i], point.arrays[i]) for i in (position, *others)]
    if len(point.outputs) == 1:
        named += [("output", point.outputs[0]), ("upstream", point.split(located.upstream)[0])]
    return ((like, np.asarray(array, np.float64)) for like, array in named if array.shape == shape)


def _confined(like: Like, values: Array, is_wrong: Array) -> Confined | None:
    """Say whether the wrong elements all lie on one side of zero, and hardly by chance."""
    wrong = int(is_wrong.sum())
    for is_positive, is_on_side in ((True, values > 0), (False, values < 0)):
        chance = math.comb(int(is_on_side.sum()), wrong) / math.comb(len(values), wrong)
        if is_on_side[is_wrong].all() and chance <= thresholds.CONFINED_BY_CHANCE:
            return Confined(like, is_positive)
    return None


def _sets_of_axes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield the sets of axes that are longer than 1: the largest first, then the later axes."""
    long = [axis for axis, length in enumerate(shape) if length > 1][-thresholds.AXES_TRIED :]
    for count in range(len(long), 0, -1):
        yield from reversed(list(combinations(long, count)))


def _groups(indices: Array, shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    """Number the elements, alike for those that differ only along the axes."""
    places = [0 * at if a in axes else at for a, at in enumerate(np.unravel_index(indices, shape))]
    return np.unique(np.ravel_multi_index(places, shape), return_inverse=True)[1]


def _is_multiple(sample: _Sample, values: Array, groups: Array) -> bool:
    """Say whether D = c T for one c in each group, with enough elements to spare."""
    # By least squares, c = Σ D T / Σ T². Its error is at most Σ allowed |T| / Σ T².
    squares = np.bincount(groups, values**2)
    squares[squares == 0] = 1
    factors = np.bincount(groups, sample.difference * values) / squares
    slack = np.bincount(groups, sample.allowed * np.abs(values)) / squares
    residual = np.abs(sample.difference - factors[groups] * values)
    fits = (residual <= sample.allowed + slack[groups] * np.abs(values)).all()

    # Each group's factor is free, so its first element proves nothing.
    is_clear = np.abs(sample.difference) > thresholds.CLEAR_DIFFERENCE * sample.allowed
    spare = is_clear.sum() - len(np.unique(groups[is_clear]))
    return bool(fits and spare >= thresholds.SPARE_ELEMENTS)
