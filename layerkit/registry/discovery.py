"""Finding the installed plugins' entry points, without importing any of them."""

import os
import re
import sys
from types import SimpleNamespace
from typing import Any

from .plugin import Plugin

GROUP = "layerkit"


def normalized(name: str) -> str:
    """Fold the spellings of one name: case, and ``-``, ``_`` and ``.``."""
    return re.sub(r"[-_.]+", "_", name.strip()).lower()


def bundled() -> list[Plugin]:
    """Return the plugins of layerkit's own distribution."""
    if found := _bundled_from_dist_info():
        return found
    from importlib import metadata

    # An old copy's metadata may lie earlier on the path; the first with entry points is in use.
    for distribution in metadata.distributions(name="layerkit"):
        if found := _plugins_of(distribution, bundled=True):
            return found
    return []


def _bundled_from_dist_info() -> list[Plugin]:
    """Read our entry points from where pip puts them; importlib.metadata is slow to import."""
    own = SimpleNamespace(name="layerkit", version=sys.modules["layerkit"].__version__)
    for folder in map(str, sys.path):
        path = os.path.join(folder, f"{own.name}-{own.version}.dist-info", "entry_points.txt")
        if os.path.isfile(path):
            with open(path, encoding="utf-8") as file:
                section = file.read().partition(f"[{GROUP}]")[2].partition("\n[")[0]
            points = re.findall(r"^(\S+) *= *(\S+)", section, re.MULTILINE)
            return [Plugin(name, value, distribution=own, bundled=True) for name, value in points]
    return []


def third_party() -> list[Plugin]:
    """Return the plugins of all other distributions, in an order that installing cannot change."""
    from importlib import metadata

    found: list[Plugin] = []
    seen = {"layerkit"}
    for distribution in metadata.distributions():
        # Only text is read from the others, so one with broken metadata cannot stop discovery.
        try:
            if f"[{GROUP}]" not in (distribution.read_text("entry_points.txt") or ""):
                continue
        except (OSError, UnicodeError):
            continue
        name = "unnamed"
        try:
            name = normalized(distribution.metadata["Name"])
            if name not in seen:  # as with imports, the first on the path is the one in use
                seen.add(name)
                found += _plugins_of(distribution, bundled=False)
        except Exception as error:  # each Python version raises its own for a missing field
            broken = Plugin(name, str(getattr(distribution, "_path", name)))
            broken.fail(f"its metadata cannot be read ({error})", "Reinstall or uninstall it.")
            found.append(broken)
    return sorted(found, key=lambda plugin: (plugin.name, plugin.origin))


def _plugins_of(distribution: Any, *, bundled: bool) -> list[Plugin]:
    return [
        Plugin(point.name, point.value, distribution=distribution, bundled=bundled)
        for point in distribution.entry_points.select(group=GROUP)
    ]
