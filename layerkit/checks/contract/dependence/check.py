"""The checks ``causal`` and ``independent``, and the note on a batch that mixes."""

from contextlib import suppress
from functools import partial

import numpy as np

from ...report import leaks as words
from ...report import notes, reasons
from ...report.data import Outcome
from ..axes import Axis, free_axes
from ..check import SkipCheck
from ..integers import integer_inputs
from ..length_choice import Lengths, off_kinks
from ..probing import own_numbers, probing
from ..reach import reaches_of
from ..rounding import given_float
from ..subject import Subject
from .positions import (
    first_output,
    first_position,
    following_axis,
    named_positions,
    output_axis,
    with_other_inputs,
)
from .search import Search
from .trials import Trials

#: A forward may be this many seconds of work at a long length, where some 25 are made.
_WORK_A_CALL = 0.005


def causal(subject: Subject, rng: np.random.Generator) -> Outcome:
    """No output depends on a later position."""
    return claimed(subject, "causal", searches=True)


def independent(subject: Subject, rng: np.random.Generator) -> Outcome:
    """No output depends on another position. Unclaimed, a mixing of ``batch`` is a note."""
    if subject.inputs.declared.independent is not None or "batch" not in named_positions(subject):
        return claimed(subject, "independent", searches=True)
    outcome = _checked(subject, "independent", "batch", searches=False)
    if outcome.status == "inconclusive":
        raise SkipCheck(reasons.NO_BATCH_IN_OUTPUT)
    if outcome.status == "pass":
        return outcome
    if _keeps_statistics(subject):
        raise SkipCheck(reasons.KEEPS_STATISTICS)
    subject.note(notes.mixes_samples(outcome.summary))
    return Outcome("", "pass")


def claimed(subject: Subject, option: str, *, searches: bool) -> Outcome:
    """Check the claim ``option`` at the example and, if ``searches``, at other lengths."""
    claim = getattr(subject.inputs.declared, option)
    if claim is None:
        raise SkipCheck(reasons.NOT_CLAIMED)
    return _checked(subject, option, claim, searches)


def _keeps_statistics(subject: Subject) -> bool:
    """Say whether a call changes the layer's state, or returns a second array with fewer axes."""
    with subject.open_as_given() as layer:
        state = subject.backend.snapshot(subject.inputs.roots)
        first, *others = layer.continued().forward(layer.point)
        has_changed = any(slot not in state.generators.values() for slot in state.dirty())
        state.restore()
    return has_changed or any(other.ndim < first.ndim for other in others)


def _checked(subject: Subject, option: str, claim: int | str, searches: bool) -> Outcome:
    first, is_causal = first_position(subject, option, claim), option == "causal"
    is_repeatable = True
    with suppress(SkipCheck):
        is_repeatable = subject.is_repeatable
    if not is_repeatable:
        raise SkipCheck(reasons.NOT_REPEATABLE)
    for find in (free_axes, integer_inputs, own_numbers, off_kinks, given_float):
        subject.once(find)  # each opens the layer, which cannot be done once it is open

    with probing(subject) as probe:
        axis = following_axis(subject, probe, first)
        output = output_axis(subject, probe, axis, claim)
        if output is None:
            y = first_output(probe, subject.arrays)
            shape = None if y is None else y.shape
            return words.no_output_axis(option, claim, axis.length(subject.arrays), shape)
        reaches = partial(Trials(subject, probe).reaches, output)
        positions = with_other_inputs(subject, axis, output, is_causal, reaches)
        axes = [positions.axis, *_other_axes(subject, positions.axis)]
        is_varied = searches and "lengths" not in subject.example.waive
        found = reaches_of(subject, probe, axes, _WORK_A_CALL) if is_varied else {}

    lengths = [Lengths(subject, *pair) for pair in found.items()]
    return Search(subject, positions, is_causal, lengths).run(searches)


def _other_axes(subject: Subject, axis: Axis) -> list[Axis]:
    return [a for a in subject.once(free_axes) if not set(a.positions) & set(axis.positions)]
