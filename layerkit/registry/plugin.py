"""One plugin, and loading it so that whatever goes wrong disables it alone."""

from __future__ import annotations

import importlib
import sys
import threading
from functools import reduce
from typing import Any

import pluggy

from . import hookspecs
from .entries import Entry, Registrar

# Held while a plugin's hook runs, and never during its import: a thread that imports a plugin
# directly holds that module's lock, and may ask for a layer meanwhile.
_registering = threading.RLock()


class _UnusableError(Exception):
    """A plugin's fault that is known well enough to give its cause and its fix."""


def new_manager() -> pluggy.PluginManager:
    """Return a pluggy manager that knows layerkit's hooks."""
    manager = pluggy.PluginManager("layerkit")
    manager.add_hookspecs(hookspecs)
    return manager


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
        self._in_hook = False

    @property
    def version(self) -> str | None:
        """The version of its distribution, if it has one."""
        return None if self._distribution is None else str(self._distribution.version)

    @property
    def origin(self) -> str:
        """Its distribution and module, as in ``layerkit-gain (layerkit_gain)``."""
        target = self._target
        module = target if isinstance(target, str) else getattr(target, "__name__", repr(target))
        return module if self._distribution is None else f"{self._distribution.name} ({module})"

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

    def load(self) -> None:
        """Import the plugin and collect its layers. One that is mid-import is left for later."""
        if self.state != "found":
            return
        try:
            self._check_version(self._requirements())
            hooks = self._import()
            if self._is_importing():
                return
            with _registering:
                if self.state == "found" and not self._in_hook:
                    self._register(hooks)
        except KeyboardInterrupt:
            raise
        except _UnusableError as error:
            self.fail(*error.args)
        except BaseException as error:  # a plugin may call sys.exit, or pytest.skip
            if not (self._is_importing() or _waits_for_import(error)):
                self.fail(*self._explain(error))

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

    def _register(self, hooks: Any) -> None:
        if wanted := getattr(hooks, "LAYERKIT_REQUIRES", None):
            self._check_version([f"layerkit{wanted}"])
        manager = _validated(hooks, self.name)
        registrar = Registrar(self.name)
        self._in_hook = True
        try:
            manager.hook.layerkit_register(registry=registrar)
        finally:
            self._in_hook = False
        self._hooks, self.entries, self.state = hooks, registrar._entries, "loaded"

    def _requirements(self) -> list[str]:
        if self.bundled or self._distribution is None:
            return []
        return [line for line in self._distribution.requires or () if "layerkit" in line.lower()]

    def _check_version(self, requirements: list[str]) -> None:
        for line in requirements:
            from packaging.requirements import Requirement

            wanted, running = Requirement(line), sys.modules["layerkit"].__version__
            applies = wanted.marker is None or wanted.marker.evaluate({"extra": ""})
            is_ours = applies and wanted.name.lower() == "layerkit"
            if is_ours and not wanted.specifier.contains(running, prereleases=True):
                raise _UnusableError(
                    f"it requires layerkit{wanted.specifier}, and this is layerkit {running}",
                    "Install a version of the plugin or of layerkit that matches the other.",
                )

    def _explain(self, error: BaseException) -> tuple[str, str]:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames[1:] if not frame.filename.startswith("<frozen")]
        place = f" (at {theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
        if isinstance(error, SystemExit):
            return (
                f"it called sys.exit({error.code!r}){place}",
                "Remove that call, or uninstall it.",
            )
        cause = f"{type(error).__name__}: {error}{place}"
        if isinstance(error, ModuleNotFoundError) and error.name:
            package = error.name.partition(".")[0]
            if str(self._target).partition(":")[0].partition(".")[0] == package:
                return cause, "Correct its entry point or that import, and reinstall it."
            return cause, f"Install the package that provides {package!r}."
        return cause, f"Mend or uninstall it, or set LAYERKIT_DISABLE={self.name}."


def _is_initializing(module: str) -> bool:
    return getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False)


def _waits_for_import(error: BaseException) -> bool:
    """Say whether ``error`` comes from needing a module that is still being imported."""
    if isinstance(error, ImportError):
        return _is_initializing(error.name or "")
    module = error.obj if isinstance(error, AttributeError) else None
    return _is_initializing(getattr(module, "__name__", ""))


def _validated(hooks: Any, name: str) -> pluggy.PluginManager:
    """Register ``hooks`` in a manager of their own, where a failure leaves nothing behind."""
    known = ", ".join(hookspecs.HOOKS)
    manager = new_manager()
    try:
        manager.register(hooks, name)
    except pluggy.PluginValidationError as error:
        raise _UnusableError(
            " ".join(str(error).split()),
            "Give the hook only arguments that it has, by their names.",
        ) from None
    implemented = {caller.name: caller for caller in manager.get_hookcallers(hooks) or ()}
    for hook, caller in implemented.items():
        if hook not in hookspecs.HOOKS and not caller.get_hookimpls()[0].optionalhook:
            import difflib

            (nearest,) = difflib.get_close_matches(hook, hookspecs.HOOKS, 1, 0)
            raise _UnusableError(
                f"{hook} is not a hook", f"Did you mean {nearest}? The hooks are {known}."
            )
    for hook in hookspecs.HOOKS:
        if hook not in implemented and callable(getattr(hooks, hook, None)):
            raise _UnusableError(f"{hook} is not marked as a hook", "Put @lk.hookimpl above it.")
    if not implemented:
        raise _UnusableError(
            "it implements no hook", f"Define one of {known}, with @lk.hookimpl above it."
        )
    return manager
