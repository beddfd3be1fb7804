"""The layers that one use of the directive documents."""

from typing import NamedTuple

from sphinx.config import Config

from ..errors import UnknownLayerError
from ..registry import Plugin, Registry
from ..registry.description import Description, describe


class Selection(NamedTuple):
    """The directive's arguments."""

    #: The names of plugins; with none, all of them.
    names: tuple[str, ...]
    bundled_only: bool

    def layers(self, config: Config) -> dict[str, list[Description]]:
        """Describe each plugin's layers, or raise an UnknownLayerError that says why not."""
        layers = {}
        for plugin in self._plugins(Registry(config.layerkit_plugins)):
            if plugin.state != "loaded":
                raise UnknownLayerError(plugin.problem)
            if plugin.entries:
                layers[plugin.name] = [describe(entry) for entry in plugin.entries.values()]
        if not layers:
            raise UnknownLayerError(
                "There is no layer to document: none of these plugins registers one."
            )
        return layers

    def _plugins(self, registry: Registry) -> list[Plugin]:
        if not self.names:
            plugins = registry.plugins(bundled_only=self.bundled_only)
            return [plugin for plugin in plugins if plugin.state != "blocked"]
        try:
            return [registry.require_plugin(name) for name in self.names]
        except UnknownLayerError as error:
            first_line, newline, rest = str(error).partition("\n")
            advice = "Install it, or add it to layerkit_plugins."
            raise UnknownLayerError(f"{first_line} {advice}{newline}{rest}") from None
