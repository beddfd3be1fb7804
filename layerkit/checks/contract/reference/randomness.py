"""Whether a random layer and its reference make the same use of their random numbers.

Both start from the same state. But ``u > p`` and ``u < 1 − p`` are both right, and drop other
elements. So a difference counts only if the two vary together: over several draws, each output of
the one must rise and fall with that of the other.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....core.arrays import Array
from ...gradients.vectors import joined, largest
from ...layer.memory import tolerating_refusal
from ...layer.outputs import Output
from ..subject import Variant
from .sides import Side

_DRAWS = 12
#: The mean correlation from which two sides count as drawing alike.
_ALIKE = 0.9
#: Outputs that vary by less than this share of the largest do so by rounding, as on a GPU.
_ROUNDING = 1e-5


def is_random(side: Side, variant: Variant, dtype: str | None) -> bool:
    """Say whether a second call gives other outputs than the first."""
    with tolerating_refusal(), side.open(variant) as opened:
        layer = opened.at(variant, dtype)
        calls = [_joined(view.outputs(layer.point)) for view in (layer, layer.continued())]
        return bool(_varies(np.stack(calls)).any())
    return False


def draw_alike(layer: Side, reference: Side, variant: Variant, dtype: str | None) -> bool:
    """Say whether the two sides' outputs vary together from draw to draw."""
    with tolerating_refusal():
        got, wanted = (_draws(side, variant, dtype) for side in (layer, reference))
        varies = _varies(got) | _varies(wanted)
        got, wanted = (draws[:, varies] - draws[:, varies].mean(axis=0) for draws in (got, wanted))
        with np.errstate(all="ignore"):  # ρ = Σ a b / √(Σ a² Σ b²), for each output
            sizes = np.linalg.norm(got, axis=0) * np.linalg.norm(wanted, axis=0)
            correlations = np.nan_to_num((got * wanted).sum(axis=0) / sizes)
        return bool(varies.any() and correlations.mean() > _ALIKE)
    return False


def _draws(side: Side, variant: Variant, dtype: str | None) -> Array:
    """Return a row of outputs per draw. Repeated calls move on any generator that it holds."""
    rows = []
    for number in range(_DRAWS):
        with replace(side, seed=side.seed + number).open(variant) as opened:
            layer = opened.at(variant, dtype)
            outputs = layer.outputs(layer.point)
            for _ in range(number):
                outputs = layer.continued().outputs(layer.point)
            rows.append(_joined(outputs))
    return np.stack(rows)


def _joined(outputs: Sequence[Output]) -> Array:
    in_order = sorted(outputs, key=lambda output: str(output.path))
    return joined([output.array for output in in_order if output.array is not None])


def _varies(draws: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.ptp(draws, axis=0) > _ROUNDING * largest(draws))
