"""Searching many derived inputs: a cheap test of each, and the whole check of the worst few."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np

from ...core.arrays import Array
from ..gradients.screening import discrepancy_at
from ..layer.protocol import BackwardError
from ..layer.seeds import stream
from ..layer.unwritten import filling
from ..report import reasons
from ..report.data import Outcome
from .check import SkipCheck
from .meaning import meaningful
from .measuring import differentiated
from .probing import Probe, probing
from .search import Derive, GradientCheck, check_variant, first_failure
from .subject import Subject, Variant, refusals

#: This many candidates get the whole check. A mistake disagrees far more than noise does.
CANDIDATES_MEASURED = 4


class Screen:
    """The cheap test of one example, inside :func:`screening`."""

    def __init__(self, subject: Subject, probe: Probe) -> None:
        self.probe = probe
        #: What memory that is never written is filled with.
        self.fill = np.nan
        self._subject = subject
        self._rng = stream(subject.seed, "screen")

    def discrepancy(self, arrays: Sequence[Array], description: str) -> float:
        """Return the relative error at these inputs; 0 if they look right. It may skip."""
        found = self._discrepancy(arrays, description)
        if found is not None:
            return found
        self.fill = 0.0
        try:
            is_unwritten = self._discrepancy(arrays, description) is not None
        finally:
            self.fill = np.nan
        if is_unwritten:
            return np.inf
        raise SkipCheck(reasons.not_finite(description))

    def _discrepancy(self, arrays: Sequence[Array], description: str) -> float | None:
        layer = self.probe.at(arrays)
        if self._subject.has_stops:
            layer = layer.holding_stops() or layer
        accuracy = layer.example.declared.accuracy or 0.0
        with refusals(description):
            try:
                return discrepancy_at(
                    differentiated(layer), self._rng, self._subject.epsilon, accuracy
                )
            except BackwardError:
                return np.inf


@contextmanager
def screening(subject: Subject) -> Iterator[Screen]:
    """Open the example for cheap tests, with NaN in all memory that it does not write."""
    with probing(subject) as probe:
        screen = Screen(subject, probe)
        with filling(probe.layer.allocators(), lambda allocation: screen.fill):
            yield screen


def among(derive: Derive) -> GradientCheck:
    """Make the check that screens variants of the arrays alone, and measures the worst."""
    return GradientCheck(derive, _search)


def _search(subject: Subject, variants: Sequence[Variant]) -> Outcome | None:
    variants = [meaningful(subject, variant) for variant in variants]
    errors: dict[int, float] = {}
    skips: dict[int, SkipCheck] = {}
    with screening(subject) as screen:
        for index, variant in enumerate(variants):
            try:
                if variant.left_out:
                    raise SkipCheck(variant.left_out)
                errors[index] = screen.discrepancy(variant.arrays or (), variant.description)
            except SkipCheck as skip:
                skips[index] = skip
    candidates = worst_first(errors)

    def attempt(index: int) -> Outcome | None:
        if index in skips:
            raise skips[index]
        if index in candidates[CANDIDATES_MEASURED:]:
            raise SkipCheck(reasons.too_many_candidates(len(candidates) - CANDIDATES_MEASURED))
        return check_variant(subject, variants[index]) if errors[index] else None

    return first_failure(attempt, range(len(variants)))


def worst_first(errors: dict[int, float]) -> list[int]:
    """List the candidates. Infinite and finite errors alternate, so both get measured."""
    infinite = [index for index, error in errors.items() if error == np.inf]
    finite = sorted(
        (i for i, error in errors.items() if 0 < error < np.inf), key=lambda i: -errors[i]
    )
    return [index for pair in zip_longest(finite, infinite) for index in pair if index is not None]
