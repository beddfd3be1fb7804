"""A point with the points around it, and all else that the checks of its leaves share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .differences import Differences, Slopes, all_steps
from .directions import Directions
from .point import Direction, Point
from .vectors import longest_move, typical
from .vjp_test import VjpTest


class Neighborhood:
    """The surroundings of one point.

    Args:
        point: The point x.
        rng: Draws every direction, step and upstream gradient.
        precision: What is known so far of how precisely the layer computes.
        negligible: By leaf, an error of the Jacobian that is too small to matter; else none is.

    Attributes:
        precision: No slope is trusted beyond this share of itself. It rises once any leaf shows
            that the layer computes in a short float.
        directions: One source of directions per leaf.
        upstream: An ordinary random u.
        returned: Backward's Jᵀu for it.
        gradients: The same, with zeros where backward returns none.
    """

    def __init__(
        self,
        point: Point,
        rng: np.random.Generator,
        precision: float = thresholds.PRECISION,
        negligible: Sequence[float] | None = None,
    ) -> None:
        self.point = point
        self.rng = rng
        of_outputs = min(thresholds.SPACINGS_PER_LAYER * point.epsilon, thresholds.HALF_PRECISION)
        self.precision = max(precision, of_outputs)
        self.negligible = negligible
        self.directions = [Directions(point, i, rng) for i in range(len(point.arrays))]
        self.upstream = point.random_upstream(rng)
        self.returned = point.raw_vjp(self.upstream)
        self.gradients = point.dense(self.returned)
        self._jitters: dict[tuple[float, bool, int], list[Point]] = {}

    def scan(self, direction: Direction) -> Differences:
        """Take differences along a direction at all steps."""
        return Differences(self.point, direction, all_steps(self.rng))

    def test(self, direction: Direction, slopes: Slopes) -> VjpTest:
        """Return the vector-Jacobian test against ``slopes``, at the precision that they show."""
        precision = max(self.precision, _precision_of_stairs(slopes))
        negligible = 0.0
        if self.negligible is not None:
            negligible = max(self.negligible[i] for i in direction) * longest_move(direction)
        return VjpTest(self.point, direction, slopes, precision, negligible)

    def moved_to(self, point: Point) -> Neighborhood:
        """Return the neighborhood of another point of the same layer."""
        return Neighborhood(point, self.rng, self.precision, self.negligible)

    def nearby(self, distance: float, *, both_sides: bool = False) -> list[Neighborhood]:
        """Go about ``distance`` away in a random direction; nowhere, if the domain has no room."""
        for retreat in thresholds.NEARBY_RETREATS:
            direction = self.random_direction()
            step = distance / retreat
            steps = (step, -step) if both_sides else (step,)
            if points := list(_points_at(self.point, direction, steps)):
                return [self.moved_to(point) for point in points]
        return []

    def jitters(
        self,
        pairs: int = thresholds.FEW_PAIRS,
        size: float = thresholds.JITTER,
        *,
        absolute: bool = False,
    ) -> list[Point]:
        """Return random points x ± size × v, in opposite pairs. They are drawn once.

        In the largest sample, of MOST_PAIRS, the elements of each v have uneven sizes too.
        """
        key = size, absolute, pairs
        if key not in self._jitters:
            self._jitters[key] = list(self._draw_jitters(pairs, size, absolute))
        return self._jitters[key]

    def each_jitter(self, pairs: int, size: float, *, absolute: bool = False) -> Iterable[Point]:
        """Return jitters for one use. Large ones come one at a time, and are not kept."""
        if self.point.size <= thresholds.SMALL_ARRAY:
            return self.jitters(pairs, size, absolute=absolute)
        return self._draw_jitters(pairs, size, absolute)

    def _draw_jitters(self, pairs: int, size: float, absolute: bool) -> Iterator[Point]:
        for _ in range(pairs):
            direction = self.random_direction(absolute=absolute)
            if pairs == thresholds.MOST_PAIRS:
                direction = {
                    position: move * self.rng.choice(thresholds.UNEVEN_JITTERS, move.shape)
                    for position, move in direction.items()
                }
            yield from _points_at(self.point, direction, (size, -size))

    def random_direction(self, *, absolute: bool = False) -> Direction:
        """Move all leaves at once, inside the domain."""
        return {leaf.position: leaf.anywhere(absolute=absolute) for leaf in self.directions}

    @cached_property
    def has_ties(self) -> bool:
        """Whether some elements of the point, among the first of each leaf, are equal or zero."""
        firsts = [leaf.x.reshape(-1)[: thresholds.SMALL_ARRAY] for leaf in self.directions]
        values = np.concatenate([[0.0], *firsts])
        return bool(np.unique(values).size < values.size)

    @cached_property
    def smooth_outputs(self) -> Array:
        """The outputs that forward alone shows to have no kink at the point.

        Where f is smooth, slopes are linear in the direction: J v₁ + … + J vₙ + J(−Σ vᵢ) = 0. A
        tied median has equal slopes on both sides, and only this sum reveals its kink.
        """
        count = thresholds.SMOOTHNESS_DIRECTIONS
        parts = [self.random_direction(absolute=True) for _ in range(count)]
        closing = {i: -np.asarray(sum(part[i] for part in parts)) for i in parts[0]}
        measured = [
            Differences(self.point, direction, thresholds.KINK_STEPS).slopes_from_pair()
            for direction in (*parts, closing)
        ]
        total = np.abs(sum(slopes.slope for slopes in measured))
        uncertainty = np.max([slopes.uncertainty for slopes in measured], axis=0)
        allowed = thresholds.SAME_SLOPE * sum(np.abs(slopes.slope) for slopes in measured) / count
        return np.asarray(total + uncertainty < allowed)


def _points_at(point: Point, direction: Direction, steps: Sequence[float]) -> Iterator[Point]:
    """Yield those of the points x + h v that lie inside the domain."""
    moved = (point.moved(direction, step) for step in steps)
    return (other for other in moved if other is not None)


def _precision_of_stairs(slopes: Slopes) -> float:
    """Return the precision of the short float that made the stairs; 0 if there are none."""
    if not slopes.stair_width:
        return 0.0
    noise = typical(slopes.uncertainty * slopes.step) / (typical(slopes.slope) or np.inf)
    if max(noise, slopes.stair_width) > thresholds.HALF_PRECISION_NOISE:
        return thresholds.HALF_PRECISION
    return thresholds.FLOAT32_PRECISION
