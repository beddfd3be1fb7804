"""Letting one thread check at a time.

A check changes what all threads share, and puts it back at its end: the layer's parameters, the
filters of ``warnings``, NumPy's global random state, and ``np.empty``. Of two checks that overlap,
the later one would save the earlier one's changes, and put those back for good.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.locks import lock_of


@contextmanager
def taking_turns() -> Iterator[None]:
    """Wait until no other thread is checking. Inside the block, this one may start more checks."""
    with lock_of(taking_turns):  # any one object would do, for one lock in the process
        yield
