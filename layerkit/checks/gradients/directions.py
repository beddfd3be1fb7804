"""The directions v in which one leaf is moved.

A random direction suits a smooth layer. But real inputs have zeros and ties, where forward has
kinks, and may lie on the edge of its domain. So some directions keep that structure and others
break it, and each tests a different part of the gradient.
"""

from functools import cached_property

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .point import Point
from .vectors import random_signed, typical

#: 2⁶⁴ over the golden ratio, and the shift that goes with it: a multiplicative hash.
_HASH_FACTOR, _HASH_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(31)
_HASH_RANGE = 2.0**64


class Directions:
    """Draws movements for the leaf at ``position``. Each has the leaf's shape.

    Attributes:
        x: The leaf's values, with zeros for infinite ones.
        scale: Their typical magnitude.
        is_free: Which elements may move both ways. Infinite ones never move.
        inward_signs: None until :meth:`find_edges` has run. Then, for each element on the edge of
            the domain, the sign that leads inside; else 0.
        inward: A movement of just those elements, if there are any.
    """

    def __init__(self, point: Point, position: int, rng: np.random.Generator) -> None:
        self.point = point
        self.position = position
        self.rng = rng
        array = point.arrays[position]
        self.is_free = np.asarray(np.isfinite(array))
        self.x = array if self.is_free.all() else np.where(self.is_free, array, 0.0)
        self.scale = typical(self.x) or 1.0
        self.inward_signs: Array | None = None
        self.inward: Array | None = None

    @cached_property
    def reach(self) -> Array:
        """How far each element moves in an absolute direction: max(|x|, scale, 1).

        Small inputs move by 1, since they are often added to larger numbers. Tiny ones do not.
        """
        least = max(self.scale, min(1.0, self.scale * thresholds.TINY_INPUT_REACH))
        return np.asarray(np.maximum(np.abs(self.x), least))

    @cached_property
    def has_zeros(self) -> bool:
        """Whether a relative direction leaves some element where it is."""
        return bool(((self.x == 0) & self.is_free).any())

    def relative(self) -> Array:
        """Move each element by a share of itself. Zeros stay, and tied elements stay tied."""
        shares = _hashed(np.abs(self.x), hash_key(self.rng))
        return np.asarray(self.x * shares * self.is_free)

    def absolute(self) -> Array:
        """Move every element on its own, which parts ties and moves zeros."""
        return np.asarray(self.reach * random_signed(self.rng, self.x.shape) * self.is_free)

    def keeping_ties(self, key: int, reach: float) -> Array:
        """Move equal elements alike, zeros too; with one ``key``, across leaves as well."""
        return np.asarray(np.maximum(np.abs(self.x), reach) * _hashed(self.x, key) * self.is_free)

    def with_signs(self, signs: Array) -> Array:
        """Move each element by a share of itself, the way that ``signs`` points."""
        shares = np.abs(random_signed(self.rng, self.x.shape))
        return np.asarray(np.abs(self.x) * shares * signs * self.is_free)

    def single(self, index: int) -> Array:
        """Move only the element with this flat index, by its own size."""
        movement = np.zeros(self.x.shape)
        movement.flat[index] = abs(self.x.flat[index]) or self.reach.flat[index]
        return movement

    def anywhere(self, *, absolute: bool = False) -> Array:
        """Move every element at random but inside the domain, to reach a point close by."""
        reach = self.reach if absolute else np.where(self.x == 0, self.scale, np.abs(self.x))
        movement = reach * self.rng.uniform(-1, 1, self.x.shape)
        if self.inward_signs is None:
            return np.asarray(movement * np.isfinite(self.point.arrays[self.position]))
        inward = np.abs(movement) * self.inward_signs
        return np.where(self.inward_signs != 0, inward, movement * self.is_free)

    def hold(self, elements: Array) -> None:
        """Keep ``elements`` out of every direction from now on."""
        self.is_free = np.asarray(self.is_free & ~elements)
        if self.inward is not None:
            self.inward = np.asarray(self.inward * ~elements)

    def find_edges(self) -> None:
        """Hold the elements on the edge of the domain, and find the way inside for each.

        An edge is a bound, so the elements on it are the array's lowest, its highest, or zero.
        """
        self.inward_signs = np.zeros(self.x.shape)
        values = self.point.arrays[self.position]
        finite = values[np.isfinite(values)]
        for value in {finite.min(), finite.max(), 0.0}:
            chosen = np.asarray(values == value)
            if not chosen.any():
                continue
            direction = {self.position: self.reach * chosen}
            can_rise = np.isfinite(self.point.change(direction, thresholds.EDGE_STEP)).all()
            can_fall = np.isfinite(self.point.change(direction, -thresholds.EDGE_STEP)).all()
            if not (can_rise and can_fall):
                self.inward_signs[chosen & self.is_free] = int(can_rise) - int(can_fall)
                self.hold(chosen)
        shares = np.abs(random_signed(self.rng, self.x.shape))
        if self.inward_signs.any():
            self.inward = np.asarray(self.inward_signs * self.reach * shares)


def hash_key(rng: np.random.Generator) -> int:
    """Draw the key that makes a direction depend on the values alone."""
    return int(rng.integers(np.iinfo(np.int64).max + 1))


def _hashed(values: Array, key: int) -> Array:
    """Return magnitudes between ½ and 1 with signs, which look random but follow ``values``."""
    bits = np.asarray(values + 0.0).reshape(-1).view(np.uint64) + np.uint64(key)  # -0.0 is 0.0
    for _ in range(2):
        bits ^= bits >> _HASH_SHIFT
        bits *= _HASH_FACTOR
    draw = bits.view(np.int64) / _HASH_RANGE
    return np.asarray((draw + np.copysign(0.5, draw)).reshape(values.shape))


def share_a_value(a: Directions, b: Directions) -> bool:
    """Say whether two leaves may be tied with each other."""
    if a.x.shape == b.x.shape and (a.x == b.x).any():
        return True
    first, second = (leaf.x.reshape(-1)[: thresholds.SMALL_ARRAY] for leaf in (a, b))
    return bool(np.isin(first, second).any())
