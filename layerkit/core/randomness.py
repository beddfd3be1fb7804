"""The stream of random numbers behind initializers and every call's ``self.rng``."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np


class _Stream:
    """A generator that is made on first use, since most calls draw nothing."""

    def __init__(self, seed: int | Callable[[], int] | None) -> None:
        self.seed = seed
        self.generator: np.random.Generator | None = None


def _checked(seed: int | None) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ValueError(f"A seed is an integer of 0 or more, not {seed!r}.")
    return seed


class _Override(threading.local):
    stream: _Stream | None = None


_shared = _Stream(None)
_override = _Override()


def seed(n: int) -> None:
    """Make all that layerkit draws from now on repeatable. NumPy's global state is left alone."""
    global _shared
    if _override.stream is None:
        _shared = _Stream(_checked(n))
    else:
        _override.stream = _Stream(_checked(n))


@contextmanager
def seeded(n: int | Callable[[], int]) -> Iterator[None]:
    """Draw from seed ``n`` inside this block and thread, and leave the usual stream untouched.

    ``n`` may be a function that returns the seed. It is called at the first draw, if there is one.
    """
    before, _override.stream = _override.stream, _Stream(n if callable(n) else _checked(n))
    try:
        yield
    finally:
        _override.stream = before


def rng() -> np.random.Generator:
    """Return the generator that follows :func:`seed`, for use in initializers and links."""
    stream = _override.stream or _shared
    if stream.generator is None:
        n = _checked(stream.seed()) if callable(stream.seed) else stream.seed
        stream.generator = np.random.default_rng(n)
    return stream.generator
