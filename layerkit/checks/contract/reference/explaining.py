"""Explaining a difference from the reference: its input, shrunk, and the lengths that show it."""

from bisect import bisect_left
from collections.abc import Sequence

from ....core.arrays import Array
from ...forward.differences import Difference, OtherValues
from ...layer.monitor import fault_found
from ...report import failures
from ...report import reference as words
from ...report.data import Outcome
from ..length_choice import Lengths
from ..rounding import given_float
from ..shrinking import shrink
from .randomness import is_random
from .search import Found, Search

#: A relative error below this may be the trace of a mistake that other inputs show in full,
_SLIGHT = 1e-3
#: and they do if their error is this many times as large.
_CLEARER = 10


def is_slight(difference: Difference) -> bool:
    """Say whether a difference is so small that other inputs may show its mistake better."""
    return isinstance(difference, OtherValues) and difference.compared.relative_error < _SLIGHT


def clearest(search: Search) -> Found:
    """Return the first difference that was found, unless it is slight beside a later one."""
    first, *others = search.found.values()

    def is_clearer(other: Difference) -> bool:
        if not (isinstance(first.difference, OtherValues) and isinstance(other, OtherValues)):
            return True
        was, now = first.difference.compared, other.compared
        ratios = now.relative_error / was.relative_error, now.errors.max() / was.errors.max()
        return bool(min(ratios) > _CLEARER)

    clearer = (found for found in others if is_clearer(found.difference))
    return next(clearer, first) if is_slight(first.difference) else first


def announce(found: Found) -> None:
    """Say that a difference will fail the layer."""
    fault_found(failures.in_brief(failures.OTHER_THAN_REFERENCE, found.case.variant.description))


def explained(search: Search, *, shrinks: bool = True) -> Outcome:
    """Word the clearest difference of a search."""
    subject, found = search.subject, clearest(search)
    announce(found)
    wrong: list[int] = []
    shown = found
    if found.lengths is not None:
        found, shown, wrong = _along(search, found, found.lengths)

    pairing, at = search.comparison.pairing, shown.case.variant
    circumstances = words.Circumstances(
        shapes={
            leaf.name: array.shape
            for leaf, array in zip(subject.inputs.leaves, _arrays(search, shown), strict=True)
        },
        trait=shown.case.trait,
        traits=list(search.found),
        given=subject.once(given_float),
        is_only_reference_random=is_random(pairing.reference, at, None)
        and not is_random(pairing.layer, at, None),
    )
    outcome = words.differs(shown.difference, circumstances)
    if not shrinks:
        return outcome

    arrays = _arrays(search, found)
    small = _shrunk(search, found, arrays)
    is_as_given = found.case.variant.arrays is None and small is arrays
    variant = found.case.variant._replace(arrays=small, shared=None)
    outcome = failures.exposed(
        outcome,
        shown.case.variant.description,
        None if is_as_given else subject.inputs_of(variant),
        is_shrunk=small is not arrays or shown is not found,
        is_diagnosed_there=False,
    )
    if found.lengths is None:
        return outcome
    axis = found.lengths.axis
    return failures.at_lengths(outcome, axis.name, sorted(search.right.get(axis, ())), wrong)


def _arrays(search: Search, found: Found) -> list[Array]:
    """Return the inputs that the layer got, in the example's dtypes."""
    exact = search.comparison.runs.exact(found.case.variant).arrays or ()
    return [new.astype(old.dtype) for new, old in zip(exact, search.subject.arrays, strict=True)]


def _shrunk(search: Search, found: Found, arrays: Sequence[Array]) -> Sequence[Array]:
    def still_differs(smaller: Sequence[Array]) -> bool:
        case = found.case._replace(variant=found.case.variant._replace(arrays=smaller))
        result = search.result(case)
        return type(result) is type(found.difference) and _where(result) == _where(found.difference)

    # At a length of 1, a variance is zero, and broadcasting takes shapes that were never meant.
    fixed = found.lengths.axis if found.lengths else None
    return shrink(search.subject, arrays, still_differs, 2, fixed)


def _where(difference: object) -> object:
    return getattr(difference, "where", None)


def _along(search: Search, found: Found, lengths: Lengths) -> tuple[Found, Found, list[int]]:
    """Bisect for the shortest length that differs.

    Returns:
        The difference there; one at a longer length, where the wrong positions show a pattern; and
        all lengths that were seen to differ.
    """
    length = lengths.axis.length(found.case.variant.arrays or ())
    wrong = {length: found}

    def differs(at: int) -> bool:
        if at not in wrong and isinstance(result := search.at_length(lengths, at), Found):
            wrong[at] = result
        return at in wrong

    right = search.right.setdefault(lengths.axis, {lengths.usual})
    start = max((n for n in right if n < length), default=length - 1) + 1
    shortest = bisect_left(range(length), True, lo=start, key=differs)
    longer = shortest + max(shortest // 4, 2)
    is_longer_shown = differs(longer) and shortest > lengths.usual
    differs(shortest + 1)
    return wrong[shortest], wrong[longer if is_longer_shown else shortest], sorted(wrong)
