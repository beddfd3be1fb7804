"""The check of the gradients at other lengths of each axis.

Code that works in tiles, chunks or strides is right at a short example and wrong past its first
tile. So each free axis is tried alone at many lengths: with the cheap test first, and with the
whole check where that has doubts. A failure is followed down to the length at which it starts.

Forward also takes some shapes by accident, which are no use of the layer. Three are passed over:

- a length of 3 or less that only broadcasting lets through, since forward refuses its like above;
- an axis with a fixed meaning, such as x, y and z: backward raises, or returns the wrong shape, at
  every length but the example's;
- the same loud failure where an axis has outgrown a longer one, as a kernel does its image, if it
  goes away once that one grows too.

A length at which a recurrence has become chaotic is passed over too: it has no measurable slope.

A kernel seldom checks that its arguments fit each other, and reads past the shorter one instead.
That happens at all lengths on one side of the example's, and counts as a refusal. A missing mask
shows between two lengths that work, such as 9 between 8 and 16, and is a failure.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...core.arrays import Array
from ...errors import OutOfBoundsError
from ..layer.monitor import fault_found
from ..report import failures, notes, reasons
from ..report.data import Outcome
from .axes import Axis, free_axes, with_length
from .check import SkipCheck
from .conditioning import is_ill_conditioned
from .length_choice import BROADCASTING, FURTHER, Lengths, further_lengths, off_kinks
from .reach import LONG_LENGTHS, accepted_near, reaches
from .screening import CANDIDATES_MEASURED, Screen, screening, worst_first
from .search import Fault, explain, fault_at
from .signatures import named_axes
from .subject import Refused, Subject, Variant

#: The work for the further lengths, in seconds; and the forwards that one of them is worth.
_BUDGET, _CALLS = 0.25, 5


def lengths(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """The gradients are right at short, odd and long lengths of each axis."""
    subject.require_right()
    if not subject.once(free_axes):
        raise SkipCheck(reasons.NO_FREE_AXIS)
    searches = [_AxisSearch(subject, axis) for axis in subject.once(free_axes)]

    with screening(subject) as screen:
        for search in searches:
            for length in search.essential():
                search.screen(screen, length)
        for index, length in further_lengths(searches, _BUDGET, _CALLS):
            searches[index].screen(screen, length)

    for search in searches:
        if failure := search.overrun() or search.measure_candidates():
            return failure
    tried = [f"{s.axis.name} from {min(s.errors)} to {max(s.errors)}" for s in searches if s.errors]
    if not tried:
        raise SkipCheck(reasons.NO_FREE_AXIS)
    return Outcome("", "pass", ", ".join(tried))


def variants(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Yield the example at the lengths that are always tried."""
    for axis in subject.once(free_axes):
        search = _AxisSearch(subject, axis)
        for length in (*search.essential(), *FURTHER[:2]):
            with suppress(SkipCheck):
                yield search.variant(length)


class _AxisSearch(Lengths):
    """The search along one axis.

    Attributes:
        errors: By length, what the cheap test has found: 0 where the gradients look right.
    """

    def __init__(self, subject: Subject, axis: Axis) -> None:
        super().__init__(subject, axis, subject.once(reaches)[axis])
        self.errors: dict[int, float] = {}
        #: By length, the access outside its arguments that a kernel in forward has made.
        self._overruns: dict[int, OutOfBoundsError] = {}
        #: The shortest length that has not fitted into memory.
        self._too_long = np.inf
        self._faults: dict[int, Fault | None] = {self.usual: None}

    # Testing lengths

    def screen(self, screen: Screen, length: int) -> None:
        """Give a length the cheap test; or, if forward refuses it, the next rounder one."""
        if length in self.errors or length >= self._too_long:
            return
        try:
            try:
                variant = self.variant(length)
                error = screen.discrepancy(variant.arrays or (), variant.description)
                if not (
                    error and length > self.usual and self._has_become_chaotic(screen, variant)
                ):
                    self.errors[length] = error
                return
            except SkipCheck as skip:
                if isinstance(skip, Refused) and isinstance(skip.error, OutOfBoundsError):
                    self._overruns[length] = skip.error
            with suppress(SkipCheck):
                arrays = accepted_near(self.subject, screen.probe, self.axis, length)
                near = self.axis.length(arrays) if arrays else self.usual
                if arrays and near not in (length, self.usual, *self.errors):
                    self.screen(screen, near)
        except MemoryError:
            self._note_memory(length)

    def _has_become_chaotic(self, screen: Screen, variant: Variant) -> bool:
        """If forward is as sensitive at the example, it has a jump there, as for ``mask == 1``."""

        def is_chaotic(arrays: Sequence[Array]) -> bool:
            return is_ill_conditioned(screen.probe.at(arrays), self.subject.epsilon)

        return is_chaotic(variant.arrays or ()) and not is_chaotic(self.subject.once(off_kinks))

    def _note_memory(self, length: int) -> None:
        self._too_long = min(self._too_long, length)
        what = f"a longer {self.axis.name}"
        self.subject.note(notes.cut_short(what, "it ran out of memory"))

    def overrun(self) -> Outcome | None:
        """Fail an access outside the arguments, at a length between two that have none."""
        accepted = [self.usual, *self.errors]
        wrong = sorted(n for n in self._overruns if min(accepted) < n < max(accepted))
        if not wrong:
            return None
        variant = self.variant(wrong[0])
        failure = failures.raised(self._overruns[wrong[0]])
        failure = failures.exposed(failure, variant.description, self.subject.inputs_of(variant))
        return failures.at_lengths(failure, self.axis.name, self._right(), wrong)

    def measure_candidates(self) -> Outcome | None:
        """Measure the shortest candidates and the worst in full, and explain the first fault."""
        candidates = worst_first(self.errors)
        half = CANDIDATES_MEASURED // 2
        shortest = sorted(n for n in candidates if n > BROADCASTING)[:1]
        tiny = [n for n in candidates if n <= BROADCASTING]
        worst = [n for n in candidates if n > BROADCASTING][:half]
        for length in sorted({*tiny, *shortest, *worst}):
            if self._fault(length):
                return self._explain(length)
        return None

    def _fault(self, length: int) -> Fault | None:
        """Return what is wrong at a length; None if nothing is, or if it cannot be told."""
        if length not in self._faults:
            try:
                fault = fault_at(self.subject, self.variant(length))
            except SkipCheck:
                return None
            except MemoryError:
                self._note_memory(length)
                return None
            if fault and self._is_accident(length, fault):
                self.errors.pop(length, None)
                return None
            self._faults[length] = fault
        return self._faults[length]

    def _is_accident(self, length: int, fault: Fault) -> bool:
        subject = self.subject
        with suppress(SkipCheck):
            like_it = self.variant(length + 2 * self.usual).arrays or ()
            if length <= BROADCASTING and not subject.accepts(like_it):
                return True
        if not fault.is_loud:
            return False
        is_ever_right = any(not error for n, error in self.errors.items() if n > 1)
        is_declared = named_axes(subject, subject.arrays) is not None
        if not (is_ever_right or is_declared):
            return True
        return self._is_right_in_order(length)

    def _is_right_in_order(self, length: int) -> bool:
        """Say whether a fault goes away once the axes that this one has passed move with it."""
        subject = self.subject
        start = subject.once(off_kinks)
        arrays: Sequence[Array] | None = start
        for other in subject.once(free_axes):
            was = other.length(subject.arrays)
            if arrays is not None and (was - self.usual) * (was - length) < 0:
                moved = length + was - self.usual if was > self.usual else length
                arrays = with_length(subject, arrays, other, moved)
        if arrays is None or all(new is old for new, old in zip(arrays, start, strict=True)):
            return False
        try:
            return fault_at(subject, self.variant(length, arrays)) is None
        except SkipCheck:
            return True

    # Explaining a fault

    def _explain(self, wrong: int) -> Outcome:
        """Bisect for the shortest length that fails, and look at the lengths just above it."""
        fault_found(failures.in_brief(failures.WRONG_GRADIENT, self.variant(wrong).description))
        right = max((n for n in self._right() if n < wrong), default=0)
        undecided = list(range(right + 1, wrong))
        while undecided:
            middle = undecided.pop(len(undecided) // 2)
            if self._fault(middle):
                wrong, undecided = middle, [n for n in undecided if n < middle]
            elif middle in self._faults:
                undecided = [n for n in undecided if n > middle]
            elif (
                len(undecided) > LONG_LENGTHS[0]
            ):  # forward refuses it; a long stretch is thinned out
                undecided = [n for n in undecided if n % self.usual == 0][::2]
        candidates = sorted(n for n, error in self.errors.items() if error and n > wrong + 2)
        for above in (wrong + 1, wrong + 2, *candidates[:1]):
            self._fault(above)

        fault = self._faults[wrong]
        assert fault is not None
        outcome = explain(self.subject, self.variant(wrong), fault, fixed=self.axis)
        wrongs = sorted(n for n, found in self._faults.items() if found)
        return failures.at_lengths(outcome, self.axis.name, self._right(), wrongs)

    def _right(self) -> list[int]:
        screened = {n for n, error in self.errors.items() if not error and not self._faults.get(n)}
        return sorted(screened | {n for n, fault in self._faults.items() if fault is None})
