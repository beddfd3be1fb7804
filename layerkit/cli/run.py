"""``layerkit run``."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from . import options


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@options.of_checks(jobs_help="If the program's process dies, check N of the layers left at once.")
@click.option(
    "--stop-after",
    type=float,
    callback=options.seconds,
    metavar="SECONDS",
    help="Interrupt the program after this long, and check what it has called so far.",
)
@click.option(
    "--save",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help="Keep the calls of each layer that does not pass, as a file for `layerkit check`.",
)
@click.argument(
    "program", nargs=-1, type=click.UNPROCESSED, metavar="{SCRIPT | -m MODULE} [ARGS]..."
)
def run(
    program: Sequence[str],
    seed: int,
    keywords: Sequence[str],
    verbose: bool,
    strict: bool,
    jobs: int | None,
    time_limit: float,
    as_json: bool,
    html: Path | None,
    stop_after: float | None,
    save: Path | None,
) -> None:
    """Run a program, and check each hand-written backward that it calls.

    The program runs as under Python, with the arguments that follow it. Put these options first.

    Exit status: 0 all is well, 1 a check or the program failed, 2 a wrong call or no hand-written
    layer, 3 inconclusive, 130 interrupted.
    """
    from ..checks.collect.batches import Batch
    from ..checks.collect.jobs import Options
    from ..checks.collect.pool import Pool
    from ..checks.collect.programs import ProgramProcess
    from .projects import declarations_near
    from .run_results import RunResults
    from .workers import noting_signals, run_pool

    _require_program(program)
    declared = declarations_near([] if program[0] == "-m" else program[:1])
    if save is not None:
        _make_folder(save)

    with tempfile.TemporaryDirectory(prefix="layerkit-") as folder, noting_signals() as signals:
        settings = Options(
            seed, keywords, strict, time_limit, declared, program, Path(folder), save
        )
        with closing(ProgramProcess(settings, stdout=2 if as_json else None)) as process:
            ending = process.wait_for_program(signals, stop_after)
            interruption = signals[:1]
            signals.clear()  # those were for the program; a further one ends the checks

            batch = Batch(program, settings)
            results = RunResults(batch, ending, as_json=as_json, verbose=verbose)
            first = process if process.exit_code is None else None
            run_pool(Pool([batch], jobs or None, first), results, signals)
        results.finish(html, next(iter([*signals, *interruption]), None))


def _require_program(program: Sequence[str]) -> None:
    usage = "Name the program, as in `layerkit run train.py` or `layerkit run -m pytest`."
    if not program or list(program) == ["-m"]:
        raise click.UsageError(usage)
    first = program[0]
    if first == "-m" or os.path.exists(first):
        if first.lower().endswith(".ipynb"):
            raise click.UsageError(f"{first} is a notebook. Use `with lk.capture()` in a cell.")
    elif first.startswith("-"):
        raise click.UsageError(f"No such option: {first}. The program's own options follow it.")
    else:
        raise click.UsageError(f"There is no file {first}. {usage}")


def _make_folder(folder: Path) -> None:
    """Make it now, so that a long run does not end with nowhere to save."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.UsageError(f"Cannot make the folder {folder}: {error.strerror}.") from None
