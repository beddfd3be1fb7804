"""Listing the layers of some targets, and checking one of them. Only plain data comes out."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...registry import default_registry
from ..layer.seeds import all_seeded
from ..layer.turns import running
from ..report import tracebacks
from ..report.data import Outcome
from ..runner import Suite
from ..steps import Event, announce, run_steps, time_limited
from . import declarations, recordings, sources
from .targets import Targets


class Options(NamedTuple):
    """How each layer is to be checked."""

    seed: int
    #: If there are any, only the checks with one of these in their id are run.
    keywords: Sequence[str]
    strict: bool
    #: In seconds, for each layer.
    time_limit: float
    #: What pyproject.toml says about layers.
    declared: declarations.Declarations = {}  # noqa: RUF012  (it is never changed)
    #: For ``layerkit run``: the program with its arguments,
    program: Sequence[str] = ()
    #: the folder that its calls are written to, and the one where those of a failure are saved.
    recordings: Path | None = None
    save: Path | None = None


class Listed(NamedTuple):
    """One layer of the targets."""

    name: str
    #: The step that counts as running until its examples are built; None if -k leaves it out.
    first: Outcome | None
    #: What pyproject.toml may call it.
    keys: Sequence[str] = ()
    #: The line of a program that called it.
    called_at: str | None = None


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
    """Layers that are ready to be checked in this process, and the ``targets`` that gave them."""

    def __init__(
        self, suites: Sequence[Suite], options: Options, targets: Targets | None = None
    ) -> None:
        self.options = options
        self._suites = [_configured(suite, options) for suite in suites]
        self.listing = Listing([self._listed(suite) for suite in self._suites])
        if targets is not None:
            broken = [BrokenPlugin(p.name, p.cause, p.fix, p.problem) for p in targets.broken]
            helpers = [i for i, s in enumerate(suites) if s.layer in targets.possible_helpers]
            self.listing = Listing(self.listing.layers, broken, targets.errors, helpers)

    def _listed(self, suite: Suite) -> Listed:
        seed, keywords = self.options.seed, self.options.keywords
        is_chosen = not keywords or suite.may_match(keywords)
        first = suite.before_steps(seed) if is_chosen else None
        return Listed(suite.name, first, suite.keys, suite.called_at)

    def check(self, index: int, listener: Callable[[Event | Uses], None]) -> None:
        """Check the layer at this position of the listing, and tell ``listener`` each event."""
        suite = self._suites[index]
        seed, keywords = self.options.seed, self.options.keywords

        def tell(event: Event) -> None:
            listener(_plain(event) if isinstance(event, Outcome) else event)

        with chdir(os.getcwd()), time_limited(self.options.time_limit, tell):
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


def _configured(suite: Suite, options: Options) -> Suite:
    """Give a suite what the command line and the project say about it."""
    keys = suite.keys or tuple(declarations.keys_of(suite.layer))
    declared = declarations.options_for(keys, options.declared)
    suite = replace(suite, keys=keys, declared=declared, strict=options.strict)
    if options.save is not None and suite.is_saved:
        return replace(suite, target=os.path.join(".", saved_file(options.save, suite.name)))
    return replace(suite, program=options.program)


def saved_file(folder: Path, name: str) -> Path:
    """Return the file in which the calls of the layer ``name`` are saved."""
    return folder / (re.sub(r"[^\w.]+", "-", name).strip("-") + recordings.SUFFIX)


@contextmanager
def importing(arguments: Sequence[str], options: Options) -> Iterator[Imported]:
    """Import the targets for a block. No arguments stand for every registered layer."""
    start = Path.cwd()
    with ExitStack() as stack:
        stack.enter_context(chdir(start))
        stack.enter_context(tracebacks.relative_to(start))
        stack.enter_context(sources.also_importing_from(start))
        stack.enter_context(running("command"))
        if options.recordings is not None:  # the process of their program has died
            yield Imported(recordings.suites_in(options.recordings), options)
            return
        with all_seeded(options.seed):  # so that a file draws the same numbers in each worker
            targets = Targets(arguments, stack)
            if targets.suites:
                default_registry.plugins()  # any may add a check, and none is the layer's to import
        yield Imported(targets.suites, options, targets)


def _plain(outcome: Outcome) -> Outcome:
    """Drop the failing inputs, which only a process with the layer's framework could read."""
    findings = [replace(finding, inputs=None, kwargs={}) for finding in outcome.findings]
    return replace(outcome, findings=findings)
