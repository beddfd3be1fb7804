"""What each argument of ``layerkit check`` stands for."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.example import Example
from ...core.function import Function
from ...errors import InputError, UnknownLayerError
from ...model.link import Link
from ...registry import Entry, Plugin, default_registry
from ...registry.entries import snake_case
from ...registry.hookspecs import HOOKS
from ..layer.opening import claim, is_ours
from ..runner import Suite
from . import sources


class Targets:
    """The layers to check. Their code stays importable until ``stack`` closes.

    Attributes:
        suites: One per layer.
        broken: The plugins that were asked for and failed to load.
    """

    def __init__(self, arguments: Sequence[str], seed: int, stack: ExitStack) -> None:
        self.suites: list[Suite] = []
        self.broken: list[Plugin] = []
        self._seed, self._stack = seed, stack
        if not arguments:
            self.broken = [p for p in default_registry.plugins() if p.state == "failed"]
            self.suites = [Suite.of(entry) for entry in default_registry.entries()]
            if not self.suites and not self.broken:
                raise InputError("No layer is registered, so there is nothing to check.")
        for argument in dict.fromkeys(arguments):
            broken = len(self.broken)
            suites = self._resolve(argument)
            if not suites and len(self.broken) == broken:
                raise InputError(
                    f"There is nothing to check in {argument}: it has no Function or Link."
                )
            self.suites += suites

    def _resolve(self, argument: str) -> list[Suite]:
        head, _, member = argument.rpartition(":")
        if os.path.exists(argument) or not member.isidentifier() or not _is_path(head):
            head, member = argument, ""
        if not _is_path(head):
            return self._named(argument)
        if os.path.isdir(head):
            suites = self._project(Path(head))
        elif not os.path.exists(head):
            raise InputError(f"There is no file or folder {head}.")
        elif not head.endswith(".py") or not os.path.isfile(head):
            raise InputError(f"{head} is not a Python file. Name a .py file or a project's folder.")
        else:
            suites = self._file(Path(head), member)
        if member and suites:
            suites = [_member(suites, member, head)]
        return [replace(suite, target=f"{head}:{suite.name}") for suite in suites]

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
        return suites + (others if member else self._without_helpers(suites, others))

    def _without_helpers(self, suites: list[Suite], others: list[Suite]) -> list[Suite]:
        """Leave out a class with no examples of its own that the others' examples run."""
        if len(suites) + len(others) < 2:
            return others
        used = {suite.name: suite.classes_used(self._seed) for suite in (*suites, *others)}
        covered = {base for found in used.values() for cls in found or () for base in cls.__mro__}
        return [s for s in others if used[s.name] is not None or s.layer not in covered]


def _entry(name: str) -> Entry:
    try:
        return default_registry.entry(name)
    except UnknownLayerError:
        project = "layerkit-" + snake_case(name).replace("_", "-")
        if not os.path.isdir(project):
            raise
    raise InputError(f"{name!r} is not installed. To check its folder: layerkit check ./{project}")


def _is_path(text: str) -> bool:
    is_written_so = text.endswith(".py") or text.startswith(".") or "/" in text or os.sep in text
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
