"""The notes on what a measurement left out: values that were held, and gradients that were zero."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..gradients.results import Agrees, Measurement, Wrong, Zero
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Leaf
from ..layer.seeds import stream
from ..report import notes
from ..report.data import Finding
from . import sweeps, values
from .check import SkipCheck
from .meaning import meaningful
from .measuring import measure
from .probing import may_never_end
from .subject import Subject, Variant

#: So many random inputs all but surely change a step function's output.
_DRAWS = 8


def notes_at_point(subject: Subject, found: Measurement) -> list[Finding]:
    """Return both notes for a check of just the example."""
    zero = _zero_leaves(subject, found)
    stopped = [notes.stopped(found.stops)] if found.stops and found.verdict == "pass" else []
    return [*stopped, notes.zero_on_both_sides(zero)] if zero else stopped


def stop_gradient(subject: Subject, rng: np.random.Generator) -> None:
    """Note a layer that is right only with the values that it detaches held constant."""
    subject.require_right()
    if stops := subject.require_running().stops:
        subject.note(notes.stopped(stops))


def unchecked(subject: Subject, rng: np.random.Generator) -> None:
    """Note the gradients that are zero at the example, and at other parameters and scales too."""
    subject.require_right()
    zero = _zero_leaves(subject, subject.require_running())
    for other in subject.siblings if zero else ():
        with suppress(SkipCheck):
            names = {leaf.name for leaf in _tested(other.require_running())}
            zero = [leaf for leaf in zero if leaf.name not in names]
    for variant in _other_points(subject, rng) if zero else ():
        with tolerating_refusal(), subject.open(meaningful(subject, variant)) as layer:
            tested = _tested(measure(layer, with_diagnosis=False))
            zero = [leaf for leaf in zero if leaf not in tested]
        if not zero:
            return
    if zero:
        subject.note(notes.zero_on_both_sides(zero))


def _tested(found: Measurement) -> list[Leaf]:
    pairs = zip(found.leaves, found.results, strict=False)
    return [leaf for leaf, result in pairs if isinstance(result, Agrees | Wrong)]


def _zero_leaves(subject: Subject, found: Measurement) -> list[Leaf]:
    """List the leaves whose gradient is zero on both sides, unless that is plainly meant."""
    pairs = zip(found.leaves, found.results, strict=False)
    zero = [leaf for leaf, result in pairs if isinstance(result, Zero)]
    inputs = dict(zip(subject.inputs.leaves, subject.arrays, strict=True))
    zero = [leaf for leaf in zero if leaf not in inputs or not sweeps.mask_values(inputs[leaf])]
    if zero:
        with tolerating_refusal(), subject.open_as_given() as layer:
            zero = [leaf for leaf in zero if leaf not in inputs or not _is_discrete(layer, leaf)]
    return zero


def _is_discrete(layer: OpenLayer, leaf: Leaf) -> bool:
    """Say whether an input decides the output but has None for a gradient, as a metric's does."""
    position = layer.leaves.index(leaf)
    outputs, pull_back = layer.vjp(layer.point)
    if pull_back([np.ones_like(output) for output in outputs])[position] is not None:
        return False
    x, rng = layer.point[position], stream(layer.seed, "unchecked")
    for other in (-x, *(rng.standard_normal(x.shape) for _ in range(_DRAWS))):
        point = [np.asarray(other, x.dtype) if a is x else a for a in layer.point]
        if not all(map(np.array_equal, layer.forward(point), outputs)):
            return True
    return False


def _other_points(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Yield the variants of other checks at which a gradient is likeliest not to be zero."""
    checks = [values.random_parameters, values.small_inputs, values.large_inputs]
    for check in [*checks, values.other_mode] if subject.modules else checks:
        with suppress(SkipCheck):
            yield from check.derive(subject, rng)
    if not subject.once(may_never_end):
        negated = values.changed(subject, np.negative, first_only=True)
        yield Variant("inputs of the other sign", negated)
