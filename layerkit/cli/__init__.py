"""The ``layerkit`` command. Each subcommand is a module here, imported when it is asked for."""

import importlib
from typing import Any

import click

from ..errors import LayerkitError
from ..registry import default_registry
from . import output

__all__ = ["main"]

#: Each command's module, which defines it under the module's own name.
_COMMANDS = {
    "new": "new",
    "derive": "derive",
    "check": "check",
    "run": "run",
    "list": "list_layers",
    "info": "info",
    "plugins": "plugins",
}


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        output.fit_to_encoding()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (module := _COMMANDS.get(cmd_name)) is None:
            return None
        command: click.Command = getattr(importlib.import_module(f".{module}", __name__), module)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            near = difflib.get_close_matches(args[0], _COMMANDS, 1)
            advice = f"Did you mean {near[0]}?" if near else f"Use one of {', '.join(_COMMANDS)}."
            ctx.fail(f"No such command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LayerkitError as error:  # these name their cause and fix; a traceback adds nothing
            output.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)


def _print_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        output.echo(f"layerkit {output.version()}")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Write a neural-network layer by hand, check it, and publish it as a plugin.

    Exit status: 0 all is well, 1 a check or a plugin failed, 2 a wrong call, 3 inconclusive,
    130 interrupted.
    """
    if click.get_current_context().invoked_subcommand != "check":  # its targets add plugins
        output.warn(default_registry._environment_warnings())
