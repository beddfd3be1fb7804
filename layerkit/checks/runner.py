"""All checks of one layer, as steps that can be run together or one by one."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..core.example import Example, with_options
from ..core.terminal import command_line
from ..errors import InputError
from ..registry import Entry, Registry, default_registry
from ..registry.registry import LOCAL
from .contract import CONTRACT, GRADIENT_CHECKS, MODULE_CONTRACT, SEARCHES, YIELDING
from .contract.check import SkipCheck
from .contract.cutting import full_size
from .contract.framework import TRANSFORMS, checks_of
from .contract.plugins import added_checks
from .contract.search import ContractCheck
from .contract.subject import Subject
from .examples import Examples, NoExamplesError, build
from .layer.monitor import OutOfTime
from .layer.seeds import frameworks_seeded, stream
from .layer.size import TooLargeError
from .layer.turns import taking_turns
from .replays import replayed
from .report import failures, hints, notes, text
from .report.data import Outcome, Report
from .report.merging import merged
from .steps import Progress, Step, named, run_here, unreached

_BUILT_IN = (*CONTRACT, *MODULE_CONTRACT)
#: These may be waived even where they would not run.
_WAIVABLE = (*_BUILT_IN, *TRANSFORMS, "full-size")


@dataclass(frozen=True)
class Suite:
    """A layer, and where its examples come from."""

    name: str
    layer: Any
    #: Used in place of the class's own ``examples``.
    examples: Examples | None = None
    #: The one example, where the caller gave the inputs.
    given: Example | None = None
    #: What follows ``layerkit check`` to check this layer; None if no command can.
    target: str | None = None
    #: Else the arguments with which ``lk.check_layer`` does.
    call: str = "layer"
    registry: Registry = default_registry
    #: What the caller declares about the layer, in place of what each example does.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Whether a note is a failure.
    strict: bool = False
    #: Gives what the project declares about the layer. It may import, so it is called late.
    declared: Callable[[], Mapping[str, Any]] = dict
    #: What the project's pyproject.toml may call the layer.
    keys: Sequence[str] = ()
    #: In place of examples, gives the calls that a program has made, each with its ways to replay.
    recorded: Callable[[], Sequence[Sequence[Example]]] | None = None
    #: That program with its arguments, its line that called the layer, and whether the calls are
    #: on disk.
    program: Sequence[str] = ()
    called_at: str | None = None
    is_saved: bool = False

    @classmethod
    def of(cls, entry: Entry, registry: Registry = default_registry) -> Suite:
        """Make the suite of a registered layer."""
        plugins = registry.plugins()
        rivals = [e for e in registry.entries() if e.name == entry.name and e is not entry]
        is_shared = rivals or any(plugin.name == entry.name for plugin in plugins)
        target = entry.qualified_name if is_shared else entry.name
        return cls(
            entry.qualified_name if rivals else entry.name,
            entry.layer,
            entry.examples,
            target=None if entry.plugin == LOCAL else target,
            call=repr(target),
            registry=registry,
        )

    @taking_turns()
    def steps(self, seed: int) -> list[Step]:
        """Build the examples, and return a step for each of them and each check."""
        added = added_checks(self.registry, taken={*_BUILT_IN, "examples"} - YIELDING)
        try:
            subjects = dict(self._subjects(seed))
            for subject in subjects.values():
                _refuse_unknown_waivers(subject.example, [*_WAIVABLE, *_checks(subject, added)])
                subject.siblings = list(subjects.values())
        except (KeyboardInterrupt, OutOfTime):
            raise
        except (NoExamplesError, TooLargeError) as error:
            problem = Outcome.of("examples", "inconclusive", str(error))
        except BaseException as error:
            if self.given is not None:
                raise
            problem = named(failures.raised(error), "examples", self.reproduce(seed))
        else:
            return [
                self._step(subject, label, name, check)
                for label, subject in subjects.items()
                for name, check in _checks(subject, added).items()
            ]
        return [Step(f"{self.name}-examples", lambda: problem, self.before_steps(seed))]

    def before_steps(self, seed: int) -> Outcome:
        """Return what stands for the step of building the examples."""
        return unreached("examples", self.reproduce(seed))

    def matching(self, seed: int, keywords: Sequence[str]) -> list[Step]:
        """Return the steps whose id holds one of the ``keywords``, in any case."""
        steps = self.steps(seed)
        if len(steps) == 1:  # there are no examples, which is the answer for every check
            return steps if self.may_match(keywords) else []
        return [step for step in steps if _holds(step.id, keywords)]

    def may_match(self, keywords: Sequence[str]) -> bool:
        """Say whether the ``keywords`` choose a check of this layer, whatever its examples are."""
        return any(_holds(f"{self.name}-{check}", keywords) for check in (*_BUILT_IN, "examples"))

    def report(self, seed: int, steps: Sequence[Step] | None = None) -> Report:
        """Run ``steps``, or all of them."""
        progress = Progress(self.name, self.before_steps(seed), strict=self.strict)
        run_here(lambda: self.steps(seed) if steps is None else steps, progress)
        return report_of(progress, seed)

    def classes_used(self, seed: int) -> set[type] | None:
        """Return the rules and modules that the examples run; None if there is no example."""
        used: set[type] = set()
        try:
            for _, subject in self._subjects(seed):
                with subject.open_as_given() as layer:
                    used |= layer.classes()
        except NoExamplesError:
            return None
        except (Exception, SystemExit):  # its own steps report that
            pass
        return used

    def reproduce(self, seed: int, check: str | None = None) -> str:
        """Return the command, or else the call, that runs a check again."""
        if self.program:
            words = ["--seed", str(seed), "-k", self.name, *(["--strict"] if self.strict else [])]
            return command_line(["layerkit", "run", *words, *self.program])
        if self.target is None or self.options:
            options = written(self.options, strict=self.strict)
            return f"lk.check_layer({self.call}{options}, seed={seed})"
        only = [] if check in (None, "gradients") else ["-k", str(check)]
        only += ["--strict"] if self.strict else []
        return command_line(["layerkit", "check", self.target, "--seed", str(seed), *only])

    def _examples(self, seed: int, draws: int) -> list[Example]:
        with frameworks_seeded(draws, self.registry):
            return build(self.layer, self.examples, seed, draws)

    def _subjects(self, seed: int) -> Iterator[tuple[str, Subject]]:
        """Yield each example with its label: its name, its number, or both if names repeat."""
        options = {**self.declared(), **self.options}

        def subject_of(example: Example, rebuild: Callable[[], Any] | None = None) -> Subject:
            return Subject(with_options(example, options), seed, self.registry, rebuild)

        if self.given is not None:
            yield self.given.name or "", subject_of(self.given)
            return
        if self.recorded is not None:
            subjects = replayed(self.recorded(), subject_of)
            yield from ((str(i) if len(subjects) > 1 else "", s) for i, s in enumerate(subjects))
            return
        examples = self._examples(seed, seed)
        names = [example.name for example in examples]
        for index, example in enumerate(examples):
            if not example.name:
                label = str(index) if len(examples) > 1 else ""
            elif names.count(example.name) > 1:
                label = f"{example.name}-{index}"
            else:
                label = str(example.name)
            yield label, subject_of(example, partial(self._rebuild, seed, index))

    def _rebuild(self, seed: int, index: int) -> Any:
        return self._examples(seed, seed + 1)[index].layer

    def _step(self, subject: Subject, label: str, name: str, check: ContractCheck) -> Step:
        step_id = "-".join(filter(None, [self.name, label, name]))
        waive = subject.example.waive
        if name in waive:
            otherwise = Outcome(name, "waived", waive[name], example=label)
        else:
            otherwise = unreached(name, self.reproduce(subject.seed, name), label)
        return Step(step_id, partial(self._run, subject, check, otherwise), otherwise)

    @taking_turns()
    def _run(self, subject: Subject, check: ContractCheck, planned: Outcome) -> Outcome:
        if planned.status == "waived":
            outcome = planned
        else:
            found = _outcome(check, subject, planned.check)
            outcome = named(found, planned.check, planned.reproduce)
        outcome = replace(
            outcome,
            example=planned.example,
            notes=[*outcome.notes, *subject.take_notes()],
            _is_of_gradients=check in GRADIENT_CHECKS,
        )
        return notes.settled(outcome, waived=subject.example.waive, strict=self.strict)


def report_of(
    progress: Progress, seed: int, key: str | None = None, called_at: str | None = None
) -> Report:
    """Make the report of a layer's checks. A fault that several of them meet is reported once.

    Args:
        progress: What they have found.
        seed: Their seed.
        key: What pyproject.toml would call the layer, if a command has checked it.
        called_at: The line of a program that called it.
    """
    outcomes = merged(progress.outcomes, broad=SEARCHES, are_calls=called_at is not None)
    if key is not None:
        outcomes = hints.with_table(outcomes, key)
    if text.checks_no_gradient(outcomes):
        for index, outcome in enumerate(outcomes):
            if outcome.check == "unchecked" and outcome.status != "waived":
                note = notes.no_gradient_checked()
                noted = replace(outcome, status="pass", summary="", notes=[note])
                outcomes[index] = notes.settled(noted, strict=progress.strict)
                break
    return Report(progress.name, seed, outcomes, called_at=called_at)


def _holds(step_id: str, keywords: Sequence[str]) -> bool:
    return any(keyword.lower() in step_id.lower() for keyword in keywords)


def _outcome(check: ContractCheck, subject: Subject, name: str) -> Outcome:
    try:
        return check(subject, stream(subject.seed, name)) or Outcome(name, "pass")
    except (KeyboardInterrupt, OutOfTime):
        raise
    except SkipCheck as skip:
        return Outcome(name, "skipped", str(skip) or "it does not apply")
    except BaseException as error:  # a layer may call sys.exit
        return failures.raised(error)


def written(options: Mapping[str, Any], *, strict: bool) -> str:
    """Write the options of the call that reproduces a check, each after a comma."""
    given = {**options, "strict": True} if strict else options
    return "".join(f", {name}={name if callable(v) else repr(v)}" for name, v in given.items())


def _checks(subject: Subject, added: Mapping[str, ContractCheck]) -> dict[str, ContractCheck]:
    """Return an example's checks. One of ours that yields its name to a plugin's gets a prefix."""
    own = {**CONTRACT, **MODULE_CONTRACT} if subject.modules else dict(CONTRACT)
    own |= checks_of(subject.backend, subject.inputs.declared.order)
    if subject.cut_from is not None:
        own["full-size"] = partial(full_size, subject.cut_from)
    return {f"layerkit:{n}" if n in added else n: check for n, check in own.items()} | dict(added)


def _refuse_unknown_waivers(example: Example, known: Sequence[str]) -> None:
    for name in example.waive:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, 1)
            advice = f"Did you mean {near[0]!r}?" if near else f"The checks: {', '.join(known)}."
            raise InputError(f"The example waives {name!r}, which is no check. {advice}")
