"""Putting a backward into its class's file. Every other byte of the file stays as it is.

The file is parsed only to find line numbers. The edit is then made on its lines of bytes, so its
encoding, its line ends, its indentation and its comments survive.
"""

import ast
import inspect
import io
import math
import os
import sys
import tokenize
from codecs import BOM_UTF8
from pathlib import Path
from types import ModuleType

import numpy

from ..core.function import Function
from ..errors import DeriveError
from ..model.atomic import replacing
from .source import names_read

_MODULES = {"math": math, "lk": sys.modules["layerkit"], "np": numpy}
_ANNOTATED = "def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:"
_PASTE = "Leave out --write, and paste the backward in."


class ClassFile:
    """The file that defines a Function, as it is now.

    Args:
        cls: The Function. Its module must still be imported.
        may_replace: Whether it may have a backward already.
    """

    def __init__(self, cls: type[Function], *, may_replace: bool) -> None:
        if cls.backward is not Function.backward and not may_replace:
            has = "has" if "backward" in vars(cls) else "inherits"
            raise DeriveError(f"{cls.__name__} {has} a backward. To replace it, add --force.")
        self._module = sys.modules[cls.__module__]
        self.path = Path(getattr(self._module, "__file__", None) or "")
        if not (self.path.is_file() and os.access(self.path, os.W_OK)):
            raise DeriveError(f"The file of {cls.__name__} cannot be written. {_PASTE}")
        self._content = self.path.read_bytes()
        self._lines = self._content.removeprefix(BOM_UTF8).splitlines(keepends=True)
        self._tree = ast.parse(self._content)
        self._class = _definition(self._tree, cls)
        if self._line(self._class.body[0])[: self._class.body[0].col_offset].strip():
            raise DeriveError(f"{cls.__name__} is written on one line. {_PASTE}")

    def write(self, source: str) -> int:
        """Put the backward and its imports in, and return the number of its first line."""
        if any(isinstance(s, ast.FunctionDef) and s.returns for s in self._class.body):
            source = _ANNOTATED + source[source.index("\n") :]  # or its type checker would object
        lines = list(self._lines)
        start, stop = self._place_of_backward()
        gap = [""] * (start == stop)
        lines[start:stop] = self._encoded([*gap, *self._indented(source)])
        if not lines[start - 1].endswith((b"\n", b"\r")):  # the file ended without a line end
            lines[start - 1] += self._newline()

        first_line = start + len(gap) + 1
        imports = [self._import_of(module, name) for name, module in self._missing(source)]
        imports.sort(key=lambda found: found[0])
        for place, added in reversed(imports):
            lines[place:place] = self._encoded(added)
            first_line += len(added)

        if self.path.read_bytes() != self._content:
            raise DeriveError(f"{self.path} has changed meanwhile. Run the command again.")
        try:
            with replacing(self.path) as temporary:
                mark = BOM_UTF8 if self._content.startswith(BOM_UTF8) else b""
                temporary.write_bytes(mark + b"".join(lines))
        except OSError as error:
            raise DeriveError(f"{self.path} cannot be written: {error.strerror}.") from None
        return first_line

    # The method

    def _place_of_backward(self) -> tuple[int, int]:
        """Return the lines of the old backward; or else the empty place after the last forward."""
        body = self._class.body
        if old := [statement for statement in body if _defines(statement, "backward")]:
            return _first_line(old[-1]) - 1, self._end(old[-1])
        forwards = [s for s in body if _defines(s, "forward") or _defines(s, "surrogate_forward")]
        end = self._end((forwards or body)[-1])
        return end, end

    def _end(self, statement: ast.stmt) -> int:
        """Return a statement's last line, with the comments below it that are indented more."""
        end = statement.end_lineno or statement.lineno
        own = len(_indentation(self._line(statement)))
        for number, line in enumerate(self._lines[end:], end + 1):
            if line.strip().startswith(b"#") and len(_indentation(line)) > own:
                end = number
            elif line.strip():
                break
        return end

    def _indented(self, source: str) -> list[str]:
        """Indent the source as the class is, which may be by tabs or by two spaces."""
        outer = _indentation(self._line(self._class)).decode()
        inner = _indentation(self._line(self._class.body[0])).decode()
        lines = []
        for line in source.splitlines():
            depth = (len(line) - len(line.lstrip())) // 4
            lines.append(line and inner + inner.removeprefix(outer) * depth + line.lstrip())
        return lines

    # The imports

    def _missing(self, source: str) -> list[tuple[str, ModuleType]]:
        """List the modules that the source uses and the file lacks, with their short names."""
        used, bound = names_read(source), vars(self._module)
        needed = [(name, module) for name, module in _MODULES.items() if name in used]
        for name, module in needed:
            if bound.get(name, module) is not module:
                raise DeriveError(
                    f"The backward calls {module.__name__} `{name}`, which is something else in "
                    f"{self.path.name}. Rename that, and run the command again."
                )
        return [(name, module) for name, module in needed if name not in bound]

    def _import_of(self, module: ModuleType, name: str) -> tuple[int, list[str]]:
        """Return the place and the lines of an import: the standard library first, then by name."""
        line = f"import {module.__name__}" + f" as {name}" * (name != module.__name__)
        above = [s for s in self._tree.body if (s.end_lineno or 0) < self._class.lineno]
        imports = [s for s in above if isinstance(s, ast.Import | ast.ImportFrom)]
        is_standard = module.__name__ in sys.stdlib_module_names
        section = [s for s in imports if _is_standard(s) == is_standard and not _is_future(s)]
        for statement in section:
            if isinstance(statement, ast.ImportFrom) or _package(statement) > module.__name__:
                return statement.lineno - 1, [line]
        if section:
            return self._end(section[-1]), [line]
        if later := [s for s in imports if is_standard and not _is_future(s)]:
            return later[0].lineno - 1, [line, ""]
        if imports:
            return self._end(imports[-1]), ["", line]
        has_docstring = ast.get_docstring(self._tree) is not None
        return _first_line(self._tree.body[has_docstring]) - 1, [line, ""]

    # Bytes

    def _line(self, statement: ast.stmt) -> bytes:
        return self._lines[statement.lineno - 1]

    def _newline(self) -> bytes:
        line = self._line(self._class)
        return line[len(line.rstrip(b"\r\n")) :]

    def _encoded(self, lines: list[str]) -> list[bytes]:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(self._content).readline)
        encoding = encoding.removesuffix("-sig")
        return [line.encode(encoding, "backslashreplace") + self._newline() for line in lines]


def _definition(tree: ast.Module, cls: type) -> ast.ClassDef:
    """Find a class's statement. Among namesakes, it is the one that holds its methods."""
    found = [n for n in ast.walk(tree) if isinstance(n, ast.ClassDef) and n.name == cls.__name__]
    if len(found) > 1:
        methods = [inspect.unwrap(m) for m in vars(cls).values() if inspect.isfunction(m)]
        lines = [method.__code__.co_firstlineno for method in methods]
        found = [n for n in found if any(n.lineno < line <= (n.end_lineno or 0) for line in lines)]
    if len(found) != 1:
        raise DeriveError(f"No one class statement makes {cls.__name__}. {_PASTE}")
    return found[0]


def _defines(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.Assign):
        return [ast.unparse(target) for target in statement.targets] == [name]
    return isinstance(statement, ast.FunctionDef) and statement.name == name


def _first_line(statement: ast.stmt) -> int:
    return min(int(node.lineno) for node in (statement, *getattr(statement, "decorator_list", ())))


def _indentation(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip())]


def _package(statement: ast.Import | ast.ImportFrom) -> str:
    if isinstance(statement, ast.Import):
        return statement.names[0].name.partition(".")[0]
    return "" if statement.level else str(statement.module).partition(".")[0]


def _is_standard(statement: ast.Import | ast.ImportFrom) -> bool:
    return _package(statement) in sys.stdlib_module_names


def _is_future(statement: ast.Import | ast.ImportFrom) -> bool:
    return _package(statement) == "__future__"
