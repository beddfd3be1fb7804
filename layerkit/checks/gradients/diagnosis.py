"""Collecting all that a user needs to mend a wrong gradient: where, by how much, and why."""

from collections.abc import Sequence

import numpy as np

from . import thresholds
from .assessment import BrokenIdentity, Counterexample, NoSubgradient
from .causes import find_cause
from .difference_shapes import shape_of_difference
from .locate import WrongRegion, locate
from .neighborhood import Neighborhood
from .results import Diagnosis, Mismatch, Overshoot
from .vectors import norm


def diagnose(
    counterexample: Counterexample, position: int, also_wrong: Sequence[int], start: Neighborhood
) -> Diagnosis:
    """Diagnose the gradient of one leaf.

    Args:
        counterexample: The proof that it is wrong.
        position: The leaf.
        also_wrong: The other leaves whose gradient is wrong.
        start: Where the check began. The proof may be from a point nearby, or in another dtype.
    """
    around = counterexample.around
    located = locate(counterexample, position)
    cause = find_cause(counterexample, position, located, also_wrong)
    broken = counterexample if isinstance(counterexample, BrokenIdentity) else None
    is_ordinary = located.upstream is around.upstream or not located.wrong.indices
    is_only_in_given_dtype = around.point.dtypes is not None and start.point.dtypes is None
    worst = _worst(counterexample, position, located)
    return Diagnosis(
        worst=worst,
        elements=located.wrong,
        relative_error=_relative_error(worst, located),
        cause=cause,
        evidence=located.evidence,
        is_noisy=bool(broken and broken.test.slopes.stair_width),
        upstream_size=None if is_ordinary else float(np.abs(located.upstream).max()),
        outputs=_failing_outputs(broken) if broken and broken.is_linear else [],
        is_only_in_given_dtype=is_only_in_given_dtype,
        is_nearby=around is not start and not is_only_in_given_dtype,
        is_flat=_is_flat(located),
        difference=None if cause else shape_of_difference(around.point, position, located),
    )


def _worst(
    counterexample: Counterexample, position: int, located: WrongRegion
) -> Mismatch | Overshoot:
    if isinstance(counterexample, NoSubgradient):
        return counterexample.overshoot
    if isinstance(counterexample, BrokenIdentity) and not located.wrong.indices:
        return _joint_mismatch(counterexample, position)
    index = located.wrong.indices[0]
    claimed = located.claimed.flat[index]
    if element := located.measured.get(index):
        return Mismatch(index, claimed, element.value, element.uncertainty)
    return Mismatch(index, claimed, np.nan, np.nan)


def _joint_mismatch(broken: BrokenIdentity, position: int) -> Mismatch:
    """Describe elements that are wrong only together: they are tied, or each errs very little."""
    failed = broken.test.narrowed(broken.comparison)
    movement = broken.test.direction[position]
    terms = np.abs(broken.around.point.vjp(failed.upstream)[position] * movement)
    index = int(terms.argmax()) if terms.any() else None
    # Divide by the sizes of u and v, so that the numbers read as slopes.
    move = np.abs(movement if index is None else movement.flat[index]).max() or 1.0
    unit = np.abs(failed.upstream).max() * move
    uncertainty = failed.allowed / thresholds.DEVIATIONS / unit
    return Mismatch(index, failed.claimed / unit, failed.measured / unit, uncertainty, True)


def _relative_error(worst: Mismatch | Overshoot, located: WrongRegion) -> float:
    """Return ‖backward − measured‖ / ‖measured‖, from the elements that were measured."""
    wrong = [j for j in located.wrong.indices if j in located.measured]
    if isinstance(worst, Overshoot):
        nearer = min(worst.left, worst.right, key=lambda side: abs(side - worst.claimed))
        claimed, measured = np.array([worst.claimed]), np.array([nearer])
    elif not wrong:
        claimed, measured = np.array([worst.claimed]), np.array([worst.measured])
    else:
        claimed = located.claimed.reshape(-1)
        if located.wrong.is_estimate:  # a sample stands for the whole
            wrong = list(located.measured)
            claimed, measured = claimed[wrong], np.array([located.measured[j].value for j in wrong])
        else:
            measured = claimed.copy()
            measured[wrong] = [located.measured[j].value for j in wrong]
    if not np.isfinite(claimed).all():
        return np.inf
    return norm(claimed - measured) / (norm(measured) or norm(claimed) or 1.0)


def _is_flat(located: WrongRegion) -> bool:
    """Say whether most measured elements have no slope, and backward gives some of those one."""
    flat = [j for j, element in located.measured.items() if not element.value]
    is_mostly_flat = len(flat) >= thresholds.FLAT_ELEMENTS * len(located.measured)
    return is_mostly_flat and any(0 < abs(located.claimed.flat[j]) < np.inf for j in flat)


def _failing_outputs(broken: BrokenIdentity) -> list[int]:
    """Return those of several float outputs for which the test fails on its own."""
    outputs = broken.around.point.outputs
    if len(outputs) == 1:
        return []
    owners = np.repeat(np.arange(len(outputs)), [y.size for y in outputs])
    return [
        number
        for number in range(len(outputs))
        if any(c.fails for c in broken.test.run(broken.around.rng, outputs=owners == number))
    ]
