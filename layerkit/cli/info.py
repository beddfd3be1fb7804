"""``layerkit info``."""

import click

from ..registry import default_registry
from ..registry.description import describe, source_of
from ..registry.plain_text import plain_text
from . import output


@click.command()
@click.argument("name")
@output.json_option
def info(name: str, as_json: bool) -> None:
    """Describe the layer NAME, or PLUGIN:NAME."""
    with output.stdout_to_stderr():
        entry = default_registry.entry(name)
        plugin = default_registry.plugin(entry.plugin)
    layer = describe(entry)
    file, line = source_of(entry.layer)
    version = plugin.version if plugin else None
    if as_json:
        output.echo_json(**layer._asdict(), plugin_version=version, file=file, line=line)
        return
    output.echo(output.Styled(layer.usage, bold=True))
    if layer.doc:
        output.echo("\n" + plain_text(layer.doc))
    output.echo()
    facts = {
        "Signature": layer.signature,
        "Arguments": ", ".join(layer.arguments),
        "Plugin": f"{layer.plugin} {version or ''}".strip(),
        "Source": f"{file}:{line}" if file else None,
    }
    for label, fact in facts.items():
        if fact:
            output.echo(f"{label + ':':<11}{fact}")
