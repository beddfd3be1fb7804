"""What the checks found, as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ..gradients.results import Evidence, Verdict
from . import page, text

Status = Literal["pass", "fail", "inconclusive", "skipped", "waived"]


@dataclass(frozen=True)
class Finding:
    """One fault, one thing that could not be decided, or a note.

    Attributes:
        check: The name of the check that found it.
        message: What was seen, and then the likely cause or what to do.
        cause: A slug such as ``"sign"``, or None where no pattern fits.
        verdict: ``"fail"``, ``"inconclusive"`` or ``"note"``.
        wrong: The input's position or keyword, or the parameter's name, if this is a wrong
            gradient.
        location: The ``file:line`` of the ``backward`` at fault, where that is known.
        inputs: The derived inputs that exposed it, in the framework's own arrays, ready to call
            the layer with; else None.
        kwargs: The keyword arguments that go with ``inputs``.
    """

    check: str
    message: str
    cause: str | None = None
    verdict: Verdict | Literal["note"] = "fail"
    wrong: int | str | None = None
    location: str | None = None
    inputs: Sequence[Any] | None = field(default=None, compare=False, repr=False)
    _evidence: Evidence | None = field(default=None, compare=False, repr=False)
    kwargs: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False, kw_only=True)
    #: Names the rule at ``location``, as in "Gain.backward at gain.py:12".
    _blame: str | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Outcome:
    """How one check ended on one example.

    Attributes:
        check: The check's name.
        status: ``"pass"``, ``"fail"``, ``"inconclusive"``, ``"skipped"`` or ``"waived"``.
        summary: One line: what went wrong, or why the check was skipped or waived.
        lines: The rest of what a report prints about it.
        findings: Empty unless it failed or is inconclusive.
        resolution: The smallest relative error that would have shown in every gradient; for the
            check ``reference``, in every output.
        example: The example's name or number; empty where the caller gave the inputs.
        reproduce: A command or a call that runs it again.
        notes: The hazards that it met, and what it left unchecked. They leave ``status`` alone.
    """

    check: str
    status: Status
    summary: str = ""
    lines: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    resolution: float | None = None
    example: str = ""
    reproduce: str = ""
    notes: Sequence[Finding] = ()
    #: For a failure at a derived input: a line that says at which.
    _where: str = field(default="", compare=False, repr=False, kw_only=True)
    #: Whether the check is one that compares backward with forward's slopes.
    _is_of_gradients: bool = field(default=False, compare=False, repr=False, kw_only=True)
    #: For a failure that may be deliberate: the line of pyproject.toml that declares it.
    _setting: str = field(default="", compare=False, repr=False, kw_only=True)

    @classmethod
    def of(cls, check: str, verdict: Verdict, message: str, cause: str | None = None) -> Outcome:
        """Make the outcome that holds a single finding."""
        summary, *lines = message.splitlines() or [""]
        return cls(check, verdict, summary, lines, [Finding(check, message, cause, verdict)])


@dataclass(frozen=True, repr=False)
class Report:
    """The result of checking one layer. It prints as text, and shows as a page in a notebook.

    Attributes:
        layer: The layer's name.
        seed: The seed with which it was checked.
        outcomes: One per example and check, the skipped and waived ones too.
        called_at: Under ``layerkit run``, the ``file:line`` that called the layer; else None.
    """

    layer: str
    seed: int
    outcomes: Sequence[Outcome]
    called_at: str | None = field(default=None, kw_only=True)

    @property
    def verdict(self) -> Verdict:
        """``"pass"``, ``"fail"`` or ``"inconclusive"``."""
        statuses = {outcome.status for outcome in self.outcomes}
        if "fail" in statuses:
            return "fail"
        is_decided = "inconclusive" not in statuses and statuses - {"skipped"}
        return "pass" if is_decided else "inconclusive"

    @property
    def findings(self) -> list[Finding]:
        """All that failed or is inconclusive, failures first. A pass has none."""
        findings = [finding for outcome in self.outcomes for finding in outcome.findings]
        return sorted(findings, key=lambda finding: finding.verdict != "fail")

    @property
    def notes(self) -> list[Finding]:
        """Hazards under a use that the layer has not claimed, and what went unchecked."""
        return [note for outcome in self.outcomes for note in outcome.notes]

    @property
    def wrong(self) -> list[int | str]:
        """The positions or keywords of inputs, and names of parameters, with a wrong gradient."""
        keys = dict.fromkeys(f.wrong for f in self.findings if f.wrong is not None)
        return sorted(keys, key=lambda key: (True, 0) if isinstance(key, str) else (False, key))

    @property
    def skipped(self) -> list[Outcome]:
        """The checks that did not apply; each one's ``summary`` says why."""
        return [outcome for outcome in self.outcomes if outcome.status == "skipped"]

    @property
    def waived(self) -> list[Outcome]:
        """The checks that an example waives; each one's ``summary`` is the reason given."""
        return [outcome for outcome in self.outcomes if outcome.status == "waived"]

    def to_dict(self) -> dict[str, Any]:
        """Return the report as ``layerkit check --json`` writes it."""
        return {
            "name": self.layer,
            **({"called_at": self.called_at} if self.called_at else {}),
            "verdict": self.verdict,
            "wrong": self.wrong,
            "findings": [_entry(finding, o) for o in self.outcomes for finding in o.findings],
            "notes": [_entry(note, o) for o in self.outcomes for note in o.notes],
            "checks": [
                {
                    "check": outcome.check,
                    "example": outcome.example,
                    "status": outcome.status,
                    "summary": outcome.summary,
                    "resolution": outcome.resolution,
                }
                for outcome in self.outcomes
            ],
        }

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return text.report(self)


def _entry(finding: Finding, outcome: Outcome) -> dict[str, Any]:
    return {
        **{f.name: getattr(finding, f.name) for f in fields(finding) if f.compare},
        "example": outcome.example,
        "reproduce": outcome.reproduce,
    }
