"""Losses, and accuracy."""

import layerkit as lk

from .accuracy import AccuracyFunction
from .cross_entropy import CrossEntropyFunction
from .mse import MSELossFunction

__all__ = ["AccuracyFunction", "CrossEntropyFunction", "MSELossFunction"]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer ``F.cross_entropy``, ``F.mse_loss`` and ``F.accuracy``."""
    registry.add(CrossEntropyFunction, name="cross_entropy")
    registry.add(MSELossFunction, name="mse_loss")
    registry.add(AccuracyFunction, name="accuracy")
