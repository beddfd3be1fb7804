"""Running a layer's checks one by one, so that what they have found outlasts any ending.

The code that runs the checks keeps no results. It passes each event to a listener as it happens:
first the Plan, and then for each check the Positions of its calls and its Outcome. A Progress adds
these up. It may be in another process, and can then finish the report after this one has died.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from .layer.monitor import OutOfTime, Position, before_check, monitoring
from .layer.turns import taking_turns
from .report import notes, text, unfinished
from .report.data import Outcome
from .report.status import StatusLine


class Step(NamedTuple):
    """One check on one example."""

    #: Such as ``Linear-lazy-zeros``; ``-k`` matches this.
    id: str
    run: Callable[[], Outcome]
    #: What the report says of it if it is never run.
    unreached: Outcome


class Plan(NamedTuple):
    """The event that lists the steps to come, each by its ``unreached``."""

    outcomes: Sequence[Outcome]


class TimeIsUp(NamedTuple):
    """The event that no step will follow, since ``limit`` seconds have passed."""

    limit: float
    #: The lines of the layer that were running, if a call was cut off.
    frames: Sequence[str] = ()


Event = Plan | Position | Outcome | TimeIsUp
Listener = Callable[[Event], None]


def unreached(check: str, reproduce: str, example: str = "") -> Outcome:
    """Make the outcome of a step that has not been run."""
    return Outcome(check, "skipped", unfinished.NOT_REACHED, example=example, reproduce=reproduce)


def named(outcome: Outcome, check: str, reproduce: str) -> Outcome:
    """Give an outcome and its findings their check's name, and the way to run it again."""
    findings = [replace(finding, check=check) for finding in outcome.findings]
    return replace(outcome, check=check, findings=findings, reproduce=reproduce)


@contextmanager
def time_limited(limit: float | None, listener: Listener) -> Iterator[None]:
    """End a block at the layer's first call after ``limit`` seconds."""
    with taking_turns(), monitoring(limit, listener):
        try:
            yield
        except OutOfTime:
            assert limit is not None
            listener(TimeIsUp(limit))


def announce(steps: Sequence[Step], listener: Listener) -> None:
    """Tell the listener which steps will be run."""
    listener(Plan([step.unreached for step in steps]))


def run_steps(steps: Sequence[Step], listener: Listener) -> None:
    """Run the steps that were announced."""
    for step in steps:
        before_check()
        listener(step.run())


class Progress:
    """What is known so far of one layer's checks.

    Args:
        name: The layer's name.
        first: The step that counts as running until there is a Plan, if there is one.
        strict: Whether a note is a failure.

    Attributes:
        outcomes: Those of the steps that have ended.
        position: The inputs of the running step's last call.
    """

    def __init__(self, name: str, first: Outcome | None, *, strict: bool) -> None:
        self.name = name
        self.outcomes: list[Outcome] = []
        self.position = Position()
        self._left = [first] if first else []
        self.strict = strict

    def add(self, event: Event) -> None:
        """Take in the next event."""
        match event:
            case Plan():
                self._left = list(event.outcomes)
            case Position():
                self.position = event
            case Outcome():
                self.outcomes.append(event)
                self._left.pop(0)
                self.position = Position()
            case TimeIsUp():
                while self._left and self._left[0].status == "waived":  # these take no time
                    self.add(self._left[0])
                if self._left:
                    left = list(dict.fromkeys(o.check for o in self._left if o.status != "waived"))
                    self.end(unfinished.out_of_time(event.limit, left, self.position, event.frames))

    @property
    def is_running(self) -> bool:
        """Whether a step has yet to end."""
        return bool(self._left)

    def end(self, ending: Outcome) -> None:
        """Make ``ending`` the outcome of the running step, if any, and skip the later ones."""
        if not self._left:
            return
        running, *later = self._left
        if self.position.fault:
            ending = unfinished.unexplained(self.position.fault, ending)
        ending = replace(named(ending, running.check, running.reproduce), example=running.example)
        waived = [o.check for o in (*self.outcomes, *later) if o.status == "waived"]
        self.outcomes += [notes.settled(ending, waived=waived, strict=self.strict), *later]
        self._left = []

    def __str__(self) -> str:
        if not self._left:
            return self.name
        count = f"{len(self.outcomes) + 1} of {len(self.outcomes) + len(self._left)}"
        return f"{self.name} [{text.label(self._left[0])}], check {count}"


def run_here(
    plan: Callable[[], Sequence[Step]], progress: Progress, time_limit: float | None = None
) -> None:
    """Run the steps that ``plan`` returns, and show a terminal how far they have come."""
    with StatusLine() as status:

        def listener(event: Event) -> None:
            progress.add(event)
            status.show(f"checking {progress}")

        with time_limited(time_limit, listener):
            steps = plan()
            announce(steps, listener)
            run_steps(steps, listener)
