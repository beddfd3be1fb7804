"""The checks of the gradients at values that ordinary random data never has."""

import math
from collections.abc import Callable, Iterator
from functools import partial, wraps
from itertools import combinations

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..layer.open_layer import OpenLayer
from ..layer.transforms import pull
from ..report import reasons
from .check import SkipCheck
from .integers import integer_inputs
from .meaning import structures
from .measuring import OUTPUTS_TRIED
from .search import Derive, at_each
from .signatures import spec_of
from .subject import Subject, Variant

#: Small inputs meet an epsilon of 1e-5 in their squares, and large ones overflow an exponential.
_SMALL, _LARGE = 1e-3, 1e3
#: Positive parameters are drawn from this range, which suits a rate, a gate and a variance.
POSITIVE = (0.2, 0.9)
#: This many pairs of inputs are each given one array.
_PAIRS_TRIED = 3


def changed(
    subject: Subject, change: Callable[[Array], Array], first_only: bool = False
) -> list[Array]:
    """Apply ``change`` to a copy of each float input; constants and infinite masks stay."""
    arrays = subject.arrays
    for index in free_inputs(subject)[: 1 if first_only else None]:
        old = arrays[index]
        with np.errstate(all="ignore"):
            new = np.where(np.isfinite(old), change(old.copy()), old).astype(old.dtype)
        arrays[index] = new
    return arrays


def free_inputs(subject: Subject) -> list[int]:
    """List the positions of the input leaves that have a gradient and an element."""
    inputs = subject.inputs
    return [
        i for i, leaf in enumerate(inputs.leaves) if leaf.requires_grad and inputs.arrays[i].size
    ]


def _both_ways(subject: Subject, what: str, change: Callable[[Array], Array]) -> Iterator[Variant]:
    """Change all float inputs, and then the first alone, since the others may be weights."""
    free = free_inputs(subject)
    if not free:
        raise SkipCheck(reasons.NO_FLOAT_INPUT)
    yield Variant(f"inputs {what}", changed(subject, change))
    if len(free) > 1:
        first = subject.inputs.leaves[free[0]]
        yield Variant(f"{first.name} {what}", changed(subject, change, first_only=True))


def _on_kinks(derive: Derive) -> Derive:
    @wraps(derive)
    def marked(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
        return (variant._replace(seeks_kinks=True) for variant in derive(subject, rng))

    return marked


@at_each
def random_parameters(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Draw parameters, and inputs that hold a single value, since ones and zeros hide mistakes."""
    with subject.open() as layer:
        pairs = zip(layer.leaves, layer.point, strict=True)
        parameters = {
            leaf.name: a for leaf, a in pairs if leaf.kind != "input" and leaf.requires_grad
        }
    has_uniform = any(is_uniform(subject.arrays[index]) for index in free_inputs(subject))
    if not parameters and not has_uniform:
        raise SkipCheck(reasons.NO_PARAMETER)

    def signed(shape: tuple[int, ...]) -> Array:
        return np.asarray(rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]) or 1))

    def positive(shape: tuple[int, ...]) -> Array:
        return np.asarray(
            rng.uniform(POSITIVE[0], POSITIVE[1], shape) / (math.prod(shape[1:]) or 1)
        )

    for words, draw in (("random", signed), ("random positive", positive)):
        drawn = {name: draw(old.shape).astype(old.dtype) for name, old in parameters.items()}
        arrays = changed(subject, partial(_redrawn, draw))
        yield Variant(f"{words} parameters", arrays if has_uniform else None, drawn)


def _redrawn(draw: Callable[[tuple[int, ...]], Array], array: Array) -> Array:
    return draw(array.shape) if is_uniform(array) else array


def is_uniform(array: Array) -> bool:
    """Say whether an array holds one value throughout; for a single number, 0 or 1."""
    return bool(
        array.size and array.min() == array.max() and (array.size > 1 or array.item() in (0, 1))
    )


@at_each
def small_inputs(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Scale the inputs down to where an epsilon matters."""
    return _both_ways(subject, "× 1e-3", lambda array: array * _SMALL)


@at_each
def large_inputs(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Scale the inputs up to where exponentials overflow and clips take hold."""
    for variant in _both_ways(subject, "× 1e3", lambda array: array * _LARGE):
        yield variant._replace(negligible=thresholds.NEGLIGIBLE_AT_LARGE_INPUTS)


@at_each
@_on_kinks
def zeros(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Put in a single zero, several, and a whole row of them as padding would."""

    def one(array: Array) -> Array:
        array.flat[min(1, array.size - 1)] = 0  # not at an end, where less depends on it
        return array

    def several(array: Array) -> Array:
        array.flat[rng.permutation(array.size)[: (array.size + 1) // 2]] = 0
        return array

    def row(array: Array) -> Array:
        array[0 if array.ndim > 1 else ...] = 0
        return array

    yield from _both_ways(subject, "with an exact zero", one)
    yield Variant("inputs with exact zeros", changed(subject, several))
    yield Variant("an input with a row of zeros", changed(subject, row, first_only=True))


@at_each
@_on_kinks
def ties(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Make neighbours equal along each axis, and inputs of one shape equal to each other."""
    free = free_inputs(subject)
    if not free:
        raise SkipCheck(reasons.NO_FLOAT_INPUT)
    arrays = subject.arrays
    first = arrays[free[0]]
    for axis in reversed(range(first.ndim)):
        if (length := first.shape[axis]) > 1:
            # In pairs, and the last three together, so that every element has an equal.
            source = np.minimum(np.arange(length) // 2, length // 2 - 1) * 2
            tied = changed(subject, partial(np.take, indices=source, axis=axis), first_only=True)
            yield Variant(f"ties along axis {axis}", tied)
    if any(arrays[index].size > 1 for index in free[1:]):
        yield Variant("ties in every input", changed(subject, _in_pairs))
    if twins := [index for index in free[1:] if arrays[index].shape == first.shape]:
        for index in twins:
            equal = np.arange(first.size).reshape(first.shape) % 2 == 0
            arrays[index] = np.where(equal, first, arrays[index]).astype(arrays[index].dtype)
        yield Variant("ties between inputs", arrays)


def _in_pairs(array: Array) -> Array:
    return array.take(np.arange(array.size) // 2 * 2).reshape(array.shape)


@at_each
def repeated_indices(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Repeat integers that the example has, so that they stay in range."""
    arrays = subject.arrays
    chosen = [i for i, array in enumerate(arrays) if array.dtype.kind in "iu" and array.size > 1]
    if not chosen:
        raise SkipCheck(reasons.NO_INTEGER_INPUT)
    chosen = [i for i in chosen if subject.once(integer_inputs)[i].kind == "indices"]
    if not chosen:
        raise SkipCheck(reasons.MEANINGFUL_INTEGERS)
    for words, repeat in (
        ("repeated indices", _in_pairs),
        ("indices that are all the same", lambda array: np.full_like(array, array.max())),
    ):
        yield Variant(words, [repeat(a) if i in chosen else a for i, a in enumerate(arrays)])


@at_each
def shared_input(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Pass one array for two inputs, as self-attention does."""
    subject.require_no_writes()
    arrays, structured = subject.arrays, subject.once(structures)

    def kind(index: int) -> object:
        array = arrays[index]
        signs = array.min() < 0, array.max() > 0  # a variance is no mean, whatever its shape
        return array.shape, subject.inputs.leaves[index].dtype, signs, index in structured

    pairs = [
        pair for pair in combinations(free_inputs(subject), 2) if kind(pair[0]) == kind(pair[1])
    ]
    if not pairs or "ties" in subject.example.waive:
        raise SkipCheck(subject.example.waive.get("ties", reasons.NO_TWIN_INPUTS))
    for first, second in pairs[:_PAIRS_TRIED]:
        names = " and ".join(subject.inputs.leaves[index].name for index in (first, second))
        yield Variant(f"one array for both {names}", arrays, shared=(first, second))


@at_each
def absent_inputs(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Leave out each optional input, and then all of them."""
    specs = {leaf.key: spec_of(subject, leaf) for leaf in subject.inputs.leaves}
    optional = {key: spec.name for key, spec in specs.items() if spec and spec.optional}
    if not optional:
        raise SkipCheck(reasons.NO_OPTIONAL_INPUT)
    for key, name in optional.items():
        yield Variant(f"a call without {name}", absent=[key])
    if len(optional) > 1:
        yield Variant("a call without any optional input", absent=list(optional))


@at_each
def each_output(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Use one output alone, so that the others get zeros or None as their gradient."""
    with subject.open() as layer:
        count = len(layer.forward(layer.point))
    if count < 2:
        raise SkipCheck(reasons.ONE_OUTPUT)
    for index in sorted(rng.permutation(count)[:OUTPUTS_TRIED].tolist()):
        yield Variant(f"a gradient into float output {index} alone", only_output=index)


@at_each
def other_mode(subject: Subject, rng: np.random.Generator) -> Iterator[Variant]:
    """Switch from training to evaluation, or back, since each may have its own backward."""
    training = not subject.modules[0].training
    variant = Variant(f"{'training' if training else 'evaluation'} mode", training=training)
    with subject.open(variant) as layer:
        if not layer.calls() and not _gives_a_gradient(layer):
            raise SkipCheck(reasons.no_graph(variant.description))
    yield variant


def _gives_a_gradient(layer: OpenLayer) -> bool:
    outputs, pull_back = layer.vjp(layer.point)
    gradients = pull(pull_back, [np.ones_like(output) for output in outputs])
    return any(gradient is not None for gradient in gradients)
