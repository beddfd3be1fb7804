"""Kinks and ties, where many gradients are right.

The right ones are the mixtures of the gradients at points all around, so backward is also run at
tiny jitters of the point.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...core.arrays import Array
from .directions import Compass
from .ladder import QUICK_STEPS, Ladder
from .probe import Direction, Probe
from .trials import Court, Trial, along

#: A little beyond the ladder's finest steps: it crosses the kinks that they cannot resolve.
JITTER = 2.0**-38
#: Pairs of opposite jitters. One pair already sees both sides of every simple kink.
FEW_PAIRS = 4
#: Before a verdict rests on not having seen a gradient, this many more pairs look for it.
MANY_PAIRS = 16
#: These miss a side that one jitter in twenty reaches once in 500,000 times.
MOST_PAIRS = 128
#: Their sizes. Uneven ones reach the narrow sides of stacked kinks; and among so many jitters, the
#: usual size has too few floats to land on, so some would still be tied.
_UNEVEN = (2.0**5, 2.0**10)
#: Slopes that differ by less than this share of a kink's gap count as the same.
SAME = 1e-3
#: One of three tied elements is the median of this many directions once in 60,000 times.
_DIRECTIONS = 11


def jittered(
    compasses: Sequence[Compass], size: float, *, uniform: bool, pairs: int
) -> list[Probe]:
    """Return probes at random points around the compasses' own, in opposite pairs."""
    probe, rng = compasses[0].probe, compasses[0].rng
    found = []
    for _ in range(pairs):
        moves = {compass.position: compass.anywhere(uniform=uniform) for compass in compasses}
        if pairs == MOST_PAIRS:
            moves = {i: move * rng.choice(_UNEVEN, move.shape) for i, move in moves.items()}
        found += [probe.at(probe.moved(moves, step)) for step in (size, -size)]
    return [other for other in found if other is not None]


def spans(jitters: Sequence[Probe], trial: Trial, direction: Direction, margin: float) -> bool:
    """Say whether the gradients around the point reach both the claim and the measurement.

    A few samples miss the extremes, so their range is widened by ``margin`` times its width.
    """
    claims = np.array([along(other.gradients(trial.upstream), direction)[0] for other in jitters])
    claims = claims[np.isfinite(claims)]
    if not claims.size:
        return False
    slack = margin * np.ptp(claims)
    low, high = claims.min() - slack, claims.max() + slack
    return bool(
        low - trial.allowed / 2 <= min(trial.claimed, trial.measured)
        and max(trial.claimed, trial.measured) <= high + trial.allowed / 2
    )


def blur_explains(probe: Probe, court: Court, trial: Trial) -> bool:
    """Say whether kinks within the measuring step account for the error.

    The measurement is the mean slope over the step. If backward's own mean over it moves about
    as far as the error, the step was too coarse to judge the point.
    """
    trial = court.narrowed(probe.gradients, trial)
    step = float(np.median(court.reading.step[trial.upstream != 0]))
    means = []
    for reach in (JITTER, step / 2, step, 2 * step):
        ends = [probe.at(probe.moved(court.direction, side * reach)) for side in (1, -1)]
        claims = [along(end.gradients(trial.upstream), court.direction)[0] for end in ends if end]
        means.append(sum(claims) / 2 if len(claims) == 2 else np.nan)
    shifts = np.array(means[1:]) - means[0]  # what happens at the point itself is no blur
    # Smooth curvature shifts it by the square of the reach, which the ladder has taken out too.
    return any(abs(4 * near - far) / 3 > trial.error / 2 for near, far in pairwise(shifts))


def smooth_outputs(compasses: Sequence[Compass]) -> Array:
    """Find the outputs that forward alone shows to have no kink at the point.

    Their slopes are the same on both sides, and add up over directions. A tied median passes the
    first test, and the second only if one element stays in the middle for every direction.
    """
    probe = compasses[0].probe
    parts = [{c.position: c.anywhere(uniform=True) for c in compasses} for _ in range(_DIRECTIONS)]
    whole = {c.position: -sum(part[c.position] for part in parts) for c in compasses}
    readings = [Ladder(probe, d, QUICK_STEPS / 16).read_pair() for d in (*parts, whole)]  # type: ignore[arg-type]
    allowed = SAME * sum(np.abs(reading.slope) for reading in readings) / _DIRECTIONS
    doubt = np.max([reading.uncertainty for reading in readings], axis=0)
    return np.asarray(np.abs(sum(reading.slope for reading in readings)) + doubt < allowed)
