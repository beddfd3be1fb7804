"""The checks of a layer that is right in float64, and breaks down in a shorter float."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..forward.floats import HALVES, SPACINGS, rounded
from ..gradients import thresholds
from ..gradients.vectors import largest, norm
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Leaf
from ..layer.seeds import stream
from ..report import failures, notes, reasons
from ..report.data import Outcome
from .check import SkipCheck
from .meaning import kept, meaningful, structures
from .probing import may_never_end, probing
from .reach import accepted_near, reaches
from .rounding import Results, distance, either_way, results_of, through_rules
from .subject import Subject, Variant, refusals
from .sweeps import swept_inputs
from .values import changed, free_inputs

#: Logits and pre-activations reach these sizes in training. Float32's exp overflows from 89 on.
_SIZES = (30.0, 100.0)
#: A mean of this many times the spread leaves float32 four digits, and a one-pass variance one.
_MEAN = 1000
#: A gradient has lost its digits if it errs by this share of itself,
_LOST_DIGITS = 0.01
#: unless it has faded to this share of its size at the example, as a saturated gate's does.
_FADED = 0.1
#: A running sum of ones stops at 256 in bfloat16, and at 2,048 in float16.
_LONG_SUM, _LONG_SUM_IN_FLOAT16 = 1024, 4096
#: A result has broken down if it errs by this share of itself,
_GROSS_ERROR = 1 / 4
#: and by this many times what rounding explains.
_MARGIN = 4


def _require_safe(subject: Subject) -> None:
    subject.require_right()
    if subject.once(may_never_end):
        raise SkipCheck(reasons.MAY_NEVER_END)


def overflow(subject: Subject, rng: np.random.Generator) -> None:
    """Note a forward that is not finite at float32 inputs of up to 100, though its value is."""
    _require_safe(subject)
    highest = np.finfo(np.float32).max / thresholds.OVERFLOW_HEADROOM
    candidates = list(near_overflow(subject, rng))
    with probing(subject) as probe:
        for size, arrays in candidates:
            with tolerating_refusal():
                short = probe.at(arrays).in_dtype("float32")
                outputs = short.forward(short.point)
                if all(np.isfinite(output).all() for output in outputs):
                    continue
                wide = short.in_dtype("float64")
                for got, wanted in zip(outputs, wide.forward(wide.point), strict=True):
                    is_lost = ~np.isfinite(got) & (np.abs(wanted) < highest)
                    if is_lost.any() and largest(wanted) < highest:
                        subject.note(notes.overflow(size, got[is_lost][0], wanted[is_lost][0]))
                        return


def near_overflow(
    subject: Subject, rng: np.random.Generator
) -> Iterator[tuple[float, list[Array]]]:
    """Yield the example with its first input at each size: of both signs, positive and negative."""
    shape = subject.arrays[swept_inputs(subject)[0]].shape
    for size in _SIZES:
        magnitudes = size * rng.uniform(0.9, 1, shape)
        for signs in (rng.choice((-1, 1), shape), 1, -1):
            values = np.asarray(magnitudes * signs)
            arrays = changed(subject, lambda _: values, first_only=True)  # noqa: B023
            yield size, kept(subject, subject.arrays, arrays) or arrays


def large_mean(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """In float32, a large mean costs a hand-written backward no more digits than it must.

    E[x²] − E[x]² is right in float64, where the other checks measure, and useless in float32 once
    the mean is a thousand times the spread.
    """
    _require_safe(subject)
    first = swept_inputs(subject)[0]
    leaf = subject.inputs.leaves[first]
    if leaf.dtype != "float32":
        raise SkipCheck(reasons.NOT_FLOAT32)
    if leaf not in subject.once(through_rules):
        raise SkipCheck(reasons.NO_HAND_WRITTEN_BACKWARD)
    variant = with_large_mean(subject)

    def run(layer: OpenLayer) -> Results:
        return results_of(layer, [leaf], stream(subject.seed, "upstream"))

    with probing(subject) as probe, refusals(variant.description):
        layer = probe.at(variant.arrays or ())
        usual = run(probe.layer)
        single, exact = run(layer.in_dtype("float32")), run(layer.in_dtype("float64"))
        nearby = list(map(run, either_way(layer, thresholds.PRECISION, rng)))
    if leaf not in exact or not all(np.isfinite(single[i]).all() for i in single if i != leaf):
        return None  # a forward that overflows is for the note on that
    if not norm(exact[leaf]) > _FADED * max(norm(usual[leaf]), _LOST_DIGITS):
        return None

    def error(got: Results, where: int | Leaf) -> float:
        return distance(got[where], exact[where]) / (norm(exact[where]) or np.inf)

    explained = [error(single, where) for where in exact if isinstance(where, int)]  # by forward
    explained += [error(other, leaf) for other in nearby]  # by the rounding of the inputs
    if error(single, leaf) <= max(_LOST_DIGITS, thresholds.NUDGE_MARGIN * max(explained)):
        return None
    failure = failures.cancellation(leaf, error(single, leaf))
    return failures.exposed(failure, variant.description, subject.inputs_of(variant))


def with_large_mean(subject: Subject) -> Variant:
    """Return the example with its first input shifted far beyond its spread."""
    first = swept_inputs(subject)[0]
    values = subject.arrays[first][np.isfinite(subject.arrays[first])]
    mean = _MEAN * float(values.astype(np.float64).std() or 1)
    arrays = changed(subject, lambda array: array + mean, first_only=True)
    name = subject.inputs.leaves[first].name
    return meaningful(subject, Variant(f"{name} with a mean of {mean:.0f}", arrays))


def half_precision(subject: Subject, rng: np.random.Generator) -> None:
    """Note a result that a half float gets grossly wrong, at the example or in a long sum."""
    _require_safe(subject)
    given = next((leaf.dtype for leaf in subject.inputs.leaves if leaf.dtype in HALVES), None)
    dtype = given or subject.backend.half_dtype
    length = _LONG_SUM_IN_FLOAT16 if given == "float16" else _LONG_SUM
    axes = [axis for axis, reach in subject.once(reaches).items() if 4 * reach.length >= length]
    if dtype == "float16" and not given:  # NumPy's own sums stop at 2,048, so all would be noted
        axes = []
    if dtype is None or any(leaf.is_complex for leaf in subject.require_running().leaves):
        raise SkipCheck(reasons.NO_HALF_FLOAT)
    # How a framework adds up its own gradients matters only if the user has chosen the dtype.
    leaves = subject.require_running().leaves if given else subject.once(through_rules)

    with probing(subject) as probe:
        with refusals(f"{dtype} inputs"):
            where, loss = (
                "the example's inputs",
                _loss(probe.at(subject.arrays), leaves, dtype, rng),
            )
        for axis in axes:
            if loss and (given or np.isfinite(loss.got)):
                break
            with tolerating_refusal():
                if arrays := accepted_near(subject, probe, axis, length):
                    arrays = _of_one_sign(subject, arrays)
                    where = f"a length of {axis.length(arrays)} along {axis.name}"
                    loss = _loss(probe.at(arrays), leaves, dtype, rng)
    # A layer that was never given float16 need not keep within its narrow range.
    if loss and (given or np.isfinite(loss.got)):
        subject.note(notes.imprecise(loss.where, dtype, where, loss.got, loss.wanted))


def _of_one_sign(subject: Subject, arrays: Sequence[Array]) -> list[Array]:
    """Drop the signs of the inputs that have both, so that a long sum grows and does not cancel."""
    free = set(free_inputs(subject)) - subject.once(structures).keys()
    return [np.abs(a) if i in free and a.max() > 0 else a for i, a in enumerate(arrays)]


class _Loss(NamedTuple):
    """The worst element of an output, or of a leaf's gradient."""

    where: int | Leaf
    got: float
    wanted: float


def _loss(
    layer: OpenLayer, leaves: Sequence[Leaf], dtype: str, rng: np.random.Generator
) -> _Loss | None:
    """Compare a half float with float64, on the same rounded inputs and an upstream of ones.

    Two runs show what rounding explains. Float32's error, scaled up by the ratio of the spacings,
    shows how the layer's own arithmetic magnifies rounding. And inputs that are moved a little
    show whether the result jumps there, as a choice among near ties does.
    """
    layer = layer.at([rounded(array, dtype) for array in layer.point])
    half, exact = (
        results_of(layer.in_dtype(dtype), leaves),
        results_of(layer.in_dtype("float64"), leaves),
    )
    errors = {where: distance(half[where], exact[where]) for where in exact}
    limits = np.finfo(np.float16)
    gross = [
        where
        for where, wanted in exact.items()
        if limits.tiny < np.abs(wanted).max(initial=0) < limits.max / 2
        and errors[where] > _GROSS_ERROR * norm(wanted)
    ]
    if not gross:
        return None

    spacing = SPACINGS[dtype]
    single = results_of(layer.in_dtype("float32"), leaves)
    nearby = [results_of(other, leaves) for other in either_way(layer, spacing, rng)]
    for where in gross:
        magnified = distance(single[where], exact[where]) * spacing / thresholds.PRECISION
        jump = max(distance(other[where], exact[where]) for other in nearby)
        if errors[where] > _MARGIN * max(magnified, jump):
            got, wanted = half[where].reshape(-1), exact[where].reshape(-1)
            worst = np.nan_to_num(np.abs(got - wanted), nan=np.inf).argmax()
            return _Loss(where, got[worst], wanted[worst])
    return None
