"""Which lengths are tried along an axis, and the example at each."""

import time
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ...core.arrays import Array
from ..layer.seeds import stream
from ..report import notes, reasons
from .axes import Axis, with_length
from .check import SkipCheck
from .meaning import structures
from .probing import own_numbers
from .reach import LONG_LENGTHS, TOO_SLOW, Reach
from .resizing import untied
from .subject import Subject, Variant
from .sweeps import mask_values
from .values import free_inputs

#: Tried within a budget: odd and prime lengths, whole blocks, and one more than those.
FURTHER = (3, 64, 7, 5, 128, 33, 256, 13, 17, 31, 129, 257, 513, 512, 1024, 1025, 2049)
#: Up to this length, halves and slices of an axis have a length of 1, which broadcasts.
BROADCASTING = 3
#: This many of the layer's own whole numbers, from this size on, are taken for block sizes.
_OWN_NUMBERS, _SMALLEST_BLOCK = 4, 4
#: The clock ends the further lengths after this many seconds, which is far above any budget.
_MOST_SECONDS = 20.0


class Lengths:
    """The lengths of one axis.

    Attributes:
        usual: The example's.
    """

    def __init__(self, subject: Subject, axis: Axis, reach: Reach) -> None:
        self.subject, self.axis = subject, axis
        self.usual = axis.length(subject.arrays)
        self._reach = reach

    def essential(self) -> list[int]:
        """List the lengths that are tried whatever they cost."""
        if self._reach.obstacle:
            what = f"{self.axis.name} beyond a length of {self._reach.length}"
            self.subject.note(notes.cut_short(what, self._reach.obstacle))
        longest = [n for n in LONG_LENGTHS if n <= self._reach.length][-1:]
        usual = self._allowed([1, 2, self.usual + 1, LONG_LENGTHS[0], *longest], self._reach.length)
        blocks = [size + 1 for size in block_sizes(self.subject)]
        return usual + self._allowed(blocks, 2 * self._reach.length)

    def further(self) -> list[int]:
        """List the lengths that are tried, after those, as far as a budget goes."""
        blocks = [n for size in block_sizes(self.subject) for n in (size, 2 * size, 2 * size + 1)]
        wanted = self._allowed([*blocks, 2 * self.usual, *FURTHER], self._reach.length)
        essential = self.essential()
        return [n for n in dict.fromkeys(wanted) if n not in essential]

    def work(self, length: int, calls: int) -> float:
        """Return the work of this many forwards at a new length."""
        return self._reach.setup + calls * self._reach.work(length)

    def _allowed(self, lengths: Sequence[int], longest: int) -> list[int]:
        """Leave out the batch of one, which another check tries, or a waiver of that rules out."""
        subject, (leaf, position) = self.subject, self.axis.positions[0]
        is_batch = self.axis.name == "axis batch" or (
            not leaf and position == -subject.arrays[0].ndim < -1
        )
        shortest = 2 if is_batch or (not leaf and "batch-of-one" in subject.example.waive) else 1
        return [n for n in lengths if shortest <= n <= longest and n != self.usual]

    def variant(self, length: int, arrays: Sequence[Array] | None = None) -> Variant:
        """Return the example, or ``arrays``, at another length."""
        description = f"a length of {length} along {self.axis.name}"
        new = with_length(self.subject, arrays or self.subject.once(off_kinks), self.axis, length)
        if new is None:
            raise SkipCheck(reasons.loses_meaning(description))
        return Variant(description, new)


def further_lengths(
    axes: Sequence[Lengths], budget: float, calls: int
) -> Iterator[tuple[int, int]]:
    """Yield the further lengths, each after the index of its axis, until their work is ``budget``.

    Args:
        axes: They take turns.
        budget: In the estimated seconds of ``layer.work``.
        calls: Trying one length costs about as much as this many forwards.
    """
    deadline = time.perf_counter() + _MOST_SECONDS
    for index, length in _in_turns(axes):
        if budget <= 0:
            return
        if time.perf_counter() > deadline:
            axes[index].subject.note(notes.cut_short("some further lengths", TOO_SLOW))
            return
        yield index, length
        budget -= axes[index].work(length, calls)


def _in_turns(axes: Sequence[Lengths]) -> Iterator[tuple[int, int]]:
    for turn in zip_longest(*(lengths.further() for lengths in axes)):
        yield from ((index, length) for index, length in enumerate(turn) if length)


def block_sizes(subject: Subject) -> list[int]:
    """List the layer's own whole numbers that may be the size of a tile or a chunk."""
    numbers = subject.once(own_numbers)
    sizes = [n for n in numbers if type(n) is int and _SMALLEST_BLOCK <= n <= 2 * LONG_LENGTHS[-1]]
    return sorted(map(int, sizes))[-_OWN_NUMBERS:]


def off_kinks(subject: Subject) -> list[Array]:
    """Return the example's arrays without zeros and ties, which a long axis would multiply."""
    arrays, rng = subject.arrays, stream(subject.seed, "lengths")
    for index in free_inputs(subject):
        if not mask_values(arrays[index]) and index not in subject.once(structures):
            arrays[index] = untied(arrays[index], rng)
    return arrays
