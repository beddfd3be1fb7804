"""``layerkit check``."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..registry import default_registry
from . import options, output

if TYPE_CHECKING:
    from ..checks.collect.batches import Batch


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@options.of_checks(
    jobs_help="Check N layers at once; by default one on each core, where that pays. "
    "0 checks in the command's own process, for a debugger."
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

    A TARGET is a layer's or a plugin's name, file.py, file.py:Class, a project's folder, which
    need not be installed, or a file that `layerkit run --save` wrote. With none, every registered
    layer is checked.

    Exit status: 0 all is well, 1 a check or a plugin failed, 2 a wrong call or a target that cannot
    be imported, 3 inconclusive, 130 interrupted.
    """
    from ..checks.collect.batches import Batch
    from ..checks.collect.jobs import Options
    from ..checks.collect.pool import Pool
    from ..checks.collect.targets import by_source, paths_among, plugins_named_by
    from .projects import declarations_near
    from .results import Results
    from .workers import noting_signals, run_pool

    output.warn(default_registry._environment_warnings(plugins_named_by(targets)))
    if not targets:
        output.warn(default_registry._reinstall_advice())
    batches = []
    for arguments in by_source(targets):
        declared = declarations_near(paths_among(arguments))
        batches.append(Batch(arguments, Options(seed, keywords, strict, time_limit, declared)))
    results = Results(batches, as_json=as_json, verbose=verbose)
    if jobs != 0 and (obstacle := _obstacle_to_workers(targets, jobs)):
        output.warn([f"No workers are used, since {obstacle}. A layer that dies will end the run."])
        jobs = 0
    if jobs == 0:
        results.finish(html, _check_here(batches))
    else:
        with noting_signals() as signals:  # a second Ctrl-C must not cut the reports short
            run_pool(Pool(batches, jobs), results, signals)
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


def _check_here(batches: Sequence[Batch]) -> int | None:
    """Return the signal that interrupted the checks, if one did."""
    try:
        with output.stdout_to_stderr():
            for batch in batches:
                batch.check_here()
    except KeyboardInterrupt:
        return signal.SIGINT
    return None
