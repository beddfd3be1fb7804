"""Cutting a failing input down to a small one that fails in the same way.

The search is greedy. It tries cuts from the boldest to the mildest, takes the first that still
fails, and starts again from there. Each cut is along one free axis, in all the inputs that share
it, so their shapes go on agreeing. A cut that forward refuses just does not fail.
"""

from collections.abc import Callable, Iterator, Sequence

from ...core.arrays import Array
from .axes import Axis, free_axes
from .meaning import kept
from .subject import Subject

#: How many smaller inputs are tried in all.
_TRIES = 60


def shrink(
    subject: Subject,
    arrays: Sequence[Array],
    still_fails: Callable[[Sequence[Array]], bool],
    shortest: int,
    fixed: Axis | None = None,
) -> Sequence[Array]:
    """Return the smallest arrays found that still fail, with no axis cut below ``shortest``."""
    axes = [axis for axis in subject.once(free_axes) if axis != fixed]
    added = [(i, -new.ndim) for i, new in enumerate(arrays) if new.ndim > subject.arrays[i].ndim]
    if added:
        axes.append(Axis("the leading axis", tuple(added)))

    cuts = _cuts(subject, arrays, axes, shortest)
    for _ in range(_TRIES):
        smaller = next(cuts, None)
        if smaller is None:
            break
        if still_fails(smaller):
            arrays, cuts = smaller, _cuts(subject, smaller, axes, shortest)
    return arrays


def _cuts(
    subject: Subject, arrays: Sequence[Array], axes: Sequence[Axis], shortest: int
) -> Iterator[list[Array]]:
    """Yield ``arrays`` with a half or a quarter cut off either end of one axis."""
    for axis in sorted(axes, key=lambda axis: -axis.length(arrays)):
        length = axis.length(arrays)
        if length <= shortest:
            continue
        half, three_quarters = max(shortest, length // 2), length - max(1, length // 4)
        for count in sorted({half, three_quarters}):
            for part in (slice(count), slice(length - count, None)):
                cut = list(arrays)
                for leaf, position in axis.positions:
                    cut[leaf] = cut[leaf][(..., part, *[slice(None)] * (-position - 1))].copy()
                if (mended := kept(subject, arrays, cut)) is not None:
                    yield mended
