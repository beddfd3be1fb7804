"""Which floats a comparison runs in."""

from typing import NamedTuple

import numpy as np

from ...forward.floats import HALVES, shortest
from ...gradients import thresholds
from ...layer.memory import tolerating_refusal
from ...layer.transforms import cast_floats
from ..rounding import given_float, measured_spacing
from ..subject import EXAMPLE, Subject, Variant
from .jitter import exact_inputs, half_inside
from .pairing import Pairing
from .randomness import is_random
from .sides import Side


class Floats(NamedTuple):
    """The floats of one comparison, by name."""

    #: What the layer runs in, and the reference for its own error.
    layer: str
    #: What the reference runs in for the truth.
    truth: str
    #: The shortest that either side computes in.
    rounding: str


def takes(side: Side, dtype: str) -> bool:
    """Say whether a side's forward runs in a float."""
    with tolerating_refusal(), side.open() as opened:
        opened.run(EXAMPLE, dtype)
        return True
    return False


def formula_float(subject: Subject, pairing: Pairing) -> str:
    """Return the float to judge the formula in: float32 for a half float, if that is any finer."""
    given = subject.once(given_float)
    if given not in HALVES or not takes(pairing.layer, "float32"):
        return given
    is_half_inside = measured_spacing(subject) >= thresholds.HALF_PRECISION or half_inside(
        pairing.layer, _spelt_out(subject, pairing), subject.once(exact_inputs), "float32"
    )
    return given if is_half_inside else "float32"


def floats_for(subject: Subject, pairing: Pairing, dtype: str) -> Floats:
    """Return the floats for a comparison in which the layer runs in ``dtype``."""
    reference = pairing.reference
    # A generator gives other numbers in another float.
    wider = () if is_random(reference, EXAMPLE, None) else ("float64", "float32")
    candidates = (*wider, dtype, "float32", subject.once(given_float))
    truth = next((name for name in candidates if takes(reference, name)), dtype)
    inside = half_inside(reference, _spelt_out(subject, pairing), subject.once(exact_inputs), truth)
    return Floats(dtype, truth, shortest([dtype, truth, inside or truth]))


def _spelt_out(subject: Subject, pairing: Pairing) -> Variant:
    arrays = cast_floats(subject.arrays, np.float64)
    return EXAMPLE._replace(arrays=arrays, parameters=pairing.held)
