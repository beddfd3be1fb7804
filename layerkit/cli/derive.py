"""``layerkit derive``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from ..core.function import Function
from ..errors import DeriveError, InputError
from . import output

if TYPE_CHECKING:
    from ..checks.runner import Suite


@click.command()
@click.argument("target")
@click.option("--write", is_flag=True, help="Put it into the class, with the imports it needs.")
@click.option("--force", is_flag=True, help="With --write, replace the class's backward.")
def derive(target: str, write: bool, force: bool) -> None:
    """Print a Function's backward, derived from its forward and checked.

    TARGET is file.py:Class, a layer's name, or a file or a project's folder that has one Function.
    The inputs come from the class's examples, or else from its signature.

    Exit status: 0 all is well, 1 no backward can be derived, 2 a wrong call or a target that cannot
    be imported or written, 130 interrupted.
    """
    from ..checks.collect.targets import Targets
    from ..deriving.api import derive_from
    from ..deriving.points import function_class, given_points
    from ..deriving.writing import ClassFile

    if force and not write:
        raise click.UsageError("--force goes with --write.")
    folder = os.getcwd()
    with ExitStack() as imports, output.stdout_to_stderr():
        targets = Targets([target], imports)
        problems = [*targets.errors.values(), *(plugin.problem for plugin in targets.broken)]
        if problems:
            raise InputError(problems[0])
        suite = _chosen(targets.suites, target)
        cls = function_class(suite.layer)
        file = ClassFile(cls, may_replace=force) if write else None
        try:
            source = derive_from(given_points(suite.layer, examples=suite.examples))
        except DeriveError as error:
            output.echo(str(error), err=True)
            raise SystemExit(1) from None
        line = file.write(source) if file else None

    output.echo(source.rstrip())
    if file is not None:
        path = file.path.relative_to(folder) if file.path.is_relative_to(folder) else file.path
        output.echo(f"\nWrote {cls.__name__}.backward at {path}:{line}.", err=True)


def _chosen(suites: Sequence[Suite], target: str) -> Suite:
    """Return the one Function among the layers, or the one that has no backward."""
    functions = [s for s in suites if isinstance(s.layer, type) and issubclass(s.layer, Function)]
    unfinished = [suite for suite in functions if suite.layer.backward is Function.backward]
    for choice in (suites, functions, unfinished):
        if len(choice) == 1:
            return choice[0]
    if not functions:
        raise InputError(f"{target} has no lk.Function. Only those need a backward.")
    names = ", ".join(suite.name for suite in functions[:12])
    raise InputError(
        f"{target} has several Functions: {names}. Name one, as in {functions[0].target}"
    )
