"""Reports as HTML that needs no script and no other file. The markup is in ``page.html.jinja``."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from . import charts, text

#: How many wrong gradients of one check are drawn.
_DRAWN = 6


def fragment(report: Any) -> str:
    """Return one Report, for a notebook."""
    return str(_macros().fragment(report))


def document(reports: Sequence[Any], summary: str, problems: Sequence[str] = ()) -> str:
    """Return the whole page, with failures first."""
    order = ("fail", "inconclusive", "pass")
    reports = sorted(reports, key=lambda report: order.index(report.verdict))
    return str(_macros().document(reports, summary, problems))


def _drawings(outcome: Any) -> list[tuple[str, charts.Drawing]]:
    findings = [finding for finding in outcome.findings if finding._evidence is not None]
    return [(f.message.splitlines()[0], charts.drawing(f._evidence)) for f in findings[:_DRAWN]]


@cache
def _macros() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = {"text": text, "drawings": _drawings}
    return environment.get_template("page.html.jinja", globals=helpers).module
