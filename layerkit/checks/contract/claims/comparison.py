"""Comparing the layer with its reference at one input. ``forward.allowance`` has the rule.

Most inputs take one run of each side: the layer lies within the smallest allowance. Only if it does
not, the reference's own error is measured, and its jumps are looked for. A difference that remains
may still be no fault:

- A random layer may draw otherwise than its reference.
- The layer may agree in float64. Its formula is then right, and in float32 it has lost digits. That
  is a fault only if few are left.
- A gradient of the reference may itself be wrong, since nobody has claimed otherwise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array
from ...forward.allowance import Compared, Rounding, Truth, compare, size_of
from ...forward.differences import Difference, OtherShape, OtherStructure, OtherValues
from ...forward.floats import HALVES, SPACINGS, rounded, shortest
from ...gradients.vectors import largest
from ...layer.inputs import is_function
from ...layer.memory import raise_if_out_of_memory, tolerating_refusal
from ...layer.outputs import Path
from ...layer.seeds import stream
from ...report import reasons
from ..axes import free_axes
from ..check import SkipCheck
from ..measuring import measure
from ..subject import Subject, Variant
from .floats import Floats, given_float
from .jitter import exact_inputs, jittered, masks
from .pairing import Pairing
from .randomness import draw_alike, is_random
from .sides import Run, Side

#: The reference's own error is an rms over this many runs.
_NOISY_RUNS = 7
#: Its jumps are looked for in this many directions, each both ways, so many spacings away.
_DIRECTIONS, _SPACINGS_AWAY, _HALF_SPACINGS_AWAY = 4, 16, 2
#: A right formula has lost too many digits if it errs by this share of the largest output,
_LOST_DIGITS = 3e-3
#: and by this many spacings of the example's float.
_LOST_SPACINGS = 8
#: An array below this share of the largest of its kind is zero but for rounding.
_ALL_BUT_ZERO = 1e-12
#: Each side is opened once for this many inputs.
_BATCH = 16


class Case(NamedTuple):
    """An input to compare at."""

    variant: Variant
    #: The check that derives it.
    check: str = ""
    #: How it differs from the example, such as "small" or "lengths"; empty for the example.
    trait: str = ""
    with_gradients: bool = False


class DrawsDiffer(SkipCheck):
    """The layer is random, and not in the same way as the reference."""


#: None where the two agree.
Result = Difference | SkipCheck | None


class Comparison:
    """A layer and its reference, in one choice of floats.

    Args:
        subject: The example.
        pairing: The two sides.
        floats: What each runs in.
        is_of_formula: False for a half float that is compared only for its accuracy.

    Attributes:
        upstream: The outputs at which a gradient can enter on both sides.
    """

    def __init__(
        self, subject: Subject, pairing: Pairing, floats: Floats, *, is_of_formula: bool = True
    ) -> None:
        self.subject, self.pairing, self.floats = subject, pairing, floats
        self.is_of_formula = is_of_formula
        self._given = subject.once(given_float)
        #: In the example's own float, each leaf keeps its dtype.
        self._layer_dtype = None if floats.layer == self._given else floats.layer
        self._is_only_float = is_of_formula and floats.rounding in HALVES
        self._leaves = {str(leaf): leaf for leaf in pairing.leaves}
        self._masks = {str(subject.inputs.leaves[i]) for i in subject.once(masks)}
        self.upstream: list[Path] = []
        self._usual: dict[Path | str, float] = {}

    def calibrate(self, example: Variant) -> None:
        """Learn the outputs' usual sizes, and where gradients can enter."""
        example = self.exact(example)
        got, truth = self._layer(example), self.truth(example)
        self.upstream = [
            path
            for path, output in got.outputs.items()
            if output.position is not None
            and path in truth.outputs
            and truth.outputs[path].position is not None
        ]
        with self.pairing.reference.open() as opened:
            truth = self._unwrapped(opened.run(example, self.floats.truth, self.upstream))
        if not truth.gradients:
            self.upstream = []

        sizes = {where: size_of(array.astype(float)) for where, array in truth.arrays().items()}
        floats = [a for a in example.arrays or () if a.dtype.kind == "f"]
        of_inputs = max(map(size_of, floats), default=0.0)
        of_gradients = max((sizes[key] for key in truth.gradients), default=0.0)
        for where, size in sizes.items():
            others = of_gradients if isinstance(where, str) else of_inputs
            is_noise = size < _ALL_BUT_ZERO * others and (size or isinstance(where, str))
            self._usual[where] = others if is_noise else size

    # Running

    def exact(self, variant: Variant) -> Variant:
        """Spell out all of a variant's leaves, each with values that its float can hold."""
        longest = "float64" if self.floats.layer == "float64" else "float32"
        leaves = self.subject.inputs.leaves
        arrays = list(self.subject.arrays if variant.arrays is None else variant.arrays)
        if variant.shared is not None:
            arrays[variant.shared[1]] = arrays[variant.shared[0]]
        values = {**self.pairing.held, **variant.parameters}
        return variant._replace(
            arrays=[
                rounded(array, shortest([leaf.dtype, longest]))
                for leaf, array in zip(leaves, arrays, strict=True)
            ],
            parameters={
                leaf.name: rounded(values[leaf.name], shortest([leaf.dtype, longest]))
                for leaf in self.pairing.leaves[len(leaves) :]
            },
            shared=None,
        )

    def _layer(self, variant: Variant) -> Run:
        with self.pairing.layer.open(variant) as opened:
            return opened.run(variant, self._layer_dtype)

    def truth(self, variant: Variant) -> Run:
        """Return the reference's outputs. It raises where the reference does."""
        with self.pairing.reference.open(variant) as opened:
            return self._unwrapped(opened.run(self.exact(variant), self.floats.truth))

    def _unwrapped(self, run: Run) -> Run:
        """Take one array out of its tuple, as a Function's call does."""
        if is_function(self.subject.layer) and list(run.outputs) == [(0,)]:
            return run._replace(outputs={(): run.outputs[0,]})
        return run

    def _runs(self, side: Side, cases: Sequence[Case], dtype: str | None) -> list[Run | Exception]:
        """Run one side at inputs that share an opening."""
        runs: list[Run | Exception] = []
        try:
            with side.open(cases[0].variant) as opened:
                for case in cases:
                    upstream = self.upstream if case.with_gradients else ()
                    try:
                        runs.append(self._unwrapped(opened.run(case.variant, dtype, upstream)))
                    except Exception as error:
                        raise_if_out_of_memory(error)
                        runs.append(error)
        except Exception as error:
            raise_if_out_of_memory(error)
            return [error] * len(cases)
        return runs

    def _reference_near(self, case: Case, variants: Sequence[Variant], dtype: str) -> list[Run]:
        runs = self._runs(
            self.pairing.reference, [case._replace(variant=v) for v in variants], dtype
        )
        return [run for run in runs if isinstance(run, Run)]

    def _noisy(self, case: Case) -> list[Run]:
        """Run the reference in the layer's float: at the input, and one spacing around it."""
        rng, exact = stream(self.subject.seed, "own error"), self.subject.once(exact_inputs)
        spacing = self._rounding(case).spacing
        moved = [jittered(case.variant, spacing, exact, rng) for _ in range(_NOISY_RUNS - 1)]
        variants = [case.variant, *moved]
        return self._reference_near(case, variants, self.floats.layer) or self._reference_near(
            case, variants, self.floats.truth
        )

    def _nearby(self, case: Case, *, zeros_from: int) -> list[Run]:
        """Run the reference further off, where it shows its jumps."""
        count = _HALF_SPACINGS_AWAY if self.floats.rounding in HALVES else _SPACINGS_AWAY
        share, exact = count * self._rounding(case).spacing, self.subject.once(exact_inputs)
        variants = [
            jittered(
                case.variant,
                sign * share,
                exact,
                stream(self.subject.seed, f"jumps {direction}"),
                zeros_from=zeros_from,
            )
            for direction in range(_DIRECTIONS)
            for sign in (1, -1)
        ]
        return self._reference_near(case, variants, self.floats.truth)

    # Judging

    def results(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Result]]:
        """Yield each case with its result."""
        for _, alike in groupby(cases, lambda case: (case.variant.absent, case.variant.training)):
            while batch := list(islice(alike, _BATCH)):
                exact = [case._replace(variant=self.exact(case.variant)) for case in batch]
                truths = self._runs(self.pairing.reference, exact, self.floats.truth)
                gots = self._runs(self.pairing.layer, exact, self._layer_dtype)
                for case, spelt_out, got, truth in zip(batch, exact, gots, truths, strict=True):
                    try:
                        yield case, self._judge(spelt_out, got, truth)
                    except SkipCheck as skip:
                        yield case, skip

    def result(self, case: Case) -> Result:
        """Return the result at one input."""
        return next(self.results([case]))[1]

    def resolution(self, case: Case) -> float | None:
        """Return the smallest relative error that would show in every float output."""
        case = case._replace(variant=self.exact(case.variant), with_gradients=False)
        noisy = self._noisy(case)
        resolutions = [
            self._compare(case, where, wanted, wanted, noisy, ()).resolution
            for where, wanted in self.truth(case.variant).arrays().items()
        ]
        return max(filter(None, resolutions), default=None)

    def _rounding(self, case: Case) -> Rounding:
        arrays = case.variant.arrays or ()
        length = max((axis.length(arrays) for axis in self.subject.once(free_axes)), default=0)
        accuracy = self.subject.inputs.declared.accuracy or 0.0
        return Rounding(self.floats.rounding, length, accuracy, self._is_only_float)

    def _compare(
        self,
        case: Case,
        where: Path | str,
        got: Array,
        wanted: Array,
        noisy: Sequence[Run],
        nearby: Sequence[Run],
    ) -> Compared:
        def of(runs: Sequence[Run]) -> list[Array]:
            return [run.arrays()[where] for run in runs if where in run.arrays()]

        truth = Truth(wanted, self._usual.get(where, 0.0), of(noisy), of(nearby))
        return compare(got, truth, self._rounding(case))

    def _judge(self, case: Case, got: Run | Exception, truth: Run | Exception) -> Difference | None:
        description = case.variant.description
        if isinstance(truth, Exception):
            raise SkipCheck(reasons.reference_refuses(description, truth))
        if isinstance(got, Exception):
            raise SkipCheck(reasons.refused(description, got))
        structures = [{p: o.array is not None for p, o in r.outputs.items()} for r in (got, truth)]
        if structures[0] != structures[1]:
            return OtherStructure(*structures)
        wanted = truth.arrays()
        if any(a.size for a in wanted.values()) and not any(
            np.isfinite(wanted[path]).any() for path in wanted if path in truth.outputs
        ):
            raise SkipCheck(reasons.reference_not_finite(description))

        for where, array in got.arrays().items():
            if where not in wanted or self._is_passed_over(case, where, got):
                continue
            if difference := self._difference(case, where, array, wanted[where]):
                self._skip_if_draws_differ(case)
                return difference
        return None

    def _is_passed_over(self, case: Case, where: Path | str, got: Run) -> bool:
        """Pass over a mask's gradient, and indices among scores that large inputs saturate."""
        arrays = got.arrays()
        if isinstance(where, str):
            return where in self._masks
        floats = [o.array for o in got.outputs.values() if o.position is not None]
        has_scores = any(y is not None and y.shape == arrays[where].shape for y in floats)
        return arrays[where].dtype.kind in "iu" and has_scores and case.trait in ("large", "mean")

    def _difference(
        self, case: Case, where: Path | str, got: Array, wanted: Array
    ) -> Difference | None:
        is_gradient = isinstance(where, str)
        if got.shape == wanted.shape:
            if not self._compare(case, where, got, wanted, (), ()).is_wrong.any():
                return None
        elif is_gradient:
            return None

        # One zero tests what the layer does at zero. Several are a tie, and any is a kink.
        case = case._replace(with_gradients=is_gradient)
        noisy, nearby = self._noisy(case), self._nearby(case, zeros_from=1 if is_gradient else 2)
        if got.shape != wanted.shape:
            assert not isinstance(where, str)
            shapes = {run.arrays().get(where, wanted).shape for run in (*noisy, *nearby)}
            return OtherShape(where, got.shape, wanted.shape) if shapes <= {wanted.shape} else None
        compared = self._compare(case, where, got, wanted, noisy, nearby)
        if not compared.is_wrong.any():
            return None

        wide = self._in_float64(case, where)
        is_rounding = (
            wide is not None
            and wide.shape == wanted.shape
            and not self._compare(case, where, wide, wanted, noisy, nearby).is_wrong.any()
        )
        found = OtherValues(
            (), compared, self.floats.layer, self._usual.get(where, 0.0), is_rounding
        )
        if isinstance(where, str):
            is_fault = not is_rounding and self._is_gradient_right(case.variant)
            return replace(found, where=self._leaves[where]) if is_fault else None
        if is_rounding and not self._has_lost_digits(found):
            return None
        return replace(found, where=where)

    def _in_float64(self, case: Case, where: Path | str) -> Array | None:
        """Return the layer's result in float64, where that can tell rounding from the formula."""
        if self.floats != ("float32", "float64", "float32"):
            return None
        (run,) = self._runs(self.pairing.layer, [case], "float64")
        return run.arrays().get(where) if isinstance(run, Run) else None

    def _has_lost_digits(self, found: OtherValues) -> bool:
        compared = found.compared
        if compared.wanted.dtype.kind != "f":
            return False
        size = max(largest(compared.wanted[compared.is_judged]), found.usual)
        share = max(_LOST_DIGITS, _LOST_SPACINGS * SPACINGS[self._given])
        return bool(compared.errors[compared.is_wrong].max() > share * size)

    def _is_gradient_right(self, variant: Variant) -> bool:
        """Check the reference's own backward, by differences."""
        with tolerating_refusal(), self.pairing.reference.open(variant) as opened:
            found = measure(opened.at(variant, self.floats.truth), with_diagnosis=False)
            return found.verdict == "pass"
        return False

    def _skip_if_draws_differ(self, case: Case) -> None:
        layer, reference, dtype = self.pairing.layer, self.pairing.reference, self._layer_dtype
        if not is_random(layer, case.variant, dtype):
            return
        if not draw_alike(layer, reference, case.variant, self.floats.layer):
            raise DrawsDiffer(reasons.draws_differ(case.variant.description))
