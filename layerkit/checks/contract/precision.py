"""The checks of a layer that is right in float64, and breaks down in a shorter float."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..gradients.vectors import largest, norm
from ..layer.backend import OpenLayer
from ..layer.memory import tolerating_refusal
from ..layer.protocol import Leaf
from ..layer.seeds import stream
from ..report import failures, notes, reasons
from ..report.data import Outcome
from .check import SkipCheck
from .meaning import kept, meaningful
from .probing import probing
from .reach import accepted_near, reaches
from .runs import upstream_for
from .subject import Subject, Variant, refusals
from .sweeps import swept_inputs
from .values import changed

#: Logits and pre-activations reach these sizes in training. Float32's exp overflows from 89 on.
_SIZES = (30.0, 100.0)
#: A mean of this many times the spread leaves float32 four digits, and a one-pass variance one.
_MEAN = 1000
#: A gradient has lost its digits if it errs by this share of itself,
_LOST_DIGITS = 0.01
#: unless it has faded to this share of its size at the example, as a saturated gate's does.
_FADED = 0.1
#: The spacing at 1 of each half float.
_SPACINGS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
#: A running sum of ones stops at 256 in bfloat16, and at 2,048 in float16.
_LONG_SUM, _LONG_SUM_IN_FLOAT16 = 1024, 4096
#: A result has broken down if it errs by this share of itself,
_GROSS_ERROR = 1 / 4
#: and by this many times what rounding explains.
_MARGIN = 4


def overflow(subject: Subject, rng: np.random.Generator) -> None:
    """Note a forward that is not finite at float32 inputs of up to 100, though its value is."""
    subject.require_right()
    first = swept_inputs(subject)[0]
    highest = np.finfo(np.float32).max / thresholds.OVERFLOW_HEADROOM
    candidates = list(_large_inputs(subject, first, rng))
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


def _large_inputs(
    subject: Subject, first: int, rng: np.random.Generator
) -> Iterator[tuple[float, list[Array]]]:
    """Yield the example with its first input at each size: of both signs, positive and negative."""
    shape = subject.arrays[first].shape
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
    subject.require_right()
    first = swept_inputs(subject)[0]
    if subject.inputs.leaves[first].dtype != "float32":
        raise SkipCheck(reasons.NOT_FLOAT32)
    leaves = _through_rules(subject)
    if not leaves:
        raise SkipCheck(reasons.NO_HAND_WRITTEN_BACKWARD)
    mean = _MEAN * float(subject.arrays[first].std() or 1)
    description = f"{subject.inputs.leaves[first].name} with a mean of {mean:.0f}, in float32"
    arrays = changed(subject, lambda array: array + mean, first_only=True)
    variant = meaningful(subject, Variant(description, arrays))

    def run(layer: OpenLayer, dtype: str) -> dict[int | Leaf, Array]:
        return _results(layer.in_dtype(dtype), leaves, stream(subject.seed, "upstream"))

    with probing(subject) as probe, refusals(description):
        layer = probe.at(variant.arrays or ())
        usual, single, exact = (
            run(probe.layer, "float64"),
            run(layer, "float32"),
            run(layer, "float64"),
        )
        nearby = [run(_moved(layer, thresholds.PRECISION, rng), "float64") for _ in range(2)]
    errors = {
        where: _distance(single[where], exact[where]) / (norm(exact[where]) or np.inf)
        for where in exact
    }
    of_forward = max(error for where, error in errors.items() if isinstance(where, int))
    for leaf in leaves:
        if leaf not in exact or norm(exact[leaf]) < _FADED * norm(usual[leaf]):
            continue
        explained = max(_distance(other[leaf], exact[leaf]) for other in nearby) / (
            norm(exact[leaf]) or np.inf
        )
        if errors[leaf] > max(_LOST_DIGITS, thresholds.NUDGE_MARGIN * max(explained, of_forward)):
            failure = failures.cancellation(leaf, errors[leaf])
            return failures.exposed(failure, description, subject.inputs_of(variant))
    return None


def _through_rules(subject: Subject) -> list[Leaf]:
    """List the leaves whose gradient passes through a hand-written backward."""
    with subject.open() as layer:
        leaves, calls = [leaf for leaf in layer.leaves if leaf.requires_grad], layer.calls()
    if calls is None:
        return leaves
    return [leaf for leaf in leaves if any(c.leaves is None or leaf in c.leaves for c in calls)]


def _moved(layer: OpenLayer, spacing: float, rng: np.random.Generator) -> OpenLayer:
    """Move each float by about one spacing."""
    return layer.at(
        [
            np.asarray(a * (1 + spacing * rng.standard_normal(a.shape)))
            if a.dtype.kind == "f"
            else a
            for a in layer.point
        ]
    )


def half_precision(subject: Subject, rng: np.random.Generator) -> None:
    """Note a result that a half float gets grossly wrong, at the example or in a long sum."""
    subject.require_right()
    given = next((leaf.dtype for leaf in subject.inputs.leaves if leaf.dtype in _SPACINGS), None)
    dtype = given or subject.backend.half_dtype
    length = _LONG_SUM_IN_FLOAT16 if given == "float16" else _LONG_SUM
    axes = [axis for axis, reach in subject.once(reaches).items() if 4 * reach.length >= length]
    if dtype is None:
        raise SkipCheck(reasons.NO_HALF_FLOAT)
    # How a framework adds up its own gradients matters only if the user has chosen the dtype.
    leaves = subject.require_running().leaves if given else _through_rules(subject)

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
                    where = f"a length of {axis.length(arrays)} along {axis.name}"
                    loss = _loss(probe.at(arrays), leaves, dtype, rng)
    # A layer that was never given float16 need not keep within its narrow range.
    if loss and (given or np.isfinite(loss.got)):
        subject.note(notes.imprecise(loss.where, dtype, where, loss.got, loss.wanted))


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
    shows how the layer's own arithmetic magnifies rounding. And inputs that are moved by one spacing
    show whether the result jumps there, as a choice among near ties does.
    """
    layer = layer.at([_rounded(array, dtype) for array in layer.point])
    half, exact = (
        _results(layer.in_dtype(dtype), leaves),
        _results(layer.in_dtype("float64"), leaves),
    )
    errors = {where: _distance(half[where], exact[where]) for where in exact}
    gross = [
        where
        for where, wanted in exact.items()
        if 0 < np.abs(wanted).max(initial=0) < np.finfo(np.float16).max / 2
        and errors[where]
        > _GROSS_ERROR * norm(wanted) + np.finfo(np.float16).tiny * wanted.size**0.5
    ]
    if not gross:
        return None

    spacing = _SPACINGS[dtype]
    single = _results(layer.in_dtype("float32"), leaves)
    nearby = _results(_moved(layer, spacing, rng).in_dtype("float64"), leaves)
    for where in gross:
        magnified = _distance(single[where], exact[where]) * spacing / thresholds.PRECISION
        if errors[where] > _MARGIN * max(magnified, _distance(nearby[where], exact[where])):
            got, wanted = half[where].reshape(-1), exact[where].reshape(-1)
            worst = np.nan_to_num(np.abs(got - wanted), nan=np.inf).argmax()
            return _Loss(where, got[worst], wanted[worst])
    return None


def _rounded(array: Array, dtype: str) -> Array:
    """Round floats to the significant bits of a half float."""
    if array.dtype.kind != "f":
        return array
    fraction, exponent = np.frexp(array.astype(np.float64))
    steps = 2 / _SPACINGS[dtype]
    return np.asarray(np.ldexp(np.rint(fraction * steps) / steps, exponent))


def _results(
    layer: OpenLayer, leaves: Sequence[Leaf], rng: np.random.Generator | None = None
) -> dict[int | Leaf, Array]:
    """Return the float outputs by their index, and the gradients of these leaves, in float64.

    The upstream gradients are drawn from ``rng``; without one, they are ones.
    """
    found: dict[int | Leaf, Array] = {}
    if leaves:
        outputs, pull_back = layer.vjp(layer.point)
        gradients = pull_back(
            upstream_for(outputs, rng) if rng else list(map(np.ones_like, outputs))
        )
        by_name = {leaf.name: g for leaf, g in zip(layer.leaves, gradients, strict=True)}
        found = {x: g for x in leaves if isinstance(g := by_name[x.name], np.ndarray)}
    else:
        outputs = layer.forward(layer.point)
    return {where: a.astype(np.float64) for where, a in (*enumerate(outputs), *found.items())}


def _distance(got: Array, wanted: Array) -> float:
    """Return ‖got − wanted‖, which is infinite if one of them is not finite."""
    distance = norm(got - wanted) if got.shape == wanted.shape else 0.0
    return distance if distance < np.inf else np.inf
