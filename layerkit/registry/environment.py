"""The variables that choose plugins: ``LAYERKIT_DISABLE`` and ``LAYERKIT_PLUGINS``."""

import os
import re

from .discovery import normalized
from .plugin import Plugin
from .suggestions import did_you_mean

_DISABLE = "LAYERKIT_DISABLE"
_ALLOW = "LAYERKIT_PLUGINS"


def apply(plugin: Plugin) -> None:
    """Block ``plugin`` if ``LAYERKIT_DISABLE`` names it, or ``LAYERKIT_PLUGINS`` does not."""
    name = normalized(plugin.name)
    if name in _names_in(_DISABLE):
        plugin.block(f"{_DISABLE} names it", f"Remove it from {_DISABLE}.")
    elif _ALLOW in os.environ and name not in _names_in(_ALLOW) and not plugin.bundled:
        plugin.block(f"{_ALLOW} does not name it", f"Add it to {_ALLOW}.")


def names_only(plugins: list[str]) -> bool:
    """Say whether every name in the two variables is that of one of ``plugins``."""
    known = {normalized(plugin) for plugin in plugins}
    return known >= {*_names_in(_DISABLE), *_names_in(_ALLOW)}


def unknown_names(plugins: list[str]) -> list[str]:
    """Return a message for each name in the two variables that none of ``plugins`` has."""
    known = [normalized(plugin) for plugin in plugins]
    return [
        f"{variable} names {spelling!r}, but no plugin is called that. {_advice(name, known)}"
        for variable in (_DISABLE, _ALLOW)
        for name, spelling in _names_in(variable).items()
        if name not in known
    ]


def _advice(name: str, known: list[str]) -> str:
    words = re.split(r"[\s;:]+", name)
    if len(words) > 1 and all(word in known for word in words):
        return "Separate names with commas."
    name = name.removeprefix("layerkit_")  # the name of its distribution or its module
    return did_you_mean(name, known) or "`layerkit plugins` shows them all."


def _names_in(variable: str) -> dict[str, str]:
    """Map each normalized name in a variable to the user's spelling of it."""
    spellings = [name.strip() for name in os.environ.get(variable, "").split(",")]
    return {normalized(spelling): spelling for spelling in spellings if spelling}
