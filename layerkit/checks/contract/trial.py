"""One example under test, and what several checks need to know about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.example import Example
from ...model.link import Link
from ..arguments import Arguments
from ..faults import brief, raised
from ..gradient_check import describe, measure
from ..gradients.interface import Examination
from ..replay import undisturbed
from ..report import Outcome
from ..subject import NothingToCheckError, Subject
from .check import SkipCheck


class Variant(NamedTuple):
    """A way to run the example otherwise."""

    #: What was changed, as in "inputs × 1e3".
    description: str
    #: One array per Argument of the example; None keeps the example's.
    arrays: Sequence[Array] | None = None
    #: Other values for parameters, by name.
    parameters: Mapping[str, Array] = {}
    #: The positions of inputs to leave out.
    absent: Sequence[int] = ()
    only_output: int | None = None
    training: bool | None = None
    #: Whether it is made to land on kinks.
    seeks_kinks: bool = False
    #: The share of the usual gradient below which an error is put down to rounding.
    negligible: float = 1e-9


class Trial:
    """An example, with the results that its checks share.

    Args:
        example: What to check.
        seed: The seed of the whole run.
        rebuild: Makes the example's layer anew, where a class's ``examples`` made it.
    """

    def __init__(self, example: Example, seed: int, rebuild: Callable[[], Any] | None) -> None:
        self.example, self.layer, self.seed, self.rebuild = example, example.layer, seed, rebuild
        #: What the layer raised at the example itself.
        self.error: BaseException | None = None
        self._examination: Examination | None = None

    @cached_property
    def arguments(self) -> Arguments:
        """The arrays among the example's inputs."""
        return Arguments(self.layer, self.example.inputs)

    @property
    def arrays(self) -> list[Array]:
        """Their values."""
        return [argument.array for argument in self.arguments]

    @cached_property
    def gradients(self) -> Outcome:
        """The verdict on the gradients at the example as given."""
        try:
            with Subject.open(self.layer, self.example.inputs, self.seed) as subject:
                self._examination = measure(subject)
                return describe("gradients", subject, self._examination)
        except KeyboardInterrupt:
            raise
        except NothingToCheckError as error:
            self.error = error
            return Outcome.of("gradients", "inconclusive", str(error))
        except BaseException as error:
            self.error = error
            return raised("gradients", error)

    def require_running(self) -> None:
        """Skip a check unless forward and backward run at the example."""
        if self.gradients and self.error is not None:
            is_empty = isinstance(self.error, NothingToCheckError)
            raise SkipCheck("nothing to differentiate" if is_empty else "the example does not run")

    @property
    def is_repeatable(self) -> bool:
        """Whether two calls from the same state give the same outputs."""
        self.require_running()
        return self._examination is not None and self._examination.obstacle != "not-repeatable"

    def require_comparable(self) -> None:
        """Skip a check unless two runs of the example can be compared."""
        if not self.is_repeatable:
            raise SkipCheck("forward is not repeatable")
        if any(finding.cause == "shape" for finding in self.gradients.findings):
            raise SkipCheck("a gradient has the wrong shape")

    def require_right(self) -> None:
        """Skip a check that would only find again what is wrong at the example."""
        self.require_running()
        if self.gradients.status == "fail":
            raise SkipCheck("the gradients are wrong at the example itself")
        self.require_comparable()

    def link(self) -> Link:
        """Return the layer, or skip a check that is for links only."""
        if not isinstance(self.layer, Link):
            raise SkipCheck("not a link")
        self.require_running()
        return self.layer

    def inputs(self, variant: Variant) -> list[Any]:
        """Return what the layer is called with in ``variant``."""
        inputs = self.arguments.replaced(self.arrays if variant.arrays is None else variant.arrays)
        return [None if i in variant.absent else value for i, value in enumerate(inputs)]

    @contextmanager
    def open(self, variant: Variant | None = None) -> Iterator[Subject]:
        """Yield the layer at ``variant``, in float64 if it takes that; skip one that it refuses."""
        variant = variant or Variant("the example")
        with ExitStack() as stack:
            if variant.training is not None:
                stack.enter_context(undisturbed(self.layer, self.seed))
                self.layer.train(variant.training)
            with refusals(variant.description):
                opened = Subject.open(self.layer, self.inputs(variant), self.seed)
                subject = stack.enter_context(opened)
                subject.only_output = variant.only_output
                pairs = zip(subject.leaves, subject.point, strict=True)
                point = [variant.parameters.get(leaf.key, array) for leaf, array in pairs]  # type: ignore[arg-type]
                subject.point = [array.astype(np.float64) for array in point]
                try:
                    subject.forward(subject.point)
                except Exception:
                    subject.point = point
                    subject.forward(point)
            yield subject

    def accepts(self, arrays: Sequence[Array]) -> bool:
        """Say whether forward takes these arrays in place of the example's."""
        try:
            with self.open(Variant("", arrays)):
                return True
        except SkipCheck:
            return False


@contextmanager
def refusals(description: str) -> Iterator[None]:
    """Turn an exception from a forward on a derived input into a skip."""
    try:
        yield
    except Exception as error:
        raise SkipCheck(f"forward refuses {description}: {brief(error).splitlines()[0]}") from None
