"""A Sphinx extension that writes the reference for plugins' layers from the registry.

Add ``"layerkit.sphinxext"`` to ``extensions``, and use the directive ``layerkit-layers`` with the
names of plugins, or with none for all of them. The setting ``layerkit_plugins`` maps the names of
plugins that are not installed to their modules.
"""

from typing import Any

from sphinx.application import Sphinx

from . import _incremental
from ._directive import LayersDirective
from ._references import UnresolvedAsText

__all__ = ["setup"]


def setup(app: Sphinx) -> dict[str, Any]:
    """Add the directive and its setting. Sphinx calls this."""
    app.add_config_value("layerkit_plugins", {}, "env")
    app.add_directive("layerkit-layers", LayersDirective)
    app.add_transform(UnresolvedAsText)
    app.connect("env-get-outdated", _incremental.outdated_pages)
    app.connect("env-purge-doc", _incremental.forget)
    app.connect("env-merge-info", _incremental.merge)
    return {"env_version": 1, "parallel_read_safe": True, "parallel_write_safe": True}
