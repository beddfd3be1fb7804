"""Slopes of a forward that moves in stairs, because it rounds to a short float or to a grid.

Such a forward has two slopes: that of a single stair, and the mean slope over many. Which one is
right depends on what the author meant. Rounding to float32 or float16 is noise, so backward must
give the mean slope. A quantiser such as ``round(x, 1)`` is the layer's own shape, so backward must
give the slope of one stair. Where the numbers do not show which it is, backward may give either.

Stairs are found in three steps:

1. Going from fine steps to coarse ones, find where each output first leaves its smooth course.
2. Bisect one such interval. A jump keeps its height as the interval shrinks, and a kink does not.
3. Take the jump's height as that output's noise ε, and measure again with the coarser steps only.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from . import float_formats, thresholds
from .differences import Differences, Slopes
from .vectors import longest_move, typical


class _Onsets(NamedTuple):
    """Where each output first leaves its smooth course, by side and output."""

    #: The index of the step, or the number of steps where it never does.
    step: Array
    #: By how much.
    height: Array


class Stairs:
    """What is known of forward's stairs in one leaf. It is learnt once, and kept for each scan."""

    def __init__(self) -> None:
        #: The height of one stair, once one has been found.
        self._jump = 0.0
        self._is_rounding: bool | None = None

    def admissible_slopes(self, scan: Differences) -> list[Slopes]:
        """Return each estimate of J v that a right backward may agree with, the finest first."""
        point = scan.point
        onsets = _find_onsets(scan, point.spacing)
        noise = point.spacing + np.where(scan.is_flat, _noise_of_flat_outputs(scan), 0.0)
        finest = scan.slopes_from_scan(noise)

        # A jump within the rounding of hidden terms is float64's own noise, and no stair.
        is_low = onsets.height < thresholds.SPACINGS_PER_SUM * point.hidden_spacing
        low_jumps = np.where(is_low, onsets.height, 0.0)
        noise = np.maximum(noise, low_jumps.max(axis=0))
        mean_slopes, noise = self._mean_slopes(scan, onsets, noise)
        if not mean_slopes:
            jump_errors = (low_jumps / scan.steps[onsets.step - 1]).max(axis=0)  # ε / h
            return [replace(finest, uncertainty=np.maximum(finest.uncertainty, jump_errors))]

        if float_formats.is_on_grid(scan, self._jump):
            is_level = ~scan.rises[:, 0].all(axis=0)  # on a stair, whatever the next one suggests
            on_stair = replace(finest, slope=np.where(is_level, 0.0, finest.slope))
            # A grid as fine as a short float's may be meant as rounding, too.
            bfloat16_spacing = 2.0 ** -min(thresholds.SHORT_FLOAT_BITS) * point.sizes.max()
            return [on_stair, *mean_slopes] if self._jump < bfloat16_spacing else [on_stair]

        if self._is_rounding is None:
            is_narrow = mean_slopes[0].stair_width < thresholds.FINEST_MEANT_STAIR
            is_faint = typical(noise) < thresholds.LOWEST_MEANT_STAIR * typical(point.sizes)
            self._is_rounding = (is_narrow and is_faint) or float_formats.uses_short_floats(scan)
        return mean_slopes if self._is_rounding else [finest, *mean_slopes]

    def _mean_slopes(
        self, scan: Differences, onsets: _Onsets, noise: Array
    ) -> tuple[list[Slopes], Array]:
        """Return the mean slope over each level of stairs, and the noise of the coarsest."""
        found: list[Slopes] = []
        for _ in range(thresholds.NESTED_STAIRS):
            level = self._over_stairs(scan, onsets, noise, is_nested=bool(found))
            if level is None:
                break
            slopes, noise = level
            found.append(slopes)
            onsets = _find_onsets(scan, noise)
        return found, noise

    def _over_stairs(
        self, scan: Differences, onsets: _Onsets, noise: Array, *, is_nested: bool
    ) -> tuple[Slopes, Array] | None:
        """Measure with the stairs' height as noise, and return both; None if there are none."""
        steps, sizes = scan.steps, scan.point.sizes
        onset = onsets.step.max(axis=0)  # by this step, both sides have jumped
        height = onsets.height.max(axis=0)
        has_stairs = onset < np.searchsorted(
            steps, thresholds.STAIR_OVERSHOOT * thresholds.WIDEST_STAIR
        )
        if not has_stairs.any() and not is_nested:
            # An output that barely responds stays on one stair of a short float for long.
            spacing = float_formats.short_spacing(scan.point)
            onset = onsets.step.min(axis=0)
            is_one_spacing = height <= thresholds.STAIR_OVERSHOOT * spacing
            has_stairs = (onset < len(steps)) & is_one_spacing & spacing.any()
        float64_noise = thresholds.SPACINGS_PER_SUM * thresholds.EPSILON * sizes.max()
        if not (height[has_stairs] > float64_noise).any():
            return None

        stepped = np.flatnonzero(has_stairs)
        median_output = stepped[np.argsort(onset[stepped], kind="stable")][len(stepped) // 2]
        if is_nested or not self._jump:
            side = int(onsets.step[:, median_output].argmin())
            jump = _bisect_jump(scan, median_output, side, onsets.step[side, median_output])
            if not jump:
                return None
            self._jump = self._jump or jump

        # An output without stairs of its own may be stuck on one, as a saturated sigmoid is.
        share = min(thresholds.WIDEST_STAIR, typical(height[has_stairs] / sizes[has_stairs]))
        unseen = share * np.where(scan.is_flat, sizes.max(), sizes)
        unseen = np.maximum(typical(height[has_stairs]), unseen)
        noise = np.maximum(noise, np.where(has_stairs, height, unseen))
        slopes = scan.slopes_from_scan(noise, first_pair=np.where(has_stairs, onset, 0))
        if np.isinf(slopes.uncertainty[has_stairs]).mean() > thresholds.SAWTOOTH_OUTPUTS:
            return None
        return replace(slopes, stair_width=float(steps[onset[median_output]])), noise


def _noise_of_flat_outputs(scan: Differences) -> Array:
    """Return the change that an output may have lost, if it did not move at any step.

    It may be saturated. Backward then rounds as coarsely, and a long direction magnifies that.
    """
    reach = min(max(1.0, longest_move(scan.direction)), thresholds.SATURATING_INPUT)
    return np.maximum(scan.point.hidden_spacing * reach, float_formats.short_spacing(scan.point))


def _find_onsets(scan: Differences, noise: Array) -> _Onsets:
    """Find the first step at which an output bends far more than curvature or noise allow."""
    ratio = (scan.steps[1:] / scan.steps[:-1])[:, None]
    index = np.empty((2, noise.size), int)
    height = np.empty((2, noise.size))
    for block in scan.blocks():
        rises = scan.rises[:, :, block]
        # The bend is the second difference |Δf(r h) − r Δf(h)|, which is zero on a straight line
        bend = np.nan_to_num(np.abs(rises[:, 1:] - ratio * rises[:, :-1]), posinf=0.0)
        earlier_bend = np.maximum.accumulate(bend, axis=1)[:, :-1]
        noise_bend = thresholds.NOISE_PER_BEND * ratio * noise[block]
        smooth_bend = earlier_bend * ratio[1:] ** thresholds.SMOOTH_BEND_POWER
        is_sudden = bend[:, 1:] > thresholds.ABRUPT_BEND * np.maximum(smooth_bend, noise_bend[1:])
        straight_bend = thresholds.STRAIGHT_BEND * np.abs(rises[:, 1:-1]) + noise_bend[:-1]
        is_onset = is_sudden & (earlier_bend <= straight_bend)

        first = is_onset.argmax(axis=1)[:, None]
        first_bend = np.take_along_axis(bend[:, 1:], first, axis=1)[:, 0]
        has_onset = is_onset.any(axis=1)
        index[:, block] = np.where(has_onset, first[:, 0] + 2, len(scan.steps))
        height[:, block] = np.where(has_onset, first_bend, 0.0)
    # About r / 2 stairs pass between distant steps, and their errors add up as a random walk.
    stairs_passed = np.append(ratio, [1.0, 1.0])[index - 1] / 2
    return _Onsets(index, height / np.sqrt(stairs_passed).clip(1))


def _bisect_jump(scan: Differences, output: int, side: int, index: int) -> float:
    """Return the height of the jump just below step ``index``; 0 if it is only a kink."""
    low, high = scan.steps[index - 1 : index + 1].tolist()
    sign = 1 if side == 0 else -1
    slope = scan.rises[side, index - 1, output] / low
    # How far the output lies off its earlier straight line, at both ends of the interval.
    at_low, at_high = 0.0, scan.rises[side, index, output] - slope * high
    heights = [abs(at_high)]
    for _ in range(thresholds.JUMP_HALVINGS):
        middle = (low + high) / 2
        rise = sign * scan.point.change(scan.direction, sign * middle)[output]
        at_middle = rise - slope * middle
        if abs(at_middle - at_low) >= abs(at_high - at_middle):
            high, at_high = middle, at_middle
        else:
            low, at_low = middle, at_middle
        heights.append(abs(at_high - at_low))
        if not heights[-1] > thresholds.LOWEST_JUMP * heights[0]:
            return 0.0
    *_, two_halvings_ago, _, last = heights
    return float(last) if last > thresholds.LASTING_JUMP * two_halvings_ago else 0.0
