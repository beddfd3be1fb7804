"""The stream of random numbers behind initializers and every call's ``self.rng``."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ContextDecorator

import numpy as np

from .locks import lock_of

Seed = int | Callable[[], int] | None


class _Stream:
    """A generator that is made on first use, since most calls draw nothing."""

    def __init__(self, seed: Seed) -> None:
        self.seed = seed
        self.generator: np.random.Generator | None = None

    def started(self) -> np.random.Generator:
        """Return the generator. Of several threads, only the first makes it."""
        with lock_of(self):
            if self.generator is None:
                n = _checked(self.seed()) if callable(self.seed) else self.seed
                self.generator = np.random.default_rng(n)
            return self.generator


def _checked(seed: int | None) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ValueError(f"A seed is an integer of 0 or more, not {seed!r}.")
    return seed


class _Override(threading.local):
    def __init__(self) -> None:
        #: One for each open ``seeded`` block of this thread.
        self.streams: list[_Stream] = []


_shared = _Stream(None)
_override = _Override()


def seed(n: int) -> None:
    """Make all that layerkit draws from now on repeatable. NumPy's global state is left alone."""
    global _shared
    stream = _Stream(_checked(n))
    if _override.streams:
        _override.streams[-1] = stream
    else:
        _shared = stream


class _Seeded(ContextDecorator):
    """Overrides the stream for a block. It keeps only the seed, so it can be used again."""

    def __init__(self, seed: Seed) -> None:
        self._seed = seed

    def __enter__(self) -> None:
        _override.streams.append(_Stream(self._seed))

    def __exit__(self, *error: object) -> None:
        _override.streams.pop()


def seeded(n: int | Callable[[], int]) -> _Seeded:
    """Draw from seed ``n`` inside this block and thread, and leave the usual stream untouched.

    ``n`` may be a function that returns the seed. It is called at the first draw, if there is one.
    """
    return _Seeded(n if callable(n) else _checked(n))


def rng() -> np.random.Generator:
    """Return the generator that follows :func:`seed`, for use in initializers and links."""
    stream = _override.streams[-1] if _override.streams else _shared
    return stream.generator or stream.started()
