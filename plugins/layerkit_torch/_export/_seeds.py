"""The seeds of a wrapped layer's random numbers.

They come from PyTorch's generator, so ``manual_seed`` holds and a checkpoint draws the same again.
Each is a function, which is called only if the layer draws.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

import layerkit as lk

from .._private import vmap_randomness

Seed = Callable[[], int]


def draw_seed() -> int:
    """Draw a seed for layerkit from the CPU's generator."""
    return int(torch.randint(2**62, (), device="cpu"))


def seed_under_transforms() -> Seed:
    """Return one seed for all slices of a call, or one that raises if a ``vmap`` forbids draws."""
    return _refuse if "error" in vmap_randomness() else cache(draw_seed)


def seed_of_slice(seed: Seed, index: int) -> Seed:
    """Return the seed for one slice of a ``vmap`` with ``randomness="different"``."""
    return lambda: int(np.random.default_rng([seed(), index]).integers(2**62))


def mapped_where_draws_differ() -> list[torch.Tensor]:
    """Return an empty tensor that each ``vmap`` with ``randomness="different"`` maps, if any does.

    A ``vmap`` passes over a call that has no mapped tensor, and all samples would get one mask.
    """
    modes = vmap_randomness()
    if "different" not in modes or "error" in modes:
        return []
    return [torch.randint(1, (0,), device="cpu")]


def _refuse() -> int:
    raise lk.InputError(
        "A layerkit layer drew random numbers under torch.vmap. Pass randomness='different' or "
        "randomness='same' to vmap, or put the layer in evaluation mode."
    )
