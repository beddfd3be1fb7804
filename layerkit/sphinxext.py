"""A Sphinx extension that writes the reference for plugins' layers from the registry.

Add ``"layerkit.sphinxext"`` to ``extensions``, and use the directive ``layerkit-layers`` with the
names of plugins, or with none for all of them. The setting ``layerkit_plugins`` maps the names of
plugins that are not installed to their modules.
"""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from docutils import nodes
from docutils.parsers.rst import Parser, directives
from docutils.utils import new_document
from sphinx.application import Sphinx
from sphinx.ext.napoleon import Config
from sphinx.ext.napoleon.docstring import GoogleDocstring
from sphinx.util.docutils import SphinxDirective

from .errors import UnknownLayerError
from .registry import Entry, Plugin, Registry
from .registry.description import describe, source_of

__all__ = ["setup"]

_GOOGLE_STYLE: Any = Config(napoleon_use_ivar=True)


class _LayersDirective(SphinxDirective):
    """Documents each layer of the named plugins, in a section per plugin if there are several."""

    optional_arguments = 1
    final_argument_whitespace = True
    option_spec: ClassVar[dict[str, Callable[[str], Any]]] = {
        "bundled": directives.flag,
        "no-index": directives.flag,
    }

    def run(self) -> list[nodes.Node]:
        plugins = self._plugins()
        result: list[nodes.Node] = []
        for plugin in plugins:
            reference = [node for entry in plugin.entries.values() for node in self._layer(entry)]
            if len(plugins) == 1:
                return reference
            section = nodes.section(names=[nodes.fully_normalize_name(plugin.name)])
            section += [nodes.title(text=plugin.name), *reference]
            self.state.document.note_implicit_target(section, section)
            result.append(section)
        return result

    def _plugins(self) -> list[Plugin]:
        registry = Registry(self.config.layerkit_plugins)
        names = self.arguments[0].replace(",", " ").split() if self.arguments else []
        try:
            plugins = [registry.require_plugin(name) for name in names]
        except UnknownLayerError as error:
            raise self.error(f"{error} Install it, or add it to layerkit_plugins.") from None
        if not names:
            plugins = registry.plugins(bundled_only="bundled" in self.options)
            plugins = [plugin for plugin in plugins if plugin.state != "blocked"]
        for plugin in plugins:
            if plugin.state != "loaded":
                raise self.error(plugin.problem)
        if not (plugins := [plugin for plugin in plugins if plugin.entries]):
            raise self.error("There is no layer to document: none of these plugins registers one.")
        return plugins

    def _layer(self, entry: Entry) -> list[nodes.Node]:
        file, _ = source_of(entry.layer)
        if file:
            self.env.note_dependency(file)
        # Docstrings are reStructuredText, whatever the page is written in.
        document = new_document(file or entry.qualified_name, self.state.document.settings)
        document.reporter = self.state.document.reporter
        document.ids = self.state.document.ids
        Parser().parse("\n".join(self._lines(entry)), document)
        return list(document.children)

    def _lines(self, entry: Entry) -> Iterator[str]:
        layer = describe(entry)
        yield f".. py:{'class' if layer.kind == 'link' else 'function'}:: {layer.usage}"
        if "no-index" in self.options:
            yield "   :no-index:"
        body = str(GoogleDocstring(layer.doc, _GOOGLE_STYLE, what="class"))
        if layer.signature:
            body += f"\n\n:Signature: ``{' '.join(layer.signature.split())}``"
        yield f"\n{textwrap.indent(body, '   ')}\n"


def setup(app: Sphinx) -> dict[str, Any]:
    """Add the directive and its setting. Sphinx calls this."""
    app.add_config_value("layerkit_plugins", {}, "env")
    app.add_directive("layerkit-layers", _LayersDirective)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
