"""Finding inputs for another value of a setting that their shapes must fit.

With one more head, a projection needs more columns; with one more order, three weights may each
grow in their own way. Forward does not say how. But it stops at the first shape that does not fit,
and gets further once that one does. So this is a depth-first search: give some axes of equal length
a plausible new one, and go on from there if forward now stops later.
"""

from collections.abc import Callable, Iterator

from ..checks.contract.axes import Axis
from .points import Point
from .variations import Variations

#: Forward is run at most this often for one value of a setting.
_MOST_TRIES = 1500
#: How lengths usually depend on a setting k.
_FORMULAS: list[Callable[[int], int]] = [
    lambda k: k,
    lambda k: k + 1,  # a polynomial's coefficients
    lambda k: k - 1,
    lambda k: 2 * k + 1,  # a window of radius k
    lambda k: 2 * k - 1,  # relative positions
    lambda k: k * k,
    lambda k: (k + 1) ** 2,
    lambda k: (2 * k - 1) ** 2,
]


def fitted(variations: Variations, other: Point, old: int, new: int) -> Point | None:
    """Return ``other``, which has the setting ``new``, with inputs that forward takes."""
    sets = variations.equal_axes()
    all_lengths = [length for length, _ in sets]
    tries = 0

    def search(point: Point, changed: set[object], others: list[int]) -> Point | None:
        nonlocal tries
        further = []
        for axis, length in _changes(sets, old, new, others):
            if tries < _MOST_TRIES and changed.isdisjoint(axis.positions):
                tries += 1
                candidate = variations.lengthened(point, axis, length)
                if candidate and candidate.outputs is not None:
                    return candidate
                if candidate and candidate.progress > point.progress:
                    further.append((candidate, changed | set(axis.positions)))
        further.sort(key=lambda pair: pair[0].progress, reverse=True)
        return next(filter(None, (search(*pair, []) for pair in further)), None)

    return search(other, set(), all_lengths)


def _changes(
    sets: list[tuple[int, list[Axis]]], old: int, new: int, others: list[int]
) -> Iterator[tuple[Axis, int]]:
    """Yield each set of axes with each length that it may need, also one of the ``others``."""
    for length, axes in sets:
        candidates = sorted({*_scaled(length, old, new), *others} - {0, 1, length})
        yield from ((axis, other) for axis in axes for other in candidates)


def _scaled(length: int, old: int, new: int) -> Iterator[int]:
    """Yield what a length becomes if it is a multiple of some f(setting), or a number plus that."""
    for f in _FORMULAS:
        if f(old) > 0 and f(new) > 0 and length % f(old) == 0:
            yield length // f(old) * f(new)
    yield from (max(0, length + step * (new - old)) for step in (1, -1, 2))
