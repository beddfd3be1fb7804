"""All checks of one layer, as steps that can be run together or one by one."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ..core.example import Example, with_options
from ..errors import InputError
from ..registry import Entry, Registry, default_registry
from ..registry.registry import LOCAL
from .contract import CONTRACT, GRADIENT_CHECKS, MODULE_CONTRACT, SEARCHES, YIELDING
from .contract.check import SkipCheck
from .contract.plugins import added_checks
from .contract.search import ContractCheck
from .contract.subject import Subject
from .examples import Examples, NoExamplesError, build
from .layer.seeds import frameworks_seeded, stream
from .report import failures, notes, text
from .report.data import Outcome, Report
from .report.merging import merged

_BUILT_IN = (*CONTRACT, *MODULE_CONTRACT)


class Step(NamedTuple):
    """One check on one example."""

    #: Such as ``Linear-lazy-zeros``; ``-k`` matches this.
    id: str
    run: Callable[[], Outcome]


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

    def steps(self, seed: int) -> list[Step]:
        """Build the examples, and return a step for each of them and each check."""
        added = added_checks(self.registry, taken={*_BUILT_IN, "examples"} - YIELDING)
        try:
            subjects = dict(self._subjects(seed))
            for subject in subjects.values():
                _refuse_unknown_waivers(subject.example, [*_BUILT_IN, *_checks(subject, added)])
                subject.siblings = list(subjects.values())
        except KeyboardInterrupt:
            raise
        except NoExamplesError as error:
            problem = Outcome.of("examples", "inconclusive", str(error))
        except BaseException as error:
            if self.given is not None:
                raise
            problem = named(failures.raised(error), "examples", self.reproduce(seed))
        else:
            return [
                Step(
                    "-".join(filter(None, [self.name, label, name])),
                    partial(self._run, subject, label, name, check),
                )
                for label, subject in subjects.items()
                for name, check in _checks(subject, added).items()
            ]
        return [Step(f"{self.name}-examples", lambda: problem)]

    def matching(self, seed: int, keywords: Sequence[str]) -> list[Step]:
        """Return the steps whose id holds one of the ``keywords``, in any case."""
        steps, wanted = self.steps(seed), [keyword.lower() for keyword in keywords]
        if len(steps) == 1:  # there are no examples, which is the answer for every check
            ids = [f"{self.name}-{check}".lower() for check in _BUILT_IN]
            if any(keyword in name for keyword in wanted for name in ids):
                return steps
        return [step for step in steps if any(keyword in step.id.lower() for keyword in wanted)]

    def report(self, seed: int, steps: Sequence[Step] | None = None) -> Report:
        """Run ``steps``, or all of them. A fault that several checks meet is reported once."""
        steps = self.steps(seed) if steps is None else steps
        outcomes = merged((step.run() for step in steps), broad=SEARCHES)
        if text.checks_no_gradient(outcomes):
            for index, outcome in enumerate(outcomes):
                if outcome.check == "unchecked" and outcome.status != "waived":
                    noted = replace(
                        outcome, status="pass", summary="", notes=[notes.no_gradient_checked()]
                    )
                    outcomes[index] = notes.settled(noted, strict=self.strict)
                    break
        return Report(self.name, seed, outcomes)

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
        return shlex.join(["layerkit", "check", self.target, "--seed", str(seed), *only])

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

    def _run(self, subject: Subject, label: str, name: str, check: ContractCheck) -> Outcome:
        waive = subject.example.waive
        if name in waive:
            outcome = Outcome(name, "waived", waive[name])
        else:
            outcome = named(
                _outcome(check, subject, name), name, self.reproduce(subject.seed, name)
            )
        outcome = replace(
            outcome,
            example=label,
            notes=[*outcome.notes, *subject.take_notes()],
            _is_of_gradients=check in GRADIENT_CHECKS,
        )
        return notes.settled(outcome, waived=waive, strict=self.strict)


def _outcome(check: ContractCheck, subject: Subject, name: str) -> Outcome:
    try:
        return check(subject, stream(subject.seed, name)) or Outcome(name, "pass")
    except KeyboardInterrupt:
        raise
    except SkipCheck as skip:
        return Outcome(name, "skipped", str(skip) or "it does not apply")
    except BaseException as error:  # a layer may call sys.exit
        return failures.raised(error)


def named(outcome: Outcome, check: str, reproduce: str) -> Outcome:
    """Give an outcome and its findings their check's name, and the way to run it again."""
    findings = [replace(finding, check=check) for finding in outcome.findings]
    return replace(outcome, check=check, findings=findings, reproduce=reproduce)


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
