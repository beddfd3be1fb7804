"""``layerkit new``."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import click

from .. import scaffold
from ..core.terminal import command_line
from ..scaffold.source import credentials_notice
from . import output

_TEMPLATES = "\b\nTemplates:\n" + "\n".join(
    f"  {name:<12}{summary}" for name, summary in scaffold.TEMPLATES.items()
)


@click.command(epilog=_TEMPLATES)
@click.argument("name")
@click.option(
    "-t",
    "--template",
    type=click.Choice(list(scaffold.TEMPLATES)),
    metavar="TEMPLATE",
    default="connection",
    show_default=True,
    help="The kind of layer to start from.",
)
@click.option("--dir", "parent", metavar="FOLDER", help="Where to write; by default, here.")
@click.option("--into", metavar="PROJECT", help="Add the layer to a generated project.")
@click.option("--single-file", is_flag=True, help="Write one .py file, for a quick experiment.")
@click.option("--description", help="What the layer is, for the metadata and the README.")
@click.option("--author", help="'Name' or 'Name <email>', for the metadata.")
def new(
    name: str,
    template: str,
    parent: str | None,
    into: str | None,
    single_file: bool,
    description: str | None,
    author: str | None,
) -> None:
    """Write a working plugin for a layer called NAME."""
    folder = Path(os.path.expanduser(parent or "."))
    with output.stdout_to_stderr():
        if into is not None:
            if single_file or (parent, description, author) != (None, None, None):
                raise click.UsageError(
                    "--into adds to a project that has its place and metadata: "
                    "leave out --dir, --single-file, --description and --author."
                )
            made = scaffold.add_layer(name, Path(os.path.expanduser(into)), template)
        else:
            write = scaffold.new_file if single_file else scaffold.new_project
            made = write(name, folder, template, description=description, author=author)
    target = _quoted(made.target)
    output.echo(f"{'Added to' if into else 'Wrote'} {target}: {' and '.join(made.layers)}.")
    output.echo(f"The maths is in {_quoted(made.maths)}. Next:\n")
    output.echo(f"  {_program('layerkit')} check {target}")
    if not single_file:
        output.echo(f"  {_pip_install()} -e {target}")
    derive = f"{_program('layerkit')} derive {_quoted(made.maths)} --write --force"
    output.echo(f"\nWhen you have changed forward, this rewrites backward:\n\n  {derive}")
    if into is None and not single_file and (notice := credentials_notice()):
        output.echo(f"\nNote: {notice} See README.md and .github/workflows/ci.yml.", err=True)


def _program(name: str) -> str:
    """Spell a program so that the shell runs this environment's, activated or not."""
    found = shutil.which(name)
    ours = found is not None and Path(found).parent == Path(sysconfig.get_path("scripts"))
    return name if ours else f"{_quoted(Path(sys.executable))} -m {name}"


def _pip_install() -> str:
    if importlib.util.find_spec("pip") is None and shutil.which("uv"):
        return f"uv pip install --python {_quoted(Path(sys.executable))}"
    return f"{_program('pip')} install"


def _quoted(path: Path) -> str:
    """Write a path for the shell, so that neither pip nor layerkit takes it for a name."""
    text = str(path) if path.is_absolute() or path == Path() else os.path.join(os.curdir, path)
    return command_line([text])
