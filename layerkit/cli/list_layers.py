"""``layerkit list``."""

import click

from ..registry import default_registry
from ..registry.description import describe
from . import output


@click.command("list")
@click.argument("plugin", required=False)
@output.json_option
def list_layers(plugin: str | None, as_json: bool) -> None:
    """List the registered layers, or those of one PLUGIN."""
    with output.stdout_to_stderr():
        if plugin is None:
            plugins, entries = default_registry.plugins(), default_registry.entries()
        else:
            plugins = [default_registry.require_plugin(plugin)]
            entries = list(plugins[0].entries.values())
    layers = [describe(entry) for entry in sorted(entries, key=lambda e: (e.plugin, e.name))]
    failed = [found for found in plugins if found.state == "failed"]
    if as_json:
        keys = ("name", "kind", "plugin", "summary")
        output.echo_json(
            layers=[{key: getattr(layer, key) for key in keys} for layer in layers],
            failed_plugins=[found.name for found in failed],
        )
    else:
        rows = [(layer.usage.partition("(")[0], layer.plugin, layer.summary) for layer in layers]
        output.echo_table(("Layer", "Plugin", "Summary"), rows)
    for found in failed if plugin is None else plugins:
        if found.state != "loaded":
            output.echo(found.problem, err=True)
    if plugin is None or failed:
        for advice in default_registry._reinstall_advice():
            output.echo(advice, err=True)
    # Asked for everything, the list is right as far as it goes, and stderr says what is missing.
    if plugin is not None and failed:
        raise SystemExit(1)
