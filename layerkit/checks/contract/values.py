"""The checks of the gradients at values that ordinary random data never has."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import wraps

import numpy as np

from ...core.arrays import Array
from ..arguments import signature_of
from .check import SkipCheck
from .search import Derive, at_each
from .trial import Trial, Variant

_OUTPUTS_TRIED = 8


def changed(
    trial: Trial, change: Callable[[Array], Array], first_only: bool = False
) -> list[Array]:
    """Apply ``change`` to a copy of each float input; constants and infinite masks stay."""
    arrays = trial.arrays
    for index in _free(trial)[: 1 if first_only else None]:
        old = arrays[index]
        with np.errstate(all="ignore"):
            new = np.where(np.isfinite(old), change(old.copy()), old).astype(old.dtype)
        if _is_symmetric(old):  # the layer may be meant for such matrices only
            new = np.tril(new) + np.tril(new, -1).swapaxes(-1, -2)
        arrays[index] = new
    return arrays


def _free(trial: Trial) -> list[int]:
    arguments = enumerate(trial.arguments)
    return [i for i, argument in arguments if argument.is_differentiable and argument.array.size]


def _is_symmetric(array: Array) -> bool:
    is_square = array.ndim >= 2 and array.shape[-1] == array.shape[-2] > 1
    is_varied = is_square and array.min() != array.max()
    return bool(is_varied and np.allclose(array, array.swapaxes(-1, -2), rtol=1e-5, atol=0))


def _both_ways(trial: Trial, what: str, change: Callable[[Array], Array]) -> Iterator[Variant]:
    """Change all float inputs, and then the first alone, since the others may be weights."""
    free = _free(trial)
    if not free:
        raise SkipCheck("no float input")
    yield Variant(f"inputs {what}", changed(trial, change))
    if len(free) > 1:
        yield Variant(f"{trial.arguments[free[0]].name} {what}", changed(trial, change, True))


def _on_kinks(derive: Derive) -> Derive:
    @wraps(derive)
    def marked(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
        return (variant._replace(seeks_kinks=True) for variant in derive(trial, rng))

    return marked


@at_each
def random_parameters(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Draw parameters, and inputs that hold a single value, since ones and zeros hide mistakes."""
    with trial.open() as subject:
        values = {name: (p.shape, p.dtype) for name, p in subject.parameters.items()}
    is_uniform = any(_is_uniform(trial.arrays[index]) for index in _free(trial))
    if not values and not is_uniform:
        raise SkipCheck("no parameter")

    def signed(shape: tuple[int, ...]) -> Array:
        return np.asarray(rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]) or 1))

    def positive(shape: tuple[int, ...]) -> Array:
        return np.asarray(rng.uniform(0.2, 0.9, shape) / (math.prod(shape[1:]) or 1))

    for words, draw in (("random", signed), ("random positive", positive)):
        drawn = {name: draw(shape).astype(dtype) for name, (shape, dtype) in values.items()}
        arrays = changed(trial, lambda a, draw=draw: draw(a.shape) if _is_uniform(a) else a)  # type: ignore[misc]
        yield Variant(f"{words} parameters", arrays if is_uniform else None, drawn)


def _is_uniform(array: Array) -> bool:
    return bool(array.min() == array.max() and (array.size > 1 or array.item() in (0, 1)))


@at_each
def small_inputs(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Scale the inputs down to where an epsilon matters."""
    return _both_ways(trial, "× 1e-3", lambda array: array * 1e-3)


@at_each
def large_inputs(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Scale the inputs up to where exponentials overflow and clips take hold."""
    for variant in _both_ways(trial, "× 1e3", lambda array: array * 1e3):
        # Those mistakes are gross, while products of large inputs magnify a saturated gate's noise.
        yield variant._replace(negligible=1e-5)


@at_each
@_on_kinks
def zeros(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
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

    yield from _both_ways(trial, "with an exact zero", one)
    yield Variant("inputs with exact zeros", changed(trial, several))
    yield Variant("an input with a row of zeros", changed(trial, row, first_only=True))


@at_each
@_on_kinks
def ties(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Make neighbours equal along each axis, and inputs of one shape equal to each other."""
    free = _free(trial)
    if not free:
        raise SkipCheck("no float input")
    arrays = trial.arrays
    first = arrays[free[0]]
    for axis in reversed(range(first.ndim)):
        if (length := first.shape[axis]) > 1:
            # In pairs, and the last three together, so that every element has an equal.
            source = np.minimum(np.arange(length) // 2, length // 2 - 1) * 2
            tied = changed(trial, lambda a, s=source, k=axis: a.take(s, k), first_only=True)  # type: ignore[misc]
            yield Variant(f"ties along axis {axis}", tied)
    if any(arrays[index].size > 1 for index in free[1:]):
        yield Variant("ties in every input", changed(trial, _in_pairs))
    if twins := [index for index in free[1:] if arrays[index].shape == first.shape]:
        for index in twins:
            equal = np.arange(first.size).reshape(first.shape) % 2 == 0
            arrays[index] = np.where(equal, first, arrays[index]).astype(arrays[index].dtype)
        yield Variant("ties between inputs", arrays)


def _in_pairs(array: Array) -> Array:
    return array.take(np.arange(array.size) // 2 * 2).reshape(array.shape)


@at_each
def repeated_indices(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Repeat integers that the example has, so that they stay in range."""
    arrays = trial.arrays
    chosen = [i for i, array in enumerate(arrays) if array.dtype.kind in "iu" and array.size > 1]
    if not chosen:
        raise SkipCheck("no integer input")
    for words, repeat in (
        ("repeated indices", _in_pairs),
        ("indices that are all the same", lambda array: np.full_like(array, array.max())),
    ):
        yield Variant(words, [repeat(a) if i in chosen else a for i, a in enumerate(arrays)])


@at_each
def absent_inputs(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Leave out each optional input, and then all of them."""
    signature = signature_of(trial.layer)
    given = zip(signature.inputs if signature else (), trial.example.inputs, strict=False)
    optional = {i: s.name for i, (s, value) in enumerate(given) if s.optional and value is not None}
    if not optional:
        raise SkipCheck("no optional input")
    for position, name in optional.items():
        yield Variant(f"a call without {name}", absent=[position])
    if len(optional) > 1:
        yield Variant("a call without any optional input", absent=list(optional))


@at_each
def each_output(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Send a gradient into one output, and zeros into the others."""
    with trial.open() as subject:
        count = len(subject.forward(subject.point))
    if count < 2:
        raise SkipCheck("one output")
    for index in sorted(rng.permutation(count)[:_OUTPUTS_TRIED].tolist()):
        yield Variant(f"a gradient into float output {index} alone", only_output=index)


@at_each
def other_mode(trial: Trial, rng: np.random.Generator) -> Iterator[Variant]:
    """Switch a link from training to evaluation, or back, since each may have its own backward."""
    training = not trial.link().training
    variant = Variant(f"{'training' if training else 'evaluation'} mode", training=training)
    with trial.open(variant) as subject:
        if not subject.call(subject.point).reached():
            raise SkipCheck(f"{variant.description} records no graph")
    yield variant
