"""Listing the layers of some targets, and checking one of them. Only plain data comes out."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...registry import default_registry
from ..layer.seeds import all_seeded
from ..report import tracebacks
from ..report.data import Outcome
from ..runner import Suite
from ..steps import Event, announce, run_steps, time_limited
from . import sources
from .targets import Targets


class Options(NamedTuple):
    """How each layer is to be checked."""

    seed: int
    #: If there are any, only the checks with one of these in their id are run.
    keywords: Sequence[str]
    strict: bool
    #: In seconds, for each layer.
    time_limit: float


class Listed(NamedTuple):
    """One layer of the targets."""

    name: str
    #: The step that counts as running until its examples are built; None if -k leaves it out.
    first: Outcome | None


class BrokenPlugin(NamedTuple):
    """A plugin that was asked for and failed to load."""

    name: str
    cause: str | None
    fix: str | None
    #: All of that, as a sentence.
    problem: str


class Listing(NamedTuple):
    """What some targets hold."""

    layers: Sequence[Listed] = ()
    broken: Sequence[BrokenPlugin] = ()
    #: Why a target gave no layer, by the target.
    errors: dict[str, str] = {}  # noqa: RUF012  (it is never changed)
    #: The positions of the layers that are left out if they only help another one.
    possible_helpers: Sequence[int] = ()


class Uses(NamedTuple):
    """The event that tells which possible helpers a layer's examples run."""

    #: Their positions in the Listing.
    helpers: Sequence[int] = ()
    has_examples: bool = True


class Imported:
    """The layers of some targets, inside :func:`importing`."""

    def __init__(self, targets: Targets, options: Options) -> None:
        self._options = options
        self._suites = [replace(suite, strict=options.strict) for suite in targets.suites]
        layers = [self._listed(suite) for suite in self._suites]
        broken = [BrokenPlugin(p.name, p.cause, p.fix, p.problem) for p in targets.broken]
        helpers = [i for i, s in enumerate(self._suites) if s.layer in targets.possible_helpers]
        self.listing = Listing(layers, broken, targets.errors, helpers)

    def _listed(self, suite: Suite) -> Listed:
        seed, keywords = self._options.seed, self._options.keywords
        is_chosen = not keywords or suite.may_match(keywords)
        return Listed(suite.name, suite.before_steps(seed) if is_chosen else None)

    def check(self, index: int, listener: Callable[[Event | Uses], None]) -> None:
        """Check the layer at this position of the listing, and tell ``listener`` each event."""
        suite = self._suites[index]
        seed, keywords = self._options.seed, self._options.keywords

        def tell(event: Event) -> None:
            listener(_plain(event) if isinstance(event, Outcome) else event)

        with chdir(os.getcwd()), time_limited(self._options.time_limit, tell):
            steps = suite.matching(seed, keywords) if keywords else suite.steps(seed)
            announce(steps, tell)
            if self.listing.possible_helpers:
                listener(self._uses(suite.classes_used(seed)))
            run_steps(steps, tell)

    def _uses(self, classes: set[type] | None) -> Uses:
        if classes is None:
            return Uses(has_examples=False)
        bases = {base for cls in classes for base in cls.__mro__}
        return Uses([i for i in self.listing.possible_helpers if self._suites[i].layer in bases])


@contextmanager
def importing(arguments: Sequence[str], options: Options) -> Iterator[Imported]:
    """Import the targets for a block. No arguments stand for every registered layer."""
    start = Path.cwd()
    with ExitStack() as stack:
        stack.enter_context(chdir(start))
        stack.enter_context(tracebacks.relative_to(start))
        stack.enter_context(sources.also_importing_from(start))
        with all_seeded(options.seed):  # so that a file draws the same numbers in each worker
            targets = Targets(arguments, stack)
            if targets.suites:
                default_registry.plugins()  # any may add a check, and none is the layer's to import
        yield Imported(targets, options)


def _plain(outcome: Outcome) -> Outcome:
    """Drop the failing inputs, which only a process with the layer's framework could read."""
    findings = [replace(finding, inputs=None, kwargs={}) for finding in outcome.findings]
    return replace(outcome, findings=findings)
