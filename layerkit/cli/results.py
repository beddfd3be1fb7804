"""What a command prints and writes about the layers that it has checked, and its exit status."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..checks.collect.batches import Batch
from ..checks.collect.jobs import BrokenPlugin
from ..checks.report import page, text
from ..checks.report.data import Report
from ..errors import InputError
from . import output
from .output import Styled

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_WRONG_CALL = 2
#: As in a shell, the status after a signal is this plus the signal's number.
_SIGNALLED = 128
_COLORS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "note": "cyan"}


class Results:
    """The results of a run, in the order of its targets, whichever layer is done first."""

    def __init__(self, batches: Sequence[Batch], *, as_json: bool, verbose: bool) -> None:
        self._batches = batches
        self._options = batches[0].options
        self._as_json, self._verbose = as_json, verbose
        self._reports: list[Report] = []
        self._broken: list[BrokenPlugin] = []
        self._errors: dict[str, str] = {}

    def print_new_rows(self, before: Callable[[], None]) -> None:
        """Print a row for each layer whose turn has come. ``before`` is called ahead of each."""
        for batch in self._batches:
            self._take_reports(batch, before)
            if not batch.is_done:
                return

    def _take_reports(self, batch: Batch, before: Callable[[], None] = lambda: None) -> None:
        for report in batch.new_reports():
            self._reports.append(report)
            if not self._as_json:
                before()
                width = max(len(layer.progress.name) for layer in batch.layers)
                _echo_row(report, width, self._verbose)

    def finish(self, html: Path | None, signal: int | None) -> NoReturn:
        """Print and write all that is known, and exit. ``signal`` has interrupted the run."""
        is_interrupted = signal is not None
        for batch in self._batches:
            if is_interrupted:
                batch.interrupt()
            self._take_reports(batch)
            if batch.listing is not None:
                self._broken += batch.listing.broken
                self._errors |= batch.listing.errors
        verdict = self._verdict(is_interrupted=is_interrupted)
        summary = self._summary(is_interrupted=is_interrupted)

        if not self._reports and not is_interrupted:
            self._refuse_empty_run()
        output.warn([] if is_interrupted else self._unmatched_keys())
        if self._as_json:
            self._before_summary()
            self._echo_errors()
            self._echo_json(verdict, is_interrupted=is_interrupted)
        else:
            self._echo_blocks()
            self._before_summary()
            self._echo_errors(gap="\n")
            output.echo("\n", Styled(summary, _COLORS[verdict], bold=True))
        if html is not None:
            self._write_page(html, summary)

        if signal is not None:
            raise SystemExit(_SIGNALLED + signal)
        raise SystemExit(_WRONG_CALL if self._errors else _STATUS[verdict])

    # What ``layerkit run`` adds to

    def _remarks(self) -> list[str]:
        """Return further parts of the summary."""
        return []

    def _further_keys(self) -> dict[str, Any]:
        """Return further keys of the JSON."""
        return {}

    def _before_summary(self) -> None:
        """Print what else there is to say."""

    # The parts of the report

    def _unmatched_keys(self) -> list[str]:
        """Name each key of ``[tool.layerkit.layers]`` that has had no effect."""
        batches = self._batches
        keys = dict.fromkeys(key for batch in batches for key in batch.options.declared)
        known = [name for batch in batches for x in batch.layers for name in x.listed.keys[:1]]
        warnings = []
        for key in (key for key in keys if not any(batch.matches(key) for batch in batches)):
            near = difflib.get_close_matches(key, [name for name in known if name not in keys], 1)
            advice = f' Did you mean "{near[0]}"?' if near else ""
            warnings.append(f'[tool.layerkit.layers."{key}"] matches no layer of this run.{advice}')
        return warnings

    def _refuse_empty_run(self) -> None:
        """With no report and no failed plugin, an error is all that there is to print."""
        if any(batch.layers for batch in self._batches):
            self._echo_errors()
            keywords = " ".join(self._options.keywords)
            raise InputError(f"-k {keywords} matches no check, so nothing was checked.")
        if not self._broken:
            self._echo_errors()
            raise SystemExit(_WRONG_CALL)

    def _verdict(self, *, is_interrupted: bool) -> str:
        # A layer to which no chosen check applies counts only if that goes for all.
        verdicts = {report.verdict for report in self._reports if not _is_all_skipped(report)}
        if "fail" in verdicts or self._broken or self._errors:
            return "fail"
        return "pass" if verdicts == {"pass"} and not is_interrupted else "inconclusive"

    def _summary(self, *, is_interrupted: bool) -> str:
        reports = self._reports
        counts = text.tally("skipped" if _is_all_skipped(r) else r.verdict for r in reports)
        parts = [f"{text.counted(len(reports), 'layer')}: {counts or 'none checked'}"]
        if notes := sum(len(report.notes) for report in reports):
            parts.append(text.counted(notes, "note"))
        if self._broken:
            parts.append(f"{text.counted(len(self._broken), 'plugin')} failed to load")
        if self._errors:
            parts.append(f"{text.counted(len(self._errors), 'target')} could not be checked")
        parts += self._remarks()
        if unlisted := [str(batch) for batch in self._batches if batch.listing is None]:
            parts.append(f"interrupted before {text.listed(unlisted)} could be checked")
        elif is_interrupted:
            parts.append("interrupted")
        return f"{'; '.join(parts)} (seed {self._options.seed})"

    def _echo_errors(self, gap: str = "") -> None:
        for error in self._errors.values():
            output.echo(f"{gap}Error: {error}", err=True)

    def _echo_json(self, verdict: str, *, is_interrupted: bool) -> None:
        output.echo_json(
            verdict=verdict,
            seed=self._options.seed,
            interrupted=is_interrupted,
            layers=[report.to_dict() for report in self._reports],
            failed_plugins=[{"name": p.name, "cause": p.cause, "fix": p.fix} for p in self._broken],
            failed_targets=[{"name": name, "cause": cause} for name, cause in self._errors.items()],
            **self._further_keys(),
        )

    def _echo_blocks(self) -> None:
        blocks = [block for report in self._reports for block in text.blocks(report)]
        for block in (*blocks, *(f"FAIL  {plugin.problem}" for plugin in self._broken)):
            word, _, rest = block.partition(" ")
            output.echo("\n", Styled(word, _COLORS[word.lower()], bold=True), f" {rest}")

    def _write_page(self, path: Path, summary: str) -> None:
        problems = [*(plugin.problem for plugin in self._broken), *self._errors.values()]
        document = page.document(self._reports, summary, problems)
        try:
            path.write_text(document, "utf-8", "backslashreplace")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _is_all_skipped(report: Report) -> bool:
    return len(report.skipped) == len(report.outcomes)


def _echo_row(report: Report, width: int, verbose: bool) -> None:
    status = "skipped" if _is_all_skipped(report) else report.verdict
    colored = Styled(f"{status:4}", _COLORS.get(status))
    output.echo(f"{report.layer:{width}}  ", colored, f"  {text.overview(report.outcomes)}")
    if report.called_at:
        output.echo(f"  called at {report.called_at}")
    if verbose:
        labels = [text.label(outcome) for outcome in report.outcomes]
        for label, outcome in zip(labels, report.outcomes, strict=True):
            line = f"  {label:{max(map(len, labels))}}  {outcome.status:7}  {outcome.summary}"
            details = outcome.lines if outcome.status == "pass" else ()
            output.echo("\n    ".join([line.rstrip(), *details]))
    else:
        for shown in ("waived", "skipped") if status == "skipped" else ("waived",):
            for line in text.asides(report.outcomes, shown):
                output.echo(f"  {line}")
