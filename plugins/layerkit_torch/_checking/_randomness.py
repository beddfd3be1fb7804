"""PyTorch's global generators: that of the CPU, and that of each GPU once CUDA is in use."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def _generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]


def random_state() -> list[bytes]:
    """Return a value that changes when PyTorch draws, on any device."""
    return [generator.get_state().numpy().tobytes() for generator in _generators()]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from ``seed`` inside this block, and leave the generators as they were."""
    states = [(generator, generator.get_state()) for generator in _generators()]
    try:
        for generator, _ in states:
            generator.manual_seed(int(seed) % 2**64)
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)
