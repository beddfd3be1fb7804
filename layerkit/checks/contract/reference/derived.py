"""The inputs at which a layer is compared with its reference: those of all the other checks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from ....core.arrays import Array
from ...forward.allowance import size_of
from ...gradients.vectors import joined
from ...layer.inputs import signature_of
from ...layer.memory import tolerating_refusal
from ...layer.seeds import stream
from ...report import notes
from .. import precision, shapes, sweeps, values
from ..axes import Axis, free_axes, with_length
from ..check import SkipCheck
from ..masks import with_masks_kept
from ..meaning import meaningful, structures
from ..probing import may_never_end
from ..search import Derive
from ..subject import Subject, Variant
from .comparison import Comparison
from .runs import Case

#: An input is small, or large, if its rms is below or above these multiples of the example's.
_SMALL, _LARGE = 0.2, 4
#: It has a large mean from this many times its spread on.
_MEAN = 20
#: The allowance grows with the length, so each input with a longer axis is also tried this short.
_LONG, _SHORT = 32, 16
#: At another length, the first position's values are scaled by this, and the last one's by 1.
_FIRST_FACTOR = 0.2


def near_overflow(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Yield the inputs of the check ``overflow``."""
    if not subject.once(may_never_end):
        name = subject.inputs.leaves[sweeps.swept_inputs(subject)[0]].name
        for size, arrays in precision.near_overflow(subject, rng):
            yield Variant(f"{name} of about ±{size:g}", arrays)


def _large_mean(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    if not subject.once(may_never_end):
        yield precision.with_large_mean(subject)


#: By the name of its check, what derives each kind of input. A waiver of the check holds here too.
OTHER_VALUES: dict[str, Derive] = {
    "random-parameters": values.random_parameters.derive,
    "small-inputs": values.small_inputs.derive,
    "value-range": sweeps.value_range.derive,
    "overflow": near_overflow,
    "large-inputs": values.large_inputs.derive,
    "large-mean": _large_mean,
    "zeros": values.zeros.derive,
    "ties": values.ties.derive,
    "repeated-indices": values.repeated_indices.derive,
    "labels": sweeps.labels.derive,
    "masks": sweeps.masks.derive,
    "shared-input": values.shared_input.derive,
    "absent-inputs": values.absent_inputs.derive,
    "other-mode": values.other_mode.derive,
}
OTHER_SHAPES: dict[str, Derive] = {
    "batch-of-one": shapes.batch_of_one.derive,
    "empty-batch": shapes.empty_batch.derive,
    "distinct-axes": shapes.distinct_axes.derive,
    "equal-axes": shapes.equal_axes.derive,
    "more-axes": shapes.more_axes.derive,
}
#: These checks' inputs are told apart by their values, and the others' by the check's name.
_BY_VALUES = ("small-inputs", "value-range", "overflow", "large-inputs", "large-mean")


def cases_of(comparison: Comparison, checks: dict[str, Derive]) -> Iterator[list[Case]]:
    """Yield the inputs of each of these checks."""
    subject = comparison.subject
    for check, derive in checks.items():
        if _applies(comparison, check):
            cases = []
            with suppress(SkipCheck):
                for variant in derive(subject, stream(subject.seed, check)):
                    with suppress(SkipCheck):
                        cases += [] if variant.left_out else [_case(comparison, check, variant)]
            yield [*cases, *shortened(subject, cases)]


def _applies(comparison: Comparison, check: str) -> bool:
    subject, waived = comparison.subject, comparison.subject.example.waive
    if check in waived or (check in ("overflow", "large-mean") and "large-inputs" in waived):
        return False
    if check == "more-axes":  # without a signature, forward may take them by accident
        return signature_of(subject.layer) is not None
    if check != "other-mode":
        return True
    # A reference that was put in evaluation mode, beside a layer in training, is meant to stay so.
    own = comparison.pairing.reference.modules
    return bool(own and subject.modules) and (own[0].training or not subject.modules[0].training)


def _case(comparison: Comparison, check: str, variant: Variant) -> Case:
    variant = with_masks_kept(comparison.subject, meaningful(comparison.subject, variant))
    if variant.parameters:
        variant = _followed(comparison, variant)
    if check in ("random-parameters", "other-mode"):
        variant = variant._replace(parameters={**_statistics(comparison), **variant.parameters})
    trait = _trait(comparison.subject, variant) if check in _BY_VALUES else check
    return Case(variant, check, trait)


def rising(subject: Subject, variant: Variant, axis: Axis) -> Variant:
    """Let the inputs that have both signs grow along an axis, within their range.

    Each block then raises a running maximum, which an online softmax must make up for.
    """
    assert variant.arrays is not None
    arrays, free = list(variant.arrays), values.free_inputs(subject)
    factors = np.linspace(_FIRST_FACTOR, 1, axis.length(arrays))
    for leaf, position in axis.positions if len(factors) > axis.length(subject.arrays) else ():
        old = subject.arrays[leaf]
        if leaf in free and leaf not in subject.once(structures) and old.min() < 0 < old.max():
            along = factors.reshape(-1, *[1] * (-position - 1))
            arrays[leaf] = (arrays[leaf] * along).astype(old.dtype)
    return variant._replace(arrays=arrays)


def _followed(comparison: Comparison, variant: Variant) -> Variant:
    """Keep only those new parameters that reach the reference too: by their name, or as shared."""

    def outputs(parameters: dict[str, Array]) -> Array:
        run = comparison.runs.truth(variant._replace(parameters=parameters))
        return joined(list(run.arrays().values()))

    drawn = dict(variant.parameters)
    followed = {name: drawn[name] for name in drawn if name in comparison.pairing.namesakes}
    with tolerating_refusal():
        with_all = outputs(drawn)
        for name in drawn.keys() - followed.keys():
            others = {other: array for other, array in drawn.items() if other != name}
            if not np.array_equal(outputs(others), with_all, equal_nan=True):
                followed[name] = drawn[name]
    held = comparison.pairing.held
    if hidden := [name for name in drawn if name not in followed and values.is_uniform(held[name])]:
        comparison.subject.note(notes.unshared_parameters(hidden))
    return variant._replace(parameters=followed)


def _statistics(comparison: Comparison) -> dict[str, Array]:
    """Draw the vectors among the buffers that are still zeros or ones, as a running mean is."""
    pairing, rng = comparison.pairing, stream(comparison.subject.seed, "statistics")
    names = [leaf.name for leaf in pairing.leaves if leaf.kind == "buffer"]
    buffers = {name: pairing.held[name] for name in names if name in pairing.namesakes}
    return {
        name: np.asarray(rng.uniform(*values.POSITIVE, size=array.shape))
        for name, array in buffers.items()
        if array.ndim == 1 and array.size > 1 and values.is_uniform(array)
    }


def _trait(subject: Subject, variant: Variant) -> str:
    """Say how the first input that has changed differs from the example's."""
    for old, new in zip(subject.arrays, variant.arrays or (), strict=True):
        if old.dtype.kind != "f" or np.array_equal(old, new):
            continue
        old, new = old.astype(float), new.astype(float)
        usual, size = size_of(old) or 1.0, size_of(new)
        if size > _LARGE * usual:
            is_shifted = size > _MEAN * size_of(new - new[np.isfinite(new)].mean()) > 0
            return "mean" if is_shifted else "large"
        if new.min() < 0 <= old.min():
            return "negative"
        return "small" if size < _SMALL * usual else "values"
    return "values"


def shortened(subject: Subject, cases: Iterable[Case]) -> Iterator[Case]:
    """Yield each case that has a long axis again, with all such axes cut short."""
    for case in cases:
        full = subject.arrays if case.variant.arrays is None else list(case.variant.arrays)
        arrays = full
        for axis in subject.once(free_axes):
            if axis.length(arrays) > _LONG:
                arrays = with_length(subject, arrays, axis, _SHORT) or arrays
        if arrays is not full:
            description = f"{case.variant.description}, with its long axes cut to {_SHORT}"
            yield case._replace(
                variant=case.variant._replace(arrays=arrays, description=description)
            )
