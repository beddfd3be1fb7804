"""Where a check's random numbers come from."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from ...core.randomness import seeded
from ...registry import Registry


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Return a generator of its own for each purpose, so that no check depends on another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """Seed layerkit's stream and NumPy's global state, and put both back afterwards."""
    before = np.random.get_state(legacy=False)
    try:
        np.random.seed(seed % 2**32)
        with seeded(seed):
            yield
    finally:
        np.random.set_state(before)


@contextmanager
def frameworks_seeded(seed: int, registry: Registry) -> Iterator[None]:
    """Have the plugins seed their frameworks for this block."""
    with ExitStack() as stack:
        for context in registry._hooks().layerkit_seeded(seed=seed):
            stack.enter_context(context)
        yield
