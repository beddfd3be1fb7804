"""Which statements of a function did not run, among those that could hold a wrong formula."""

import ast
import linecache
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from types import CodeType

#: A call of one of these only tells the user something.
_MESSAGES = {"debug", "error", "info", "print", "warn", "warning", "warning_once"}
_WITHOUT_FORMULA = (
    *(ast.Assert, ast.Break, ast.Continue, ast.Delete, ast.Pass, ast.Raise),
    *(ast.Global, ast.Import, ast.ImportFrom, ast.Nonlocal),
)


def definition_of(code: CodeType) -> ast.FunctionDef | None:
    """Return a function's syntax tree; None for a lambda, or if its source is not at hand."""
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    return _definitions(source).get((code.co_name, code.co_firstlineno))


@lru_cache(maxsize=8)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a notebook's cell may hold commands
        return {}
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return {(f.name, min([f.lineno, *(d.lineno for d in f.decorator_list)])): f for f in functions}


def missed_lines(block: Sequence[ast.stmt], ran: Collection[int]) -> Iterator[int]:
    """Yield the first line of each statement in ``block`` that computes something and did not run.

    A branch that ends by raising only refuses an input, and an ``except`` only handles a failure.
    """
    for statement in block:
        branches = _branches(statement)
        for branch in branches:
            if branch and not isinstance(branch[-1], ast.Raise):
                yield from missed_lines(branch, ran)
        lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        if not branches and _computes(statement) and not any(line in ran for line in lines):
            yield statement.lineno


def _branches(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, ast.Match):
        return [case.body for case in statement.cases]
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):  # it is judged if it is called
        return [[]]
    return [getattr(statement, n) for n in ("body", "orelse", "finalbody") if hasattr(statement, n)]


def _computes(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return | ast.Assign | ast.AnnAssign):
        return not _is_nothing(statement.value)
    if isinstance(statement, ast.Expr):
        function = getattr(statement.value, "func", None)
        name = getattr(function, "attr", getattr(function, "id", None))
        return function is not None and name not in _MESSAGES
    return not isinstance(statement, _WITHOUT_FORMULA)


def _is_nothing(value: ast.expr | None) -> bool:
    """Say whether an expression is None, or only Nones, as in ``(None,) * 3``."""
    if isinstance(value, ast.Tuple | ast.List):
        return all(map(_is_nothing, value.elts))
    if isinstance(value, ast.BinOp):
        return _is_nothing(value.left)
    return value is None or (isinstance(value, ast.Constant) and value.value is None)
