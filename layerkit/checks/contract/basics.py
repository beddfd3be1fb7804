"""The checks at the example as it is given."""

from __future__ import annotations

import numpy as np

from ...errors import WriteError
from ..faults import unwrapped
from ..report import Outcome
from ..subject import NothingToCheckError
from .trial import Trial


def runs(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Forward and backward run, and return the right number of arrays."""
    outcome = trial.gradients
    if trial.error is None or _wrote(trial):
        return None
    if isinstance(trial.error, NothingToCheckError):
        trial.require_running()
    return outcome


def no_writes(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Neither method writes into its inputs or its upstream gradients."""
    outcome = trial.gradients
    if _wrote(trial):
        return outcome
    trial.require_running()
    return None


def gradients(trial: Trial, rng: np.random.Generator) -> Outcome:
    """Every gradient is right at the example."""
    return trial.gradients


def _wrote(trial: Trial) -> bool:
    return trial.error is not None and isinstance(unwrapped(trial.error), WriteError)
