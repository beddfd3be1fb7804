"""Model-written, model-labelled layers, written without sight of the checks that they test."""

from ..case import Pair
from . import (
    intent,
    jax_layers,
    lengths_numpy,
    lengths_torch,
    notes,
    published_numpy,
    published_torch,
    special_inputs,
    values,
)

PAIRS = [
    *lengths_numpy.PAIRS,
    *lengths_torch.PAIRS,
    *values.PAIRS,
    *special_inputs.PAIRS,
    *notes.PAIRS,
    *intent.PAIRS,
    *jax_layers.PAIRS,
    *published_numpy.PAIRS,
    *published_torch.PAIRS,
]

__all__ = ["PAIRS", "Pair"]
