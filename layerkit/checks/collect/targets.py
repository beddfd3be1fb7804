"""What each argument of ``layerkit check`` stands for."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.example import Example
from ...core.function import Function
from ...errors import InputError, LayerkitError, UnknownLayerError
from ...model.link import Link
from ...registry import Entry, Plugin, default_registry
from ...registry.entries import snake_case
from ...registry.hookspecs import HOOKS
from ..layer.opening import claim, is_ours
from ..runner import Suite
from . import recordings, sources


class Targets:
    """The layers to check. Their code stays importable until ``stack`` closes.

    Attributes:
        suites: One per layer.
        possible_helpers: The classes that a file defines beside other layers, and does not
            register. One that has no examples is left out if another layer's examples run it.
        broken: The plugins that were asked for and failed to load.
        errors: Why an argument gave no layer, by the argument.
    """

    def __init__(self, arguments: Sequence[str], stack: ExitStack) -> None:
        self.suites: list[Suite] = []
        self.possible_helpers: list[type] = []
        self.broken: list[Plugin] = []
        self.errors: dict[str, str] = {}
        self._stack = stack
        start = os.getcwd()
        for argument in arguments or [""]:
            os.chdir(start)  # an import may have left it
            try:
                self.suites += self._found(argument) if arguments else self._registered()
            except LayerkitError as error:
                self.errors[argument] = str(error)

    def _registered(self) -> list[Suite]:
        self.broken = [plugin for plugin in default_registry.plugins() if plugin.state == "failed"]
        suites = [Suite.of(entry) for entry in default_registry.entries()]
        if not suites and not self.broken:
            raise InputError("No layer is registered, so there is nothing to check.")
        return suites

    def _found(self, argument: str) -> list[Suite]:
        broken = len(self.broken)
        suites = self._resolve(argument)
        if not suites and len(self.broken) == broken:
            raise InputError(
                f"There is nothing to check in {argument}: it has no Function or Link."
            )
        return suites

    def _resolve(self, argument: str) -> list[Suite]:
        path, member = path_and_member(argument)
        if path is None:
            return self._named(argument)
        if path.endswith(recordings.SUFFIX) and os.path.isfile(path):
            target = f"./{path}" if path.startswith("-") else path
            return [replace(recordings.saved_suite(Path(path)), target=target)]
        if os.path.isdir(path):
            suites = self._project(Path(path))
        else:
            _require_python_file(path)
            suites = self._file(Path(path), member)
        if member and suites:
            suites = [_member(suites, member, path)]
        path = f"./{path}" if path.startswith("-") else path
        return [replace(suite, target=f"{path}:{suite.name}") for suite in suites]

    def _named(self, name: str) -> list[Suite]:
        plugin = default_registry.plugin(name)
        if plugin is None:
            owner = default_registry.plugin(name.partition(":")[0])
            if owner is not None and owner.state == "failed":
                return [*map(Suite.of, self._entries([owner]))]
            if os.path.isdir(name) and all(e.name != name for e in default_registry.entries()):
                return self._project(Path(name))
            return [Suite.of(_entry(name))]
        if plugin.state == "blocked":
            raise InputError(plugin.problem)
        namesakes = [e for e in default_registry.entries() if e.name == name != e.plugin]
        return [*map(Suite.of, dict.fromkeys([*self._entries([plugin]), *namesakes]))]

    def _entries(self, plugins: Iterable[Plugin | None]) -> list[Entry]:
        found = [plugin for plugin in plugins if plugin is not None]
        self.broken += [plugin for plugin in found if plugin.state == "failed"]
        return [entry for plugin in found for entry in plugin.entries.values()]

    def _project(self, folder: Path) -> list[Suite]:
        plugins = sources.entry_points(folder)
        for package in {
            value.partition(":")[0].split(".")[0].strip() for value in plugins.values()
        }:
            root = sources.source_root(folder, package)
            self._stack.enter_context(sources.importing_from(root, [package]))
        self._stack.enter_context(default_registry._as_installed(plugins))
        entries = self._entries(map(default_registry.plugin, plugins))
        return [Suite(entry.name, entry.layer, entry.examples) for entry in entries]

    def _file(self, file: Path, member: str) -> list[Suite]:
        self._stack.enter_context(default_registry._as_installed({}))
        earlier = list(default_registry._local.values())
        module = self._stack.enter_context(sources.imported(file))
        entries = [entry for entry in default_registry._local.values() if entry not in earlier]
        if any(callable(getattr(module, hook, None)) for hook in HOOKS):
            # A plugin's own package replaces its installed copy, and another file replaces none.
            _, is_package, rest = module.__name__.partition("layerkit_")
            name = rest if is_package else file.name
            self._stack.enter_context(default_registry._as_installed({name: module}))
            entries += self._entries([default_registry.plugin(name)])

        layers = _layers_in(module)
        if member and callable(found := getattr(module, member, None)):
            layers[member] = found
        known = {id(layer): name for name, layer in layers.items()}
        suites = [Suite(known.get(id(e.layer), e.name), e.layer, e.examples) for e in entries]
        registered = {id(entry.layer) for entry in entries}
        others = [Suite(name, v) for name, v in layers.items() if id(v) not in registered]
        if not member and len(suites) + len(others) > 1:
            self.possible_helpers += [suite.layer for suite in others]
        return suites + others


def path_and_member(argument: str) -> tuple[str | None, str]:
    """Split ``file.py:Class``. The path is None if the argument is a layer's or a plugin's name."""
    path, _, member = argument.rpartition(":")
    if os.path.exists(argument) or not member.isidentifier() or not _is_path(path):
        path, member = argument, ""
    return path if _is_path(path) else None, member


def by_source(arguments: Sequence[str]) -> list[list[str]]:
    """Group the arguments that one process may import: a run of names, or of one path's layers."""

    def source(argument: str) -> str | None:
        path, _ = path_and_member(argument)
        return argument if path is None and os.path.isdir(argument) else path

    return [list(group) for _, group in groupby(dict.fromkeys(arguments), source)] or [[]]


def paths_among(arguments: Sequence[str]) -> list[str]:
    """List the files and folders that the arguments name."""
    paths = [path_and_member(argument)[0] or argument for argument in arguments]
    return list(filter(os.path.exists, paths))


def plugins_named_by(arguments: Sequence[str]) -> list[str]:
    """List the plugins of the projects that the arguments name or lie in, without any import."""
    names: list[str] = []
    for path in map(Path, paths_among(arguments)):
        for folder in (path.absolute(), *path.absolute().parents):
            with suppress(InputError):
                names += sources.entry_points(folder)
    return names


def _require_python_file(path: str) -> None:
    suffix = Path(path).suffix.lower()
    if not os.path.exists(path):
        raise InputError(f"There is no file or folder {path}.")
    if suffix == ".ipynb":
        raise InputError(
            f"{path} is a notebook, which cannot be imported. Call lk.check_layer(layer, x) in a "
            "cell, or put the layer into a .py file."
        )
    if suffix != ".py" or not os.path.isfile(path):
        raise InputError(f"{path} is not a Python file. Name a .py file or a project's folder.")


def _entry(name: str) -> Entry:
    try:
        return default_registry.entry(name)
    except UnknownLayerError:
        project = "layerkit-" + snake_case(name).replace("_", "-")
        if not os.path.isdir(project):
            raise
    raise InputError(f"{name!r} is not installed. To check its folder: layerkit check ./{project}")


def _is_path(text: str) -> bool:
    has_suffix = text.lower().endswith((".py", ".ipynb", recordings.SUFFIX))
    is_written_so = has_suffix or text.startswith(".") or "/" in text or os.sep in text
    return is_written_so or (bool(text) and os.path.isfile(os.path.join(text, "pyproject.toml")))


def _is_layer(value: Any) -> bool:
    if not isinstance(value, type):
        return False
    try:
        return is_ours(value) or claim(Example(value), default_registry) is not None
    except Exception:  # an adapter knows the class, and cannot construct it
        return True


def _layers_in(module: ModuleType) -> dict[str, Any]:
    """Return the layer classes that the file defines, without unfinished base classes."""
    own = {
        value: name
        for name, value in reversed(vars(module).items())
        if _is_layer(value) and f"{value.__module__}.".startswith(f"{module.__name__}.")
    }
    bases = {base for cls in own for base in cls.__mro__[1:]}
    return {
        name: cls
        for cls, name in reversed(own.items())
        if not (cls in bases and (name.startswith("_") or _is_unfinished(cls)))
    }


def _is_unfinished(cls: Any) -> bool:
    if issubclass(cls, Function):
        return cls.forward is Function.forward or cls.backward is Function.backward
    return issubclass(cls, Link) and cls.forward is Link.forward and cls.__call__ is Link.__call__


def _member(suites: Sequence[Suite], name: str, place: str) -> Suite:
    for suite in suites:
        if name in (suite.name, getattr(suite.layer, "__name__", None)):
            return suite
    names = [suite.name for suite in suites]
    near = difflib.get_close_matches(name, names, 1)
    advice = f"Did you mean {near[0]}?" if near else f"It has {', '.join(names[:12])}."
    raise InputError(f"{place} has no layer {name}. {advice}")
