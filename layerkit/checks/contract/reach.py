"""How long each axis can be made, for the work that a check may do.

Work is time as ``layer.work`` estimates it, which is the same in every run. Forward's is counted at
rising lengths n. Between the last two, it grows as n to some power p, which predicts the length at
which it would be too much. The next length is tried only below that.

The count misses some work, so the clock can stop an axis too. Its limit is far above what is
allowed, and the report then has a note.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from .axes import Axis, free_axes, with_length
from .probing import Probe, probing
from .resizing import TooLarge
from .subject import Subject

#: Each lies just past a power of two, and so past every tile, block and chunk up to that size.
LONG_LENGTHS = (65, 257, 1025, 4097)
#: A forward may be this much work at a long length; a check makes about five calls there.
_WORK = 0.015
#: The first long length is tried even if a forward would be this much work.
_MOST_WORK = 5.0
#: No layer's work grows faster than a matrix product's.
_HIGHEST_POWER = 3
#: By the clock, a forward is too slow if it takes this many seconds, and this many times its work.
_MOST_SECONDS, _SLOWDOWN = 0.5, 50
TOO_SLOW = "forward is too slow"


class Reach(NamedTuple):
    """The longest length to try along an axis, and what the lengths up to it cost."""

    length: int
    #: Gives the work of a forward at a length.
    work: Callable[[int], float]
    #: The further work for each new length, as for compiling.
    setup: float
    #: What kept it below the first long length, or ended a try; None if nothing did.
    obstacle: str | None = None


def reaches(subject: Subject) -> dict[Axis, Reach]:
    """Return the reach of each free axis."""
    axes = subject.once(free_axes)
    with probing(subject) as probe:
        return reaches_of(subject, probe, axes)


def reaches_of(
    subject: Subject, probe: Probe, axes: Sequence[Axis], allowed: float = _WORK
) -> dict[Axis, Reach]:
    """Return the reach of these axes, for a forward whose work may be ``allowed`` seconds."""
    usual = probe.work(subject.arrays) if probe.accepts(subject.arrays) else allowed
    found = {}
    for axis in axes:
        works = {max(axis.length(subject.arrays), 1): usual}
        length, obstacle = _longest(subject, probe, axis, works, allowed)
        found[axis] = Reach(length, partial(_work_at, works), probe.layer.setup_work(), obstacle)
    return found


def of_both(first: Reach, second: Reach) -> Reach:
    """Return the reach of two layers that both run at each length."""
    shorter = min(first, second, key=lambda reach: reach.length)
    return shorter._replace(
        work=lambda length: first.work(length) + second.work(length),
        setup=first.setup + second.setup,
    )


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


def _longest(
    subject: Subject, probe: Probe, axis: Axis, works: dict[int, float], allowed: float
) -> tuple[int, str | None]:
    """Return an axis's reach and its obstacle. ``works`` has the example's, and gains others."""
    ((length, work),) = works.items()
    if work * LONG_LENGTHS[0] / length > _MOST_WORK:
        return length + 1, TOO_SLOW
    longest = LONG_LENGTHS[0]
    if length >= longest:  # the example is long already, and predicts the next length itself
        longest = max(length + 1, int(length * allowed / work))
    arrays: Sequence[Array] | None = subject.arrays
    for longer in [n for n in LONG_LENGTHS if n > length]:
        if longer > longest:
            break
        try:
            if _is_slow_by_clock(probe, arrays, work):
                return length + 1, TOO_SLOW
            arrays = accepted_near(subject, probe, axis, longer)
            if arrays is None:  # forward will refuse the lengths around it too, at no cost
                return longer, None
            works[longer] = probe.work(arrays)
        except TooLarge:
            is_short = length < LONG_LENGTHS[0]
            return length + 1, "the inputs would be too large" if is_short else None
        except MemoryError:
            return length + 1, "it ran out of memory"
        power = math.log(works[longer] / work) / math.log(longer / length)
        power = min(max(power, 1), _HIGHEST_POWER)
        length, work = longer, works[longer]
        longest = max(length, int(length * (allowed / work) ** (1 / power)))
    return min(longest, 2 * length + 1), None


def _work_at(works: dict[int, float], length: int) -> float:
    """Interpolate between the lengths that were counted. Beyond them, work ∝ length."""
    between = np.interp(length, list(works), list(works.values()))
    return float(between) * max(length / max(works), 1)


def _is_slow_by_clock(probe: Probe, arrays: Sequence[Array] | None, work: float) -> bool:
    """Say whether a forward takes far longer than its work explains, twice in a row."""
    for _ in range(2):
        start = time.perf_counter()
        probe.accepts(arrays)
        if time.perf_counter() - start <= max(_MOST_SECONDS, _SLOWDOWN * work):
            return False
    return True
