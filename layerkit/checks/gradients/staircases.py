"""Forwards that move in small jumps, because they round to a short float or to a grid.

Such a forward has two slopes: that of one stair, and that of the flight. Rounding to float32 or
float16 means the flight, and a quantiser means the stair. Where the numbers do not show which it
is, backward may claim either.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array
from .ladder import Ladder, Reading
from .limits import EPSILON, SATURATING
from .probe import Direction, Probe, typical

#: The significant bits of float32, float16 and bfloat16.
_FORMATS = (24, 11, 8)
#: Stairs up to a few spacings of bfloat16 may be rounding; wider ones are the layer's own shape.
_WIDEST = 2.0**-5
#: Stairs within a few spacings of float32 are too fine to be meant.
_SURELY_ROUNDING = 2.0**-21
#: Halvings that tell a jump from a kink, unless that lies in the last 16,000th of the interval.
_HALVINGS = 15


@dataclass(frozen=True)
class _Onsets:
    """Where each output first leaves its smooth course, by side."""

    #: The rung, or the number of rungs where it never does.
    rung: Array
    #: By how much.
    height: Array


class Surveyor:
    """Reads ladders for one input, and remembers what it has learnt about forward's stairs."""

    def __init__(self) -> None:
        #: The height of one stair, once one has been found.
        self._jump = 0.0
        self._is_rounding: bool | None = None

    def readings(self, ladder: Ladder) -> list[Reading]:
        """Return each reading that a right backward may agree with, the finest first."""
        probe = ladder.probe
        hidden = probe.hidden_spacing
        onsets = _find_onsets(ladder, probe.spacing)
        # Backward rounds as coarsely for a saturated output, and a long direction magnifies that.
        reach = max(1.0, *(float(np.abs(move).max()) for move in ladder.direction.values()))
        stuck = np.maximum(hidden * min(reach, SATURATING), _short_spacing(probe))
        noise = probe.spacing + np.where(ladder.flat, stuck, 0.0)
        found = [sharp := ladder.read(noise)]
        lost = onsets.height * (onsets.height < 16 * hidden)
        slack = (lost / ladder.steps[onsets.rung - 1]).max(axis=0)
        noise = np.maximum(noise, lost.max(axis=0))
        for _ in range(2):  # float16 stairs may stand on float32 ones
            coarser = self._read_flight(ladder, onsets, noise, nested=len(found) > 1)
            if coarser is None:
                break
            reading, noise = coarser
            found.append(reading)
            onsets = _find_onsets(ladder, noise)
        if len(found) == 1:
            return [replace(sharp, uncertainty=np.maximum(sharp.uncertainty, slack))]
        if _on_grid(probe, ladder, self._jump):
            level = ~ladder.rises[:, 0].all(axis=0)  # on a stair, whatever the next one suggests
            # A grid as fine as a short float's may be meant as rounding, too.
            is_fine = bool(self._jump < 2.0 ** -_FORMATS[-1] * probe.sizes.max())
            return [replace(sharp, slope=np.where(level, 0.0, sharp.slope)), *found[1:] * is_fine]
        if self._is_rounding is None:
            self._is_rounding = (
                found[1].stair < _SURELY_ROUNDING and _is_faint(probe, noise)
            ) or _uses_short_floats(probe, ladder)
        return found[1:] if self._is_rounding else found

    def _read_flight(
        self, ladder: Ladder, onsets: _Onsets, noise: Array, *, nested: bool
    ) -> tuple[Reading, Array] | None:
        """Read the slope over many stairs, with their height as noise; None if there are none."""
        steps, sizes = ladder.steps, ladder.probe.sizes
        later = onsets.rung.max(axis=0)
        height = onsets.height.max(axis=0)
        stepped = later < np.searchsorted(steps, 2 * _WIDEST)
        if not stepped.any() and not nested and _short_spacing(ladder.probe).any():
            # An output that barely responds stays on one stair of a short float for long.
            later = onsets.rung.min(axis=0)
            stepped = (later < len(steps)) & (height <= 2 * _short_spacing(ladder.probe))
        if not (height[stepped] > 16 * EPSILON * sizes.max()).any():
            return None  # no stairs, or only float64's own, in an output that cancels to zero
        candidates = np.flatnonzero(stepped)
        candidates = candidates[np.argsort(later[candidates], kind="stable")]
        middle = candidates[len(candidates) // 2]
        if nested or not self._jump:
            side = int(onsets.rung[:, middle].argmin())
            jump = _jump(ladder, middle, side, onsets.rung[side, middle])
            if not jump:
                return None
            self._jump = self._jump or jump
        usual = typical(height[stepped])
        share = min(_WIDEST, typical(height[stepped] / sizes[stepped]))
        # An output without stairs of its own may be stuck on one, as a saturated sigmoid is.
        unseen = np.maximum(usual, share * np.where(ladder.flat, sizes.max(), sizes))
        noise = np.maximum(noise, np.where(stepped, height, unseen))
        reading = ladder.read(noise, start=np.where(stepped, later, 0))
        if np.isinf(reading.uncertainty[stepped]).mean() > 1 / 2:
            return None  # jumps as high as the outputs themselves: a sawtooth, and no rounding
        return replace(reading, stair=float(steps[later[middle]])), noise


def _find_onsets(ladder: Ladder, noise: Array) -> _Onsets:
    """Find the first rung at which an output bends far more than curvature or noise allow."""
    steps = ladder.steps
    ratio = (steps[1:] / steps[:-1])[:, None]
    rung = np.empty((2, noise.size), int)
    height = np.empty((2, noise.size))
    for block in ladder.blocks():
        rises = ladder.rises[:, :, block]
        bend = np.nan_to_num(np.abs(rises[:, 1:] - ratio * rises[:, :-1]), posinf=0.0)
        before = np.maximum.accumulate(bend, axis=1)[:, :-1]
        # A smooth bend grows with the square of the step, or at an inflection with its cube.
        expected = np.maximum(before * ratio[1:] ** 3, 8 * ratio[1:] * noise[block])
        # An exponential outgrows that too, but only once it has bent a good deal.
        was_straight = before <= np.abs(rises[:, 1:-1]) / 8 + 8 * ratio[:-1] * noise[block]
        abrupt = (bend[:, 1:] > 2 * expected) & was_straight
        first = abrupt.argmax(axis=1)[:, None]
        found = abrupt.any(axis=1)
        rung[:, block] = np.where(found, first[:, 0] + 2, len(steps))
        height[:, block] = found * np.take_along_axis(bend[:, 1:], first, axis=1)[:, 0]
    # Many stairs may pass between distant rungs, so that only the spread around them is noise.
    return _Onsets(rung, height / np.sqrt(np.append(ratio, [1.0, 1.0])[rung - 1] / 2).clip(1))


def _jump(ladder: Ladder, output: int, side: int, rung: int) -> float:
    """Bisect the bend below ``rung`` and return the jump in it; 0 for a kink, which vanishes."""
    low, high = ladder.steps[rung - 1 : rung + 1].tolist()
    sign = (1, -1)[side]
    slope = ladder.rises[side, rung - 1, output] / low
    at_low, at_high = 0.0, ladder.rises[side, rung, output] - slope * high
    heights = [abs(at_high)]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        rise = sign * ladder.probe.change(ladder.direction, sign * middle)[output]
        at_middle = rise - slope * middle
        if abs(at_middle - at_low) >= abs(at_high - at_middle):
            high, at_high = middle, at_middle
        else:
            low, at_low = middle, at_middle
        heights.append(abs(at_high - at_low))
        if not heights[-1] > heights[0] / 256:  # more stairs than that would have shown earlier
            return 0.0
    return float(heights[-1]) if heights[-1] > heights[-3] / 2 else 0.0


def _short_spacing(probe: Probe) -> Array:
    """Return each output's spacing in the shortest float that holds them all; 0 if none does."""
    fractions, exponents = np.frexp(probe.sizes)
    for bits in reversed(_FORMATS):
        if not (fractions * 2.0**bits % 1).any():
            return np.asarray(np.ldexp(np.sign(fractions), exponents - bits))
    return np.zeros(probe.sizes.shape)


def _is_faint(probe: Probe, noise: Array) -> bool:
    """Say whether the stairs are as low as they are narrow, unlike those of a count."""
    return typical(noise) < 8 * _SURELY_ROUNDING * typical(probe.sizes)


def _seen_values(probe: Probe, ladder: Ladder) -> Array:
    """Return a sorted sample of the magnitudes that the moving outputs took."""
    outputs = np.flatnonzero(~ladder.flat)[:200]
    ups = probe.values[outputs] + ladder.rises[0][:, outputs]
    values = np.abs(np.append(ups, probe.values[outputs] - ladder.rises[1][:, outputs]))
    return np.unique(values[np.isfinite(values) & (values > 0)])


def _on_grid(probe: Probe, ladder: Ladder, jump: float) -> bool:
    """Say whether all outputs are multiples of one stair that no float format would have."""
    values = _seen_values(probe, ladder)
    rises = np.abs(ladder.rises[0][:, np.flatnonzero(~ladder.flat)[:8]])
    spacing = jump
    for multiple in (*np.sort(rises[rises > jump / 2]), *values):  # each sharpens the estimate
        spacing = multiple / max(1.0, np.rint(multiple / spacing))
    counts = values / spacing
    tolerance = 1e-6 + 64 * EPSILON * counts.max(initial=0.0)
    if not (abs(spacing / jump - 1) < 0.01 and tolerance < 0.01 and counts.size):
        return False
    is_binary = abs(np.log2(spacing) - np.rint(np.log2(spacing))) < 1e-6
    is_decimal = abs(float(f"{spacing:.1e}") / spacing - 1) < 1e-9
    # A short float times a constant is on a grid too, as long as it keeps its exponent.
    is_scaled_float = any(2 ** (bits - 1) <= counts[0] + 0.5 < 2 ** (bits + 2) for bits in _FORMATS)
    is_whole = np.abs(counts - np.rint(counts)).max() < tolerance
    return bool(is_whole and not is_binary and (is_decimal or not is_scaled_float))


def _uses_short_floats(probe: Probe, ladder: Ladder) -> bool:
    """Look for the mark of a short float in the outputs, or in where the inputs make them jump."""
    values = _seen_values(probe, ladder)
    fractions = np.frexp(values)[0]
    for bits in _FORMATS:
        digits = fractions * 2.0**bits
        if np.abs(digits - np.rint(digits)).max(initial=0.0) < 1e-6:
            # A fixed grid runs out of digits toward zero; a float uses its last one everywhere.
            smallest = np.rint(digits[: max(8, len(digits) // 4)])
            if (smallest % 2).mean() > 0.25:
                return True
    return any(_jumps_between_floats(probe, ladder.direction, bits) for bits in _FORMATS)


def _jumps_between_floats(probe: Probe, direction: Direction, bits: int) -> bool:
    """Say whether forward jumps just where the inputs round to the next float with ``bits``."""
    inside, across, cell = {}, {}, {}
    for position, movement in direction.items():
        x = np.where(movement != 0, probe.arrays[position], 0.0)
        spacing = np.ldexp(np.sign(x), np.frexp(x)[1] - bits)
        centre = np.where(x != 0, np.rint(x / spacing) * spacing - x, 0.0)
        cell[position] = centre
        inside[position], across[position] = centre + 0.499 * spacing, centre + 0.501 * spacing
    middle, before, after = (probe.change(moves, 1.0) for moves in (cell, inside, across))
    changed = after != middle
    sudden = np.abs(after - before) > np.abs(after - middle) / 4
    return bool(changed.any() and sudden[changed].mean() > 0.9)
