"""``layerkit check``."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..registry import default_registry
from . import output

if TYPE_CHECKING:
    from ..checks.collect.batches import Batch
    from .results import Results

#: In seconds, for each layer.
_TIME_LIMIT = 600


def _page_path(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}.")
    if path is not None and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} would be overwritten. Name a file such as report.html.")
    return path


def _seconds(ctx: click.Context, param: click.Parameter, seconds: float) -> float:
    if not seconds > 0:
        raise click.BadParameter(f"{seconds:g} is not a number of seconds above 0.")
    return seconds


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
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(0),
    metavar="N",
    help="Check N layers at once; by default one on each core, where that pays. "
    "0 checks in the command's own process, for a debugger.",
)
@click.option(
    "--time-limit",
    type=float,
    default=_TIME_LIMIT,
    show_default=True,
    callback=_seconds,
    metavar="SECONDS",
    help="Stop checking a layer after this long.",
)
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
    jobs: int | None,
    time_limit: float,
    as_json: bool,
    html: Path | None,
) -> None:
    """Check layers' gradients and the rest of their contract.

    A TARGET is a layer's or a plugin's name, file.py, file.py:Class, or a project's folder, which
    need not be installed. With none, every registered layer is checked.

    Exit status: 0 all is well, 1 a check or a plugin failed, 2 a wrong call or a target that cannot
    be imported, 3 inconclusive, 130 interrupted.
    """
    from ..checks.collect.batches import Batch
    from ..checks.collect.jobs import Options
    from ..checks.collect.targets import by_source, plugins_named_by
    from .results import Results

    output.warn(default_registry._environment_warnings(plugins_named_by(targets)))
    if not targets:
        output.warn(default_registry._reinstall_advice())
    options = Options(seed, keywords, strict, time_limit)
    batches = [Batch(arguments, options) for arguments in by_source(targets)]
    results = Results(batches, as_json=as_json, verbose=verbose)
    if jobs != 0 and (obstacle := _obstacle_to_workers(targets, jobs)):
        output.warn([f"No workers are used, since {obstacle}. A layer that dies will end the run."])
        jobs = 0
    if jobs == 0:
        results.finish(html, _check_here(batches))
    else:
        with _noting_signals() as signals:  # a second Ctrl-C must not cut the reports short
            _check_in_workers(batches, jobs, results, signals)
            results.finish(html, signals[0] if signals else None)


def _obstacle_to_workers(targets: Sequence[str], jobs: int | None) -> str | None:
    """Say why a program that calls the command cannot have workers, if it cannot."""
    import multiprocessing

    from ..checks.collect.forks import can_fork
    from ..checks.collect.targets import path_and_member

    if multiprocessing.current_process().daemon:
        return "a daemonic process may start none"
    are_paths = targets and all(path_and_member(target)[0] for target in targets)
    if default_registry._local and not can_fork() and not (jobs and are_paths):
        return "they would lack the layers that this program has registered"
    return None


def _check_in_workers(
    batches: Sequence[Batch], jobs: int | None, results: Results, signals: list[int]
) -> None:
    from ..checks.collect.pool import Pool
    from ..checks.report.status import StatusLine

    with closing(Pool(batches, jobs)) as pool, StatusLine() as status:
        while not pool.is_done and not signals:
            pool.advance()
            results.print_new_rows(before=status.erase)
            status.show("; ".join(pool.running()))
    output.warn(pool.warnings)


def _check_here(batches: Sequence[Batch]) -> int | None:
    """Return the signal that interrupted the checks, if one did."""
    try:
        with output.stdout_to_stderr():
            for batch in batches:
                batch.check_here()
    except KeyboardInterrupt:
        return signal.SIGINT
    return None


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """For a block, have Ctrl-C, ``kill`` and a closed terminal only add their signal to a list."""
    signals: list[int] = []
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():  # no other gets signals
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                handlers[number] = lambda number, frame: signals.append(number)
        if hasattr(signal, "SIGCHLD"):
            handlers[signal.SIGCHLD] = signal.SIG_DFL  # if it is ignored, exit codes are lost
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
