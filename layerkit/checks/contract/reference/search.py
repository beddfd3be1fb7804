"""Going through the derived inputs until the layer differs from its reference.

Both sides take some inputs by accident, and a difference there is passed over:

- a length of 3 or less that only broadcasting lets through;
- more leading axes, for a reference that counts its axes from the front;
- the other sign, where the example is positive and the layer gives NaN, as a logarithm does.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ...forward.differences import Difference, OtherValues
from ...forward.floats import HALVES
from ...gradients.vectors import largest
from ...layer.memory import tolerating_refusal
from ...report import notes, reasons
from ..axes import Axis, free_axes
from ..check import SkipCheck
from ..length_choice import BROADCASTING, Lengths, further_lengths
from ..masks import with_masks_kept
from ..probing import Probe
from ..reach import LONG_LENGTHS, of_both, reaches, reaches_of, rounder_lengths
from ..search import Derive
from .comparison import Comparison, Result
from .derived import cases_of, rising
from .halves import is_worth_a_note, tells_of_formula
from .runs import Case

#: A reference may be this much work at a long length, in seconds.
_WORK_A_CALL = 0.05
#: The work for the further lengths; and the forwards of both sides that one of them is worth.
_BUDGET, _CALLS = 0.3, 10
#: A reference treats a new leading axis as a batch if a slice agrees with it to this share.
_SAME = 1e-3


class Found(NamedTuple):
    """A difference, and its input."""

    case: Case
    difference: Difference
    #: For another length, the axis.
    lengths: Lengths | None = None


class Search:
    """The inputs that one comparison has been through.

    Args:
        comparison: The layer and its reference.
        with_gradients: The traits of the inputs at which gradients are compared too.

    Attributes:
        found: The first difference for each trait.
        agreed: How many inputs had none.
        skipped: Why each of the others could not be judged.
        right: For each axis, the lengths at which the two agree.
        on_found: Is called with each difference that is kept.
    """

    def __init__(self, comparison: Comparison, with_gradients: Collection[str] = ()) -> None:
        self.comparison, self.subject = comparison, comparison.subject
        self._with_gradients = with_gradients
        self.found: dict[str, Found] = {}
        self.agreed = 0
        self.skipped: list[str] = []
        self.right: dict[Axis, set[int]] = {}
        self.on_found: Callable[[Found], None] = lambda found: None

    @property
    def compares_gradients(self) -> bool:
        """Whether it does at any input."""
        return bool(self._with_gradients)

    def result(self, case: Case) -> Result:
        """Judge one input, and leave the tally alone."""
        case = self._marked(case)
        return self._unless_accident(case, self.comparison.result(case))

    def through(self, cases: Iterable[Case]) -> None:
        """Judge these inputs, up to the first difference for each trait."""
        by_trait: dict[str, list[Case]] = {}
        for case in cases:
            by_trait.setdefault(case.trait, []).append(self._marked(case))
        for trait, alike in by_trait.items():
            for case, result in () if trait in self.found else self.comparison.results(alike):
                if difference := self._count(self._unless_accident(case, result)):
                    self._keep(Found(case, difference))
                    break

    def through_checks(self, checks: dict[str, Derive]) -> None:
        """Judge the inputs of these checks."""
        for cases in cases_of(self.comparison, checks):
            self.through(cases)

    def _keep(self, found: Found) -> None:
        self.found[found.case.trait] = found
        self.on_found(found)

    def _marked(self, case: Case) -> Case:
        return case._replace(with_gradients=case.trait in self._with_gradients)

    def _count(self, result: Result) -> Difference | None:
        if isinstance(result, SkipCheck):
            self.skipped.append(str(result))
            return None
        self.agreed += result is None
        return result

    # Lengths

    def through_lengths(self) -> None:
        """Judge the essential lengths of each axis, and further ones within a budget."""
        if "lengths" in self.subject.example.waive or not self.subject.once(free_axes):
            return
        axes = self._axes()
        for lengths in axes:
            for length in sorted(lengths.essential()):
                if self._differs_near(lengths, length):
                    return
        for index, length in further_lengths(axes, _BUDGET, _CALLS):
            if self._differs_near(axes[index], length):
                return

    def _axes(self) -> list[Lengths]:
        """Return the free axes, each as far as both the layer and its reference reach."""
        subject, of_layer = self.subject, self.subject.once(reaches)
        with self.comparison.pairing.reference.open() as opened:
            own = reaches_of(subject, Probe(opened.layer), list(of_layer), _WORK_A_CALL)
        return [Lengths(subject, axis, of_both(of_layer[axis], own[axis])) for axis in of_layer]

    def at_length(self, lengths: Lengths, length: int) -> Found | SkipCheck | None:
        """Judge one length, and note it if it is right."""
        try:
            variant = rising(self.subject, lengths.variant(length), lengths.axis)
        except SkipCheck as skip:
            return skip
        case = self._marked(Case(with_masks_kept(self.subject, variant), "lengths", "lengths"))
        result = self.result(case)
        if result is None:
            self.right.setdefault(lengths.axis, {lengths.usual}).add(length)
        if result is None or isinstance(result, SkipCheck):
            return result
        if length <= BROADCASTING:
            like_it = self.at_length(lengths, length + 2 * max(lengths.usual, BROADCASTING))
            if isinstance(like_it, SkipCheck):
                return SkipCheck(reasons.not_meant_for(variant.description))
        return Found(case, result, lengths)

    def _differs_near(self, lengths: Lengths, length: int) -> bool:
        """Judge a length; or, if either side refuses a long one, the next rounder lengths."""
        is_long = length >= LONG_LENGTHS[0]
        for candidate in rounder_lengths(lengths.usual, length) if is_long else [length]:
            if candidate in self.right.get(lengths.axis, ()):
                return False
            try:
                result = self.at_length(lengths, candidate)
            except MemoryError:
                what = f"a longer {lengths.axis.name}"
                self.subject.note(notes.cut_short(what, "it ran out of memory"))
                return False
            if isinstance(result, Found):
                self._keep(result)
                return True
            self._count(result)
            if result is None:
                return False
        return False

    # Accidents

    def _unless_accident(self, case: Case, result: Result) -> Result:
        if result is None or isinstance(result, SkipCheck):
            return result
        description = case.variant.description
        if case.check == "more-axes" and not self._reference_takes_more_axes(case):
            return SkipCheck(reasons.reference_not_meant_for(description))
        if not isinstance(result, OtherValues):
            return result
        if self._is_outside_domain(case, result):
            return SkipCheck(reasons.not_finite(description))
        if self.comparison.floats.rounding not in HALVES:
            return result
        counts = tells_of_formula if self.comparison.is_of_formula else is_worth_a_note
        return result if counts(self.subject, case, result) else None

    def _is_outside_domain(self, case: Case, found: OtherValues) -> bool:
        pairs = zip(self.subject.arrays, case.variant.arrays or (), strict=False)
        has_other_sign = any((old > 0).all() and (new < 0).any() for old, new in pairs)
        return has_other_sign and bool(np.isnan(found.compared.got[found.compared.is_wrong]).all())

    def _reference_takes_more_axes(self, case: Case) -> bool:
        """Say whether reference(x)[0] is reference(x[0]), for each output that has the new axis."""
        pairs = zip(self.subject.arrays, case.variant.arrays or (), strict=True)
        sliced = [new[0] if new.ndim > old.ndim else new for old, new in pairs]
        with tolerating_refusal():
            whole = self.comparison.runs.truth(case.variant).arrays()
            first = self.comparison.runs.truth(case.variant._replace(arrays=sliced)).arrays()
            return all(
                whole[path][0].shape == y.shape
                and np.allclose(whole[path][0], y, _SAME, _SAME * largest(y), equal_nan=True)
                for path, y in first.items()
                if whole[path].ndim > y.ndim
            )
        return False
