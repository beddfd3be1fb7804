"""Disagreements that a kink explains.

At a kink or a tie, forward has no single gradient. The right ones are its subgradients: the
mixtures of the gradients at the points all around. So backward is also run at tiny jitters of the
point, where it is off the kink, and its claims there span the range that is right on it.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from . import thresholds
from .differences import Differences
from .neighborhood import Neighborhood
from .point import Direction, Point
from .vectors import inner, norm
from .vjp_test import Comparison, VjpTest


def is_subgradient(
    around: Neighborhood, test: VjpTest, failed: Comparison, *, absolute: bool
) -> bool:
    """Say whether the claim and the measurement are both mixtures of the gradients all around."""
    stair_width = test.slopes.stair_width
    is_cheap = not stair_width and around.point.size <= thresholds.SMALL_ARRAY
    if is_cheap:
        # A backward may also jump where forward is smooth, as one with a guarded division does.
        smooth = test.compare(failed.upstream * around.smooth_outputs)
        if smooth.error > max(smooth.allowed, smooth.terms * thresholds.HALF_PRECISION):
            return False

    if stair_width:
        size, margin = thresholds.STAIR_JITTER * stair_width, thresholds.STAIR_MARGIN
    else:
        size, margin = thresholds.JITTER, thresholds.JITTER_MARGIN
    # Where many sides meet, a few jitters may miss the one that backward took.
    attempts = [thresholds.FEW_PAIRS]
    if around.has_ties:
        attempts.append(thresholds.MANY_PAIRS)
    if around.has_ties and is_cheap:
        attempts.append(thresholds.MOST_PAIRS)
    return any(
        _spans(around.each_jitter(pairs, size, absolute=absolute), failed, test.direction, margin)
        for pairs in attempts
    )


def _spans(
    jitters: Iterable[Point], failed: Comparison, direction: Direction, margin: float
) -> bool:
    """Say whether ⟨Jᵀu, v⟩ at the jitters reaches both the claim and the measurement."""
    claims = np.array([inner(jitter.vjp(failed.upstream), direction) for jitter in jitters])
    claims = claims[np.isfinite(claims)]
    if not claims.size:
        return False
    slack = margin * np.ptp(claims) + thresholds.JITTER_SLACK * failed.allowed
    low, high = sorted((failed.claimed, failed.measured))
    return bool(claims.min() - slack <= low and high <= claims.max() + slack)


def is_within_step(test: VjpTest, failed: Comparison) -> bool:
    """Say whether kinks between x − h v and x + h v account for the error.

    The central difference is the mean slope over that interval. If backward's own mean over it
    moves about as far as the error, the step was too coarse to judge the point itself.
    """
    failed = test.narrowed(failed)
    step = float(np.median(test.slopes.step[failed.upstream != 0]))
    if step > thresholds.QUICK_STEPS[0] and _holds_at_fine_step(test, failed):
        step = thresholds.QUICK_STEPS[0]  # what backward does further out is then no excuse

    def mean_claim(distance: float) -> float:
        ends = [test.point.moved(test.direction, side * distance) for side in (1, -1)]
        claims = [inner(end.vjp(failed.upstream), test.direction) for end in ends if end]
        return sum(claims) / 2 if len(claims) == 2 else np.nan

    at_point = mean_claim(thresholds.JITTER)  # a kink at x itself is not the matter here
    shifts = [mean_claim(distance) - at_point for distance in (step / 2, step, 2 * step)]
    # Curvature alone gives a shift s(h) = c h², which Richardson extrapolation takes out here as it
    # did from the measurement: s(h) + (s(h) − s(2h)) / (2² − 1).
    remainders = [near + (near - far) / (2**2 - 1) for near, far in pairwise(shifts)]
    return any(abs(rest) > thresholds.BLUR_SHARE * failed.error for rest in remainders)


def _holds_at_fine_step(test: VjpTest, failed: Comparison) -> bool:
    """Say whether the quick steps clearly measure what a coarser step has."""
    if test.slopes.stair_width:
        return False
    fine = Differences(test.point, test.direction, thresholds.QUICK_STEPS).slopes_from_pair()
    is_used = failed.upstream != 0
    upstream = failed.upstream[is_used]
    apart = abs(upstream @ fine.slope[is_used] - failed.measured)
    uncertainty = norm(upstream * fine.uncertainty[is_used])
    return bool(thresholds.DEVIATIONS * max(apart, uncertainty) < failed.error)
