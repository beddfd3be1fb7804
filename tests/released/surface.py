"""Describe the public surface of the layerkit that is installed.

Each release keeps its own description: ``python tests/released/surface.py > 0.1.0/surface.json``.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil

import click

import layerkit as lk
from layerkit import cli
from layerkit.registry import hookspecs


def arguments_of(function):
    """Return the name, kind and default of each argument; None if it is not a Python callable."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, _default_of(p)] for p in parameters]


def _default_of(parameter):
    if parameter.default is parameter.empty:
        return "required"
    is_literal = isinstance(parameter.default, bool | int | float | str | tuple | None)
    return repr(parameter.default) if is_literal else "optional"


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("layerkit")


def _describe(name, value, skipped_bases):
    """Yield ``name`` with its arguments and, for a class, the same for each public member."""
    yield name, arguments_of(value) if _is_ours(value) else None
    if not inspect.isclass(value):
        return
    skipped = {cls for base in skipped_bases if base is not value for cls in base.__mro__}
    classes = [cls for cls in value.__mro__ if _is_ours(cls) and cls not in skipped]
    members = {member for cls in classes for member in vars(cls)}
    if dataclasses.is_dataclass(value):
        members |= {field.name for field in dataclasses.fields(value)}
    for member in sorted(members):
        if not member.startswith("_") or member == "__call__":
            found = getattr(value, member, None)
            yield f"{name}.{member}", arguments_of(found) if inspect.isroutine(found) else None


def _public_modules():
    plugins = [plugin.package for plugin in lk.Registry().plugins(bundled_only=True)]
    inner = [module.name for module in pkgutil.walk_packages(lk.__path__, "layerkit.")]
    for name in ["layerkit", *inner, *plugins]:
        if "._" not in name:
            yield importlib.import_module(name)


def names(skipped_bases=()):
    """Return every public name with its arguments, without what ``skipped_bases`` pass down."""
    found = {}
    for module in _public_modules():
        for name in vars(module).get("__all__", ()):
            found.update(
                _describe(f"{module.__name__}.{name}", getattr(module, name), skipped_bases)
            )
    for plugin in lk.Registry().plugins(bundled_only=True):
        for entry in plugin.entries.values():
            found.update(_describe(f"layer {entry.name}", entry.layer, skipped_bases))
    for hook in hookspecs.HOOKS:
        found[f"hook {hook}"] = arguments_of(getattr(hookspecs, hook))
    return found


def flags():
    """Return every command with each of its flags."""
    context = click.Context(cli.main)
    return [
        f"{name} {flag}"
        for name in cli.main.list_commands(context)
        for parameter in cli.main.get_command(context, name).params
        for flag in parameter.opts
    ]


def checks():
    """Return the name of every check, which waivers and ``-k`` refer to."""
    return sorted({outcome.check for outcome in lk.check_layer("Linear").outcomes})


if __name__ == "__main__":
    entries = {**names([lk.Link, lk.Function]), "flags": flags(), "checks": checks()}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
