"""The directions in which the checker moves an input."""

from functools import cached_property

import numpy as np

from ...core.arrays import Array
from .limits import SMALL
from .probe import Probe, signed, typical

#: A step small enough to leave the domain only from its very edge.
_EDGE_STEP = 2.0**-44


class Compass:
    """Draws directions for one array of the point. Infinite elements never move."""

    def __init__(self, probe: Probe, position: int, rng: np.random.Generator) -> None:
        self.probe, self.position, self.rng = probe, position, rng
        array = probe.arrays[position]
        self.free = np.asarray(np.isfinite(array))
        self.x = array if self.free.all() else np.where(self.free, array, 0.0)
        self.scale = typical(self.x) or 1.0
        #: For elements on the edge of the domain, the sign that leads inside; else 0.
        self.inward: Array | None = None

    @cached_property
    def reach(self) -> Array:
        """How far each element moves in a uniform direction.

        Small inputs move by 1, since they are often added to larger numbers. Truly tiny ones do
        not, or even the finest step would jump over all of their structure.
        """
        return np.asarray(np.maximum(np.abs(self.x), max(self.scale, min(1.0, self.scale * 2**12))))

    @cached_property
    def has_zeros(self) -> bool:
        """Whether a relative direction leaves some element where it is."""
        return bool(((self.x == 0) & self.free).any())

    def hold(self, elements: Array) -> None:
        """Keep ``elements`` out of every direction from now on."""
        self.free = np.asarray(self.free & ~elements)

    def relative(self, key: int) -> Array:
        """Move each element by a share of itself. Zeros stay, and tied elements stay tied."""
        return np.asarray(self.x * _hashed(np.abs(self.x), key) * self.free)

    def uniform(self) -> Array:
        """Move every element on its own, which parts ties and leaves zeros."""
        return np.asarray(self.reach * signed(self.rng, self.x.shape) * self.free)

    def together(self, key: int, reach: float) -> Array:
        """Move equal elements alike, zeros too; with one ``key``, across inputs as well."""
        return np.asarray(np.maximum(np.abs(self.x), reach) * _hashed(self.x, key) * self.free)

    def along(self, signs: Array) -> Array:
        """Move each element by a share of itself, the way that ``signs`` points."""
        shares = np.abs(signed(self.rng, self.x.shape))
        return np.asarray(np.abs(self.x) * shares * signs * self.free)

    def single(self, index: int) -> Array:
        """Move only the element with this flat index, by its own size."""
        movement = np.zeros(self.x.shape)
        movement.flat[index] = abs(self.x.flat[index]) or self.reach.flat[index]
        return movement

    def anywhere(self, *, uniform: bool = False) -> Array:
        """Move every element at random but inside the domain, to reach a point close by."""
        reach = self.reach if uniform else np.where(self.x == 0, self.scale, np.abs(self.x))
        movement = reach * self.rng.uniform(-1, 1, self.x.shape)
        if self.inward is None:
            return np.asarray(movement * np.isfinite(self.probe.arrays[self.position]))
        return np.where(self.inward != 0, np.abs(movement) * self.inward, movement * self.free)

    def find_edges(self) -> Array | None:
        """Hold the elements on the edge of the domain, and return a direction that leads inside.

        An edge is a bound, so the elements on it are the array's lowest, its highest, or zero.
        """
        self.inward = np.zeros(self.x.shape)
        values = self.probe.arrays[self.position]
        finite = values[np.isfinite(values)]
        for value in {finite.min(), finite.max(), 0.0}:
            chosen = np.asarray(values == value)
            if chosen.any():
                movement = {self.position: self.reach * chosen}
                up, down = (
                    np.isfinite(self.probe.change(movement, step)).all()
                    for step in (_EDGE_STEP, -_EDGE_STEP)
                )
                if not (up and down):
                    self.inward[chosen & self.free] = int(up) - int(down)
                    self.hold(chosen)
        inside = self.inward * self.reach * np.abs(signed(self.rng, self.x.shape))
        return np.asarray(inside) if self.inward.any() else None


def _hashed(values: Array, key: int) -> Array:
    """Return magnitudes between ½ and 1 with signs, which look random but follow ``values``."""
    bits = np.asarray(values + 0.0).reshape(-1).view(np.uint64) + np.uint64(key)  # -0.0 is 0.0
    for _ in range(2):
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio spreads bits evenly
    draw = bits.view(np.int64) * 2.0**-64
    return np.asarray((draw + np.copysign(0.5, draw)).reshape(values.shape))


def share_a_value(a: Compass, b: Compass) -> bool:
    """Say whether two inputs may be tied with each other."""
    if a.x.shape == b.x.shape and (a.x == b.x).any():
        return True
    fewer, more = sorted((a.x.reshape(-1), b.x.reshape(-1)), key=len)
    if not fewer.size:
        return False
    fewer = np.sort(fewer[:SMALL])
    more = more[:SMALL]
    return bool((fewer[np.searchsorted(fewer, more) % fewer.size] == more).any())
