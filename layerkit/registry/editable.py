"""Noticing that a project's entry points have changed since ``pip install -e`` copied them."""

import configparser
import json
import tomllib
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..core.terminal import command_line
from .discovery import GROUP

#: What a file that is half edited, or holds values of the wrong type, can raise.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, configparser.Error)


class Install(NamedTuple):
    """An editable install."""

    name: str
    folder: Path
    #: ``pip``, or ``uv pip``.
    installer: str
    #: Each plugin's module, as it was when the project was installed.
    entry_points: dict[str, str]

    def advice(self) -> str | None:
        """Say how to reinstall the project, if it now declares other entry points."""
        try:
            declared = _declared_in(self.folder)
            changes = [] if declared is None else _changes(self.entry_points, declared)
        except _UNREADABLE:  # this only adds to another message, which must not be lost
            return None
        if not changes:
            return None
        folder = command_line([str(self.folder)])
        return (
            f"The entry points of {self.name} differ from the installed ones "
            f"({', '.join(changes)}). Reinstall it, and restart Python: "
            f"{self.installer} install -e {folder}"
        )


def installs() -> list[Install]:
    """Return the editable installs, also those that had no plugin when they were made."""
    found: dict[str, Install] = {}
    for distribution in metadata.distributions():
        try:
            install = _editable(distribution)
        except _UNREADABLE:
            continue
        if install is not None:
            found.setdefault(install.name, install)
    return list(found.values())


def _editable(distribution: metadata.Distribution) -> Install | None:
    record = json.loads(distribution.read_text("direct_url.json") or "{}")  # PEP 610
    if not record.get("dir_info", {}).get("editable"):
        return None
    folder = Path(url2pathname(urlsplit(record["url"]).path), record.get("subdirectory", ""))
    is_from_uv = (distribution.read_text("INSTALLER") or "").strip() == "uv"
    points = {point.name: point.value for point in distribution.entry_points.select(group=GROUP)}
    return Install(distribution.name, folder, "uv pip" if is_from_uv else "pip", points)


def _declared_in(folder: Path) -> dict[str, str] | None:
    """Return the entry points that a project declares, or None if only a build would tell."""
    pyproject = folder / "pyproject.toml"
    settings = tomllib.loads(pyproject.read_text("utf-8-sig")) if pyproject.is_file() else {}
    poetry = settings.get("tool", {}).get("poetry", {}).get("plugins", {})
    if GROUP in poetry:
        return dict(poetry[GROUP])
    project = settings.get("project")
    if project is not None and "entry-points" not in project.get("dynamic", ()):
        return dict(project.get("entry-points", {}).get(GROUP, {}))
    return _declared_in_setup_cfg(folder)


def _declared_in_setup_cfg(folder: Path) -> dict[str, str] | None:
    settings = configparser.ConfigParser(interpolation=None)
    settings.read(folder / "setup.cfg", "utf-8-sig")
    lines = settings.get("options.entry_points", GROUP, fallback=None)
    if lines is None:
        return None
    pairs = [line.split("=", 1) for line in lines.splitlines() if line.strip()]
    return {name.strip(): module for name, module in pairs}


def _changes(installed: dict[str, str], declared: dict[str, str]) -> list[str]:
    changes = []
    for name in sorted(installed | declared):
        if name not in installed:
            changes.append(f"{name!r} was added")
        elif name not in declared:
            changes.append(f"{name!r} was removed")
        elif installed[name].replace(" ", "") != declared[name].replace(" ", ""):
            changes.append(f"{name!r} was changed")
    return changes
