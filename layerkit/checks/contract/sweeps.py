"""The checks of the gradients across the range of an input: its floats, its mask and its labels."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..gradients.vectors import largest
from ..report import reasons
from ..report.text import listed
from .check import SkipCheck
from .integers import integer_inputs
from .meaning import padding_indices, structures
from .probing import integers_named, is_slow_though_small, may_never_end, own_numbers
from .screening import among
from .search import at_each
from .structure import HIDDEN, is_binary
from .subject import Subject, Variant
from .values import free_inputs

#: The sweep covers these magnitudes, with this many values of each sign: each is 3% above the last.
_SMALLEST, _LARGEST, _VALUES = 0.01, 100.0, 300
#: They are cut into bands, each of which fills the input once. There are this few and this many.
_FEWEST_BANDS, _MOST_BANDS = 4, 24
#: So many of the layer's own numbers, within these magnitudes, get a window. Below lie epsilons.
_OWN_NUMBERS, _SMALLEST_OWN, _LARGEST_OWN = 12, 1e-3, 1e6
#: The values in a window lie this far from its number, as a share of it.
_WINDOW = np.array([1e-3, -1e-3, 0.02, -0.02, 0.1, -0.1])
#: Means that are large beside the spread, and cancel in a careless variance.
_MEANS = (30, -100, 1000)
#: How many inputs are swept.
_INPUTS_SWEPT = 3
#: Below this, a finite one absorbs what it is added to.
_ABSORBING = -1e5


def _with(subject: Subject, index: int, array: Array, description: str) -> Variant:
    """Return the example with other values in one input. Its infinite ones are a mask, and stay."""
    arrays = subject.arrays
    old = arrays[index]
    with np.errstate(over="ignore"):
        arrays[index] = np.where(np.isfinite(old), array, old).astype(old.dtype)
    name = subject.inputs.leaves[index].name
    negligible = thresholds.NEGLIGIBLE_AT_LARGE_INPUTS
    return Variant(f"{name} {description}", arrays, negligible=negligible)


def swept_inputs(subject: Subject) -> list[int]:
    """List the first float input, and the largest others that have both signs.

    One with a single sign may be a bound or a scale, whose order among the inputs matters.
    """
    free, arrays = free_inputs(subject), subject.arrays
    if not free:
        raise SkipCheck(reasons.NO_FLOAT_INPUT)
    others = [i for i in free[1:] if arrays[i].min() < 0 < arrays[i].max()]
    return [free[0], *sorted(others, key=lambda i: -arrays[i].size)][:_INPUTS_SWEPT]


@among
def value_range(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Sweep each sign from 0.01 to 100, look around the layer's numbers, and add a large mean."""
    swept, leaves = swept_inputs(subject), subject.inputs.leaves
    if others := [leaves[i].name for i in free_inputs(subject) if i not in swept]:
        yield Variant("", left_out=reasons.not_swept(listed(others)))
    for index in swept:
        old = subject.arrays[index]
        keeps_sign = not old.min() <= 0 <= old.max() and subject.once(may_never_end)
        for variant in _sweep(subject, index, rng):
            assert variant.arrays is not None
            if not (keeps_sign and (np.sign(variant.arrays[index]) != np.sign(old)).any()):
                yield variant
        if keeps_sign:
            yield Variant("", left_out=reasons.other_sign(leaves[index].name))


def _sweep(subject: Subject, index: int, rng: np.random.Generator) -> Iterator[Variant]:
    waive, old = subject.example.waive, subject.arrays[index].astype(np.float64)
    if index in subject.once(structures):  # only its size can change
        sizes = np.geomspace(_SMALLEST, _LARGEST, 2 * _FEWEST_BANDS)
        candidates = [(old * size / largest(old), f"scaled to {size:.3g}") for size in sizes]
    else:
        is_coarse = index != swept_inputs(subject)[0] and subject.once(is_slow_though_small)
        bands = _bands(old.shape, _FEWEST_BANDS if is_coarse else _MOST_BANDS, rng)
        candidates = [*bands, *_windows(subject, old.shape, rng)]

    # A waiver of either end of the range holds here too.
    for array, description in candidates:
        is_large = "large-inputs" in waive and largest(array) > largest(old)
        is_small = "small-inputs" in waive and largest(array) < np.abs(old).min()
        if not (is_large or is_small):
            yield _with(subject, index, array, description)

    # A short float inside the layer would round the spread away beside a large mean.
    if subject.epsilon == thresholds.EPSILON and "large-inputs" not in waive:
        for mean in _MEANS:
            variant = _with(subject, index, old + mean, f"with a mean of {mean}")
            yield variant._replace(negligible=thresholds.NEGLIGIBLE_AT_LARGE_MEAN)


def _bands(
    shape: tuple[int, ...], most: int, rng: np.random.Generator
) -> Iterator[tuple[Array, str]]:
    """Yield arrays of one sign and a narrow range, which saturate nothing; then some of both."""
    size = math.prod(shape)
    count = min(max(math.ceil(_VALUES / size), _FEWEST_BANDS), most * (2 if size == 1 else 1))
    edges = np.geomspace(_SMALLEST, _LARGEST, count + 1)
    for low, high in pairwise(edges):
        for sign in (1, -1):
            shares = (rng.permutation(size) + rng.random()) / size
            values = sign * low * (high / low) ** shares
            yield values.reshape(shape), f"between {sign * low:.3g} and {sign * high:.3g}"
    for spread in np.geomspace(_SMALLEST, _LARGEST, 2 * _FEWEST_BANDS + 1)[1:]:
        yield rng.uniform(-spread, spread, shape), f"between ±{spread:.3g}"


def _windows(
    subject: Subject, shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[tuple[Array, str]]:
    """Yield arrays of values just above and below each of the layer's numbers, with both signs."""
    magnitudes = dict.fromkeys(abs(number) for number in subject.once(own_numbers))
    numbers = [n for n in magnitudes if _SMALLEST_OWN <= n <= _LARGEST_OWN]
    numbers.sort(key=lambda n: n in (1, 2))  # these are mostly axes and exponents
    size = math.prod(shape)
    for number in numbers[:_OWN_NUMBERS]:
        values = number * np.outer(1 + _WINDOW, (1, -1)).ravel()
        for start in range(0, min(values.size, _FEWEST_BANDS * size), size):
            part = np.resize(np.roll(values, -start), size)
            part += (np.abs(part) - number) * rng.uniform(0, 1 / 2, size) * np.sign(part)  # no ties
            yield rng.permutation(part).reshape(shape), f"near ±{number:.6g}"


def mask_values(array: Array) -> Sequence[float]:
    """Return the two values of an array that is a mask; none for any other."""
    if array.dtype.kind == "b":
        return False, True
    values = np.unique(array).tolist()
    is_additive = len(values) == 2 and values[0] < HIDDEN and values[1] == 0
    return values if is_binary(array) or is_additive else ()


@at_each
def masks(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Set a whole row of each mask, and then all of it, to each of its two values."""
    found = {i: mask_values(a) for i, a in enumerate(subject.arrays) if a.ndim and a.size}
    if not any(found.values()):
        raise SkipCheck(reasons.NO_MASK)
    for index, values in found.items():
        # Beside so large a number the scores are rounded away, and forward is flat by accident.
        values = [value for value in values if not -np.inf < value < _ABSORBING]
        old, name = subject.arrays[index], subject.inputs.leaves[index].name
        rows = (
            {"a row that is all": (0,) * (old.ndim - 1), "every element": ()}
            if old.ndim > 1
            else {"every element": ()}
        )
        for (words, row), value in product(rows.items(), values):
            arrays = subject.arrays
            arrays[index] = old.copy()
            arrays[index][row] = value
            yield Variant(f"{name} with {words} {value}", arrays, seeks_kinks=True)


@at_each
def labels(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Use the first index and the last, and one that the layer names as ignored."""
    known = {i: m.limit for i, m in subject.once(integer_inputs).items() if m.limit}
    if not known:
        raise SkipCheck(reasons.NO_LABELS)
    for index, limit in known.items():
        old, name = subject.arrays[index], subject.inputs.leaves[index].name
        valid, info = old[(old >= 0) & (old < limit)], np.iinfo(old.dtype)
        if not valid.size:
            continue
        changes = [(valid.min(), 0, "first"), (valid.max(), limit - 1, "last")]
        changes += [
            (valid.min(), ignored, "ignored") for ignored in integers_named(subject, "ignore")
        ]
        for was, now, words in changes:
            if now not in padding_indices(subject, limit) and info.min <= now <= info.max:
                arrays = subject.arrays
                arrays[index] = np.where(old == was, now, old).astype(old.dtype)
                yield Variant(f"{name} with the {words} index, {now}", arrays)
