"""Does a layer give the same value whether or not its gradient is asked for?

The vector-Jacobian test takes its slopes from ``forward``, but training gets its value from
``vjp``. A rule such as JAX's ``custom_vjp`` computes that value anew, and may get it wrong while
its gradient is right.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ..layer.memory import tolerating_refusal
from ..layer.protocol import Differentiable
from ..layer.transforms import Trainable, cast_floats
from . import thresholds
from .closeness import discrepancy, nudged
from .results import CountsDiffer, ValueDiffers


def check_value(layer: Differentiable, rng: np.random.Generator) -> ValueDiffers | None:
    """Return how the outputs of ``vjp`` differ from those of ``forward``, if they do."""
    function = Trainable(layer)
    point = function.point
    with np.errstate(all="ignore"):
        found = _difference(function, point)
        if found is None:
            return None

        # Two formulas round differently, which float64 and a nudge of the inputs tell apart.
        with tolerating_refusal():  # the layer may refuse float64
            found = _difference(function, cast_floats(point, np.float64))
            point = cast_floats(point, np.float64)
        with tolerating_refusal():  # the nudge may leave its domain
            nearby = function.forward([nudged(array, rng) for array in point])
            found = _difference(function, point, nearby)

        # A forward that is random gives another difference each time.
        repeats = {repr(_difference(function, point)) for _ in range(thresholds.REPEATS)}
    return found if len(repeats) == 1 else None


def _difference(
    function: Trainable, point: Sequence[Array], nearby: Sequence[Array] | None = None
) -> ValueDiffers | None:
    plain = function.forward(point)
    recorded, _ = function.vjp(point)
    if len(recorded) != len(plain):
        return ValueDiffers(0, CountsDiffer(len(recorded), len(plain)))
    for index, (got, wanted) in enumerate(zip(recorded, plain, strict=True)):
        noise = None if nearby is None else nearby[index]
        # A sum such as 1 + erf(x) rounds at the size of its terms, however small the result.
        if how := discrepancy(got, wanted, thresholds.SAME_RESULT, noise, floor=1.0):
            return ValueDiffers(index, how)
    return None
