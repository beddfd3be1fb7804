"""All checks of one layer, as steps that can be run together or one by one."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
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
from .contract.plugins import added_checks
from .contract.search import ContractCheck
from .contract.subject import Subject
from .examples import Examples, NoExamplesError, build
from .layer.monitor import OutOfTime
from .layer.seeds import frameworks_seeded, stream
from .layer.size import TooLargeError
from .layer.turns import taking_turns
from .report import failures, notes, text
from .report.data import Outcome, Report
from .report.merging import merged
from .steps import Progress, Step, named, run_here, unreached

_BUILT_IN = (*CONTRACT, *MODULE_CONTRACT)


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
                _refuse_unknown_waivers(subject.example, [*_BUILT_IN, *_checks(subject, added)])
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
        if self.given is not None:
            yield (
                self.given.name or "",
                Subject(with_options(self.given, self.options), seed, self.registry),
            )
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
            rebuild = partial(self._rebuild, seed, index)
            yield label, Subject(with_options(example, self.options), seed, self.registry, rebuild)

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


def report_of(progress: Progress, seed: int) -> Report:
    """Make the report of a layer's checks. A fault that several of them meet is reported once."""
    outcomes = merged(progress.outcomes, broad=SEARCHES)
    if text.checks_no_gradient(outcomes):
        for index, outcome in enumerate(outcomes):
            if outcome.check == "unchecked" and outcome.status != "waived":
                note = notes.no_gradient_checked()
                noted = replace(outcome, status="pass", summary="", notes=[note])
                outcomes[index] = notes.settled(noted, strict=progress.strict)
                break
    return Report(progress.name, seed, outcomes)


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
    own = {**CONTRACT, **MODULE_CONTRACT} if subject.modules else CONTRACT
    return {f"layerkit:{n}" if n in added else n: check for n, check in own.items()} | dict(added)


def _refuse_unknown_waivers(example: Example, known: Sequence[str]) -> None:
    for name in example.waive:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, 1)
            advice = f"Did you mean {near[0]!r}?" if near else f"The checks: {', '.join(known)}."
            raise InputError(f"The example waives {name!r}, which is no check. {advice}")
