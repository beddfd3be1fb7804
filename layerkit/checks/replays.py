"""From the recorded calls of a layer to the examples that are checked."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ..core.example import Example
from ..errors import OutOfBoundsError
from .contract.cutting import cut_down
from .contract.subject import Subject
from .examples import NoExamplesError
from .layer.memory import raise_if_out_of_memory
from .layer.opening import NothingToCheckError
from .report import recorded as wording


def replayed(
    calls: Sequence[Sequence[Example]], subject_of: Callable[[Example], Subject]
) -> list[Subject]:
    """Return a subject for each call that can be replayed, cut down if it is large.

    Each call ran in the program. So one whose forward raises here lacks something of the program,
    such as a process group or a tracer in a closure, and that is no fault of the layer.
    """
    subjects: list[Subject] = []
    errors: list[Exception] = []
    for ways in calls:
        for example in ways:
            try:
                subjects.append(_ready(subject_of(example)))
                break
            except Exception as error:
                raise_if_out_of_memory(error)
                errors.append(error)
    if not subjects:
        is_empty = isinstance(errors[0], NothingToCheckError)
        raise NoExamplesError(str(errors[0]) if is_empty else wording.not_replayed(errors[0]))
    if len(subjects) < len(calls):
        subjects[0].note(wording.calls_left_out(len(calls) - len(subjects), errors[-1]))
    return subjects


def _ready(subject: Subject) -> Subject:
    if arrays := cut_down(subject):
        subject = subject.cut_to(arrays)
    subject.is_recorded = True
    # Opening raises if the call cannot be replayed. An access outside a kernel's arguments is
    # the layer's own fault instead, which the checks report.
    with suppress(OutOfBoundsError), subject.open_as_given():
        pass
    return subject
