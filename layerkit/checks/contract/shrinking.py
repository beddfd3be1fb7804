"""Cutting a failing input down to a small one that fails in the same way.

The search is greedy. It tries cuts from the boldest to the mildest, takes the first that still
fails, and starts again from there. Axes of one length are cut together first, since they are
likely to be one axis that several inputs share; a cut that forward refuses just does not fail.
"""

from collections.abc import Callable, Iterator, Sequence

from ...core.arrays import Array

#: How many smaller inputs are tried in all.
_TRIES = 60


def shrink(
    arrays: Sequence[Array], still_fails: Callable[[Sequence[Array]], bool], shortest: int
) -> Sequence[Array]:
    """Return the smallest arrays found that still fail, with no axis cut below ``shortest``."""
    cuts = _cuts(arrays, shortest)
    for _ in range(_TRIES):
        smaller = next(cuts, None)
        if smaller is None:
            break
        if still_fails(smaller):
            arrays, cuts = smaller, _cuts(smaller, shortest)
    return arrays


def _cuts(arrays: Sequence[Array], shortest: int) -> Iterator[list[Array]]:
    """Yield ``arrays`` with a half or a quarter cut off either end of some axes."""
    axes_by_length: dict[int, list[tuple[int, int]]] = {}
    for index, array in enumerate(arrays):
        for axis, length in enumerate(array.shape):
            if length > shortest:
                axes_by_length.setdefault(length, []).append((index, axis))
    together = sorted(axes_by_length.items(), reverse=True)
    alone = [(length, [one]) for length, group in together if len(group) > 1 for one in group]

    for length, group in (*together, *alone):
        half, three_quarters = max(shortest, length // 2), length - max(1, length // 4)
        for kept in sorted({half, three_quarters}):
            for part in (slice(kept), slice(length - kept, None)):
                cut = list(arrays)
                for index, axis in group:
                    cut[index] = cut[index][(slice(None),) * axis + (part,)].copy()
                yield cut
