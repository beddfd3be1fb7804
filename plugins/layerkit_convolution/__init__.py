"""Layers for images and sequences: convolution, pooling and flattening."""

import layerkit as lk

from .convolution import Conv2dFunction
from .convolution1d import Conv1dFunction
from .flatten import FlattenFunction
from .links import AdaptiveAvgPool2d, AvgPool2d, Conv1d, Conv2d, Flatten, MaxPool2d
from .pooling import AdaptiveAvgPool2dFunction, AvgPool2dFunction, MaxPool2dFunction

__all__ = [
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool2dFunction",
    "AvgPool2d",
    "AvgPool2dFunction",
    "Conv1d",
    "Conv1dFunction",
    "Conv2d",
    "Conv2dFunction",
    "Flatten",
    "FlattenFunction",
    "MaxPool2d",
    "MaxPool2dFunction",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer each layer as a function in ``F`` and a link in ``L``."""
    registry.add(Conv1dFunction, name="conv1d")
    registry.add(Conv2dFunction, name="conv2d")
    registry.add(MaxPool2dFunction, name="max_pool2d")
    registry.add(AvgPool2dFunction, name="avg_pool2d")
    registry.add(AdaptiveAvgPool2dFunction, name="adaptive_avg_pool2d")
    registry.add(FlattenFunction, name="flatten")
    for link in (Conv1d, Conv2d, MaxPool2d, AvgPool2d, AdaptiveAvgPool2d, Flatten):
        registry.add(link)
