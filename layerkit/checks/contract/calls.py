"""The checks that one call of a layer does not depend on how the others are made."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...core.arrays import Array
from ..faults import raised
from ..report import Outcome
from ..subject import Subject
from ..trace import BackwardError, Trace
from .check import SkipCheck
from .comparison import Results, upstream_for
from .search import passed_unless_all
from .shapes import mixed, unused_length, with_batch
from .trial import Trial, refusals
from .values import changed

_SUBSETS_TRIED = 64


def second_backward(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Backward run again on the same graph gives the same result."""
    trial.require_running()
    with trial.open() as subject:
        trace = subject.call(subject.point)
        upstream = upstream_for(trace, rng)
        first = Results.of(subject, trace, upstream)
        try:
            difference = Results.of(subject, trace, upstream).against(first)
        except BackwardError as error:
            return raised("", error, "Exposed by a second backward on the same graph.")
    return difference and difference.failure(
        "once backward has run",
        "Likely cause: backward changes what forward saved on self, or draws random numbers.",
    )


def other_inputs(trial: Trial, rng: np.random.Generator) -> Iterator[list[Array]]:
    """Yield arrays like the example's with other values, the most different first."""
    yield [
        rng.permuted(array) if array.dtype.kind != "f" and array.ndim else array
        for array in changed(
            trial, lambda array: mixed(rng.permuted(array.ravel()), rng).reshape(array.shape)
        )
    ]
    yield changed(trial, lambda array: array * 0.7)


def reuse(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """A second forward, on other inputs, changes nothing for the first one's backward."""
    trial.require_comparable()
    candidates = list(other_inputs(trial, rng))
    with suppress(SkipCheck):
        candidates.append(with_batch(trial, rng, unused_length(trial)))
    reasons = []
    with trial.open() as subject:
        for arrays in candidates:
            try:
                if failure := _interleave(subject, arrays, rng):
                    return failure
            except SkipCheck as skip:
                reasons.append(str(skip))
    return passed_unless_all(reasons, len(candidates))


def _interleave(
    subject: Subject, arrays: Sequence[Array], rng: np.random.Generator
) -> Outcome | None:
    pairs = zip(subject.arguments, arrays, strict=True)
    point = [array for argument, array in pairs if argument.is_differentiable]
    point = [new.astype(old.dtype) for new, old in zip(point, subject.point, strict=False)]
    point += subject.point[len(point) :]

    def second_call() -> Trace:
        return subject.call(point, others=arrays, replay=False)

    with refusals("a second call with other inputs"):
        first = subject.call(subject.point)
        upstreams = [upstream_for(first, rng)]
        wanted = [Results.of(subject, first, upstreams[0])]
        second = second_call()
        upstreams.append(upstream_for(second, rng))
        wanted.append(Results.of(subject, second, upstreams[1]))
        traces = [subject.call(subject.point), second_call()]
    advice = (
        "Likely cause: forward keeps something on the class, the module, the link or in a list.\n"
        "Fix: assign it to the Function's self, which each call has to itself."
    )
    for trace, upstream, alone in zip(traces, upstreams, wanted, strict=True):
        try:
            difference = Results.of(subject, trace, upstream).against(alone)
        except BackwardError as error:
            return raised("", error, "Exposed by two forwards before their backwards.", advice)
        if difference:
            return difference.failure("when two forwards come before their backwards", advice)
    return None


def needs_grad(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Whichever gradients are asked for, they and the outputs are the same."""
    trial.require_comparable()
    with trial.open() as subject:
        trace = subject.call(subject.point)
        upstream = upstream_for(trace, rng)
        wanted = Results.of(subject, trace, upstream)
        for needs in _subsets(len(subject.leaves), rng):
            asked = list(itertools.compress(subject.leaves, needs))
            names = ", ".join(leaf.name for leaf in asked[:4]) + ", ..." * (len(asked) > 4)
            when = f"when a gradient is needed for {f'{names} only' if asked else 'nothing'}"
            try:
                got = Results.of(subject, subject.call(subject.point, needs_grad=needs), upstream)
            except Exception as error:
                return raised("", error, f"This happens {when}.")
            got = got._replace(gradients={leaf: got.gradients[leaf] for leaf in asked})
            if difference := got.against(wanted, 1e-4):  # it may well take another route
                return difference.failure(
                    when, "Likely cause: the wrong element of self.needs_grad guards that code."
                )
    return None


def _subsets(count: int, rng: np.random.Generator) -> Sequence[Sequence[bool]]:
    """List every proper subset; of many leaves, each alone, each left out, and some at random."""
    if 2**count <= _SUBSETS_TRIED:
        return [*itertools.product((False, True), repeat=count)][:-1]
    alone = rng.permutation(np.eye(count, dtype=bool))[: _SUBSETS_TRIED // 2]
    return [
        [False] * count,
        *alone.tolist(),
        *(~alone).tolist(),
        *(rng.random((8, count)) < 0.5).tolist(),
    ]
