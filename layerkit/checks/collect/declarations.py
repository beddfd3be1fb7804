"""What a project says about its layers, under ``[tool.layerkit.layers]`` in pyproject.toml."""

import difflib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.example import OPTIONS, Example
from ...errors import InputError
from ..layer.protocol import Rule
from ..report.tracebacks import brief, written_function
from . import sources

#: By a layer's key, its settings as the file has them.
Declarations = Mapping[str, Mapping[str, Any]]

_SETTINGS = (*OPTIONS, "waive")
#: These are written as "module:name".
_FUNCTIONS = ("reference", "surrogate")


def nearest_project(starts: Iterable[Path]) -> Path | None:
    """Return the first pyproject.toml in or above one of these places."""
    folders = (
        folder for start in starts for folder in (start.absolute(), *start.absolute().parents)
    )
    return next((file for f in folders if (file := f / "pyproject.toml").is_file()), None)


def read(file: Path) -> Declarations:
    """Return the file's declarations, or say what is wrong with them. It imports nothing."""
    table = sources.read_pyproject(file)
    for key in ("tool", "layerkit", "layers"):
        table = table.get(key, {}) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        raise InputError(
            f'{file}: write each layer as a table [tool.layerkit.layers."module.Name"].'
        )
    for key, settings in table.items():
        try:
            _validate(key, settings)
        except (InputError, TypeError) as error:
            raise InputError(f'{file}, [tool.layerkit.layers."{key}"]: {error}') from None
    return table


def may_declare(file: Path) -> bool:
    """Say whether a file that cannot be read has, by the look of it, declarations to lose."""
    with suppress(OSError), file.open("rb") as stream:
        return b"layerkit" in stream.read(sources.LARGEST_PYPROJECT)
    return False


def _validate(key: str, settings: Any) -> None:
    if not isinstance(settings, dict):
        raise InputError("this must be a table of a layer's settings.")
    for name, value in settings.items():
        if name not in _SETTINGS:
            near = difflib.get_close_matches(name, _SETTINGS, 1)
            advice = f"Did you mean {near[0]}?" if near else f"Use {', '.join(_SETTINGS)}."
            if isinstance(value, dict) and not near:
                advice = f'Put a name that has dots in quotes: "{key}.{name}".'
            raise InputError(f"{name} is no setting. {advice}")
        if name in _FUNCTIONS and not (isinstance(value, str) and ":" in value):
            raise InputError(f'{name} names a function, as {name} = "module:name".')
        if name == "clips_gradient" and not isinstance(value, bool):
            raise InputError("clips_gradient is true or false.")
        if name == "waive" and not (isinstance(value, dict) and all(map(_is_text, value.values()))):
            raise InputError('each waiver needs a reason, as waive.ties = "the reason".')
    Example(abs, **{name: v for name, v in settings.items() if name not in _FUNCTIONS})


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def options_for(keys: Sequence[str], declarations: Declarations) -> Callable[[], dict[str, Any]]:
    """Return a function that gives the options of a layer with these keys, and imports for that."""

    def options() -> dict[str, Any]:
        found: dict[str, Any] = {}
        for settings in (declarations[key] for key in declarations if key in keys):
            waive = {**found.get("waive", {}), **settings.get("waive", {})}
            found |= {**settings, "waive": waive}
        return {n: _resolved(n, value) if n in _FUNCTIONS else value for n, value in found.items()}

    return options


def _resolved(setting: str, address: str) -> Any:
    module, _, name = address.partition(":")
    if module in _module_names("__main__"):  # importing the running script would run it again
        module = "__main__"
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f'{setting} = "{address}" in pyproject.toml cannot be imported: {brief(error)}'
        ) from None


# The keys of a layer


def keys_of(layer: Any, rule: Rule | None = None) -> list[str]:
    """List what a key may call a layer: "package.module.Name" first, and then its other names."""
    is_named = inspect.isclass(layer) or not rule or getattr(layer, "__name__", None) == rule.name
    definition = layer if is_named else written_function(rule and rule.backward)
    module = str(getattr(definition, "__module__", None))
    name = rule.name if rule else getattr(layer, "__name__", type(layer).__name__)
    names = [name, getattr(layer, "__qualname__", name), *_names_in(module, layer)]
    names = [name for name in names if ":" not in name]
    keys = [f"{prefix}.{name}" for prefix in _module_names(module) for name in names]

    packages = [module.rsplit(".", depth)[0] for depth in range(1, module.count(".") + 1)]
    keys += [f"{package}.{name}" for package in packages for name in _names_in(package, layer)]
    return list(dict.fromkeys([name, *keys] if ":" in name else keys))  # an operator's is unique


def _names_in(module: str, layer: Any) -> list[str]:
    scope = getattr(sys.modules.get(module), "__dict__", {})
    return [name for name, value in list(scope.items()) if value is layer]


def _module_names(name: str) -> list[str]:
    """List a module's name, and those that it would have if imported from further up."""
    module = sys.modules.get(name)
    if not (file := getattr(module, "__file__", None)):
        return [name]
    path = Path(file).absolute().with_suffix("")
    parts = path.parent.parts if path.name == "__init__" else path.parts
    by_path = [".".join(parts[start:]) for start in reversed(range(1, len(parts)))]
    real = getattr(getattr(module, "__spec__", None), "name", name)  # it differs under python -m
    # A script has no real name, nor has a file that was imported under a name of ours.
    return [*by_path[by_path.index(real) if real in by_path else 0 :], name]
