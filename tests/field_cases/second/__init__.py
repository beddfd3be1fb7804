"""Layers with and without faults, model-written and model-labelled without sight of the checker."""

from ..case import Pair
from . import (
    intent,
    lengths,
    lengths_torch,
    notes,
    right_jax,
    right_numpy,
    right_torch_geometry,
    right_torch_sequences,
    special_inputs,
    values,
)

PAIRS = [
    *lengths.PAIRS,
    *lengths_torch.PAIRS,
    *values.PAIRS,
    *special_inputs.PAIRS,
    *notes.PAIRS,
    *intent.PAIRS,
    *right_numpy.PAIRS,
    *right_torch_sequences.PAIRS,
    *right_torch_geometry.PAIRS,
    *right_jax.PAIRS,
]

__all__ = ["PAIRS", "Pair"]
