"""Reports as HTML that needs no script and no other file."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

from . import charts, wording

#: How many wrong gradients of one check are drawn.
_DRAWN = 6

# Colours are inherited or translucent, so that a dark notebook stays readable.
_STYLE = """<style>
.lk-report { font: 15px/1.45 system-ui, sans-serif; margin: 0 0 1.4em; }
.lk-report h2 { font-size: 1.15em; margin: 0 0 .4em; overflow-wrap: anywhere; }
.lk-report h3 { font-size: 1em; margin: .9em 0 .4em; overflow-wrap: anywhere; }
.lk-report pre { font: 13px/1.45 ui-monospace, monospace; white-space: pre-wrap; margin: .6em 0;
  overflow-wrap: anywhere; background: #8881; padding: .7em .9em; border-radius: 6px; }
.lk-report table { border-collapse: collapse; margin-top: .4em; font-size: 14px; }
.lk-report td { padding: .15em 1em .15em 0; text-align: left; vertical-align: top; }
.lk-report td:not(:last-child) { white-space: nowrap; }
.lk-report summary { cursor: pointer; }
.lk-badge { color: #fff; background: #6b7280; border-radius: 4px; padding: .1em .5em;
  font-size: .8em; font-weight: 600; text-transform: uppercase; }
.lk-pass { background: #1a7f37; } .lk-fail { background: #b2182b; }
.lk-inconclusive { background: #9a6700; } .lk-waived { background: #6f42c1; }
.lk-figures { display: flex; flex-wrap: wrap; gap: 1em 1.5em; }
.lk-figures figure { margin: 0; } .lk-figures figcaption { font-size: 13px; margin-bottom: .3em; }
.lk-figures text { font-size: 11px; pointer-events: none; }
.lk-figures rect { shape-rendering: crispEdges; }
.lk-note { font-size: 13px; opacity: .75; margin: .3em 0; }
</style>"""


def fragment(report: Any) -> str:
    """Return one Report, for a notebook."""
    return _STYLE + _section(report)


def document(reports: Sequence[Any], summary: str, problems: Sequence[str] = ()) -> str:
    """Return the whole page, with failures first."""
    order = ("fail", "inconclusive", "pass")
    sections = map(_section, sorted(reports, key=lambda report: order.index(report.verdict)))
    notices = "".join(f"<pre>{escape(problem)}</pre>" for problem in problems)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark">'
        f"<title>layerkit check</title>{_STYLE}</head>\n"
        '<body style="max-width: 66rem; margin: 2rem auto; padding: 0 1rem">'
        f'<header class="lk-report"><h1>layerkit check</h1><p>{escape(summary)}</p>{notices}'
        f"</header>\n{''.join(sections)}</body></html>\n"
    )


def _badge(status: str) -> str:
    return f'<span class="lk-badge lk-{status}">{status}</span>'


def _section(report: Any) -> str:
    outcomes = report.outcomes
    parts = [f"<h2>{_badge(report.verdict)} {escape(report.layer)}</h2>"]
    for outcome in outcomes:
        if outcome.findings or len(outcomes) == 1:
            parts.append(f"<pre>{escape(wording.block(report.layer, outcome))}</pre>")
        for finding in [f for f in outcome.findings if f._evidence is not None][:_DRAWN]:
            title = finding.message.splitlines()[0]
            parts += [f"<h3>{escape(title)}</h3>", charts.figures(finding._evidence)]
    parts += [f"<p>{escape(line)}</p>" for line in wording.asides(outcomes, "waived")]
    if len(outcomes) > 1:
        rows = "".join(
            f"<tr><td>{_badge(outcome.status)}</td><td>{escape(wording.label(outcome))}</td>"
            f"<td>{escape(outcome.summary)}</td></tr>"
            for outcome in outcomes
        )
        counts = escape(wording.overview(outcomes))
        parts.append(f"<details><summary>{counts}</summary><table>{rows}</table></details>")
    return f'<section class="lk-report">{"".join(parts)}</section>\n'
