"""What the checks of short floats share: a run's results, and how far rounding may move them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...core.arrays import Array
from ..forward.floats import shortest
from ..gradients import thresholds
from ..gradients.vectors import norm, random_signed
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Leaf
from .check import SkipCheck
from .runs import upstream_for
from .subject import Subject

#: The float outputs by their index, and gradients by their leaf.
Results = dict[int | Leaf, Array]


def through_rules(subject: Subject) -> list[Leaf]:
    """List the leaves whose gradient passes through a hand-written backward."""
    with subject.open() as layer:
        leaves, calls = [leaf for leaf in layer.leaves if leaf.requires_grad], layer.calls()
    if calls is None:
        return leaves
    return [leaf for leaf in leaves if any(c.leaves is None or leaf in c.leaves for c in calls)]


def results_of(
    layer: OpenLayer, leaves: Sequence[Leaf], rng: np.random.Generator | None = None
) -> Results:
    """Return the float outputs by their index, and the gradients of these leaves, in float64.

    The upstream gradients are drawn from ``rng``; without one, they are ones.
    """
    found: Results = {}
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


def either_way(layer: OpenLayer, spacing: float, rng: np.random.Generator) -> list[OpenLayer]:
    """Return the layer in float64 with each float moved by a spacing or two, and the opposite."""
    layer = layer.in_dtype("float64")
    moves = [spacing * 2 * random_signed(rng, array.shape) for array in layer.point]

    def moved(sign: int) -> Iterator[Array]:
        for array, move in zip(layer.point, moves, strict=True):
            yield np.asarray(array * (1 + sign * move)) if array.dtype.kind == "f" else array

    return [layer.at(list(moved(sign))) for sign in (1, -1)]


def distance(got: Array, wanted: Array) -> float:
    """Return ‖got − wanted‖, which is infinite if one of them is not finite."""
    with np.errstate(all="ignore"):
        apart = norm(got - wanted) if got.shape == wanted.shape else 0.0
    return apart if apart < np.inf else np.inf


def given_float(subject: Subject) -> str:
    """Return the shortest float among the inputs that have a gradient; else among all leaves."""
    with subject.open_as_given() as layer:
        leaves = layer.leaves
    floats = [leaf for leaf in leaves if "float" in leaf.dtype]
    chosen = [leaf for leaf in floats if leaf.requires_grad] or floats
    return shortest(leaf.dtype for leaf in chosen) if chosen else "float32"


def measured_spacing(subject: Subject) -> float:
    """Return the spacing of the shortest float that the check of the gradients saw in forward."""
    with suppress(SkipCheck):
        return subject.epsilon
    return thresholds.EPSILON
