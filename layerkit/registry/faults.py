"""What can be wrong with a plugin, each with its cause and its fix."""

import importlib
import os
import sys
from typing import Any

import pluggy

from . import hookspecs


class UnusableError(Exception):
    """A fault that is known well enough to name. The arguments are the cause and the fix."""


def check_requirements(distribution: Any) -> None:
    """Refuse a distribution whose metadata asks for another version of layerkit."""
    for line in getattr(distribution, "requires", None) or ():
        if line.lower().startswith("layerkit"):
            from packaging.requirements import Requirement

            wanted = Requirement(line)
            applies = wanted.marker is None or wanted.marker.evaluate({"extra": ""})
            if applies and wanted.name.lower() == "layerkit":
                check_version(str(wanted.specifier))


def check_version(wanted: object) -> None:
    """Refuse a specifier, such as ``">=0.1"``, that the running layerkit does not meet."""
    if not wanted:
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    running = sys.modules["layerkit"].__version__
    try:
        fits = SpecifierSet(str(wanted)).contains(running, prereleases=True)
    except InvalidSpecifier:
        raise UnusableError(
            f"its LAYERKIT_REQUIRES, {wanted!r}, is not a version specifier",
            f'Write it like ">={running}".',
        ) from None
    if not fits:
        raise UnusableError(
            f"it requires layerkit{wanted}, and this is layerkit {running}",
            "Install a version of the plugin or of layerkit that matches the other.",
        )


def validated(hooks: Any, name: str) -> pluggy.PluginManager:
    """Register ``hooks`` in a manager of their own, where a failure leaves nothing behind."""
    known = ", ".join(hookspecs.HOOKS)
    manager = hookspecs.new_manager()
    try:
        manager.register(hooks, name)
    except pluggy.PluginValidationError as error:
        raise UnusableError(
            " ".join(str(error).split()),
            "Give the hook only arguments that it has, by their names.",
        ) from None
    implemented = {caller.name: caller for caller in manager.get_hookcallers(hooks) or ()}
    for hook, caller in implemented.items():
        if hook not in hookspecs.HOOKS and not caller.get_hookimpls()[0].optionalhook:
            import difflib

            (nearest,) = difflib.get_close_matches(hook, hookspecs.HOOKS, n=1, cutoff=0)
            raise UnusableError(
                f"{hook} is not a hook", f"Did you mean {nearest}? The hooks are {known}."
            )
    for hook in hookspecs.HOOKS:
        if hook not in implemented and callable(getattr(hooks, hook, None)):
            raise UnusableError(f"{hook} is not marked as a hook", "Put @lk.hookimpl above it.")
    if not implemented:
        raise UnusableError(
            "it implements no hook", f"Define one of {known}, with @lk.hookimpl above it."
        )
    return manager


def explain(error: BaseException, installed: str | None, package: str) -> tuple[str, str]:
    """Return the cause, on one line, and the fix of an error that loading a plugin raised.

    ``installed`` is the plugin's name, or None for one that comes from a folder or a program.
    """
    import traceback

    if isinstance(error, UnusableError):
        return error.args[0], error.args[1]
    loaders = (sys.modules["layerkit"], importlib, pluggy)
    ours = ("<frozen", *(os.path.join(module.__path__[0], "") for module in loaders))
    frames = traceback.extract_tb(error.__traceback__)
    places = [(f.filename, f.lineno) for f in frames if not f.filename.startswith(ours)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    place = " (at {}:{})".format(*places[-1]) if places else ""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r}){place}", "Remove that call, or uninstall it."
    try:
        message = " ".join(str(error).split())
    except Exception:  # even its __str__ is the plugin's code
        message = "no message"
    cause = f"{type(error).__name__}: {message}{place}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        missing = error.name.partition(".")[0]
        if missing == package:
            return cause, "Correct its entry point or that import, and reinstall it."
        if missing not in sys.modules:
            return cause, f"Install the package that provides {missing!r}."
    if installed is None:
        return cause, "Mend that, and try again."
    return cause, f"Mend or uninstall it, or set LAYERKIT_DISABLE={installed}."
