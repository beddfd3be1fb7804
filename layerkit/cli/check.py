"""``layerkit check``."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from . import output

if TYPE_CHECKING:
    from ..checks.report.data import Report
    from ..checks.runner import Suite

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_COLORS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "note": "cyan"}


def _page_path(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}.")
    if path is not None and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} would be overwritten. Name a file such as report.html.")
    return path


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--seed", type=click.IntRange(0), default=0, help="Decides all random choices.")
@click.option(
    "-k",
    "keywords",
    multiple=True,
    metavar="TEXT",
    help="Run only the checks with TEXT in their layer's, example's or own name.",
)
@click.option("-v", "--verbose", is_flag=True, help="List every check, and why any is skipped.")
@click.option("--strict", is_flag=True, help="Fail a layer that gets a note.")
@output.json_option
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_page_path,
    help="Also write a page with heat maps of each wrong gradient or output.",
)
def check(
    targets: Sequence[str],
    seed: int,
    keywords: Sequence[str],
    verbose: bool,
    strict: bool,
    as_json: bool,
    html: Path | None,
) -> None:
    """Check layers' gradients and the rest of their contract.

    A TARGET is a layer's or a plugin's name, file.py, file.py:Class, or a project's folder, which
    need not be installed. With none, every registered layer is checked.

    Exit status: 0 all is well, 1 a check or a plugin failed, 2 a wrong call, 3 inconclusive.
    """
    from ..checks.collect.targets import Targets
    from ..checks.report import page, text

    reports: list[Report] = []
    with ExitStack() as stack:
        with output.stdout_to_stderr():
            found = Targets(targets, seed, stack)
        width = max((len(suite.name) for suite in found.suites), default=0)
        for number, suite in enumerate(found.suites, 1):
            with _progress(f"{suite.name} ({number} of {len(found.suites)})"):
                report = _run(replace(suite, strict=strict), seed, keywords)
            if report is not None:
                reports.append(report)
                if not as_json:
                    _echo_row(report, width, verbose)
    if found.suites and not reports:
        raise InputError(f"-k {' '.join(keywords)} matches no check, so nothing was checked.")

    problems = [plugin.problem for plugin in found.broken]
    # A layer to which no chosen check applies counts only if that goes for all.
    verdicts = [r.verdict for r in reports if not _is_all_skipped(r)] or ["inconclusive"]
    verdict = "fail" if problems else min(verdicts, key=("fail", "inconclusive", "pass").index)
    counts = text.tally("skipped" if _is_all_skipped(r) else r.verdict for r in reports)
    summary = f"{text.counted(len(reports), 'layer')}: {counts or 'none checked'}"
    if notes := sum(len(report.notes) for report in reports):
        summary += f"; {text.counted(notes, 'note')}"
    if problems:
        summary += f"; {text.counted(len(problems), 'plugin')} failed to load"
    summary += f" (seed {seed})"

    if as_json:
        output.echo_json(
            verdict=verdict,
            seed=seed,
            layers=[report.to_dict() for report in reports],
            failed_plugins=[{"name": p.name, "cause": p.cause, "fix": p.fix} for p in found.broken],
        )
    else:
        blocks = [block for report in reports for block in text.blocks(report)]
        for block in (*blocks, *(f"FAIL  {problem}" for problem in problems)):
            word, _, rest = block.partition(" ")
            output.echo(f"\n{click.style(word, fg=_COLORS[word.lower()], bold=True)} {rest}")
        output.echo("\n" + click.style(summary, fg=_COLORS[verdict], bold=True))
    if html is not None:
        try:
            html.write_text(page.document(reports, summary, problems), "utf-8", "backslashreplace")
        except OSError as error:
            raise InputError(f"Cannot write {html}: {error.strerror}.") from None
    raise SystemExit(_STATUS[verdict])


def _run(suite: Suite, seed: int, keywords: Sequence[str]) -> Report | None:
    with output.stdout_to_stderr():
        steps = suite.matching(seed, keywords) if keywords else suite.steps(seed)
        return suite.report(seed, steps) if steps else None


def _progress(what: str) -> AbstractContextManager[object]:
    """Show what is being checked, on a terminal only."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("line", Text(f"checking {what}"))
    return Live(spinner, console=Console(file=sys.stderr), transient=True, redirect_stdout=False)


def _is_all_skipped(report: Report) -> bool:
    return len(report.skipped) == len(report.outcomes)


def _echo_row(report: Report, width: int, verbose: bool) -> None:
    from ..checks.report import text

    status = "skipped" if _is_all_skipped(report) else report.verdict
    colored = click.style(f"{status:4}", fg=_COLORS.get(status))
    output.echo(f"{report.layer:{width}}  {colored}  {text.overview(report.outcomes)}")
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
