"""One example under test, and what several checks need to know about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...core.arrays import Array
from ...core.example import Example
from ...errors import WriteError
from ...registry import Registry
from ..gradients import thresholds
from ..gradients.results import Agrees, Measurement, NotRepeatable, ValueDiffers, WrongShape
from ..layer.constraints import constraint_of
from ..layer.inputs import FlatExample, Key
from ..layer.memory import raise_if_out_of_memory, tolerating_refusal
from ..layer.monitor import OutOfTime, described_as
from ..layer.open_layer import OpenLayer
from ..layer.opening import NothingToCheckError, choose_backend, opened, require_differentiable
from ..layer.protocol import Unwritten
from ..layer.transforms import cast_floats
from ..report import failures, hints, notes, reasons
from ..report.data import Finding, Outcome
from ..report.tracebacks import unwrapped
from .blame import describe
from .check import SkipCheck
from .measuring import measure_example

_Result = TypeVar("_Result")


class Refused(SkipCheck):
    """Forward has raised ``error`` at a derived input."""

    def __init__(self, description: str, error: Exception) -> None:
        super().__init__(reasons.refused(description, error))
        self.error = error


class Variant(NamedTuple):
    """A way to run the example otherwise."""

    #: What was changed, as in "inputs × 1e3".
    description: str
    #: One array per input leaf; None keeps the example's.
    arrays: Sequence[Array] | None = None
    #: Other values for parameters, by name.
    parameters: Mapping[str, Array] = {}
    #: The arguments to leave out.
    absent: Sequence[Key] = ()
    #: Two input leaves that get one array: the first one's.
    shared: tuple[int, int] | None = None
    only_output: int | None = None
    training: bool | None = None
    #: Whether it may land on kinks, or on terms that are lost beside a mask's huge constant.
    seeks_kinks: bool = False
    #: The share of the usual gradient below which an error is put down to rounding.
    negligible: float = thresholds.NEGLIGIBLE
    #: If set, this is no input, but the reason why some are left out.
    left_out: str = ""


EXAMPLE = Variant("the example")


class Subject:
    """An example with its backend, and the results that its checks share.

    Args:
        example: What to check.
        seed: The seed of the whole run.
        registry: The plugins that may know the example's framework.
        rebuild: Makes the example's layer anew, where a class's ``examples`` made it.

    Attributes:
        example: The same, as a plugin may have adapted it.
        inputs: Its arguments, flattened.
        modules: The layer itself if it is a module; else the modules that it holds.
        siblings: All examples of the same layer, this one too.
        is_recorded: Whether a program has made the call, which shows what its inputs are like.
        cut_from: The arrays of the call that this example was cut from, if it was.
    """

    def __init__(
        self,
        example: Example,
        seed: int,
        registry: Registry,
        rebuild: Callable[[], Any] | None = None,
    ) -> None:
        self.example, self.backend = choose_backend(example, registry)
        self.layer = self.example.layer
        self.inputs = FlatExample(self.example, self.backend)
        self.modules = self.backend.modules.used_by(self.layer) if self.backend.modules else ()
        self.name = self.inputs.name
        self.advice = self.backend.advice
        self.seed = seed
        self.registry = registry
        self.rebuild = rebuild
        self.siblings = [self]
        self.is_recorded = False
        self.cut_from: list[Array] | None = None
        self._write: Outcome | None = None
        self._notes: list[Finding] = []
        self._known: dict[Callable[[Subject], Any], Any] = {}

    @property
    def arrays(self) -> list[Array]:
        """The values of the input leaves, in a new list."""
        return list(self.inputs.arrays)

    def cut_to(self, arrays: Sequence[Array]) -> Subject:
        """Return a new subject, which has smaller arrays in place of this one's."""
        other = Subject(self.example, self.seed, self.registry)
        other.inputs, other.cut_from = self.inputs.with_arrays(arrays), self.arrays
        return other

    def once(self, find: Callable[[Subject], _Result]) -> _Result:
        """Return ``find(self)``, which is worked out for the first check that asks."""
        if find not in self._known:
            self._known[find] = find(self)
        result: _Result = self._known[find]
        return result

    def note(self, note: Finding) -> None:
        """Add a note to the outcome of the check that is running."""
        if note not in self._notes:
            self._notes.append(note)

    def take_notes(self) -> list[Finding]:
        """Return the notes that were made since the last time."""
        notes, self._notes = self._notes, []
        return notes

    # The example as it is given

    def open_as_given(self) -> AbstractContextManager[OpenLayer]:
        """Open the layer at the example's own arrays and dtypes."""
        return opened(self.backend, self.inputs, self.seed)

    @cached_property
    def _first_check(self) -> tuple[Outcome, Measurement | BaseException]:
        outcome, found = self._check_example()
        if isinstance(found, BaseException) and isinstance(unwrapped(found), WriteError):
            # That is for one check to report. The others go on, with private copies.
            self._write = hints.deliberate_write(outcome)
            self.inputs.may_write = True
            outcome, found = self._check_example()
        if self.is_recorded and isinstance(found, Measurement) and found.verdict == "fail":
            return self._check_along_constraints(found) or (outcome, found)
        return outcome, found

    def _check_along_constraints(self, failed: Measurement) -> tuple[Outcome, Measurement] | None:
        """Return a pass if each wrong gradient is right along a constraint that its input meets."""
        results = zip(failed.leaves, failed.results, strict=False)
        wrong = [leaf for leaf, result in results if result.verdict == "fail"]
        for leaf, array in zip(self.inputs.leaves, self.arrays, strict=True):
            if leaf in wrong and not leaf.is_complex and (constraint := constraint_of(array)):
                self.inputs.constraints[leaf] = constraint
        if self.inputs.constraints:
            outcome, found = self._check_example()
            if isinstance(found, Measurement) and found.verdict == "pass":
                self.note(notes.constrained(self.inputs.constraints))
                return outcome, found
        self.inputs.constraints = {}
        return None

    def _check_example(self) -> tuple[Outcome, Measurement | BaseException]:
        try:
            with described_as(EXAMPLE.description), self.open_as_given() as layer:
                if self.inputs.claims_forward:  # then it opens with no gradient to check
                    require_differentiable(layer)
                found = measure_example(layer, self.backend)
                return describe(layer, found, self.advice, is_example=True), found
        except (KeyboardInterrupt, OutOfTime):
            raise
        except NothingToCheckError as error:
            if self.inputs.claims_forward:
                return Outcome("", "skipped", reasons.NOTHING_TO_DIFFERENTIATE), error
            return Outcome.of("", "inconclusive", str(error)), error
        except BaseException as error:  # a layer may call sys.exit
            return failures.raised(error), error

    @property
    def gradients(self) -> Outcome:
        """The verdict on the gradients at the example."""
        return self._first_check[0]

    @property
    def write(self) -> Outcome | None:
        """The failure of writing into an argument at the example, if the layer does."""
        return self._first_check and self._write

    @property
    def error(self) -> BaseException | None:
        """What the layer raised at the example."""
        found = self._first_check[1]
        return found if isinstance(found, BaseException) else None

    def require_running(self) -> Measurement:
        """Skip a check unless forward and backward run at the example."""
        found = self._first_check[1]
        if isinstance(found, NothingToCheckError):
            raise SkipCheck(reasons.NOTHING_TO_DIFFERENTIATE)
        if isinstance(found, BaseException):
            raise SkipCheck(reasons.DOES_NOT_RUN)
        return found

    @property
    def is_repeatable(self) -> bool:
        """Whether two calls from the same state give the same outputs."""
        return not isinstance(self.require_running().obstacle, NotRepeatable)

    @property
    def has_stops(self) -> bool:
        """Whether the example is right only with its stopped values held constant."""
        return bool(self.require_running().stops)

    @property
    def epsilon(self) -> float:
        """The spacing at 1 of the shortest float that forward computes in, as the example shows."""
        results = self.require_running().results
        noisy = [r.resolution for r in results if isinstance(r, Agrees) and r.is_over_stairs]
        if not noisy:
            return thresholds.EPSILON
        is_half = min(noisy) > thresholds.HALF_PRECISION
        return thresholds.HALF_PRECISION if is_half else thresholds.PRECISION

    def tolerance(self, usual: float) -> float:
        """Return how far two runs may differ. A solver may start from its last result."""
        return max(usual, self.inputs.declared.accuracy or 0)

    def require_comparable(self) -> None:
        """Skip a check unless two runs of the example can be compared."""
        found = self.require_running()
        if not self.is_repeatable:
            raise SkipCheck(reasons.NOT_REPEATABLE)
        if isinstance(found.obstacle, ValueDiffers):
            raise SkipCheck(reasons.VALUE_DIFFERS)
        if isinstance(found.obstacle, Unwritten):
            raise SkipCheck(reasons.UNWRITTEN)
        if any(isinstance(result, WrongShape) for result in found.results):
            raise SkipCheck(reasons.WRONG_SHAPE)

    def require_no_writes(self) -> None:
        """Skip a check that a write into an argument would fail, since that has its own."""
        self.require_running()
        if self.inputs.may_write:
            raise SkipCheck(reasons.WRITES)

    def require_unconstrained(self) -> None:
        """Skip a check that needs backward to be right in every direction."""
        self.require_right()
        if self.inputs.constraints:
            raise SkipCheck(reasons.CONSTRAINED)

    def require_right(self) -> None:
        """Skip a check that would only find again what is wrong at the example."""
        if self.require_running().verdict == "fail":
            raise SkipCheck(reasons.WRONG_AT_EXAMPLE)
        self.require_comparable()

    # Its variants

    def inputs_of(self, variant: Variant) -> FlatExample:
        """Return what the layer is called with in ``variant``."""
        arrays = self.arrays if variant.arrays is None else variant.arrays
        inputs = self.inputs.with_arrays(arrays).without(variant.absent)
        return inputs if variant.shared is None else inputs.sharing(*variant.shared)

    def undisturbed(self, *others: Any) -> AbstractContextManager[None]:
        """Let a block change the layer's state, and that of ``others``, and then put it back."""
        roots = {**self.inputs.roots, "others": others}
        return self.backend.snapshot(roots).undisturbed(self.seed)

    def train(self, training: bool) -> None:
        """Switch the layer's modules to training mode, or to evaluation mode."""
        for module in self.modules:
            module.train(training)

    @contextmanager
    def open(self, variant: Variant | None = None) -> Iterator[OpenLayer]:
        """Open the layer at ``variant``, in float64 if it takes that. Skip one that it refuses."""
        variant = variant or EXAMPLE
        with ExitStack() as stack:
            if variant is not EXAMPLE:
                stack.enter_context(described_as(variant.description))
            if variant.training is not None:
                stack.enter_context(self.undisturbed())
                self.train(variant.training)
            with refusals(variant.description):
                inputs = self.inputs_of(variant)
                layer = stack.enter_context(opened(self.backend, inputs, self.seed))
                point = list(layer.point)
                for position, leaf in enumerate(layer.leaves):
                    if leaf.kind == "parameter" and leaf.name in variant.parameters:
                        point[position] = variant.parameters[leaf.name]
                if _takes_float64(layer.at(point)):
                    point = cast_floats(point, np.float64)
                else:
                    layer.forward([array.copy() for array in point])
            yield layer.at(point)

    def accepts(self, arrays: Sequence[Array]) -> bool:
        """Say whether forward takes these arrays in place of the example's."""
        with tolerating_refusal(), opened(self.backend, self.inputs.with_arrays(arrays), self.seed):
            return True
        return False


def _takes_float64(layer: OpenLayer) -> bool:
    with tolerating_refusal():
        outputs, pull_back = layer.vjp(cast_floats(layer.point, np.float64))
        pull_back([np.ones_like(output) for output in outputs])
        return True
    return False


@contextmanager
def refusals(description: str) -> Iterator[None]:
    """Turn an exception from a forward on a derived input into a skip."""
    try:
        with described_as(description):
            yield
    except Exception as error:
        raise_if_out_of_memory(error)
        raise Refused(description, error) from None
