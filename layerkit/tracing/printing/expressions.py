"""One node as a Python expression."""

import ast
import enum
import math
import re
from collections.abc import Hashable, Mapping
from types import UnionType
from typing import Any, get_args

import numpy as np

from ..nodes import Node
from ..operations import INDEXERS
from ..sites import Untraceable
from ..stand_ins.proxies import real_of

#: A constant array with more elements is not written out.
_LONGEST_LITERAL = 64


def _tidy(source: str) -> str:
    """Drop needless parentheses, and write floats as people do."""
    text = ast.unparse(ast.parse(source))
    text = re.sub(r"(?<![\w.'])1(0{6,})\.0\b", lambda zeros: f"1e{len(zeros[1])}", text)
    return re.sub(r"(?<=\de-)0|(?<=\de)\+", "", text)


class Expressions:
    """Writes nodes. One that has a variable is written as that name.

    Args:
        variables: The names so far. The caller may add more.
        uses_xp: Whether NumPy is to be called ``xp``.
    """

    def __init__(self, variables: Mapping[Node, str], *, uses_xp: bool) -> None:
        self.variables = variables
        self._numpy = "xp" if uses_xp else "np"

    def text(self, value: Any) -> str:
        """Write a node or a constant, with the fewest parentheses."""
        return _tidy(self._of(value))

    def operand(self, value: Any) -> str:
        """Write a node so that it can stand for a variable."""
        return self._of(value)

    def definition(self, node: Node, first: str | None = None) -> str:
        """Write the operation of a node, even if it has a variable. ``first`` is for an update."""
        return _tidy(self._operation(node, first))

    def _of(self, value: Any) -> str:
        """Write a value so that it can stand anywhere: in parentheses, if in doubt."""
        if type(value) is Node:
            return self.variables.get(value) or f"({self._operation(value)})"
        if isinstance(value, tuple):
            return f"({''.join(f'{self._of(item)}, ' for item in value)})"
        if isinstance(value, list):
            return f"[{', '.join(map(self._of, value))}]"
        if isinstance(value, slice):
            return f"slice{self._of((value.start, value.stop, value.step))}"
        return f"({self._constant(value)})"

    def _operation(self, node: Node, first: str | None = None) -> str:
        operation, args = node.operation, list(node.args)
        # Random numbers are drawn on the CPU.
        spelling = re.sub(r"\bnp\.(?!random)", f"{self._numpy}.", operation.spelling)
        if operation.form == "name":
            return spelling or self._constant(node.value)
        if operation.name in ("reshape", "transpose") and operation.form == "method":
            args[1:] = args[1] if args[1:] and type(args[1]) is tuple and args[1] else args[1:]

        written = [first or self._of(args[0]), *map(self._of, args[1:])] if args else []
        if operation.form == "operator":
            return f" {spelling} ".join(written) if args[1:] else spelling + written[0]
        if operation.form == "template":
            return spelling.format(*written)
        if operation.form == "attribute":
            return f"{written[0]}.{spelling}"
        if operation.form == "index":
            element = f"{written[0]}[{self._index(args[1])}]"
            return f"{element} {spelling} {written[2]}" if operation.is_update else element
        if operation.name == "__contains__":
            return f"{written[1]} in {written[0]}"
        if operation.form == "method":
            spelling = written.pop(0) + ("" if spelling == "__call__" else f".{spelling}")
        written += [f"{key}={self._of(value)}" for key, value in node.kwargs.items()]
        return f"{spelling}({', '.join(written)})"

    def _index(self, index: Any) -> str:
        if type(index) is tuple and index:
            return "".join(
                f"{self._index(i) if type(i) is slice else self._of(i)}, " for i in index
            )
        if type(index) is not slice:
            return self._of(index)
        ends = [index.start, index.stop, *([] if index.step is None else [index.step])]
        return ":".join("" if end is None else self._of(end) for end in ends)

    def _constant(self, value: Any) -> str:
        value = real_of(value)
        if isinstance(value, enum.Enum) and isinstance(value, int | str):
            value = value.value  # which it equals
        if isinstance(value, np.generic):
            return f"{self._numpy}.{value.dtype.type.__name__}({self._of(value.item())})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"{'-' if value < 0 else ''}{self._numpy}.{abs(value)}"
        if value is None or isinstance(value, int | float | complex | str | range):
            return repr(value)
        if value is ...:
            return "..."
        if isinstance(value, Hashable) and value in INDEXERS:
            return f"{self._numpy}.{INDEXERS[value]}"
        if isinstance(value, UnionType):
            return self._of(get_args(value))
        if isinstance(value, np.dtype):
            value = value.type
        if isinstance(value, type) and value.__module__ in ("numpy", "builtins"):
            return f"{self._numpy}." * (value.__module__ == "numpy") + value.__name__
        if isinstance(value, np.ndarray) and value.size <= _LONGEST_LITERAL:
            dtype = "" if value.dtype in (float, int, bool) else f", {self._constant(value.dtype)}"
            return f"{self._numpy}.array({self._of(value.tolist())}{dtype})"
        raise Untraceable(
            f"Backward needs a constant {type(value).__name__} that it has no name for. Keep that "
            "in an attribute of self, or at the top of the module."
        )
