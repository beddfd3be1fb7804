"""Importing a file or a project that is not installed, exactly as it is on disk now."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ...errors import InputError
from ..report.tracebacks import brief, own_frames

_LARGEST_PYPROJECT = 2**20


class _SourceLoader(SourceFileLoader):
    """Ignores .pyc files, which miss an edit of the same length within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Finds the modules under ``root`` before any installed copy, editable or not."""

    def __init__(self, root: Path, packages: Collection[str]) -> None:
        self.root, self.packages = root, packages

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names and top not in self.packages:
            return None
        spec = PathFinder.find_spec(name, path or [str(self.root)])
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        file = Path(spec.loader.path)
        if not file.with_suffix("").is_relative_to(self.root / top):
            return None
        spec.loader = _SourceLoader(name, str(file))
        return spec


@contextmanager
def importing_from(root: Path, packages: Collection[str]) -> Iterator[None]:
    """Import from ``root`` first, and set aside what was imported as ``packages`` before."""

    def take_out() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    older, finder = take_out(), _Finder(root, packages)
    sys.path.insert(0, str(root))
    sys.meta_path.insert(0, finder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = [entry for entry in sys.path if entry != str(root)]
        take_out()
        sys.modules.update(older)


@contextmanager
def imported(file: Path) -> Iterator[ModuleType]:
    """Import ``file``: as part of its package if it is in one, so that relative imports work."""
    path = file.resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    is_alone = root == path.parent
    if is_alone and (not path.stem.isidentifier() or _is_taken(path.stem)):
        parts = ["_checked_" + "".join(c if c.isalnum() else "_" for c in path.stem)]
    name = ".".join(parts) or "_checked"
    with importing_from(root, [] if name.startswith("layerkit.") else [name.partition(".")[0]]):
        try:
            module = _execute(name, path) if is_alone else importlib.import_module(name)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            lines = [f"{file} cannot be imported: {brief(error)}", *own_frames(error)]
            raise InputError("\n  ".join(lines)) from None
        yield module


def _is_taken(name: str) -> bool:
    return name in sys.modules or name in sys.stdlib_module_names


def _execute(name: str, path: Path) -> ModuleType:
    loader = _SourceLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def entry_points(folder: Path) -> dict[str, str]:
    """Return the plugins that a project's pyproject.toml declares, by name."""
    file = folder / "pyproject.toml"
    if not file.is_file():
        raise InputError(
            f"{folder} has no pyproject.toml. Name a project's top folder, or a .py file."
        )
    try:
        if file.stat().st_size > _LARGEST_PYPROJECT:
            raise ValueError("it is larger than 1 MiB")
        table: Any = tomllib.loads(file.read_text("utf-8-sig"))
    except UnicodeError:
        raise InputError(f"{file} cannot be read: save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    for key in ("project", "entry-points", "layerkit"):
        table = table.get(key) if isinstance(table, dict) else None
    if not isinstance(table, dict) or not table or not all(type(v) is str for v in table.values()):
        raise InputError(
            f"{file} declares no plugin, so there is nothing to check. Add one:\n"
            '  [project.entry-points.layerkit]\n  gain = "layerkit_gain"'
        )
    return table


def source_root(folder: Path, package: str) -> Path:
    """Return the folder from which ``package`` imports: the project's own, or one such as src."""
    roots = [folder, folder / "src", *sorted(p for p in folder.iterdir() if p.name != "build")]
    for pattern in (f"{package}/__init__.py", f"{package}.py", package):
        for root in roots if package.isidentifier() else ():
            if (root / pattern).exists():
                return root.resolve()
    raise InputError(
        f"{folder / 'pyproject.toml'} names the module {package!r}, which is not in that project."
    )
