"""The vector-Jacobian test: ⟨Jᵀu, v⟩ from backward against ⟨u, J v⟩ from differences.

The upstream gradients u are chosen after J v ± σ has been measured. With |u| ≈ 1/σ, each output
adds about the same error to the sum, so a tiny output counts beside a huge one. Outputs whose σ
differ too much for one u are tested in separate bands. Each band gets three u:

- signs that follow the slopes, so that an error of scale adds up over all outputs;
- random signs at a very small scale, so that errors of any pattern show;
- the opposite signs at a very large scale. These two trip a backward that is not linear in u.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .differences import Slopes
from .point import Direction, Point
from .vectors import inner_and_terms, norm, random_signed, typical

#: u ↦ Jᵀu. It takes the upstream gradient as one vector, and returns a gradient per leaf.
Backward = Callable[[Array], Sequence[Array]]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The two sides of the identity, for one upstream gradient u."""

    upstream: Array
    #: ⟨Jᵀu, v⟩, from backward.
    claimed: float
    #: ⟨u, J v⟩, from forward.
    measured: float
    #: How far apart they may be.
    allowed: float
    #: ‖Jᵀu ⊙ v‖: the size of the terms in the claim.
    terms: float
    #: Whether the signs of u follow the slopes, so that all outputs pull the same way.
    is_aligned: bool = False
    #: For each leaf that moves, its part of ``claimed`` and of ``terms``.
    by_leaf: Mapping[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def error(self) -> float:
        """How far the claim is from the measurement; infinite if it is not a number."""
        error = abs(self.claimed - self.measured)
        return np.inf if np.isnan(error) else error

    @property
    def fails(self) -> bool:
        """Whether the error is more than is allowed."""
        return self.error > self.allowed

    @property
    def resolution(self) -> float:
        """The smallest relative error of the whole gradient at which this would fail."""
        return self.allowed / abs(self.measured)


class VjpTest:
    """Compares a backward with the slopes that were measured along one direction.

    Args:
        point: Where they were measured.
        direction: The direction v.
        slopes: J v ± σ.
        precision: No slope is trusted beyond this share of itself.
        negligible: An error of a slope that is too small to matter.

    Attributes:
        size: What each slope's precision is relative to.
        uncertainty: σ, raised to what ``precision`` and ``negligible`` allow.
        underflow: An error that underflow inside backward explains.
    """

    def __init__(
        self,
        point: Point,
        direction: Direction,
        slopes: Slopes,
        precision: float,
        negligible: float = 0.0,
    ) -> None:
        self.point = point
        self.direction = direction
        self.slopes = slopes
        self.precision = precision

        # A slope that is small only because its terms cancel is known no better than the others.
        # Its output is of ordinary size, unlike that of a slope that is small by nature.
        cancelled = thresholds.CANCELLED_SLOPE * np.minimum(point.sizes, typical(slopes.slope))
        self.size = np.maximum(np.abs(slopes.slope), cancelled)
        least = np.maximum(precision * self.size, negligible / thresholds.DEVIATIONS)
        self.uncertainty = np.maximum(slopes.uncertainty, least)
        self._finite_uncertainty = np.where(np.isfinite(self.uncertainty), self.uncertainty, 0.0)

        dtype = np.float64 if precision <= thresholds.PRECISION else np.float32
        lost = thresholds.UNDERFLOW_MAGNIFIED * float(np.finfo(dtype).tiny)
        self.underflow = max(lost * sum(map(norm, direction.values())), thresholds.SMALLEST_ERROR)

    def compare(
        self, upstream: Array, backward: Backward | None = None, *, is_aligned: bool = False
    ) -> Comparison:
        """Evaluate both sides of the identity for one u; by default with the layer's backward."""
        gradients = (backward or self.point.vjp)(upstream)
        by_leaf = {i: inner_and_terms(gradients, {i: v}) for i, v in self.direction.items()}
        claimed = sum(part for part, _ in by_leaf.values())  # ⟨Jᵀu, v⟩
        terms = sum(size for _, size in by_leaf.values())
        measured = float(upstream @ self.slopes.slope)  # ⟨u, J v⟩

        errors = upstream * self._finite_uncertainty
        allowed = max(thresholds.DEVIATIONS * norm(errors), self.underflow)  # 6 ‖u ⊙ σ‖
        if is_aligned:
            allowed = max(allowed, thresholds.SHARED_ERRORS * float(np.abs(errors).sum()))
        if terms < np.inf:  # the claim is a sum too, and as imprecise as its terms
            allowed = max(allowed, thresholds.DEVIATIONS * self.precision * terms)
        return Comparison(upstream, claimed, measured, allowed, terms, is_aligned, by_leaf)

    def run(
        self,
        rng: np.random.Generator,
        backward: Backward | None = None,
        outputs: Array | bool = True,
    ) -> Iterator[Comparison]:
        """Yield the three comparisons of each band of the ``outputs``, the aligned one first."""
        point, slope = self.point, self.slopes.slope
        is_usable = outputs & point.is_finite & np.isfinite(self.uncertainty)
        if self.precision < thresholds.FULL_PRECISION:
            scale = thresholds.WIDE_UPSTREAM_SCALE
        else:
            scale = thresholds.NARROW_UPSTREAM_SCALE

        # The small u only tests linearity, so a solver's absolute error is allowed there.
        residual = thresholds.SOLVER_RESIDUAL * sum(map(norm, self.direction.values()))

        for weights in self._bands(is_usable, scale):
            draw = random_signed(rng, weights.shape) * weights
            aligned = np.copysign(draw, np.where(slope == 0, draw, slope))
            yield self.compare(point.rounded(aligned), backward, is_aligned=True)
            opposite = -draw * np.abs(random_signed(rng, weights.shape))
            for upstream, least in ((draw / scale, residual), (opposite * scale, 0.0)):
                comparison = self.compare(point.rounded(upstream), backward)
                comparison = replace(comparison, allowed=max(comparison.allowed, least))
                # Overflow in backward at a scale that the checker chose is not a mistake.
                is_finite = comparison.terms < np.inf
                yield comparison if is_finite else replace(comparison, allowed=np.inf)

        if self.slopes.stair_width and slope.size <= thresholds.FEW_OUTPUTS:
            # In such noise, an error in a few outputs would drown among the others.
            for output in np.flatnonzero(is_usable).tolist():
                yield self.compare(point.unit_upstream(output), backward)

    def _bands(self, is_usable: Array, scale: float) -> Iterator[Array]:
        """Yield weights min(σ) / σ, for groups of outputs that backward can hold side by side."""
        if not is_usable.any():
            return
        remaining = np.where(is_usable, self.uncertainty, np.inf)
        least = float(remaining.min())
        most = float(self.uncertainty[is_usable].max())
        # The ratio of σ within a band at which MOST_BANDS of them cover least to most, with room.
        even_width = np.exp((np.log(most) - np.log(least) + 1) / thresholds.MOST_BANDS)
        width = max(scale, thresholds.NARROWEST_BAND, even_width)
        while least < np.inf:
            is_inside = remaining <= min(least * width, most)
            yield np.where(is_inside, least / remaining, 0.0)
            remaining = np.where(is_inside, np.inf, remaining)
            least = float(remaining.min())

    def narrowed(self, failed: Comparison, down_to: int = 1) -> Comparison:
        """Bisect a failed comparison's outputs, with backward alone, while one half still fails."""
        while (outputs := np.flatnonzero(failed.upstream)).size > down_to:
            halves = []
            for half in np.array_split(outputs, 2):
                upstream = np.zeros_like(failed.upstream)
                upstream[half] = failed.upstream[half]
                halves.append(self.compare(upstream, is_aligned=failed.is_aligned))
            worse = max(halves, key=lambda half: half.error / (half.allowed or np.inf))
            if not worse.fails:
                break
            failed = worse
        return failed
