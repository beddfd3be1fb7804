"""A point under examination, and the points around it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...core.arrays import Array
from . import kinks
from .directions import Compass
from .ladder import Reading
from .limits import HALF_PRECISION, PRECISION, SMALL
from .probe import Direction, Probe, typical
from .trials import Court


class Scene:
    """One point, with what the inquiries into its gradients share."""

    def __init__(
        self, probe: Probe, rng: np.random.Generator, precision: float = PRECISION
    ) -> None:
        self.probe, self.rng = probe, rng
        self.precision = max(precision, min(4 * probe.epsilon, HALF_PRECISION))
        self.compasses = [Compass(probe, i, rng) for i in range(len(probe.arrays))]
        self.upstream = probe.random_upstream(rng)
        self.gradients = probe.gradients(self.upstream)
        self._jitters: dict[tuple[float, bool, int], list[Probe]] = {}

    @cached_property
    def has_ties(self) -> bool:
        """Whether some elements of the point, among the first of each array, are equal or zero."""
        values = np.concatenate([[0.0], *(c.x.reshape(-1)[:SMALL] for c in self.compasses)])
        return bool(np.unique(values).size < values.size)

    @cached_property
    def smooth_outputs(self) -> Array:
        """Which outputs surely have no kink at the point."""
        return kinks.smooth_outputs(self.compasses)

    def key(self) -> int:
        """Draw the key that makes a direction depend on the values alone."""
        return int(self.rng.integers(2**63))

    def jitters(
        self, size: float = kinks.JITTER, *, uniform: bool = False, pairs: int = kinks.FEW_PAIRS
    ) -> list[Probe]:
        """Return probes at points that lie ``size`` away, relative to the elements."""
        if (key := (size, uniform, pairs)) not in self._jitters:
            self._jitters[key] = kinks.jittered(self.compasses, size, uniform=uniform, pairs=pairs)
        return self._jitters[key]

    def more_jitters(self, pairs: int) -> list[Probe]:
        """Return probes at this many pairs of tiny jitters."""
        return self.jitters(pairs=pairs)

    def nearby(self, distance: float, count: int = 1) -> list[Scene]:
        """Return scenes at up to two opposite points that lie about ``distance`` away."""
        for step in (distance, distance / 64, distance / 4096):  # the domain may be narrow
            moves = {compass.position: compass.anywhere() for compass in self.compasses}
            found = [self.probe.at(self.probe.moved(moves, s)) for s in (step, -step)[:count]]
            if any(found):
                return [Scene(probe, self.rng, self.precision) for probe in found if probe]
        return []

    def court(self, direction: Direction, reading: Reading) -> Court:
        """Prepare trials against a reading."""
        precision = self.precision
        if reading.stair:
            noise = typical(reading.uncertainty * reading.step) / (typical(reading.slope) or np.inf)
            is_half = max(noise, reading.stair) > 2.0**-15  # midway from float32 to float16
            precision = max(precision, HALF_PRECISION if is_half else 4 * PRECISION)
        return Court(direction, reading, self.probe.sizes, precision, self.probe.representable)
