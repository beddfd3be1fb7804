"""Looking layers up by name, and loading no more plugins than the look-up needs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ..core.locks import lock_of
from ..errors import AmbiguousLayerError, RegistryError, UnknownLayerError
from . import discovery, environment
from .discovery import normalized
from .entries import Entry, Examples, make_entry
from .hookspecs import new_manager
from .plugin import Plugin
from .reserved import RESERVED
from .suggestions import did_you_mean

if TYPE_CHECKING:
    from .editable import Install

_Layer = TypeVar("_Layer")

#: The plugin name of layers that ``register`` adds.
LOCAL = "local"


class Registry:
    """A set of plugins and their layers. ``F``, ``L`` and ``lk.get`` share one of these.

    A bare name means the layer that release 0.1.0 bundled, if there is one; else the one given to
    :meth:`register`; else that of the only other plugin that offers it; else a newer bundled one.

    Args:
        plugins: More plugins by name, each a module, an object with hooks, or a module's name.
            One replaces an installed plugin of the same name.
        discover: Whether to find the installed plugins too. False makes a private registry.
    """

    def __init__(self, plugins: Mapping[str, Any] | None = None, *, discover: bool = True) -> None:
        self._given = [Plugin(name, target) for name, target in (plugins or {}).items()]
        self._found: dict[bool, list[Plugin]] = {} if discover else {True: [], False: []}
        self._local: dict[str, Entry] = {}
        self._discovers = discover
        self._environment_is_checked = not discover

    def _installed(self, *, bundled: bool) -> list[Plugin]:
        with lock_of(self):
            if bundled not in self._found:
                found = discovery.bundled() if bundled else discovery.third_party()
                replaced = {normalized(plugin.name) for plugin in self._given}
                found = [plugin for plugin in found if normalized(plugin.name) not in replaced]
                for plugin in found:
                    environment.apply(plugin)
                if not bundled:
                    _refuse_shared_names(found, self._installed(bundled=True))
                self._found[bundled] = found
            return self._found[bundled]

    def _others(self) -> list[Plugin]:
        return [*self._given, *self._installed(bundled=False)]

    def _environment_warnings(self, also_known: Collection[str] = ()) -> list[str]:
        """Return, the first time only, a line for each name in the environment that is unknown."""
        with lock_of(self):
            if self._environment_is_checked:
                return []
            self._environment_is_checked = True
        known = [*also_known, *(plugin.name for plugin in self._installed(bundled=True))]
        if environment.names_only(known):  # the usual case, which needs no search for others
            return []
        return environment.unknown_names([*known, *(plugin.name for plugin in self._others())])

    def _check_environment(self) -> None:
        for message in self._environment_warnings():
            warnings.warn(message, stacklevel=1)

    def plugins(self, *, bundled_only: bool = False) -> list[Plugin]:
        """Load every plugin and return them all, those that failed or are blocked too."""
        self._check_environment()
        plugins = [*self._installed(bundled=True), *([] if bundled_only else self._others())]
        for plugin in plugins * 2:  # the second round is for one that had to wait for another
            self._load(plugin)
        return plugins

    def _load(self, plugin: Plugin) -> None:
        if plugin.state == "loaded":
            return
        before = dict(self._local)
        plugin.load(() if plugin.bundled else self._others())
        if plugin.state == "failed":  # take back what it gave to `register` before it broke
            for name, entry in list(self._local.items()):
                package = str(getattr(entry.layer, "__module__", None)).partition(".")[0]
                if package == plugin.package and name not in before:
                    self._local.pop(name, None)

    def entries(self) -> list[Entry]:
        """Return every layer of every plugin that loads, and then the registered ones."""
        found = [entry for plugin in self.plugins() for entry in plugin.entries.values()]
        return [*found, *self._local.values()]

    def plugin(self, name: str) -> Plugin | None:
        """Load and return the plugin called ``name``, if there is one."""
        self._check_environment()
        for candidates in (partial(self._installed, bundled=True), self._others):
            for plugin in candidates():
                if normalized(plugin.name) == normalized(name):
                    self._load(plugin)
                    return plugin
        return None

    def require_plugin(self, name: str) -> Plugin:
        """Return the plugin called ``name``, or raise an error that lists those there are."""
        if (plugin := self.plugin(name)) is None:
            known = [plugin.name for plugin in (*self._installed(bundled=True), *self._others())]
            advice = did_you_mean(name, known) or "`layerkit plugins` shows them all."
            lines = [f"No plugin is called {name!r}. {advice}", *self._reinstall_advice()]
            raise UnknownLayerError("\n".join(lines))
        return plugin

    def _bundled_entry(self, name: str) -> Entry | None:
        plugins = self._installed(bundled=True)
        for plugin in plugins:
            if name in plugin.entries:
                return plugin.entries[name]
        for plugin in sorted(plugins, key=lambda plugin: plugin.name != name.lower()):
            plugin.load()
            if name in plugin.entries:
                return plugin.entries[name]
        return None

    def _reserved_entry(self, name: str) -> Entry | None:
        return self._bundled_entry(name) if name in RESERVED else None

    def _offers(self, name: str, kind: str | None) -> list[Entry]:
        """Return the layers that a bare name may mean."""
        if reserved := self._reserved_entry(name):
            return [reserved]
        others = [] if name in self._local else self._others()
        for plugin in others * 2:  # as in `plugins`
            self._load(plugin)
        tables = [*(plugin.entries for plugin in others), self._local]
        offers = [table[name] for table in tables if name in table]
        if any(kind in (None, entry.kind) for entry in offers):
            return offers
        bundled = self._bundled_entry(name)
        if bundled is None:
            return offers
        for plugin in others:  # its layers are unknown, but a plugin is often named after its own
            if plugin.state == "failed" and _letters(plugin.name) == _letters(name):
                meaning = f"{name!r} now means {bundled.qualified_name}."
                warnings.warn(f"{meaning} {plugin.problem}", stacklevel=1)
        return [*offers, bundled]

    def entry(self, name: str, kind: str | None = None) -> Entry:
        """Return the entry for ``Name`` or ``plugin:Name``, optionally of one ``kind`` only."""
        if not isinstance(name, str):
            raise TypeError(f'A layer is looked up by its name, such as "Linear", not by {name!r}.')
        self._check_environment()
        if name[:2] in ("F.", "L."):  # as `layerkit list` prints it
            name, kind = name[2:], kind or ("function" if name[0] == "F" else "link")
        plugin_name, _, bare = name.rpartition(":")
        if plugin_name:
            plugin = None if plugin_name == LOCAL else self.plugin(plugin_name)
            table = self._local if plugin_name == LOCAL else plugin.entries if plugin else {}
            offers = [table[bare]] if bare in table else []
        else:
            offers = self._offers(name, kind)
        fitting = [entry for entry in offers if kind in (None, entry.kind)]
        if len(fitting) > 1:
            choices = " and ".join(entry.qualified_name for entry in fitting)
            raise AmbiguousLayerError(
                f"Several plugins offer {name!r}: {choices}. "
                f"Pick one, as in lk.get({fitting[0].qualified_name!r})."
            )
        if fitting:
            return fitting[0]
        if offers:
            home = "L" if offers[0].kind == "link" else "F"
            raise UnknownLayerError(f"{name!r} is a {offers[0].kind}: use {home}.{name}.")
        raise self.unknown(name, kind)

    def get(self, name: str) -> Any:
        """Return the class, or plain function, registered as ``Name`` or ``plugin:Name``."""
        return self.entry(name).layer

    def unknown(self, name: str, kind: str | None = None) -> UnknownLayerError:
        """Describe a name that was not found: the nearest ones, and the plugins that are off."""
        entries = [entry for entry in self.entries() if kind in (None, entry.kind)]
        names = [entry.qualified_name if ":" in name else entry.name for entry in entries]
        if kind is None:
            names += [plugin.name for plugin in self.plugins() if plugin.entries]
        advice = self._advice(name, names) or "`layerkit list` shows them all."
        lines = [f"No {kind or 'layer'} is registered as {name!r}. {advice}"]
        lines += [plugin.problem for plugin in self.plugins() if plugin.cause]
        if not self.plugins():
            lines.append("No plugin was found; layerkit's own are found once it is pip-installed.")
        return UnknownLayerError("\n".join([*lines, *self._reinstall_advice()]))

    def _advice(self, name: str, names: list[str]) -> str | None:
        """Offer the same name in another case, else what does its job, else the nearest ones."""
        from .equivalents import equivalent

        if name.lower() in map(str.lower, names) or not self._discovers:
            return did_you_mean(name, names)
        functions = [entry.name for entry in self.entries() if entry.kind == "function"]
        return equivalent(name, functions) or did_you_mean(name, names)

    def _reinstall_advice(self) -> list[str]:
        """Return a line for each editable install whose entry points are out of date."""
        return [line for install in self._editable_installs if (line := install.advice())]

    @cached_property
    def _editable_installs(self) -> list[Install]:
        from . import editable  # slow to import, and a look-up that succeeds does not need it

        return editable.installs() if self._discovers else []

    def register(
        self, layer: _Layer, name: str | None = None, *, examples: Examples | None = None
    ) -> _Layer:
        """Register a layer that belongs to no plugin. Doing so again replaces it."""
        entry = make_entry(layer, name, LOCAL, examples)
        if taken := self._reserved_entry(entry.name):
            raise RegistryError(
                f"{entry.name!r} is the bundled layer {taken.qualified_name}. Pass another name=."
            )
        self._local[entry.name] = entry
        return layer

    @contextmanager
    def _as_installed(self, plugins: Mapping[str, Any]) -> Iterator[None]:
        """Offer ``plugins`` for a block, in place of those so named. Then forget the block."""
        given, found, local = self._given, self._found, self._local
        self._given = [Plugin(name, target) for name, target in plugins.items()]
        self._given += [plugin for plugin in given if plugin.name not in plugins]
        self._found = {}  # discovery leaves out what is given, so it must run again
        self._local = dict(local)
        try:
            yield
        finally:
            self._given, self._found, self._local = given, found, local

    def _hooks(self, *, bundled_only: bool = False) -> Any:
        """Return pluggy's hook callers over the plugins that load."""
        manager = new_manager()
        for plugin in self.plugins(bundled_only=bundled_only):
            if plugin.state == "loaded" and not manager.is_registered(plugin._hooks):
                manager.register(plugin._hooks, plugin.name)
        return manager.hook


def _letters(name: str) -> str:
    return normalized(name).replace("_", "")


def _refuse_shared_names(others: list[Plugin], bundled: list[Plugin]) -> None:
    """Fail the plugins that share a name, since ``plugin:Name`` must have one meaning."""
    for plugin in others:
        name = normalized(plugin.name)
        same = [rival for rival in (*bundled, *others) if normalized(rival.name) == name]
        rivals = [rival.origin for rival in same if rival is not plugin]
        if plugin.state == "found" and (rivals or name == LOCAL):
            plugin.fail(
                f"the plugin name {plugin.name!r} is also used by "
                f"{', '.join(rivals) or 'lk.register'}",
                "Rename its entry point, or uninstall one of them.",
            )


default_registry = Registry()


def get(name: str) -> Any:
    """Return the class, or plain function, registered as ``Name`` or ``plugin:Name``."""
    return default_registry.get(name)


@overload
def register(
    layer: _Layer, name: str | None = None, *, examples: Examples | None = None
) -> _Layer: ...
@overload
def register(
    *, name: str | None = None, examples: Examples | None = None
) -> Callable[[_Layer], _Layer]: ...
def register(layer: Any = None, name: Any = None, *, examples: Any = None) -> Any:
    """Register a layer from a script or notebook; also ``@register`` or ``@register(name=...)``.

    The arguments are those of :meth:`Registrar.add`. Registering a name again replaces it.
    """
    if layer is None:
        return partial(default_registry.register, name=name, examples=examples)
    return default_registry.register(layer, name, examples=examples)
