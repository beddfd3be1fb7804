"""Losses, and accuracy."""

import layerkit as lk

from .accuracy import AccuracyFunction
from .binary_cross_entropy import BinaryCrossEntropyWithLogitsFunction
from .cross_entropy import CrossEntropyFunction
from .mse import MSELossFunction

__all__ = [
    "AccuracyFunction",
    "BinaryCrossEntropyWithLogitsFunction",
    "CrossEntropyFunction",
    "MSELossFunction",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer ``F.cross_entropy``, the other losses, and ``F.accuracy``."""
    registry.add(CrossEntropyFunction, name="cross_entropy")
    registry.add(BinaryCrossEntropyWithLogitsFunction, name="binary_cross_entropy_with_logits")
    registry.add(MSELossFunction, name="mse_loss")
    registry.add(AccuracyFunction, name="accuracy")
