"""The verdict on all gradients of a layer at one point."""

from dataclasses import replace
from itertools import combinations
from typing import Literal

import numpy as np

from . import wording
from .causes import diagnose as find_cause
from .directions import share_a_value
from .inquiry import Conviction, Inquiry, Outcome
from .interface import Examination, GradientResult, Misshapen, Target, Verdict
from .limits import PRECISION, SMALL
from .probe import Probe
from .scene import Scene
from .subgradients import find_outside_hull

#: Far beyond the quick steps, so a point nearby is clear of the kinks; and beyond bfloat16's
#: spacing, so ties part there too.
_NEARBY = 2.0**-5


def examine(target: Target, rng: np.random.Generator, diagnose: bool = True) -> Examination:
    """Check every gradient of ``target``; without ``diagnose``, give the verdicts alone."""
    with np.errstate(all="ignore"):
        given = [array.dtype for array in target.point]
        is_double = all(dtype == np.float64 for dtype in given)
        as_given = Probe(target, target.point, None if is_double else given)
        if obstacle := _obstacle(as_given, rng):
            reason = wording.obstacle(obstacle, as_given)
            return Examination("inconclusive", obstacle=obstacle, reason=reason)
        # A layer that refuses float64 is measured in its own dtype, as a noisy one is.
        double = None if is_double else _in_float64(as_given)
        scene = Scene(double or as_given, rng)
        outcomes = _inquire(scene)
        if double is not None:
            _check_given_dtype(scene, as_given, outcomes)
        results = _results(scene, outcomes, diagnose=diagnose)
    verdicts = {result.verdict for result in results}
    worst: Verdict = "inconclusive" if "inconclusive" in verdicts else "pass"
    return Examination("fail" if "fail" in verdicts else worst, results)


def _in_float64(as_given: Probe) -> Probe | None:
    try:
        probe = Probe(as_given.target, as_given.arrays)
        probe.gradients(np.where(probe.live, 1.0, 0.0))
    except Exception:
        return None
    return probe if np.array_equal(probe.live, as_given.live) else None


def _obstacle(
    probe: Probe, rng: np.random.Generator
) -> Literal["not-finite", "not-repeatable"] | None:
    if not probe.live.all() and not _is_masked(probe, rng):
        return "not-finite"
    return None if probe.repeats() else "not-repeatable"


def _is_masked(probe: Probe, rng: np.random.Generator) -> bool:
    """Say whether the infinite outputs are a mask, and not an overflow or a pole."""
    dead = probe.values[~probe.live]
    if np.isnan(dead).any() or not probe.live.any():
        return False
    if any(np.isinf(array).any() for array in probe.arrays):
        return True
    moves = {i: np.full(array.shape, 2.0**-8) for i, array in enumerate(probe.arrays)}
    stays = (dead < 0).all() and probe.at(probe.moved(moves, 1.0)) is not None
    gradients = probe.gradients(probe.random_upstream(rng))
    return bool(stays and all(np.isfinite(gradient).all() for gradient in gradients))


def _inquire(scene: Scene, positions: list[int] | None = None) -> dict[int, Outcome]:
    """Return an outcome for each gradient that has the right shape and something to check."""
    probe = scene.probe
    if positions is None:
        returned = probe.pull_back(scene.upstream)
        positions = [i for i, grad in enumerate(returned) if not isinstance(grad, Misshapen)]
    positions = [i for i in positions if scene.compasses[i].free.any() and probe.live.any()]
    inquiries, precisions = {}, {}
    for position in positions:
        precisions[position] = scene.precision
        inquiries[position] = Inquiry(scene, position)
        inquiries[position].run()
    for position in positions:
        # Another input showed that the layer works in a short float; so may this one's backward.
        if inquiries[position].outcome.conviction and precisions[position] < scene.precision:
            inquiries[position] = Inquiry(scene, position)
            inquiries[position].run()
    outcomes = {position: inquiry.outcome for position, inquiry in inquiries.items()}
    _check_nearby(scene, outcomes)
    _check_ties_across_inputs(scene, inquiries)
    _check_convex_kinks(scene, outcomes)
    return outcomes


def _check_ties_across_inputs(scene: Scene, inquiries: dict[int, Inquiry]) -> None:
    """Move tied inputs together, as in ``maximum(a, b)``: their shares must add up."""
    open_ones = [i for i in inquiries.values() if i.outcome.conviction is None]
    kinked = [i for i in open_ones if i.outcome.kinked or i.outcome.rounded]
    tied = [pair for pair in combinations(kinked, 2) if share_a_value(*(i.compass for i in pair))]
    members = list(dict.fromkeys(inquiry for pair in tied for inquiry in pair))
    if members:
        key, reach = scene.key(), max(inquiry.compass.scale for inquiry in members)
        direction = {i.position: i.compass.together(key, reach) for i in members}
        first = members[0]
        first.follow(direction, uniform=True, credit=False, only_if_suspect=True)
        for inquiry in members:
            inquiry.outcome.conviction = first.outcome.conviction


def _check_convex_kinks(scene: Scene, outcomes: dict[int, Outcome]) -> None:
    """Test the claims at a kink together, where each of them alone has held."""
    is_open = not any(outcome.conviction or outcome.rounded for outcome in outcomes.values())
    is_small = sum(array.size for array in scene.probe.arrays) <= SMALL
    is_complete = len(outcomes) == len(scene.compasses)
    if is_open and is_small and is_complete and any(o.kinked for o in outcomes.values()):
        jitters = scene.jitters()
        for i, found in find_outside_hull(scene.compasses, jitters, scene.more_jitters).items():
            outcomes[i].conviction = Conviction(scene, "overshoot", overshoot=found)


def _check_nearby(scene: Scene, outcomes: dict[int, Outcome]) -> None:
    """A kink hides mistakes on either side of it, so look again where there is none."""
    doubtful = {
        position: outcome
        for position, outcome in outcomes.items()
        if outcome.conviction is None and (outcome.kinked or not outcome.has_power)
    }
    if not doubtful:
        return
    is_small = max(scene.probe.arrays[position].size for position in doubtful) <= SMALL
    for other in scene.nearby(_NEARBY, 2 if is_small else 1):
        for position, outcome in doubtful.items():
            if outcome.conviction is None:
                found = Inquiry(other, position).run(briefly=True)
                if found.conviction or (found.has_power and not outcome.has_power):
                    vars(outcome).update(vars(replace(found, kinked=outcome.kinked)))


def _check_given_dtype(scene: Scene, as_given: Probe, outcomes: dict[int, Outcome]) -> None:
    """Compare backward in the dtype given with the float64 one that has just been checked.

    A difference may be rounding, or a forward that depends on the dtype. So it only decides which
    gradients are measured again in that dtype.
    """
    assert as_given.dtypes is not None
    upstream = as_given.random_upstream(scene.rng)
    low, high = as_given.gradients(upstream), scene.probe.gradients(upstream)
    epsilon = max(float(np.finfo(dtype).eps) for dtype in as_given.dtypes)
    suspects = []
    for position, outcome in outcomes.items():
        finite = np.isfinite(high[position])
        largest = np.abs(high[position][finite]).max(initial=0.0)
        overflows = largest > np.finfo(as_given.dtypes[position]).max / 16
        error = np.abs(low[position] - high[position])[finite]
        # A saturated layer's gradient is a small difference of terms as large as its outputs.
        usual = min(1.0, as_given.sizes.max()) / max(1.0, scene.compasses[position].scale)
        allowed = 16 * epsilon * max(largest, usual)
        if not (outcome.conviction or overflows or (error <= allowed).all()):
            suspects.append(position)
    if suspects:
        narrow = Scene(as_given, scene.rng, max(PRECISION, scene.precision))
        for position, outcome in _inquire(narrow, suspects).items():
            if outcome.conviction:
                outcomes[position] = outcome


def _results(scene: Scene, outcomes: dict[int, Outcome], *, diagnose: bool) -> list[GradientResult]:
    names = scene.probe.target.names
    is_complete = len(outcomes) == len(names)
    returned = [None] * len(names) if is_complete else scene.probe.pull_back(scene.upstream)
    results = []
    for position, grad in enumerate(returned):
        outcome = outcomes.get(position)
        if isinstance(grad, Misshapen):
            results.append(wording.misshapen(grad, position, scene, returned))
        elif outcome is None:
            results.append(_without_slopes(scene, position))
        elif outcome.conviction is None:
            results.append(wording.cleared(outcome))
        elif diagnose:
            results.append(wording.convicted(find_cause(position, outcomes, scene), names))
        else:
            results.append(GradientResult("fail", "disagrees with the measured gradient"))
    return results


def _without_slopes(scene: Scene, position: int) -> GradientResult:
    """Judge a gradient that has no finite element to move, or no output to move it by."""
    gradient = scene.gradients[position]
    if not np.isfinite(gradient).all():
        return GradientResult("fail", "is not finite, where the true gradient is zero", cause="nan")
    if gradient.any() and not scene.probe.values.size:
        return GradientResult("fail", "is not zero, though the output is empty")
    return GradientResult("pass", "nothing to measure: it or the output has no finite element")
