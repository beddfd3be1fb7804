"""Looking for a leak at the example, and at other lengths.

The layer runs in float64, where rounding hides least. Two more passes, at two lengths, cover what
that leaves out: the example's own float, for which a kernel may have a route of its own; and random
parameters, since a gain of zero hides any leak.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...forward.leaks import Leak
from ...layer.monitor import described_as, fault_found
from ...layer.open_layer import OpenLayer
from ...layer.seeds import stream
from ...layer.transforms import cast_floats
from ...report import failures
from ...report import leaks as words
from ...report.data import Outcome
from .. import values
from ..check import SkipCheck
from ..length_choice import BROADCASTING, Lengths, further_lengths
from ..masks import with_masks_kept
from ..probing import Probe
from ..reach import LONG_LENGTHS, rounder_lengths
from ..rounding import given_float
from ..subject import EXAMPLE, Subject, Variant
from .positions import Positions
from .trials import Trials

#: The work for the further lengths, in seconds; and the forwards that one of them is worth.
_BUDGET, _CALLS = 0.25, 30


class _Pass(NamedTuple):
    """How the layer is run."""

    #: What to add to an input's description.
    words: str = ""
    parameters: Variant | None = None
    dtype: str | None = None


def _probe(layer: OpenLayer, dtype: str | None) -> Probe:
    """Return the layer in ``dtype``; for None, in float64 if its forward alone takes that."""
    if dtype is not None:
        return Probe(layer.in_dtype(dtype))
    wide = Probe(layer.at(cast_floats(layer.point, np.float64)))
    return wide if wide.accepts(wide.layer.point) else Probe(layer)


class _Found(NamedTuple):
    leak: Leak
    variant: Variant


class Search:
    """The search for a leak along one axis.

    Args:
        subject: The example.
        positions: The claimed axis.
        is_causal: Whether earlier positions may count.
        lengths: Those of the claimed axis, and then of each other free one; or none.
    """

    def __init__(
        self, subject: Subject, positions: Positions, is_causal: bool, lengths: Sequence[Lengths]
    ) -> None:
        self._subject, self._positions, self._is_causal = subject, positions, is_causal
        self._lengths = lengths
        self._usual = positions.axis.length(subject.arrays)
        self._tried: set[int] = set()

    def run(self, with_all_passes: bool) -> Outcome:
        """Search at the example, and at the lengths."""
        for how in list(self._passes()) if with_all_passes else [_Pass()]:
            with suppress(SkipCheck), self._subject.open(how.parameters) as layer:
                trials = Trials(self._subject, _probe(layer, how.dtype))
                if failure := self._along_own_axis(trials, how) or self._along_others(trials, how):
                    return failure
        if max(self._tried, default=0) < 2:
            return words.one_position(self._positions.axis.name)
        leaves, changed = self._subject.inputs.leaves, self._positions.inputs
        names = [leaves[index].name for index in changed]
        others = [leaf.name for index, leaf in enumerate(leaves) if index not in changed]
        return words.holds(self._is_causal, names, others, self._positions.axis.name, self._tried)

    def _passes(self) -> Iterator[_Pass]:
        subject = self._subject
        yield _Pass()
        given = subject.once(given_float)
        if given != "float64":
            yield _Pass(f", in {given}", dtype=given)
        with suppress(SkipCheck):
            drawn, *_ = values.random_parameters.derive(subject, stream(subject.seed, "leaks"))
            if drawn.parameters and "random-parameters" not in subject.example.waive:
                yield _Pass(", with random parameters", drawn._replace(arrays=None))

    def _leak_at(self, trials: Trials, variant: Variant) -> _Found | None:
        variant = with_masks_kept(self._subject, variant)
        with described_as(variant.description):
            leak = trials.leak_at(variant, self._positions, is_causal=self._is_causal)
        self._tried.add(self._positions.axis.length(variant.arrays or self._subject.arrays))
        return _Found(leak, variant) if leak else None

    def _along_own_axis(self, trials: Trials, how: _Pass) -> Outcome | None:
        #: By length. One that forward refuses is left out.
        found: dict[int, _Found | None] = {}

        def leaks(length: int) -> bool:
            if length not in found:
                with suppress(SkipCheck):
                    variant = EXAMPLE if length == self._usual else self._lengths[0].variant(length)
                    found[length] = self._leak_at(trials, variant)
            return found.get(length) is not None

        if leaks(self._usual):
            return self._failure(found[self._usual], how)
        for wanted in self._own_lengths(is_thorough=not how.words):
            for length in rounder_lengths(self._usual, wanted):
                if leaks(length):
                    description = self._lengths[0].variant(length).description + how.words
                    fault_found(failures.in_brief(failures.LEAK, description))
                    return self._from_shortest(found, length, leaks, how)
                if length in found:
                    break
        return None

    def _own_lengths(self, *, is_thorough: bool) -> Iterator[int]:
        for lengths in self._lengths[:1]:
            essential = sorted(n for n in lengths.essential() if n > 1)
            yield from (n for n in essential if is_thorough or n == LONG_LENGTHS[0])
            if is_thorough:
                yield from (n for _, n in further_lengths([lengths], _BUDGET, _CALLS))

    def _from_shortest(
        self, found: dict[int, _Found | None], length: int, leaks: Callable[[int], bool], how: _Pass
    ) -> Outcome:
        """Bisect for the shortest length that leaks, with the trial that has just found a leak."""
        for shorter in [n for n in found if self._usual < n < length]:
            del found[shorter]
        start = self._usual + 1 if length > self._usual else length
        first = bisect_left(range(length), True, lo=start, key=leaks)
        leaks(first + 1)
        right = sorted(n for n in found if found[n] is None)
        wrong = sorted(found.keys() - right)
        outcome = self._failure(found[first], how, is_longer=first > self._usual)
        return failures.at_lengths(outcome, self._positions.axis.name, right, wrong)

    def _along_others(self, trials: Trials, how: _Pass) -> Outcome | None:
        """Vary the other axes: a row that ends in a partial block may run into the next."""
        for lengths in () if how.words else self._lengths[1:]:
            for length in lengths.essential():
                with suppress(SkipCheck):
                    if BROADCASTING < length <= LONG_LENGTHS[0] and (
                        found := self._leak_at(trials, lengths.variant(length))
                    ):
                        return self._failure(found, how)
        return None

    def _failure(self, found: _Found | None, how: _Pass, *, is_longer: bool = False) -> Outcome:
        assert found is not None
        subject, positions, leak = self._subject, self._positions, found.leak
        outcome = words.leaked(
            leak,
            subject.inputs.leaves[leak.leaf].name,
            positions.inputs[leak.leaf] + leak.arrays[leak.leaf].ndim,
            positions.output_axis,
            is_causal=self._is_causal,
            is_longer=is_longer,
        )
        pairs = zip(leak.arrays, subject.arrays, strict=True)
        inputs = subject.inputs.with_arrays([new.astype(old.dtype) for new, old in pairs])
        return failures.exposed(outcome, found.variant.description + how.words, inputs)
