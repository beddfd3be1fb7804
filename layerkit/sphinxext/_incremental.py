"""Having Sphinx read a page again when the layers that it documents have changed.

No list of files tells that: any module may register a layer or set its docstring, and plugins are
installed and removed. So each build describes the layers anew, and compares.
"""

from collections.abc import Collection

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment

from ..errors import UnknownLayerError
from ..registry.description import Description
from ._selection import Selection

_Layers = dict[str, list[Description]]


def _documented(env: BuildEnvironment) -> dict[str, dict[Selection, _Layers]]:
    """Return what each page documents. Sphinx saves this with ``env`` between builds."""
    pages: dict[str, dict[Selection, _Layers]] = vars(env).setdefault("layerkit_documented", {})
    return pages


def remember(env: BuildEnvironment, selection: Selection, layers: _Layers) -> None:
    """Note that the page being read documents ``layers``."""
    _documented(env).setdefault(env.docname, {})[selection] = layers


def forget(app: Sphinx, env: BuildEnvironment, page: str) -> None:
    """Drop the notes on a page that is removed or will be read again."""
    _documented(env).pop(page, None)


def merge(
    app: Sphinx, env: BuildEnvironment, pages: Collection[str], other: BuildEnvironment
) -> None:
    """Take over the notes of a process that read ``pages`` in parallel."""
    for page, notes in _documented(other).items():
        if page in pages:
            _documented(env)[page] = notes


def outdated_pages(
    app: Sphinx, env: BuildEnvironment, added: set[str], changed: set[str], removed: set[str]
) -> list[str]:
    """Return the pages whose layers are no longer as they were documented."""
    return [
        page
        for page, notes in _documented(env).items()
        if page not in removed and not _is_current(notes, env)
    ]


def _is_current(notes: dict[Selection, _Layers], env: BuildEnvironment) -> bool:
    try:
        return all(selection.layers(env.config) == layers for selection, layers in notes.items())
    except UnknownLayerError:  # the directive will report it
        return False
