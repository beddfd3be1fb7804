"""The checks that one call of a layer does not depend on how the others are made."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..layer.open_layer import OpenLayer
from ..layer.protocol import BackwardError
from ..report import failures
from ..report.data import Outcome
from ..report.failures import Difference
from .check import SkipCheck
from .resizing import mixed
from .runs import Run, blame_difference, upstream_for
from .search import first_failure
from .shapes import unused_length, with_batch
from .subject import Subject, refusals
from .values import changed

#: Up to this many subsets of the leaves are all tried. Of more, this many are drawn at random too.
_SUBSETS_TRIED, _SUBSETS_DRAWN = 64, 8
#: Scaling by this changes every value, and keeps signs, order and most domains.
_MILD_SCALE = 0.7


def second_backward(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Backward run again on the same graph gives the same result."""
    subject.require_no_writes()
    with subject.open() as layer:
        vjp = layer.vjp(layer.point)
        upstream = upstream_for(vjp[0], rng)
        first = Run.of(layer, vjp, upstream)
        try:
            difference = Run.of(layer, vjp, upstream).against(
                first, subject.tolerance(thresholds.SAME_ARITHMETIC)
            )
        except BackwardError as error:
            return failures.second_backward(error, subject.advice)
        if difference is None:
            return None
        return blame_difference(
            failures.second_backward(difference, subject.advice), layer, difference
        )


def other_inputs(subject: Subject, rng: np.random.Generator) -> Iterator[list[Array]]:
    """Yield arrays like the example's with other values, the most different first."""

    def shuffled(array: Array) -> Array:
        return mixed(rng.permuted(array.ravel()), rng).reshape(array.shape)

    arrays = changed(subject, shuffled)
    yield [rng.permuted(a) if a.dtype.kind != "f" and a.ndim else a for a in arrays]
    yield changed(subject, lambda array: array * _MILD_SCALE)


def reuse(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """A second forward, on other inputs, changes nothing for the first one's backward."""
    subject.require_comparable()
    candidates = list(other_inputs(subject, rng))
    with suppress(SkipCheck):
        candidates.append(with_batch(subject, rng, unused_length(subject)))

    with subject.open() as layer:

        def attempt(arrays: Sequence[Array]) -> Outcome | None:
            difference = _interleave(
                layer, arrays, rng, subject.tolerance(thresholds.SAME_ARITHMETIC)
            )
            if difference is None:
                return None
            return blame_difference(failures.reuse(difference, subject.advice), layer, difference)

        return first_failure(attempt, candidates)


def _interleave(
    layer: OpenLayer, arrays: Sequence[Array], rng: np.random.Generator, tolerance: float
) -> Difference | BackwardError | None:
    """Compare forward, forward, backward, backward with each backward after its own forward."""
    other = [new.astype(old.dtype) for new, old in zip(arrays, layer.point, strict=False)]
    other += layer.point[len(other) :]
    calls = [(layer, layer.point), (layer.continued(), other)]

    upstreams, one_by_one = [], []
    with refusals("a second call with other inputs"):
        for view, point in calls:
            vjp = view.vjp(point)
            upstreams.append(upstream_for(vjp[0], rng))
            one_by_one.append(Run.of(layer, vjp, upstreams[-1]))
        vjps = [view.vjp(point) for view, point in calls]

    for vjp, upstream, wanted in zip(vjps, upstreams, one_by_one, strict=True):
        try:
            if difference := Run.of(layer, vjp, upstream).against(wanted, tolerance):
                return difference
        except BackwardError as error:
            return error
    return None


def needs_grad(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Whichever gradients are asked for, they and the outputs are the same."""
    subject.require_comparable()
    with subject.open() as layer:
        vjp = layer.vjp(layer.point)
        upstream = upstream_for(vjp[0], rng)
        wanted = Run.of(layer, vjp, upstream)
        trainable = list(wanted.gradients)
        for subset in _subsets(len(trainable), rng):
            asked = list(itertools.compress(trainable, subset))
            needs = [leaf in asked for leaf in layer.leaves]
            try:
                got = Run.of(layer, layer.vjp(layer.point, needs), upstream)
            except Exception as error:
                return failures.needs_grad(error, asked, subject.advice)
            got = got._replace(gradients={leaf: got.gradients[leaf] for leaf in asked})
            if difference := got.against(wanted, subject.tolerance(thresholds.SAME_RESULT)):
                failure = failures.needs_grad(difference, asked, subject.advice)
                return blame_difference(failure, layer, difference)
    return None


def _subsets(count: int, rng: np.random.Generator) -> Sequence[Sequence[bool]]:
    """List every proper subset; of many leaves, each alone, each left out, and some at random."""
    if 2**count <= _SUBSETS_TRIED:
        return [*itertools.product((False, True), repeat=count)][:-1]
    alone = rng.permutation(np.eye(count, dtype=bool))[: _SUBSETS_TRIED // 2]
    drawn = rng.random((_SUBSETS_DRAWN, count)) < 1 / 2
    return [[False] * count, *alone.tolist(), *(~alone).tolist(), *drawn.tolist()]
