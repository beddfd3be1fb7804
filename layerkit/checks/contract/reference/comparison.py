"""Comparing the layer with its reference at one input. ``forward.allowance`` has the rule.

Most inputs take one run of each side: the layer lies within the smallest allowance. Only if it does
not, the reference's own error is measured, and its jumps are looked for. A difference that remains
may still be no fault:

- A random layer may draw otherwise than its reference.
- The layer may agree in float64. Its formula is then right, and in float32 it has lost digits. At a
  derived input, that is a fault only if few are left.
- A gradient of the reference may itself be wrong, since nobody has claimed otherwise.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from ....core.arrays import Array
from ...forward.allowance import Compared, Rounding, Truth, compare, size_of
from ...forward.differences import Difference, OtherShape, OtherStructure, OtherValues
from ...forward.floats import HALVES, SPACINGS
from ...gradients.vectors import largest
from ...layer.memory import tolerating_refusal
from ...layer.outputs import Path
from ...layer.protocol import Leaf
from ...report import reasons
from ..axes import free_axes
from ..check import SkipCheck
from ..masks import masks
from ..measuring import measure
from ..rounding import given_float
from ..subject import EXAMPLE, Subject, Variant
from .floats import Floats
from .pairing import Pairing
from .randomness import draw_alike, is_random
from .runs import Case, Runs
from .sides import Run

#: A right formula has lost too many digits if it errs by this share of the largest output,
_LOST_DIGITS = 3e-3
#: and by this many spacings of the example's float.
_LOST_SPACINGS = 8
#: An array below this share of the largest of its kind is zero but for rounding.
_ALL_BUT_ZERO = 1e-12
#: Each side is opened once for this many inputs.
_BATCH = 16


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
        has_gradients: Whether the reference gives any.
    """

    def __init__(
        self, subject: Subject, pairing: Pairing, floats: Floats, *, is_of_formula: bool = True
    ) -> None:
        self.subject, self.pairing, self.floats = subject, pairing, floats
        self.is_of_formula = is_of_formula
        self.runs = Runs(subject, pairing, floats)
        self._leaves = {str(leaf): leaf for leaf in pairing.leaves}
        self._masks = {str(subject.inputs.leaves[i]) for i in subject.once(masks)}

        example = Case(self.runs.exact(EXAMPLE), with_gradients=True)
        (truth,) = self.runs.of(pairing.reference, [example], floats.truth)
        if isinstance(truth, Exception):
            raise truth
        self.has_gradients = bool(truth.gradients)
        self._usual = _usual_sizes(truth, subject.arrays)

    def results(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Result]]:
        """Yield each case with its result."""
        for _, alike in groupby(cases, lambda case: (case.variant.absent, case.variant.training)):
            while batch := list(islice(alike, _BATCH)):
                exact = [case._replace(variant=self.runs.exact(case.variant)) for case in batch]
                truths = self.runs.of(self.pairing.reference, exact, self.floats.truth)
                gots = self.runs.of(self.pairing.layer, exact, self.runs.layer_dtype)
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
        case = case._replace(variant=self.runs.exact(case.variant), with_gradients=False)
        noisy = self.runs.noisy(case)
        resolutions = [
            self._compare(case, where, wanted, wanted, noisy, ()).resolution
            for where, wanted in self.runs.truth(case.variant).arrays().items()
        ]
        return max(filter(None, resolutions), default=None)

    def _rounding(self, case: Case) -> Rounding:
        arrays = case.variant.arrays or ()
        length = max((axis.length(arrays) for axis in self.subject.once(free_axes)), default=0)
        accuracy = self.subject.inputs.declared.accuracy or 0.0
        is_only_float = self.is_of_formula and self.floats.rounding in HALVES
        return Rounding(self.floats.rounding, length, accuracy, is_only_float)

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
        noisy = self.runs.noisy(case)
        nearby = self.runs.nearby(case, zeros_from=1 if is_gradient else 2)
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
        named = self._leaves[where] if isinstance(where, str) else where
        usual = self._usual.get(where, 0.0)
        found = OtherValues(named, compared, self.floats.layer, usual, is_rounding)
        return found if self._is_fault(case, found) else None

    def _is_fault(self, case: Case, found: OtherValues) -> bool:
        """Excuse some lost digits. At the example, float32 may have a route of its own."""
        is_example = not case.trait
        if isinstance(found.where, Leaf):
            counts = not found.is_rounding or (is_example and self._has_lost_digits(found))
            return counts and self._is_gradient_right(case.variant)
        return not found.is_rounding or is_example or self._has_lost_digits(found)

    def _in_float64(self, case: Case, where: Path | str) -> Array | None:
        """Return the layer's result in float64, where that can tell rounding from the formula."""
        if self.floats != Floats(layer="float32", truth="float64", rounding="float32"):
            return None
        (run,) = self.runs.of(self.pairing.layer, [case], "float64")
        return run.arrays().get(where) if isinstance(run, Run) else None

    def _has_lost_digits(self, found: OtherValues) -> bool:
        compared = found.compared
        if compared.wanted.dtype.kind != "f":
            return False
        size = max(largest(compared.wanted[compared.is_judged]), found.usual)
        share = max(_LOST_DIGITS, _LOST_SPACINGS * SPACINGS[self.subject.once(given_float)])
        return bool(compared.errors[compared.is_wrong].max() > share * size)

    def _is_gradient_right(self, variant: Variant) -> bool:
        """Check the reference's own backward, by differences."""
        with tolerating_refusal(), self.pairing.reference.open(variant) as opened:
            found = measure(opened.at(variant, self.floats.truth), with_diagnosis=False)
            return found.verdict == "pass"
        return False

    def _skip_if_draws_differ(self, case: Case) -> None:
        layer, reference, dtype = self.pairing.layer, self.pairing.reference, self.runs.layer_dtype
        if not is_random(layer, case.variant, dtype):
            return
        if not draw_alike(layer, reference, case.variant, self.floats.layer):
            raise DrawsDiffer(reasons.draws_differ(case.variant.description))


def _usual_sizes(truth: Run, inputs: Sequence[Array]) -> dict[Path | str, float]:
    """Return the rms of each output and gradient at the example.

    One that is zero but for rounding, as the gradient of a bias before a norm is, has cancelled.
    Its error is then relative to the other gradients, or for an output to the inputs.
    """
    sizes = {where: size_of(array.astype(float)) for where, array in truth.arrays().items()}
    of_inputs = max((size_of(a) for a in inputs if a.dtype.kind == "f"), default=0.0)
    of_gradients = max((sizes[key] for key in truth.gradients), default=0.0)
    for where, size in sizes.items():
        if where in truth.gradients and size < _ALL_BUT_ZERO * of_gradients:
            sizes[where] = of_gradients
        elif where in truth.outputs and 0 < size < _ALL_BUT_ZERO * of_inputs:
            sizes[where] = of_inputs
    return sizes
