"""One plugin, and loading it so that whatever goes wrong disables it alone."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Iterable
from functools import reduce
from typing import Any

from ..core.locks import lock_of
from . import faults
from .entries import Entry, Registrar


class _ThisThread(threading.local):
    def __init__(self) -> None:
        #: The plugins whose ``layerkit_register`` this thread is inside.
        self.hooks: list[Plugin] = []


_this_thread = _ThisThread()


class Plugin:
    """A plugin that is installed or was given to a Registry.

    Attributes:
        name: Its entry point's name.
        state: ``"found"`` until it is needed; then ``"loaded"``, ``"failed"`` or ``"blocked"``.
        cause: Why it failed or is blocked.
        fix: What to do about that.
        entries: Its layers by name; empty unless it is loaded.
        bundled: Whether it comes with layerkit.
    """

    def __init__(
        self, name: str, target: Any, *, distribution: Any = None, bundled: bool = False
    ) -> None:
        self.name, self.bundled = name, bundled
        self.state = "found"
        self.cause: str | None = None
        self.fix: str | None = None
        self.entries: dict[str, Entry] = {}
        #: ``"module"``, ``"module:attribute"``, or the object that has the hooks.
        self._target = target
        self._distribution = distribution
        self._hooks: Any = None
        self._awaited: list[Plugin] = []

    @property
    def version(self) -> str | None:
        """The version of its distribution, if it has one."""
        return None if self._distribution is None else str(self._distribution.version)

    @property
    def distribution(self) -> str:
        """The name of its distribution; empty if it has none."""
        return "" if self._distribution is None else str(self._distribution.name)

    @property
    def package(self) -> str:
        """The top-level package that its entry point names; empty if it was given as an object."""
        target = self._target
        return target.partition(":")[0].partition(".")[0].strip() if isinstance(target, str) else ""

    @property
    def origin(self) -> str:
        """Its distribution and module, as in ``layerkit-gain (layerkit_gain)``."""
        target = self._target
        module = target if isinstance(target, str) else getattr(target, "__name__", repr(target))
        return f"{self.distribution} ({module})" if self.distribution else module

    @property
    def problem(self) -> str:
        """Why a plugin that failed or is blocked is off, and what to do."""
        state = "failed to load" if self.state == "failed" else "is blocked"
        return f"The plugin {self.name!r} {state}: {str(self.cause).rstrip('.')}. {self.fix}"

    def fail(self, cause: str, fix: str) -> None:
        """Disable the plugin for a fault."""
        self.state, self.cause, self.fix, self.entries = "failed", cause, fix, {}

    def block(self, cause: str, fix: str) -> None:
        """Disable the plugin because the user asked for that."""
        self.state, self.cause, self.fix = "blocked", cause, fix

    def load(self, others: Iterable[Plugin] = ()) -> None:
        """Import the plugin and collect its layers. One that is mid-import is left for later.

        If it fails while one of ``others`` is half loaded, it may have needed that one's layers,
        so it gets another try once that one is in.
        """
        if self.state == "failed" and any(other.state == "loaded" for other in self._awaited):
            self.state, self.cause, self.fix, self._awaited = "found", None, None, []
        if self.state != "found":
            return
        if _this_thread.hooks and self._is_importing():
            return  # its importer may be waiting for the lock that this thread holds
        try:
            faults.check_requirements(None if self.bundled else self._distribution)
            hooks = self._import()
            if not self._is_importing():
                self._register(hooks)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a plugin may call sys.exit, or pytest.skip
            if not (self._is_importing() or _waits_for_import(error)):
                self._awaited = [other for other in others if other._is_half_loaded()]
                installed = None if self._distribution is None else self.name
                self.fail(*faults.explain(error, installed, self.package))

    def _import(self) -> Any:
        if not isinstance(self._target, str):
            return self._target
        module, _, attribute = self._target.partition("[")[0].partition(":")
        path = attribute.strip().split(".") if attribute.strip() else []
        return reduce(getattr, path, importlib.import_module(module.strip()))

    def _is_importing(self) -> bool:
        """Say whether this was reached from inside the plugin's own import."""
        if not isinstance(self._target, str):
            return False
        parts = self._target.partition(":")[0].strip().split(".")
        return any(_is_initializing(".".join(parts[: n + 1])) for n in range(len(parts)))

    def _is_half_loaded(self) -> bool:
        return self.state == "found" and (self in _this_thread.hooks or self._is_importing())

    def _register(self, hooks: Any) -> None:
        # Held while any plugin's hook runs, and never during its import: a thread that imports a
        # plugin directly holds that module's lock, and may ask for a layer meanwhile.
        with lock_of(Plugin):
            if self.state != "found" or self in _this_thread.hooks:
                return
            faults.check_version(getattr(hooks, "LAYERKIT_REQUIRES", ""))
            manager = faults.validated(hooks, self.name)
            registrar = Registrar(self.name)
            _this_thread.hooks.append(self)
            try:
                results = manager.hook.layerkit_register(registry=registrar)
            finally:
                _this_thread.hooks.pop()
            if results and not registrar._entries:
                raise faults.UnusableError(
                    "its layerkit_register returns or yields a value, and adds no layer",
                    "Call registry.add for each layer.",
                )
            self._hooks, self.entries, self.state = hooks, registrar._entries, "loaded"


def _is_initializing(module: str) -> bool:
    return getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False)


def _waits_for_import(error: BaseException) -> bool:
    """Say whether ``error`` comes from needing a module that is still being imported."""
    if isinstance(error, ImportError):
        return _is_initializing(error.name or "")
    module = error.obj if isinstance(error, AttributeError) else None
    return _is_initializing(getattr(module, "__name__", ""))
