"""What the tests of one gradient have shown so far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import thresholds
from .neighborhood import Neighborhood
from .results import Overshoot
from .vjp_test import Comparison, VjpTest


@dataclass(frozen=True)
class BrokenIdentity:
    """A direction and an upstream gradient for which ⟨Jᵀu, v⟩ is not ⟨u, J v⟩."""

    around: Neighborhood
    test: VjpTest
    comparison: Comparison
    #: False if the reason is that backward is not linear in u.
    is_linear: bool = True


@dataclass(frozen=True)
class NotFinite:
    """An element, by flat index, whose gradient is NaN or infinite though its slope is finite."""

    around: Neighborhood
    index: int


@dataclass(frozen=True)
class NoSubgradient:
    """A claim at a kink that lies outside the slopes around it."""

    around: Neighborhood
    overshoot: Overshoot


#: The proof that a gradient is wrong.
Counterexample = BrokenIdentity | NotFinite | NoSubgradient


@dataclass(frozen=True)
class Assessment:
    """The result of one test, or of several that ``+`` has merged."""

    counterexample: Counterexample | None = None
    #: The smallest relative error of the whole gradient that would have shown.
    resolution: float = np.inf
    #: The relative error that the test with that resolution did show.
    agreement: float = 0.0
    #: The smallest relative error of a single element that would have shown.
    element_resolution: float = np.inf
    #: Where no slope was found, the largest that could have been missed.
    zero_within: float | None = None
    #: Whether forward has a kink or a tie at the point, or the point is on its domain's edge.
    is_kinked: bool = False
    #: Whether forward has stairs, so that the quick steps are of no use.
    has_stairs: bool = False
    #: Whether backward was compared with the mean slope over those stairs.
    is_over_stairs: bool = False
    #: How many scans over all steps it took.
    scans: int = 0

    @property
    def has_power(self) -> bool:
        """Whether a gross mistake would have shown."""
        return self.resolution <= thresholds.WEAKEST_PASS or self.zero_within is not None

    def __add__(self, later: Assessment) -> Assessment:
        """Merge two results: the first counterexample, the finest resolution, and every flag."""
        sharper = later if later.resolution < self.resolution else self
        return Assessment(
            counterexample=self.counterexample or later.counterexample,
            resolution=sharper.resolution,
            agreement=sharper.agreement,
            element_resolution=min(self.element_resolution, later.element_resolution),
            zero_within=self.zero_within if later.zero_within is None else later.zero_within,
            is_kinked=self.is_kinked or later.is_kinked,
            has_stairs=self.has_stairs or later.has_stairs,
            is_over_stairs=self.is_over_stairs or later.is_over_stairs,
            scans=self.scans + later.scans,
        )

    def without_power(self) -> Assessment:
        """Return this without its resolution, for a test that covers only part of a gradient."""
        return Assessment(
            self.counterexample,
            is_kinked=self.is_kinked,
            has_stairs=self.has_stairs,
            is_over_stairs=self.is_over_stairs,
            scans=self.scans,
        )
