"""The options that ``layerkit check`` and ``layerkit run`` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from . import output

#: In seconds, for each layer.
_TIME_LIMIT = 600


def _page_path(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}.")
    if path is not None and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} would be overwritten. Name a file such as report.html.")
    return path


def seconds(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    """Refuse a number of seconds that is not above 0."""
    if value is not None and not value > 0:
        raise click.BadParameter(f"{value:g} is not a number of seconds above 0.")
    return value


def of_checks(jobs_help: str) -> Callable[[Any], Any]:
    """Return the decorator that adds them to a command."""
    options = [
        click.option(
            "--seed", type=click.IntRange(0), default=0, help="Decides all random choices."
        ),
        click.option(
            "-k",
            "keywords",
            multiple=True,
            metavar="TEXT",
            help="Run only the checks with TEXT in their layer's, example's or own name.",
        ),
        click.option(
            "-v", "--verbose", is_flag=True, help="List every check, and why any is skipped."
        ),
        click.option("--strict", is_flag=True, help="Fail a layer that gets a note."),
        click.option("-j", "--jobs", type=click.IntRange(0), metavar="N", help=jobs_help),
        click.option(
            "--time-limit",
            type=float,
            default=_TIME_LIMIT,
            show_default=True,
            callback=seconds,
            metavar="SECONDS",
            help="Stop checking a layer after this long.",
        ),
        output.json_option,
        click.option(
            "--html",
            type=click.Path(dir_okay=False, writable=True, path_type=Path),
            callback=_page_path,
            help="Also write a page with heat maps of each wrong gradient or output.",
        ),
    ]

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
