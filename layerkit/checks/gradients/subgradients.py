"""The kinks at which a claim can be shown to be no subgradient: simple ones and convex ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from .directions import Compass
from .kinks import MANY_PAIRS, SAME
from .ladder import QUICK_STEPS, Ladder
from .limits import DEVIATIONS
from .probe import Probe

#: A mistake at a kink is in the formula, so it shows at the first few that are looked at.
_SUSPECTS = 3


@dataclass(frozen=True)
class Overshoot:
    """A slope that backward claims at a simple kink, outside those of its two sides."""

    index: int
    claimed: float
    left: float
    right: float
    uncertainty: float
    #: Whether other elements moved with the one at ``index``.
    is_joint: bool = False


def find_overshoot(
    compass: Compass, jitters: Sequence[Probe], more: Callable[[int], list[Probe]]
) -> Overshoot | None:
    """Look for an element whose gradient has two values around the point, and a third at it.

    Where kinks meet, backpropagation itself can leave the range of the one-sided slopes, so only a
    simple kink of a single output can convict.
    """
    probe, position = compass.probe, compass.position
    if not jitters:
        return None
    upstream = np.abs(probe.random_upstream(compass.rng))
    around = np.stack([other.gradients(upstream)[position].reshape(-1) for other in jitters])
    excess = _excess(probe.gradients(upstream)[position].reshape(-1), around)
    candidates = np.flatnonzero(excess > 0)
    for index in candidates[np.argsort(-excess[candidates])[:3]].tolist():
        movement = compass.single(index)
        reading = Ladder(probe, {position: movement}, QUICK_STEPS / 16).read_pair()
        for output in np.flatnonzero(reading.kinked & np.isfinite(reading.uncertainty))[:_SUSPECTS]:
            upstream = np.zeros(probe.values.shape)
            upstream[output] = 1.0
            unit = movement.flat[index]
            slope, gap = reading.slope[output] / unit, reading.gap[output] / unit
            claimed = probe.gradients(upstream)[position].flat[index]
            sides = np.array([slope - gap, slope + gap])
            if _excess(claimed, sides) > 0:
                others = [*jitters, *more(MANY_PAIRS)]
                seen = [other.gradients(upstream)[position].flat[index] for other in others]
                if _excess(claimed, np.append(sides, seen)) > 0:
                    noise = probe.spacing[output] / (unit * reading.step[output])
                    return Overshoot(index, claimed, sides[0], sides[1], noise)
    return None


def find_outside_hull(
    compasses: Sequence[Compass], jitters: Sequence[Probe], more: Callable[[int], list[Probe]]
) -> dict[int, Overshoot]:
    """Look for a claim outside the gradients around a convex kink, such as a norm's at zero.

    There a gradient is right just if it stays between the one-sided slopes in every direction. The
    direction to try leads from the mean of the gradients around the point to the claim.
    """
    probe, rng = compasses[0].probe, compasses[0].rng
    parting = {compass.position: compass.uniform() for compass in compasses}
    reading = Ladder(probe, parting, QUICK_STEPS / 16).read_pair()
    kinked = np.flatnonzero(reading.kinked & np.isfinite(reading.uncertainty))
    cuts = np.cumsum([array.size for array in probe.arrays])[:-1]
    reach = min(compass.scale for compass in compasses)
    for output in rng.permutation(kinked)[:_SUSPECTS].tolist() if jitters else ():
        upstream = (np.arange(probe.values.size) == output).astype(float)
        claim, around = _rows([probe], upstream)[0], _rows(jitters, upstream)
        varies = np.ptp(around, axis=0) > SAME * np.abs(around).max()
        movement = np.where(varies, claim - around.mean(axis=0), 0.0)
        if not 0 < (largest := np.abs(movement).max()) < np.inf:
            continue
        movement /= largest
        parts = np.split(movement, cuts)
        direction = {i: reach * part.reshape(probe.arrays[i].shape) for i, part in enumerate(parts)}
        along = Ladder(probe, direction, QUICK_STEPS / 16).read_pair()
        slope, gap = along.slope.item(output) / reach, along.gap.item(output) / reach
        claimed = float(claim[varies] @ movement[varies])
        if abs(claimed - slope) <= abs(gap) + DEVIATIONS * SAME * (abs(slope) + largest):
            continue
        # A kink has the same two slopes at every step, which noise has not.
        wider = Ladder(probe, direction, QUICK_STEPS / 3).read_pair()
        drift = abs(wider.slope - along.slope)[output] + abs(wider.gap - along.gap)[output]
        is_kink = drift < SAME * abs(along.gap[output])
        if is_kink and _is_convex(probe, more(MANY_PAIRS), upstream):
            noise = probe.spacing.item(output) / (reach * along.step.item(output))
            return {
                i: Overshoot(
                    int(np.abs(part).argmax()), claimed, slope - gap, slope + gap, noise, True
                )
                for i, part in enumerate(parts)
                if part.any()
            }
    return {}


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.reshape(-1) for array in arrays])


def _rows(probes: Sequence[Probe], upstream: Array) -> Array:
    return np.stack([_joined(probe.gradients(upstream)) for probe in probes])


def _is_convex(probe: Probe, jitters: Sequence[Probe], upstream: Array) -> bool:
    """Say whether each jitter's own gradient is the steepest toward it, or else the least steep."""
    if not jitters:
        return False
    offsets = np.nan_to_num([_joined(other.arrays) - _joined(probe.arrays) for other in jitters])
    rates = _rows(jitters, upstream) @ offsets.T
    excess, slack = rates - np.diag(rates), SAME * np.abs(rates).max()
    return bool(excess.max() <= slack or excess.min() >= -slack)


def _excess(claimed: Array, around: Array) -> Array:
    """Return how far outside two values a claim lies, in their distance; 0 if there are not two."""
    low, high = around.min(axis=0), around.max(axis=0)
    width = high - low
    two = (np.minimum(around - low, high - around) <= SAME * width).all(axis=0)
    two &= width > SAME * np.maximum(np.abs(low), np.abs(high))
    outside = np.maximum(low - claimed, claimed - high) / width
    return np.where(two & (outside > DEVIATIONS * SAME), outside, 0.0)
