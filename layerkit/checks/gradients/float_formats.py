"""Telling the stairs of a short float from those of a quantiser, by the values that forward gives.

A quantiser's outputs are multiples of one spacing. A float's spacing doubles with each power of
two, and its values have a fixed number of significant bits.
"""

import numpy as np

from ...core.arrays import Array
from . import thresholds
from .differences import Differences
from .point import Point


def short_spacing(point: Point) -> Array:
    """Return each output's spacing in the shortest float that holds them all; 0 if none does."""
    fractions, exponents = np.frexp(point.sizes)
    for bits in sorted(thresholds.SHORT_FLOAT_BITS):
        if not (fractions * 2.0**bits % 1).any():
            return np.asarray(np.ldexp(np.sign(fractions), exponents - bits))
    return np.zeros(point.sizes.shape)


def is_on_grid(scan: Differences, jump: float) -> bool:
    """Say whether all outputs are multiples of one spacing that no float format would have."""
    values = _seen_magnitudes(scan)
    moving = np.flatnonzero(~scan.is_flat)[: thresholds.OUTPUTS_FOR_SPACING]
    rises = np.abs(scan.rises[0][:, moving])
    spacing = jump
    for multiple in (*np.sort(rises[rises > jump / 2]), *values):  # each sharpens the estimate
        spacing = multiple / max(1.0, np.rint(multiple / spacing))

    counts = values / spacing
    count_error = thresholds.GRID_SPACINGS * thresholds.EPSILON * counts.max(initial=0.0)
    tolerance = thresholds.WHOLE_NUMBER + count_error
    matches_jump = abs(spacing / jump - 1) < thresholds.GRID_MATCH
    if not (matches_jump and tolerance < thresholds.GRID_MATCH and counts.size):
        return False
    if not _are_whole(counts, tolerance) or _are_whole(np.log2(spacing), thresholds.WHOLE_NUMBER):
        return False

    is_decimal = abs(float(f"{spacing:.1e}") / spacing - 1) < thresholds.DECIMAL_MATCH
    # A short float times a constant is on a grid too, as long as it keeps its exponent.
    is_scaled_float = any(
        2 ** (bits - 1) <= counts[0] + 0.5 < 2 ** (bits + thresholds.SCALED_FLOAT_BITS)
        for bits in thresholds.SHORT_FLOAT_BITS
    )
    return bool(is_decimal or not is_scaled_float)


def uses_short_floats(scan: Differences) -> bool:
    """Say whether forward rounds its outputs, or its inputs, to float32, float16 or bfloat16."""
    values = _seen_magnitudes(scan)
    formats = thresholds.SHORT_FLOAT_BITS
    if any(_have_significant_bits(values, bits) for bits in formats):
        return True
    return any(_jumps_between_floats(scan, bits) for bits in formats)


def _seen_magnitudes(scan: Differences) -> Array:
    """Return a sorted sample of the magnitudes that the moving outputs took."""
    outputs = np.flatnonzero(~scan.is_flat)[: thresholds.OUTPUTS_SAMPLED]
    centre = scan.point.values[outputs]
    values = np.append(centre + scan.rises[0][:, outputs], centre - scan.rises[1][:, outputs])
    values = np.abs(values)
    return np.unique(values[np.isfinite(values) & (values > 0)])


def _are_whole(numbers: Array, tolerance: float) -> bool:
    return bool(np.abs(numbers - np.rint(numbers)).max(initial=0.0) < tolerance)


def _have_significant_bits(values: Array, bits: int) -> bool:
    """Say whether the sorted ``values`` need exactly this many significant bits."""
    significands = np.frexp(values)[0] * 2.0**bits
    if not _are_whole(significands, thresholds.WHOLE_NUMBER):
        return False
    # A fixed grid runs out of digits toward zero; a float uses its last one everywhere.
    count = len(values) // thresholds.SMALLEST_VALUES_DIVISOR
    smallest = np.rint(significands[: max(thresholds.FEWEST_SMALLEST_VALUES, count)])
    return bool((smallest % 2).mean() > thresholds.ODD_SIGNIFICANDS)


def _jumps_between_floats(scan: Differences, bits: int) -> bool:
    """Say whether forward jumps just where the inputs round to the next float with ``bits``."""
    to_float, to_before, to_past = {}, {}, {}
    for position, movement in scan.direction.items():
        x = np.where(movement != 0, scan.point.arrays[position], 0.0)
        spacing = np.ldexp(np.sign(x), np.frexp(x)[1] - bits)
        to_float[position] = np.where(x != 0, np.rint(x / spacing) * spacing - x, 0.0)
        to_before[position] = to_float[position] + thresholds.BEFORE_MIDPOINT * spacing
        to_past[position] = to_float[position] + thresholds.PAST_MIDPOINT * spacing
    at_float, before, past = (scan.point.change(way, 1.0) for way in (to_float, to_before, to_past))
    has_changed = past != at_float
    is_sudden = np.abs(past - before) > thresholds.SUDDEN_CHANGE * np.abs(past - at_float)
    return bool(has_changed.any() and is_sudden[has_changed].mean() > thresholds.SUDDEN_OUTPUTS)
