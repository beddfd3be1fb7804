"""The stream of random numbers behind initializers and every call's ``self.rng``.

A forked child reseeds each stream from its state and from the count of forks so far. So children
differ from each other and from their parent, and a seeded run repeats.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import ContextDecorator, ExitStack
from typing import Any

import numpy as np

from .locks import lock_of

Seed = int | Callable[[], int] | None


class _Stream:
    """A generator that is made on first use, since most calls draw nothing."""

    def __init__(self, seed: Seed) -> None:
        self.seed = seed
        self.generator: np.random.Generator | None = None
        #: How many children this process has forked since the stream began.
        self.forks = 0
        #: The child's number in each fork that led to this process before there was a generator.
        self._child_numbers: list[int] = []

    def started(self) -> np.random.Generator:
        """Return the generator. Of several threads, only the first makes it."""
        with lock_of(self):
            if self.generator is None:
                n = _checked(self.seed()) if callable(self.seed) else self.seed
                generator = np.random.default_rng(n)
                for number in self._child_numbers:
                    _reseed(generator, number)
                self.generator = generator
            return self.generator

    def reseed_in_child(self) -> None:
        """Leave the parent's sequence, now or when the generator is made."""
        if self.generator is None:
            self._child_numbers.append(self.forks)
        else:
            _reseed(self.generator, self.forks)
        self.forks = 0


def _reseed(generator: np.random.Generator, child_number: int) -> None:
    """Reseed in place, since a dataset or a link may have kept the generator."""
    entropy = generator.integers(2**63, size=2).tolist()
    sequence = np.random.SeedSequence(entropy, spawn_key=[child_number])
    generator.bit_generator.state = np.random.PCG64(sequence).state


def _checked(seed: int | None) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ValueError(f"A seed is an integer of 0 or more, not {seed!r}.")
    return seed


class _ThisThread(threading.local):
    def __init__(self) -> None:
        #: One for each open ``seeded`` block.
        self.streams: list[_Stream] = []
        #: The locks that are held while the thread forks.
        self.fork_locks = ExitStack()


_shared = _Stream(None)
_this_thread = _ThisThread()


def _current() -> _Stream:
    return _this_thread.streams[-1] if _this_thread.streams else _shared


def seed(n: int) -> None:
    """Make all that layerkit draws from now on repeatable. NumPy's global state is left alone.

    Each child that is forked later draws numbers of its own, which are repeatable too.
    """
    global _shared
    stream = _Stream(_checked(n))
    if _this_thread.streams:
        _this_thread.streams[-1] = stream
    else:
        _shared = stream


class _Seeded(ContextDecorator):
    """Overrides the stream for a block. It keeps only the seed, so it can be used again."""

    def __init__(self, seed: Seed) -> None:
        self._seed = seed

    def __enter__(self) -> None:
        _this_thread.streams.append(_Stream(self._seed))

    def __exit__(self, *error: object) -> None:
        _this_thread.streams.pop()


def seeded(n: int | Callable[[], int]) -> _Seeded:
    """Draw from seed ``n`` inside this block and thread, and leave the usual stream untouched.

    ``n`` may be a function that returns the seed. It is called at the first draw, if there is one.
    """
    return _Seeded(n if callable(n) else _checked(n))


def rng() -> np.random.Generator:
    """Return the generator that follows :func:`seed`, for use in initializers and links."""
    stream = _current()
    return stream.generator or stream.started()


def get_state() -> dict[str, Any]:
    """Return the position of the stream that :func:`rng` draws from, as numbers and text."""
    stream = _current()
    return {"generator": stream.started().bit_generator.state, "forks": stream.forks}


def prepare_set_state(state: dict[str, Any]) -> Callable[[], None]:
    """Check a result of :func:`get_state`, and return the function that puts it in place."""
    checked = np.random.PCG64()
    checked.state = state["generator"]
    forks = int(state["forks"])
    if forks < 0:
        raise ValueError("The count of forks is negative.")

    def commit() -> None:
        stream = _current()
        stream.started().bit_generator.state = checked.state  # in place, for those who kept it
        stream.forks = forks

    return commit


def _before_fork() -> None:
    """Count the child, and wait for other threads' draws: it could never unlock a generator."""
    for stream in [_shared, *_this_thread.streams]:
        _this_thread.fork_locks.enter_context(lock_of(stream))
        if stream.generator is not None:
            _this_thread.fork_locks.enter_context(stream.generator.bit_generator.lock)
        stream.forks += 1


def _after_fork_in_parent() -> None:
    _this_thread.fork_locks.close()


def _after_fork_in_child() -> None:
    _this_thread.fork_locks.close()
    for stream in [_shared, *_this_thread.streams]:
        stream.reseed_in_child()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
