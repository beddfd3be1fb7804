"""Activations and dropout, each as a function and as a link."""

import layerkit as lk

from .dropout import Dropout, DropoutFunction
from .elementwise import (
    Identity,
    IdentityFunction,
    ReLU,
    ReLUFunction,
    Sigmoid,
    SigmoidFunction,
    SiLU,
    SiLUFunction,
    Tanh,
    TanhFunction,
)
from .gelu import GELU, GELUFunction
from .softmax import LogSoftmax, LogSoftmaxFunction, Softmax, SoftmaxFunction
from .softplus import Softplus, SoftplusFunction

__all__ = [
    "GELU",
    "Dropout",
    "DropoutFunction",
    "GELUFunction",
    "Identity",
    "IdentityFunction",
    "LogSoftmax",
    "LogSoftmaxFunction",
    "ReLU",
    "ReLUFunction",
    "SiLU",
    "SiLUFunction",
    "Sigmoid",
    "SigmoidFunction",
    "Softmax",
    "SoftmaxFunction",
    "Softplus",
    "SoftplusFunction",
    "Tanh",
    "TanhFunction",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer ``F.relu`` and ``L.ReLU``, and likewise the rest."""
    registry.add(IdentityFunction, name="identity")
    registry.add(ReLUFunction, name="relu")
    registry.add(SigmoidFunction, name="sigmoid")
    registry.add(TanhFunction, name="tanh")
    registry.add(GELUFunction, name="gelu")
    registry.add(SiLUFunction, name="silu")
    registry.add(SoftplusFunction, name="softplus")
    registry.add(SoftmaxFunction, name="softmax")
    registry.add(LogSoftmaxFunction, name="log_softmax")
    registry.add(DropoutFunction, name="dropout")
    for link in (Identity, ReLU, Sigmoid, Tanh, GELU, SiLU, Softplus, Softmax, LogSoftmax, Dropout):
        registry.add(link)
