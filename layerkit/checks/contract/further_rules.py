"""The checks of the rules that a layer may define beside its backward: ``jvp`` and ``vmap``.

Each rule is a claim, and is checked alone, at the inputs that it gets in the example.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..gradients.closeness import discrepancy, nudged
from ..gradients.results import CountsDiffer
from ..gradients.vectors import joined, norm, random_signed, typical
from ..layer.memory import raise_if_out_of_memory
from ..layer.open_layer import Call, OpenLayer
from ..layer.protocol import Leaf
from ..layer.transforms import pull
from ..report import further_rules as wording
from ..report import reasons
from ..report.data import Outcome
from ..report.tracebacks import is_deliberate
from .blame import one_of_each
from .check import SkipCheck
from .length_choice import off_kinks
from .meaning import meaningful
from .resizing import mixed
from .runs import upstream_for
from .search import first_failure
from .structure import structure_of
from .subject import EXAMPLE, Subject, Variant, refusals


def _check_each(
    subject: Subject, name: str, check: Callable[[OpenLayer, Call], Outcome | None]
) -> Outcome | None:
    """Check one call of each rule that also defines ``name``."""

    def attempt(call: Call) -> Outcome | None:
        with call.alone() as alone:
            return check(alone, call)

    # At a kink, two right rules may choose different subgradients.
    smooth = meaningful(subject, Variant(EXAMPLE.description, subject.once(off_kinks)))
    with subject.open(smooth) as layer:
        calls = one_of_each(layer.calls_defining(name))
        if not calls:
            raise SkipCheck(reasons.no_rule(name))
        return first_failure(attempt, calls)


def _tolerance(subject: Subject, outputs: Sequence[Array]) -> float:
    """Return the relative error by which two right computations may differ."""
    epsilon = max([subject.epsilon, *(float(np.finfo(y.dtype).eps) for y in outputs)])
    return subject.tolerance(max(thresholds.SAME_RESULT, thresholds.SPACINGS_PER_SUM * epsilon))


# Forward mode


def jvp(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """A forward-mode rule agrees with backward, which is known to be right: ⟨u, J v⟩ = ⟨Jᵀu, v⟩."""
    subject.require_unconstrained()
    if subject.inputs.declared.clips_gradient:
        raise SkipCheck(reasons.INEXACT_BACKWARD)

    def check(layer: OpenLayer, call: Call) -> Outcome | None:
        moved = _each_and_all([leaf for leaf in layer.leaves if leaf.requires_grad])
        return first_failure(lambda leaves: _compare_jvp(subject, layer, call, leaves, rng), moved)

    return _check_each(subject, "jvp", check)


def _each_and_all(leaves: Sequence[Leaf]) -> list[Sequence[Leaf]]:
    alone: list[Sequence[Leaf]] = [[leaf] for leaf in leaves]
    return [*alone, leaves] if len(leaves) > 1 else alone


def _compare_jvp(
    subject: Subject, layer: OpenLayer, call: Call, moved: Sequence[Leaf], rng: np.random.Generator
) -> Outcome | None:
    tangents = [
        np.asarray((typical(x) or 1) * random_signed(rng, x.shape), x.dtype)
        if leaf in moved
        else None
        for leaf, x in zip(layer.leaves, layer.point, strict=True)
    ]
    outputs, pull_back = layer.vjp(layer.point)
    upstream = upstream_for(outputs, rng)
    gradients = pull(pull_back, upstream)
    try:
        slopes = layer.jvp(layer.point, tangents)
    except Exception as error:
        _skip_if_refused(error, "jvp")
        return wording.rule_raised(error, call, "jvp", wording.with_tangents(moved))

    pairs = zip(gradients, tangents, strict=True)
    backward_terms = joined(
        [g * v for g, v in pairs if v is not None and isinstance(g, np.ndarray)]
    )
    forward_terms = joined(upstream) * joined(slopes)
    by_jvp, by_backward = float(forward_terms.sum()), float(backward_terms.sum())
    # A slope that is zero but for rounding is a small difference of terms as large as the outputs.
    size = norm(backward_terms) + thresholds.SAME_RESULT * norm(joined(outputs))
    if not np.isfinite(size) or abs(by_jvp - by_backward) <= _tolerance(subject, outputs) * size:
        return None
    return wording.wrong_jvp(call, moved, by_jvp, by_backward)


def _skip_if_refused(error: Exception, name: str) -> None:
    """A rule may cover only some cases, if it says so for the others."""
    raise_if_out_of_memory(error)
    if is_deliberate(error):
        raise SkipCheck(reasons.rule_refuses(name, error)) from None


# Mapping over a batch


def vmap(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """A batching rule gives what a loop gives, for a batch along any axis of any input."""
    subject.require_comparable()

    def check(layer: OpenLayer, call: Call) -> Outcome | None:
        if not _are_equal(layer.forward(layer.point), layer.continued().forward(layer.point)):
            raise SkipCheck(reasons.IS_RANDOM)
        batches = list(_batch_axes(layer))
        return first_failure(lambda axes: _compare_vmap(subject, layer, call, axes, rng), batches)

    return _check_each(subject, "vmap", check)


def _are_equal(first: Sequence[Array], second: Sequence[Array]) -> bool:
    pairs = zip(first, second, strict=True)
    return not any(discrepancy(a, b, thresholds.SAME_RESULT) for a, b in pairs)


def _batch_axes(layer: OpenLayer) -> Iterator[dict[Leaf, int]]:
    """Yield where the batch axis lies: at each place in one input, and then in all at once."""
    inputs = zip(layer.example.leaves, layer.point, strict=False)
    ranks = {leaf: x.ndim - leaf.is_complex for leaf, x in inputs if x.dtype.kind == "f"}
    for leaf, rank in ranks.items():
        yield from ({leaf: axis} for axis in range(rank + 1))
    if len(ranks) > 1:
        yield dict.fromkeys(ranks, 0)
        yield ranks


def _compare_vmap(
    subject: Subject, layer: OpenLayer, call: Call, axes: dict[Leaf, int], rng: np.random.Generator
) -> Outcome | None:
    taken = {length for x in layer.point for length in x.shape}
    size = min(set(range(2, len(taken) + 3)) - taken)  # so that a mix-up of axes shows
    leaves = list(zip(layer.leaves, layer.point, strict=True))
    samples = [[_like(x, rng) if leaf in axes else x for leaf, x in leaves] for _ in range(size)]

    def loop(points: Sequence[Sequence[Array]]) -> list[Array]:
        return [np.stack(ys) for ys in zip(*map(layer.forward, points), strict=True)]

    with refusals("other values"):
        wanted = loop(samples)
        nearby = loop([[nudged(x, rng) for x in sample] for sample in samples])
    batched = [
        np.stack([sample[i] for sample in samples], axes[leaf]) if leaf in axes else x
        for i, (leaf, x) in enumerate(leaves)
    ]
    try:
        got = layer.vmap(batched, [axes.get(leaf) for leaf in layer.example.leaves])
    except Exception as error:
        _skip_if_refused(error, "vmap")
        return wording.rule_raised(error, call, "vmap", wording.with_batch(axes))

    if len(got) != len(wanted):
        return wording.wrong_vmap(call, axes, CountsDiffer(len(got), len(wanted)))
    for y, right, near in zip(got, wanted, nearby, strict=True):
        if how := discrepancy(y, right, _tolerance(subject, wanted), near):
            return wording.wrong_vmap(call, axes, how)
    return None


def _like(array: Array, rng: np.random.Generator) -> Array:
    """Return other values in the same range, and with the same structure."""
    other = mixed(array, rng) if array.size > 1 else array * rng.uniform(1 / 2, 1)
    restore = structure_of(array, is_first=False, is_alone=True)
    return np.asarray(restore(other) if restore else other, array.dtype)
