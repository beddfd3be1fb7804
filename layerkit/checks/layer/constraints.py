"""A layer on just the inputs that meet a constraint, such as symmetric matrices.

A rule that is only ever given such inputs may be right along them and nowhere else. No program
sees that: whatever made the input has no slope in the other directions. So what is checked then is
x → layer(P(x)), where P projects onto the inputs that meet the constraint.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from .protocol import Differentiable, Gradient, Leaf, PullBack

#: An array meets a constraint if P moves it by less than this share of its largest element.
_EXACT = 1e-5


#: P(x), and the pull-back of P at x.
_Projected = tuple[Array, Callable[[Array], Array]]


class Constraint(NamedTuple):
    """A set of arrays, and the projection P onto it."""

    name: str
    project: Callable[[Array], _Projected]


def _symmetric(x: Array) -> _Projected:
    return (x + x.mT) / 2, lambda g: (g + g.mT) / 2


def _triangular(triangle: Callable[[Array], Array], x: Array) -> _Projected:
    return triangle(x), triangle


def _orthogonal(x: Array) -> _Projected:
    """For x = U S Vᵀ, P(x) = U Vᵀ. With H = Uᵀ g V, g goes to U [(H − Hᵀ) / (sᵢ + sⱼ)] Vᵀ."""
    u, s, vt = np.linalg.svd(x)

    def pull_back(g: Array) -> Array:
        h = u.mT @ g @ vt.mT
        return np.asarray(u @ ((h - h.mT) / (s[..., :, None] + s[..., None, :])) @ vt)

    return u @ vt, pull_back


def _summing_to_one(axis: int, x: Array) -> _Projected:
    total = x.sum(axis, keepdims=True)
    y = x / total
    return y, lambda g: (g - (g * y).sum(axis, keepdims=True)) / total


def _log_probabilities(axis: int, x: Array) -> _Projected:
    y = x - np.logaddexp.reduce(x, axis, keepdims=True)
    return y, lambda g: g - np.exp(y) * g.sum(axis, keepdims=True)


def _unit(axis: int, x: Array) -> _Projected:
    norm = np.linalg.norm(x, axis=axis, keepdims=True)
    y = x / norm
    return y, lambda g: (g - y * (g * y).sum(axis, keepdims=True)) / norm


def _candidates(x: Array) -> Iterator[Constraint]:
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1:
        if np.array_equal(x, np.tril(np.triu(x))):  # a free matrix may start as the identity
            return
        yield Constraint("symmetric matrices", _symmetric)
        yield Constraint("lower triangular matrices", partial(_triangular, np.tril))
        yield Constraint("upper triangular matrices", partial(_triangular, np.triu))
        yield Constraint("orthogonal matrices", _orthogonal)
    for axis in (axis for axis in reversed(range(x.ndim)) if x.shape[axis] > 1):
        yield Constraint(f"arrays that sum to 1 along axis {axis}", partial(_summing_to_one, axis))
        yield Constraint(f"log-probabilities along axis {axis}", partial(_log_probabilities, axis))
        yield Constraint(f"unit vectors along axis {axis}", partial(_unit, axis))


def constraint_of(array: Array) -> Constraint | None:
    """Return a constraint that a float array meets, as random data never does; or None."""
    if array.size < 2 or not np.isfinite(array).all() or array.min() == array.max():
        return None
    x = array.astype(np.float64)
    with np.errstate(all="ignore"):
        for constraint in _candidates(x):
            projected, _ = constraint.project(x)
            if np.abs(projected - x).max() <= _EXACT * np.abs(x).max():
                return constraint
    return None


class Constrained:
    """The layer, with some of its leaves projected before it gets them."""

    def __init__(self, layer: Differentiable, constraints: Mapping[Leaf, Constraint]) -> None:
        self._layer = layer
        self._constraints = [constraints.get(leaf) for leaf in layer.leaves]
        self.leaves, self.point = layer.leaves, layer.point

    def _project(
        self, arrays: Sequence[Array]
    ) -> tuple[list[Array], dict[int, Callable[..., Array]]]:
        projected, pull_backs = list(arrays), {}
        for index, (constraint, x) in enumerate(zip(self._constraints, arrays, strict=True)):
            if constraint is not None:
                y, pull_backs[index] = constraint.project(x.astype(np.float64))
                projected[index] = y.astype(x.dtype)
        return projected, pull_backs

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs at the projected arrays."""
        return self._layer.forward(self._project(arrays)[0])

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return those outputs, and the layer's pull-back followed by the projections'."""
        projected, pull_backs = self._project(arrays)
        outputs, pull_back = self._layer.vjp(projected, needs_grad)

        def through_projections(upstream: Sequence[Array | None]) -> list[Gradient]:
            gradients = list(pull_back(upstream))
            for index, of_projection in pull_backs.items():
                if isinstance(gradient := gradients[index], np.ndarray):
                    gradients[index] = of_projection(gradient).astype(gradient.dtype)
            return gradients

        return outputs, through_projections
