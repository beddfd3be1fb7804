"""Deciding whether a failed comparison shows a mistake.

The uncertainty σ covers forward's errors only, and is itself an estimate. So before a disagreement
counts, the other explanations are ruled out, from the cheapest to the dearest:

1. Backward's own rounding, which scaling u by odd factors brings out.
2. A kink at the point, where the claim may be another subgradient than the mean of both sides.
3. Kinks within the step, over which the central difference has averaged.
4. Chance: a second measurement, at other steps, must disagree with backward too.

A backward that is not linear in u contradicts itself, whatever forward does, and fails at once.
Scaling is exact, so it is tested before 1. Addition rounds, so it is tested after 1.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from ...core.arrays import Array
from . import kinks, thresholds
from .assessment import Assessment, BrokenIdentity
from .neighborhood import Neighborhood
from .stairs import Stairs
from .vectors import inner, longest_move, norm
from .vjp_test import Comparison, VjpTest


def explain(
    around: Neighborhood,
    stairs: Stairs,
    test: VjpTest,
    comparisons: list[Comparison],
    *,
    absolute: bool,
) -> tuple[Assessment, list[Comparison]]:
    """Look for an explanation of each comparison that fails.

    Returns:
        What was found, and the comparisons with ``allowed`` widened by what explains them, so that
        the resolution is not overstated. There are none beside a kink or a counterexample.
    """

    @cache
    def second_test() -> VjpTest:
        again = stairs.admissible_slopes(around.scan(test.direction))[-1]
        return around.test(test.direction, test.slopes.merged(again))

    found = Assessment()
    explained = []
    for comparison in comparisons:
        if not comparison.fails:
            explained.append(comparison)
            continue

        rounding = _backward_rounding(test, comparison)
        widened = replace(comparison, allowed=max(comparison.allowed, rounding))
        if _breaks_scaling(test, comparison):
            return found + Assessment(BrokenIdentity(around, test, comparison, is_linear=False)), []
        if not widened.fails:
            explained.append(widened)
            continue
        if _breaks_addition(test, widened, around.rng):
            return found + Assessment(BrokenIdentity(around, test, widened, is_linear=False)), []

        is_at_kink = kinks.is_subgradient(around, test, widened, absolute=absolute)
        if is_at_kink or kinks.is_within_step(test, widened):
            found = Assessment(is_kinked=True)
            continue

        second = second_test()
        sharp_outputs = second.uncertainty <= thresholds.LESS_CERTAIN * test.uncertainty
        again = second.compare(widened.upstream * sharp_outputs, is_aligned=widened.is_aligned)
        if again.error > max(again.allowed, rounding):
            return found + Assessment(BrokenIdentity(around, second, again)), []
        explained.append(replace(widened, allowed=max(again.allowed, widened.error)))
    return found, [] if found.is_kinked else explained


def _claim(test: VjpTest, upstream: Array) -> float:
    return inner(test.point.vjp(upstream), test.direction)


def _change_under_scaling(test: VjpTest, comparison: Comparison, factor: float) -> float:
    """Return |⟨Jᵀ(a u), v⟩ / a − ⟨Jᵀu, v⟩|, which is zero for an exact, linear backward."""
    return abs(_claim(test, comparison.upstream * factor) / factor - comparison.claimed)


def _backward_rounding(test: VjpTest, comparison: Comparison) -> float:
    """Return the error that backward's own rounding explains, if that is no worse than fair."""
    point = test.point
    rounding = max(_change_under_scaling(test, comparison, a) for a in thresholds.ODD_FACTORS)
    # Terms that cancel inside backward are as large as the outputs, whatever is left of them.
    terms = max(comparison.terms, norm(comparison.upstream * point.sizes))
    is_fair = rounding <= thresholds.FAIR_ROUNDING * test.precision * terms
    if not (is_fair or test.slopes.stair_width):
        rounding = 0.0

    # A gate such as 1 + tanh(x) may be stuck on its last digit while the output moves on.
    last_digit = point.epsilon * min(1.0, point.sizes.max())
    move = min(longest_move(test.direction), thresholds.SATURATING_INPUT)
    stuck = min(last_digit * move, thresholds.LARGEST_STUCK_ERROR)
    return thresholds.DEVIATIONS * max(stuck * norm(comparison.upstream), rounding)


def _breaks_scaling(test: VjpTest, comparison: Comparison) -> bool:
    """Say whether the error comes from the sign or the size of u: Jᵀ(a u) ≠ a Jᵀu."""
    to_one = 2.0 ** -np.ceil(np.log2(np.abs(comparison.upstream).max()))
    allowed = thresholds.SCALING_SHARE * comparison.error
    factors = {*thresholds.EXACT_FACTORS, to_one}
    return any(_change_under_scaling(test, comparison, a) > allowed for a in factors)


def _breaks_addition(test: VjpTest, comparison: Comparison, rng: np.random.Generator) -> bool:
    """Say whether the error comes from Jᵀ(u₁ + u₂) ≠ Jᵀu₁ + Jᵀu₂, for two halves of the outputs."""
    first = comparison.upstream * (rng.random(comparison.upstream.shape) < 0.5)
    second = comparison.upstream - first
    change = abs(_claim(test, first) + _claim(test, second) - comparison.claimed)
    of_error = thresholds.ADDITION_SHARE * comparison.error
    of_terms = thresholds.ADDITION_TERMS * comparison.terms
    return change > max(of_error, of_terms)
