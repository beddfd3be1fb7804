"""Importing a file or a project that is not installed, exactly as it is on disk now."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import sysconfig
import tomllib
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ...errors import InputError
from ..report.tracebacks import brief, own_frames

LARGEST_PYPROJECT = 2**20


class _SourceLoader(SourceFileLoader):
    """Ignores .pyc files, which miss an edit of the same length within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Finds the modules under ``root`` before any installed copy, editable or not."""

    def __init__(self, root: Path, packages: Collection[str]) -> None:
        self.root, self.packages = root, packages
        #: The names of the modules that it has found.
        self.found: set[str] = set()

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
        self.found.add(name)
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
        with suppress(ValueError):  # the user's code may have removed it
            sys.path.remove(str(root))
        take_out()
        for name in finder.found:  # another folder may have modules of the same names
            sys.modules.pop(name, None)
        sys.modules.update(older)


@contextmanager
def also_importing_from(folder: Path) -> Iterator[None]:
    """Import from ``folder`` before the installed packages, but after the standard library."""
    standard = {sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")}
    last = max((i for i, entry in enumerate(sys.path) if entry in standard), default=-1)
    sys.path.insert(last + 1, str(folder))
    try:
        yield
    finally:
        with suppress(ValueError):  # the user's code may have removed it
            sys.path.remove(str(folder))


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
            with _arguments([str(file)]):
                module = _import(name, path, is_alone=is_alone)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            lines = [f"{file} cannot be imported: {brief(error)}", *own_frames(error)]
            raise InputError("\n  ".join([*lines, *_advice(error, root)])) from None
        yield module


@contextmanager
def _arguments(arguments: list[str]) -> Iterator[None]:
    """Keep layerkit's own command line from a script that parses ``sys.argv`` at import."""
    before, sys.argv = sys.argv, arguments
    try:
        yield
    finally:
        sys.argv = before


def _advice(error: BaseException, root: Path) -> list[str]:
    """Name the cause of a failed import, where the exception itself leaves it unclear."""
    if isinstance(error, ImportError) and "attempted relative import" in str(error):
        return [
            f"A relative import needs a package. Add an empty __init__.py to {root}, "
            "or import the module by its plain name."
        ]
    if not isinstance(error, SystemExit):
        return []
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    does = "parses the command line with argparse" if "argparse" in modules else "exits"
    return [f'It {does} while it is imported. Move that under `if __name__ == "__main__":`.']


def _is_taken(name: str) -> bool:
    return name in sys.modules or name in sys.stdlib_module_names


def _import(name: str, path: Path, *, is_alone: bool) -> ModuleType:
    if not is_alone:
        if path.suffix == ".py":
            return importlib.import_module(name)
        importlib.import_module(name.rpartition(".")[0])  # but Python would not find LAYER.PY
    loader = _SourceLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def read_pyproject(file: Path) -> Any:
    """Return what a pyproject.toml holds."""
    try:
        if file.stat().st_size > LARGEST_PYPROJECT:
            raise ValueError("it is larger than 1 MiB")
        return tomllib.loads(file.read_text("utf-8-sig"))
    except UnicodeError:
        raise InputError(f"{file} cannot be read: save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def entry_points(folder: Path) -> dict[str, str]:
    """Return the plugins that a project's pyproject.toml declares, by name."""
    file = folder / "pyproject.toml"
    if not file.is_file():
        raise InputError(
            f"{folder} has no pyproject.toml. Name a project's top folder, or a .py file."
        )
    table = read_pyproject(file)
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
