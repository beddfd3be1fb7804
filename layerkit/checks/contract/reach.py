"""How long each axis can be made, in the time that a check has.

Forward is timed at rising lengths n. Between the last two, its time grows as n to some power p,
which predicts the length at which it would take too long. The next length is tried only below that.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from ...core.arrays import Array
from .axes import Axis, free_axes, with_length
from .probing import Probe, probing
from .resizing import TooLarge
from .subject import Subject

#: Each lies just past a power of two, and so past every tile, block and chunk up to that size.
LONG_LENGTHS = (65, 257, 1025, 4097)
#: A forward may take this many seconds at a long length; a check makes about five calls there.
_SECONDS = 0.015
#: The first long length is tried even if a forward would take up to this many seconds.
_MOST_SECONDS = 5.0
#: No layer's time grows faster than a matrix product's.
_HIGHEST_POWER = 3


class Reach(NamedTuple):
    """The longest length to try along an axis."""

    length: int
    #: What kept it below the first long length, or ended a try; None if nothing did.
    obstacle: str | None = None


def reaches(subject: Subject) -> dict[Axis, Reach]:
    """Return the reach of each free axis."""
    axes = subject.once(free_axes)
    with probing(subject) as probe:
        return reaches_of(subject, probe, axes)


def reaches_of(
    subject: Subject, probe: Probe, axes: Sequence[Axis], allowed: float = _SECONDS
) -> dict[Axis, Reach]:
    """Return the reach of these axes, for a forward that may take ``allowed`` seconds."""
    usual = _seconds(probe, subject.arrays) or allowed
    return {axis: _reach(subject, probe, axis, usual, allowed) for axis in axes}


def accepted_near(subject: Subject, probe: Probe, axis: Axis, length: int) -> list[Array] | None:
    """Return inputs that forward takes at this length, or else at the next rounder one."""
    for candidate in rounder_lengths(axis.length(subject.arrays), length):
        if probe.accepts(arrays := with_length(subject, subject.arrays, axis, candidate)):
            return arrays
    return None


def rounder_lengths(usual: int, length: int) -> list[int]:
    """List a length, and then the next multiple of the example's and the next power of two."""
    multiple = math.ceil(length / max(usual, 1)) * max(usual, 1)
    return list(dict.fromkeys([length, multiple, 2 ** (length - 1).bit_length()]))


def _reach(subject: Subject, probe: Probe, axis: Axis, seconds: float, allowed: float) -> Reach:
    length = max(axis.length(subject.arrays), 1)
    if seconds * LONG_LENGTHS[0] / length > _MOST_SECONDS:
        return Reach(length + 1, "forward is too slow")
    longest = LONG_LENGTHS[0]
    if length >= longest:  # the example is long already, and predicts the next length itself
        longest = max(length + 1, int(length * allowed / seconds))
    for longer in [n for n in LONG_LENGTHS if n > length]:
        if longer > longest:
            break
        try:
            now = _seconds(probe, accepted_near(subject, probe, axis, longer))
        except TooLarge:
            is_short = length < LONG_LENGTHS[0]
            return Reach(length + 1, "the inputs would be too large" if is_short else None)
        except MemoryError:
            return Reach(length + 1, "it ran out of memory")
        if now is None:  # forward refuses it, and will refuse the lengths around it at no cost
            return Reach(longer)
        power = math.log(now / seconds) / math.log(longer / length)
        power = min(max(power, 1), _HIGHEST_POWER)
        length, seconds = longer, now
        longest = max(longer, int(longer * (allowed / now) ** (1 / power)))
    return Reach(min(longest, 2 * length + 1))


def _seconds(probe: Probe, arrays: Sequence[Array] | None) -> float | None:
    """Time a forward that has run before, and so is compiled; None if there are no inputs."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        if not probe.accepts(arrays):
            return None
        times.append(time.perf_counter() - start)
    return min(times)
