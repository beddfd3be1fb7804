"""The checks of the gradients at other shapes than the example's."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.signature import Sizes
from ..report import reasons
from .check import SkipCheck
from .resizing import resized
from .search import at_each
from .signatures import shape_of, spec_of
from .subject import Subject, Variant

#: How many choices of batched inputs are tried.
_CHOICES_TRIED = 16
#: The length of all axes in ``equal-axes``: the shortest that has a middle.
_EQUAL_LENGTH = 3


def with_batch(subject: Subject, rng: np.random.Generator, *batch: int) -> list[Array]:
    """Return the example's arrays with the axes ``batch`` in place of the batch axis."""
    return _rebatched(subject, _batched(subject, rng), batch, rng)


def _rebatched(
    subject: Subject, chosen: Sequence[int], batch: tuple[int, ...], rng: np.random.Generator
) -> list[Array]:
    arrays = subject.arrays
    for index in sorted(chosen):
        shape = batch + arrays[index].shape[1:]
        is_mixed = subject.inputs.leaves[index].requires_grad
        arrays[index] = resized(arrays[index], shape, is_mixed, rng)
    return arrays


def _batched(subject: Subject, rng: np.random.Generator) -> Sequence[int]:
    """Find the arrays whose first axis is the batch: forward takes another length in just those.

    A length of 1 would not tell, since broadcasting lets a layer with fixed shapes take that.
    """
    arrays = subject.arrays
    first = next((i for i, array in enumerate(arrays) if array.ndim), None)
    if first is None:
        raise SkipCheck(reasons.NO_AXIS)
    alike = [i for i, a in enumerate(arrays) if i > first and a.shape[:1] == (len(arrays[first]),)]
    sizes = range(len(alike), -1, -1)
    choices = itertools.chain.from_iterable(itertools.combinations(alike, n) for n in sizes)
    for others in (*itertools.islice(choices, _CHOICES_TRIED), ()):
        if subject.accepts(_rebatched(subject, (first, *others), (unused_length(subject),), rng)):
            return first, *others
    raise SkipCheck(reasons.FIXED_BATCH)


def unused_length(subject: Subject) -> int:
    """Return the shortest length above 1 that no axis of the example has."""
    taken = {length for array in subject.arrays for length in array.shape}
    return next(length for length in itertools.count(2) if length not in taken)


class _Axes:
    """The example's arrays, with the axes that the layer's signature gives them."""

    def __init__(self, subject: Subject) -> None:
        leaves = subject.inputs.leaves
        specs = [spec_of(subject, leaf) for leaf in leaves]
        self._inputs = list(zip(leaves, subject.arrays, specs, strict=True))
        #: The length of each named axis, and under "..." the shape of the others.
        self.sizes: Sizes = {
            axis: size
            for _, array, spec in self._inputs
            for axis, size in (spec and spec.match(array.shape)) or ()
            if not axis.isdecimal()
        }
        if any(array.ndim and not (spec and spec.axes) for _, array, spec in self._inputs):
            self.sizes = {}  # nothing says how an input without axes would have to follow

    def lengths(self) -> list[int]:
        """List the length of every free axis."""
        return [n for size in self.sizes.values() for n in np.atleast_1d(size).tolist()]

    def with_lengths(self, lengths: Sequence[int], rng: np.random.Generator) -> list[Array]:
        """Return the arrays with ``lengths`` in place of those that :meth:`lengths` lists."""
        rest = iter(lengths)
        sizes = {
            axis: tuple(next(rest) for _ in size) if axis == "..." else next(rest)
            for axis, size in self.sizes.items()
        }
        return self.with_sizes(sizes, rng)

    def with_sizes(self, changes: Sizes, rng: np.random.Generator) -> list[Array]:
        """Return the arrays with other sizes for some axes."""
        sizes, arrays = self.sizes | changes, []
        for leaf, array, spec in self._inputs:
            if spec is not None and spec.axes is not None:
                array = resized(array, shape_of(spec.axes, sizes), leaf.requires_grad, rng)
            arrays.append(array)
        return arrays


def _batches(
    subject: Subject, rng: np.random.Generator, length: int, words: str
) -> Iterator[Variant]:
    axes = _Axes(subject)
    if "batch" in axes.sizes:
        yield Variant(words, axes.with_sizes({"batch": length}, rng))
    elif "..." in axes.sizes:
        yield Variant(words, axes.with_sizes({"...": (length, *axes.sizes["..."][1:])}, rng))
    else:
        yield Variant(words, with_batch(subject, rng, length))


@at_each
def batch_of_one(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Keep one sample, whose axis a ``squeeze`` would drop."""
    return _batches(subject, rng, 1, "a batch of one")


@at_each
def empty_batch(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Keep no sample."""
    (variant,) = _batches(subject, rng, 0, "an empty batch")
    pairs = zip(subject.arrays, variant.arrays or (), strict=True)
    emptied = [new for old, new in pairs if new.shape != old.shape]
    is_vector = all(array.ndim == 1 for array in emptied)
    if (
        is_vector
        and any(a.dtype.kind == "f" for a in emptied)
        and "batch" not in _Axes(subject).sizes
    ):
        raise SkipCheck(reasons.ONLY_AXIS)
    yield variant


@at_each
def more_axes(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Add leading axes, where the signature of the layer or of each of its calls allows them."""
    axes, extra = _Axes(subject), unused_length(subject)
    if "..." in axes.sizes:
        leading = (extra, *(axes.sizes["..."] or (2,)))
        yield Variant("more leading axes", axes.with_sizes({"...": leading}, rng))
    elif not axes.sizes and _all_calls_take_any_axes(subject):
        length = next((len(array) for array in subject.arrays if array.ndim), 0)
        yield Variant("more leading axes", with_batch(subject, rng, extra, length))
    else:
        raise SkipCheck(reasons.NO_MORE_AXES)


def _all_calls_take_any_axes(subject: Subject) -> bool:
    with subject.open() as layer:
        calls = layer.calls()
    return calls is not None and all(call.rule.takes_any_axes for call in calls)


@at_each
def distinct_axes(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Give each axis its own length, so that mixing up two of them shows."""
    axes = _Axes(subject)
    if lengths := axes.lengths():
        ranks = np.argsort(np.argsort(lengths, kind="stable"))  # a kernel stays within its image
        yield Variant("axes that all differ", axes.with_lengths((ranks + 2).tolist(), rng))
    else:
        yield Variant("a batch of a new length", with_batch(subject, rng, unused_length(subject)))


@at_each
def equal_axes(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Give all axes one length, so that code which tells them apart by length goes wrong."""
    axes = _Axes(subject)
    if lengths := axes.lengths():
        equal = [_EQUAL_LENGTH] * len(lengths)
        yield Variant("axes that are all equal", axes.with_lengths(equal, rng))
    elif last := next((array.shape[-1] for array in subject.arrays if array.ndim > 1), 0):
        yield Variant("a batch as long as the last axis", with_batch(subject, rng, last))
    else:
        raise SkipCheck(reasons.NO_TWO_AXES)
