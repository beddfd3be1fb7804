"""An existing plugin project, and the lines that register one more layer in it."""

import ast
import io
import tokenize
import tomllib
from pathlib import Path

from ..errors import ScaffoldError
from .names import Name
from .record import with_record
from .rendering import wrapped


class Project:
    """A project that ``layerkit new`` wrote, and that its author may have edited since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pyproject = folder / "pyproject.toml"
        self.distribution, self.plugin, self.package = self._read_pyproject()
        homes = [root.joinpath(*self.package.split(".")) for root in (folder, folder / "src")]
        self.init = next((home for home in homes if home.is_dir()), homes[0]) / "__init__.py"
        try:
            content = self.init.read_bytes()
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
            self._lines = io.StringIO(content.decode(self._encoding), newline="").readlines()
            self._module = ast.parse(content)
        except (OSError, SyntaxError, ValueError) as error:
            raise self._refusal(f"{self.init} cannot be read ({error})") from None
        for node in self._module.body:
            if isinstance(node, ast.FunctionDef) and node.name == "layerkit_register":
                self._hook = node
                return
        raise self._refusal(f"{self.init} defines no layerkit_register")

    def _refusal(self, problem: str) -> ScaffoldError:
        return ScaffoldError(
            f"Cannot add to {self.folder}: {problem}. "
            "--into takes a folder that `layerkit new` wrote."
        )

    def _read_pyproject(self) -> tuple[str, str, str]:
        try:
            metadata = tomllib.loads(self.pyproject.read_text("utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError):
            raise self._refusal("there is no pyproject.toml") from None
        except (OSError, ValueError) as error:
            raise self._refusal(f"its pyproject.toml cannot be read ({error})") from None
        try:
            ((plugin, module),) = metadata["project"]["entry-points"]["layerkit"].items()
            return str(metadata["project"]["name"]), plugin, module.strip()
        except (AttributeError, KeyError, TypeError, ValueError):
            raise self._refusal(
                "its pyproject.toml needs a name, and one line in [project.entry-points.layerkit]"
            ) from None

    def clash(self, name: Name) -> str | None:
        """Say what in the project has this name already."""
        home = self.init.parent / name.snake
        for path in (home, home.with_suffix(".py"), self.test_file(name)):
            if path.exists():
                return f"the project already has {path}"
        used: set[object] = set()
        for node in ast.walk(self._module):
            used.update(getattr(node, field, None) for field in ("name", "asname"))
            if isinstance(node, ast.Constant):
                used.add(node.value)
        for spelling in (*name, name.function):
            if spelling in used:
                return f"{self.init} already uses {spelling!r}"
        return None

    def test_file(self, name: Name) -> Path:
        """Return where the tests of a layer go."""
        return self.folder / "tests" / f"test_{name.snake}.py"

    def pyproject_with(self, name: Name, template: str) -> bytes:
        """Return ``pyproject.toml`` with the record of the layer's template added."""
        text = self.pyproject.read_bytes().decode()  # this keeps a BOM, and CRLF
        return with_record(text, name, template).encode()

    def init_with(self, name: Name, *, has_link: bool) -> bytes:
        """Return ``__init__.py`` with lines added that import, export and register the layer."""
        imports = [f"from .{name.snake}.function import ({name.function})"]
        adds = [f'registry.add({name.function}, name="{name.snake}")']
        exports = [name.function]
        if has_link:
            imports.append(f"from .{name.snake}.link import ({name.link})")
            adds.append(f"registry.add({name.link})")
            exports.insert(0, name.link)
        additions = [self._registration(adds), self._import(name, imports), self._export(exports)]

        newline = "\r\n" if self._lines[0].endswith("\r\n") else "\n"
        lines = [line if line.endswith(("\n", "\r")) else line + newline for line in self._lines]
        for position, new in sorted(additions, key=lambda addition: -addition[0]):
            lines[position:position] = [(line + "\n").replace("\n", newline) for line in new]
        return "".join(lines).encode(self._encoding)

    def _registration(self, adds: list[str]) -> tuple[int, list[str]]:
        last = self._hook.body[-1]
        indent = self._lines[last.lineno - 1][: last.col_offset]
        if indent.strip():
            raise self._refusal("its layerkit_register needs one statement a line")
        position = last.lineno - 1 if isinstance(last, ast.Return) else _end(last)
        return position, [wrapped(indent + line) for line in adds]

    def _import(self, name: Name, imports: list[str]) -> tuple[int, list[str]]:
        """Place the imports where a sorter of imports wants them."""
        lines = [wrapped(line) for line in imports]
        lines = [line if "\n" in line else line.replace("(", "").rstrip(")") for line in lines]
        position = 0
        for node in self._module.body[: self._module.body.index(self._hook)]:
            if isinstance(node, ast.ImportFrom) and node.level and (node.module or "") > name.snake:
                return node.lineno - 1, lines
            if isinstance(node, ast.Import | ast.ImportFrom):
                position = _end(node)
        return position, lines

    def _export(self, exports: list[str]) -> tuple[int, list[str]]:
        for node in reversed(self._module.body):
            if self._lines[node.lineno - 1].startswith("__all__"):
                listed = ", ".join(f'"{export}"' for export in exports)
                is_tuple = isinstance(getattr(node, "value", None), ast.Tuple)
                more = f"({listed},)" if is_tuple else f"[{listed}]"
                return _end(node), [wrapped(f"__all__ += {more}")]
        return 0, []


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno
