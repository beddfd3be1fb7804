"""The check ``reference``: the layer gives what its reference does, at every derived input."""

import numpy as np

from ...forward.differences import OtherValues
from ...forward.floats import HALVES
from ...gradients import thresholds
from ...gradients.vectors import joined
from ...layer.memory import tolerating_refusal
from ...report import notes
from ...report import reference as words
from ...report.data import Outcome
from ..rounding import given_float, measured_spacing
from ..structure import HIDDEN
from ..subject import EXAMPLE, Subject
from . import derived
from .comparison import Comparison, DrawsDiffer
from .explaining import announce, clearest, explained, is_slight
from .floats import floats_for, formula_float, takes
from .pairing import CannotCompare, Pairing, pairing_of
from .runs import Case
from .search import Search

#: With a coarser resolution, a lost factor of two could pass.
_COARSEST = 0.5
#: Gradients are always compared at inputs with these traits.
_ORDINARY = ("", "random-parameters")
#: And at these too, if differences are blunt. At others, right backwards part at kinks and tails.
_MODERATE = ("small", "values", "negative", "lengths", "batch-of-one", "distinct-axes")


def against_reference(subject: Subject, rng: np.random.Generator) -> Outcome:
    """Compare the outputs, and the gradients where the reference has any."""
    return compared(subject, searches=True)


def compared(subject: Subject, *, searches: bool) -> Outcome:
    """Compare at the example and, if ``searches``, at the inputs that are derived from it."""
    try:
        pairing = pairing_of(subject)
        search = _at_example(subject, pairing)
    except CannotCompare as error:
        return error.outcome

    search.on_found = announce
    if at_example := search.found.get(""):
        announce(at_example)
    if searches and (at_example is None or is_slight(at_example.difference)):
        _search_further(search)
    if search.found:
        return explained(search, shrinks=searches)

    given, floats = subject.once(given_float), search.comparison.floats
    if searches and given == "float64" and (failure := _overflow_in_float32(subject, pairing)):
        return failure
    if given in HALVES:
        _note_lost_accuracy(subject, pairing, given, searches)

    _note_infinities(search.comparison)
    resolution = _resolution(search, searches)
    if resolution is not None and resolution > _COARSEST:
        subject.note(notes.blunt_reference(floats.layer, resolution))
    return words.agrees(
        search.agreed,
        search.skipped,
        {axis.name: lengths for axis, lengths in search.right.items()},
        resolution,
        dtype=floats.layer,
        with_gradients=search.compares_gradients,
    )


def _note_infinities(comparison: Comparison) -> None:
    """Note an ordinary number where the reference is infinite at the example, as under a mask."""
    got = comparison.runs.layer(EXAMPLE).arrays()
    for where, wanted in comparison.runs.truth(EXAMPLE).arrays().items():
        if where in got and got[where].shape == wanted.shape:
            is_lost = np.isinf(wanted) & (np.abs(got[where]) < -HIDDEN)
            if is_lost.any():
                comparison.subject.note(
                    notes.infinite_reference(got[where][is_lost][0], wanted[is_lost][0])
                )
                return


def _resolution(search: Search, searches: bool) -> float | None:
    """Return the resolution at the example; or at its shortened form, where that is finer."""
    cases = [Case(EXAMPLE)]
    if searches:
        cases += [c for c in derived.shortened(search.subject, cases) if search.result(c) is None]
    return min(filter(None, map(search.comparison.resolution, cases)), default=None)


def _comparison(
    subject: Subject, pairing: Pairing, dtype: str, *, is_of_formula: bool = True
) -> Comparison:
    floats = floats_for(subject, pairing, dtype)
    return Comparison(subject, pairing, floats, is_of_formula=is_of_formula)


def _at_example(subject: Subject, pairing: Pairing) -> Search:
    """Start a search at the example. Raise CannotCompare where that shows nothing."""
    comparison = _comparison(subject, pairing, formula_float(subject, pairing))
    search = Search(comparison, _traits_with_gradients(subject, comparison))
    search.through([Case(EXAMPLE)])
    if search.skipped:
        why = search.result(Case(EXAMPLE))
        is_random = isinstance(why, DrawsDiffer)
        raise CannotCompare(words.draws_differ() if is_random else words.not_judged(str(why)))
    if search.found and pairing.strangers and isinstance(search.found[""].difference, OtherValues):
        shapes = {name: array.shape for name, array in pairing.held.items()}
        raise CannotCompare(words.other_parameters(pairing.strangers, shapes))
    return search


def _search_further(search: Search) -> None:
    search.through(derived.shortened(search.subject, [Case(EXAMPLE, trait="lengths")]))
    search.through_checks(derived.OTHER_VALUES)
    if not search.found:
        search.through_lengths()
    if not search.found:
        search.through_checks(derived.OTHER_SHAPES)


def _traits_with_gradients(subject: Subject, comparison: Comparison) -> tuple[str, ...]:
    """Say where to compare gradients: nowhere, if they are wrong already or differ on purpose."""
    declared = subject.inputs.declared
    is_waived = "gradients" in subject.example.waive
    if not comparison.has_gradients or is_waived or subject.gradients.status == "fail":
        return ()
    if declared.surrogate is not None or declared.clips_gradient or _has_surrogates(subject):
        return ()
    is_sharp = (
        subject.gradients.status == "pass"
        and measured_spacing(subject) == thresholds.EPSILON
        and takes(comparison.pairing.layer, "float64")
    )
    return _ORDINARY if is_sharp else (*_ORDINARY, *_MODERATE)


def _has_surrogates(subject: Subject) -> bool:
    with tolerating_refusal(), subject.open_as_given() as layer:
        plain, claimed = (joined(v.forward(layer.point)) for v in (layer, layer.with_surrogates()))
        return not np.array_equal(plain, claimed, equal_nan=True)
    return False


def _overflow_in_float32(subject: Subject, pairing: Pairing) -> Outcome | None:
    """Fail a float64 example's layer that is not finite in float32, where its reference is."""
    with tolerating_refusal():
        search = Search(_comparison(subject, pairing, "float32"))
        search.through_checks({"overflow": derived.near_overflow})
        found = clearest(search).difference if search.found else None
        if isinstance(found, OtherValues) and not np.isfinite(found.compared.errors).all():
            return explained(search)
    return None


def _note_lost_accuracy(subject: Subject, pairing: Pairing, half: str, searches: bool) -> None:
    """Note a layer with a right formula that errs far more than its reference in ``half``."""
    if "half-precision" in subject.example.waive:
        return
    search = Search(_comparison(subject, pairing, half, is_of_formula=False))
    search.through([Case(EXAMPLE)])
    if searches and not search.found:
        _search_further(search)
    for case, difference, _ in search.found.values():
        if isinstance(difference, OtherValues):
            subject.note(words.lost_accuracy(difference, case.variant.description))
            return
