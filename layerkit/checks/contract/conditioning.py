"""Finding the inputs at which forward is so ill-conditioned that no step can measure a slope.

A recurrence with large weights is, at long lengths. So are the singular vectors of a matrix that
has lost rank, and the inverse of one that is almost singular. Backward has no say in this.
"""

from contextlib import suppress

from ..gradients.thresholds import CHAOS_CHANGE, CHAOS_ROUNDINGS, CHAOS_STEP
from ..gradients.vectors import largest
from ..layer.open_layer import OpenLayer
from ..layer.seeds import stream
from .check import SkipCheck
from .measuring import differentiated
from .subject import refusals


def is_ill_conditioned(layer: OpenLayer, epsilon: float, usual_size: float = 0) -> bool:
    """Say whether a tiny relative change of a layer's point moves its outputs by a large share.

    That is a share of the largest output, or of ``usual_size`` if that is more. It must also be
    many times ``epsilon``, the spacing of the floats that forward computes in.
    """
    function, rng = differentiated(layer), stream(layer.seed, "chaos")
    moved = list(function.point)
    for i, leaf in enumerate(function.leaves):
        if leaf.requires_grad:
            moved[i] = moved[i] * (1 + CHAOS_STEP * rng.standard_normal(moved[i].shape))
    with suppress(SkipCheck), refusals("a nearby input"):
        before, after = function.forward(function.point), function.forward(moved)
        change = max(largest(b - a) for a, b in zip(before, after, strict=True))
        share = max(CHAOS_CHANGE, CHAOS_ROUNDINGS * epsilon)
        return change > share * max(usual_size, *map(largest, before))
    return False
