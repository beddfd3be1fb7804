"""Cutting a real-sized call down to an example, and one check of it at its own size.

The contract makes thousands of calls, so it needs small arrays. Axes of one length are cut
together, the longest first, each to the shortest length at which forward and backward still run.
Those that refuse every cut alone may be tied by a ratio, as in a gated unit, and are halved
together. Integers and structured inputs follow as ``meaning`` has it.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...core.arrays import Array
from ...errors import OutOfBoundsError
from ..gradients.screening import discrepancy_at
from ..layer.memory import tolerating_refusal
from ..layer.monitor import described_as
from ..layer.opening import opened
from ..layer.transforms import pull
from ..report import failures, notes, reasons
from ..report import recorded as wording
from ..report.data import Outcome
from .axes import free_axes
from .check import SkipCheck
from .meaning import kept
from .measuring import differentiated, measure
from .reach import LONG_LENGTHS, reaches
from .signatures import Position
from .subject import Refused, Subject, Variant, refusals

#: A call with up to this many elements is checked as it is.
_SMALL = 512
#: The lengths to cut to. Different axes get different ones, and a layer may need a round one.
_SHORT_LENGTHS, _ROUND_LENGTHS = (4, 8, 6, 10, 12), (16, 32, 64, 128, 256)
#: The check at the full size is left out if one forward would take this many seconds of work.
_MOST_WORK = 5.0


def cut_down(subject: Subject) -> list[Array] | None:
    """Return smaller arrays on which the example still runs; None if it needs or takes none."""
    arrays = subject.arrays
    if _size(arrays) <= _SMALL:
        return None
    refused: list[list[Position]] = []
    for length, positions in _by_length(subject):
        if _size(arrays) <= _SMALL // 2:
            break
        if smaller := _first_that_runs(subject, arrays, _cuts(arrays, length, positions)):
            arrays = smaller
        else:
            refused.append(positions)
    if len(refused) > 1:
        arrays = _first_that_runs(subject, arrays, _joint_cuts(arrays, refused)) or arrays
    return arrays if _size(arrays) < _size(subject.arrays) else None


def _size(arrays: Sequence[Array]) -> int:
    return sum(array.size for array in arrays)


def _by_length(subject: Subject) -> list[tuple[int, list[Position]]]:
    """Group the axes that are worth cutting by their length, the longest first."""
    groups: dict[int, list[Position]] = {}
    for leaf, array in enumerate(subject.arrays):
        for axis, length in enumerate(array.shape, -array.ndim):
            if length > _SHORT_LENGTHS[0]:
                groups.setdefault(length, []).append((leaf, axis))
    return sorted(groups.items(), reverse=True)


#: The new length of some axes.
_Cut = Mapping[Position, int]


def _cuts(arrays: Sequence[Array], length: int, positions: Sequence[Position]) -> Iterator[_Cut]:
    """Yield the cuts of one group of axes; then of just its leading ones, which may be a batch."""
    taken = {n for array in arrays for n in array.shape}
    short = [n for n in _SHORT_LENGTHS if n not in taken][:2]
    leading = [(i, axis) for i, axis in positions if axis == -arrays[i].ndim < -1]
    for chosen in (positions, leading) if 0 < len(leading) < len(positions) else (positions,):
        yield from (dict.fromkeys(chosen, n) for n in (*short, *_ROUND_LENGTHS) if n < length)


def _joint_cuts(arrays: Sequence[Array], groups: Sequence[Sequence[Position]]) -> Iterator[_Cut]:
    """Yield all these groups, and then pairs of them, divided by one power of two."""
    pairs = itertools.combinations(groups[:4], 2) if len(groups) > 2 else ()
    for chosen in (groups, *pairs):
        lengths = {(i, axis): arrays[i].shape[axis] for group in chosen for i, axis in group}
        common = int(np.gcd.reduce(list(lengths.values())))
        for factor in (2**power for power in reversed(range(1, common.bit_length()))):
            if not common % factor and min(lengths.values()) // factor >= _SHORT_LENGTHS[0]:
                yield {position: length // factor for position, length in lengths.items()}


def _first_that_runs(
    subject: Subject, arrays: Sequence[Array], cuts: Iterator[_Cut]
) -> list[Array] | None:
    for cut in cuts:
        smaller = list(arrays)
        for (leaf, axis), length in cut.items():
            smaller[leaf] = smaller[leaf].take(range(length), axis)
        with tolerating_refusal():
            if (mended := kept(subject, arrays, smaller)) and _runs(subject, mended):
                return mended
    return None


def _runs(subject: Subject, arrays: Sequence[Array]) -> bool:
    with opened(subject.backend, subject.inputs.with_arrays(arrays), subject.seed) as layer:
        outputs, pull_back = layer.vjp(layer.point)
        gradients = pull(pull_back, [np.ones_like(y) for y in outputs])
    has_shapes = all(isinstance(gradient, np.ndarray | None) for gradient in gradients)
    return has_shapes and all(y.size and not np.isnan(y).any() for y in outputs)


def _work_at(subject: Subject, arrays: Sequence[Array]) -> float:
    """Predict a forward's work at ``arrays``, from what each free axis was found to cost."""
    if not subject.once(free_axes):
        return 0.0
    growth, usual = 1.0, 0.0
    for axis, reach in subject.once(reaches).items():
        usual = reach.work(axis.length(subject.arrays))
        counted = max(min(reach.length, axis.length(arrays)), 1)
        beyond = axis.length(arrays) / counted if reach.length < LONG_LENGTHS[1] else 1
        growth *= max(reach.work(counted) / usual, 1) * beyond
    return usual * growth


def full_size(
    arrays: Sequence[Array], subject: Subject, rng: np.random.Generator
) -> Outcome | None:
    """The gradients are right at the ``arrays`` that the example was cut from."""
    subject.require_right()
    variant = Variant("the call at its full size", arrays)
    if _work_at(subject, arrays) > _MOST_WORK:
        subject.note(notes.cut_short(variant.description, "forward is too slow"))
        raise SkipCheck(reasons.too_large(arrays[0].shape))

    try:
        failure = _failure_at(subject, variant, rng)
    except Refused as refusal:
        if not isinstance(refusal.error, OutOfBoundsError):
            raise
        failure = failures.raised(refusal.error)  # the program itself has used this shape
    return failure and failures.exposed(failure, variant.description, subject.inputs_of(variant))


def _failure_at(subject: Subject, variant: Variant, rng: np.random.Generator) -> Outcome | None:
    with described_as(variant.description), subject.open(variant) as layer:
        held = layer.holding_stops() if subject.has_stops else None
        accuracy = layer.example.declared.accuracy or 0.0
        with refusals(variant.description):
            error = discrepancy_at(differentiated(held or layer), rng, subject.epsilon, accuracy)
        if error is None:
            raise SkipCheck(reasons.not_finite(variant.description))
        if not error:
            return None
        found = measure(layer, with_diagnosis=False, expects_stops=subject.has_stops)
    if found.verdict == "inconclusive":
        raise SkipCheck(reasons.cannot_judge(variant.description, "forward is too noisy"))
    if found.verdict == "pass":
        return None
    return wording.wrong_at_full_size(found, error)
