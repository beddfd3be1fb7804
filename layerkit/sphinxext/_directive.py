"""The directive ``layerkit-layers``."""

import textwrap
from collections.abc import Callable
from typing import Any, ClassVar

from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.util.docutils import SphinxDirective

from ..errors import UnknownLayerError
from ..registry.description import Description
from . import _docstrings, _incremental
from ._selection import Selection


class LayersDirective(SphinxDirective):
    """Documents each layer of the named plugins, in a section per plugin if there are several."""

    optional_arguments = 1
    final_argument_whitespace = True
    option_spec: ClassVar[dict[str, Callable[[str], Any]]] = {
        "bundled": directives.flag,
        "no-index": directives.flag,
    }

    def run(self) -> list[nodes.Node]:
        plugins = self._layers_by_plugin()
        result: list[nodes.Node] = []
        for name, layers in plugins.items():
            reference = [node for layer in layers for node in self._layer(layer)]
            if len(plugins) == 1:
                return reference
            section = nodes.section(names=[nodes.fully_normalize_name(name)])
            section += [nodes.title(text=name), *reference]
            self.state.document.note_implicit_target(section, section)
            result.append(section)
        return result

    def _layers_by_plugin(self) -> dict[str, list[Description]]:
        names = self.arguments[0].replace(",", " ").split() if self.arguments else []
        selection = Selection(tuple(names), bundled_only="bundled" in self.options)
        try:
            layers = selection.layers(self.config)
        except UnknownLayerError as error:
            self.env.note_reread()  # or the next build would pass, and lack the layers
            raise self.error(str(error)) from None
        _incremental.remember(self.env, selection, layers)
        return layers

    def _layer(self, layer: Description) -> list[nodes.Node]:
        name = f"{layer.plugin}:{layer.name}"
        page = self.state.document
        parsed, mistakes = _docstrings.parse(self._source(layer), name, page)
        for level, mistake in mistakes:
            message = f"In the docstring of {name}: {mistake}"
            page.reporter.system_message(level, message, line=self.lineno)
        return parsed

    def _source(self, layer: Description) -> str:
        lines = [f".. py:{'class' if layer.kind == 'link' else 'function'}:: {layer.usage}"]
        if "no-index" in self.options:
            lines.append("   :no-index:")
        body = _docstrings.with_fields(layer.doc)
        if layer.signature:
            body += f"\n\n:Signature: ``{' '.join(layer.signature.split())}``"
        return "\n".join([*lines, "", textwrap.indent(body, "   ")])
