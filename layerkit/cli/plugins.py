"""``layerkit plugins``."""

import click

from ..registry import default_registry
from . import output

_COLORS = {"loaded": "green", "failed": "red", "blocked": "yellow"}


@click.command()
@output.json_option
def plugins(as_json: bool) -> None:
    """List the plugins, and say why any is off. Exits 1 if one failed to load."""
    with output.stdout_to_stderr():
        found = default_registry.plugins()
    if as_json:
        keys = ("name", "version", "origin", "bundled", "state", "cause", "fix")
        output.echo_json(
            plugins=[
                {key: getattr(plugin, key) for key in keys} | {"layers": list(plugin.entries)}
                for plugin in found
            ]
        )
    else:
        for plugin in found:
            name = output.Styled(plugin.name, bold=True)
            state = output.Styled(plugin.state, _COLORS.get(plugin.state))
            output.echo(name, f" {plugin.version or ''}  ", state, f"  from {plugin.origin}")
            facts = {"layers": ", ".join(plugin.entries), "cause": plugin.cause, "fix": plugin.fix}
            for label, fact in facts.items():
                if fact:
                    output.echo(f"  {label + ':':<8}{fact}")
    for advice in default_registry._reinstall_advice():
        output.echo(advice, err=True)
    if any(plugin.state == "failed" for plugin in found):
        raise SystemExit(1)
