"""The checks at the example as it is given. All three read one run of the gradient checker."""

import numpy as np

from ...errors import WriteError
from ..layer.opening import NothingToCheckError
from ..report import reasons
from ..report.data import Outcome
from ..report.tracebacks import unwrapped
from .check import SkipCheck
from .subject import Subject


def runs(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Forward and backward run, and return the right number of arrays."""
    if subject.error is None or _wrote(subject):
        return None
    if isinstance(subject.error, NothingToCheckError):
        raise SkipCheck(reasons.NOTHING_TO_DIFFERENTIATE)
    return subject.gradients


def no_writes(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Neither method writes into its inputs or its upstream gradients."""
    if subject.write is None:
        subject.require_running()
    return subject.write


def gradients(subject: Subject, rng: np.random.Generator) -> Outcome:
    """Every gradient is right at the example."""
    return subject.gradients


def _wrote(subject: Subject) -> bool:
    return subject.error is not None and isinstance(unwrapped(subject.error), WriteError)
