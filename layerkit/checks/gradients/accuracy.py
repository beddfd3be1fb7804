"""The test for a backward that is declared to be approximate, as a solver's or an adjoint's is.

Such a layer breaks the exact test in three ways that are no mistakes. Its backward is a little off.
It may stop at an absolute tolerance, so it is not linear in u and is useless for a tiny u. And its
forward may move in stairs of any shape, one for each number of iterations.

So this test keeps to upstream gradients of ordinary size, and to the gradient as a whole. For u
with random signs, the root mean square of ⟨u, a⟩ is ‖a‖, up to a constant. That gives::

    ‖(J_backward − J) v‖ / ‖J v‖  ≈  rms(⟨Jᵀu, v⟩ − ⟨u, J v⟩) / rms(⟨u, J v⟩)

J v is taken at the step where it changes least from one step to the next. On stairs that is the
slope of a single stair. If coarse steps clearly show another slope, backward may give either.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from . import results, thresholds
from .differences import Differences, richardson
from .neighborhood import Neighborhood
from .vectors import inner_and_terms, longest_move, norm


class _Estimate(NamedTuple):
    """J v at one step, and the norm of its error."""

    slope: Array
    uncertainty: float


class _Agreement(NamedTuple):
    """The relative error that would have failed, and the one that was seen."""

    resolution: float
    error: float


def check_to_accuracy(
    around: Neighborhood, position: int, accuracy: float
) -> results.Agrees | results.TooNoisy | None:
    """Judge one gradient leniently. Return None if it is wrong along every direction even so."""
    directions = around.directions[position]
    if not np.isfinite(around.gradients[position]).all():
        return None
    found = []
    for movement in (directions.relative(), directions.absolute()):
        if movement.any():
            found += _agreements(around, around.scan({position: movement}), position, accuracy)
    if not found:
        return None
    resolution, error = min(found)
    if resolution > thresholds.WEAKEST_PASS:
        return results.TooNoisy()
    return results.Agrees(error, resolution, True, is_over_stairs=False, is_approximate=True)


def _agreements(
    around: Neighborhood, scan: Differences, position: int, accuracy: float
) -> list[_Agreement]:
    """Compare backward with each estimate of J v, and return the comparisons that hold."""
    point = around.point
    upstreams = np.stack([point.random_upstream(around.rng) for _ in range(thresholds.UPSTREAMS)])
    claims, terms = np.transpose([inner_and_terms(point.vjp(u), scan.direction) for u in upstreams])
    negligible = 0.0
    if around.negligible is not None:
        negligible = around.negligible[position] * longest_move(scan.direction)

    held = []
    for slope, uncertainty in _estimates(scan):
        measured = upstreams @ slope
        error = norm(claims - measured)
        # A single output's slope may be small because its terms cancel.
        size = max(norm(measured), norm(terms) / 2)
        noise = thresholds.ACCURACY_DEVIATIONS * uncertainty * len(upstreams) ** 0.5
        allowed = thresholds.ACCURACY_MARGIN * accuracy * size + noise
        allowed += negligible * norm(upstreams)
        if error <= allowed:
            held.append(_Agreement(allowed / size, error / size) if size else _Agreement(np.inf, 0))
    return held


def _estimates(scan: Differences) -> list[_Estimate]:
    """Return the steadiest estimate of J v; and the steadiest coarse one, if that is another."""
    slopes, kinks, _ = richardson(scan.rises / scan.steps[:, None], scan.steps)
    changes = [norm(change) for change in np.diff(slopes, axis=0)]
    usable, coarse = [], []
    for pair in range(1, len(changes)):
        uncertainty = float(np.max([changes[pair - 1], changes[pair], norm(kinks[pair])]))
        if uncertainty < np.inf:  # else a step has left the domain
            usable.append(_Estimate(slopes[pair], uncertainty))
            if scan.steps[pair] > thresholds.COARSE_STEP and slopes[pair].any():
                coarse.append(usable[-1])
    if not usable:
        return [_Estimate(np.zeros(slopes.shape[1]), np.inf)]

    best = min(usable, key=lambda estimate: estimate.uncertainty)
    mean = min(coarse, key=lambda e: e.uncertainty / norm(e.slope), default=best)
    is_another = norm(mean.slope - best.slope) > 2 * (mean.uncertainty + best.uncertainty)
    return [best, mean] if is_another or not best.slope.any() else [best]
