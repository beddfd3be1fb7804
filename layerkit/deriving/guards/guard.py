"""One guard, and the usual forms of its test."""

import ast
import enum
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...tracing.nodes import Node
from ...tracing.printing.expressions import Expressions
from ..constants import names_of
from ..paths import Path

text_of = Expressions({}, uses_xp=False).text
#: ``<`` and its kin have no opposite: for NaN, both ``a < b`` and ``a >= b`` are false.
_OPPOSITES: dict[type, type[ast.cmpop]] = {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.In: ast.NotIn}


class Guard(NamedTuple):
    """Backward raises if ``test`` is true."""

    test: str
    message: str

    def __str__(self) -> str:
        return f"if {self.test}:\n    raise ValueError({self.message!r})"


def unless_as_traced(condition: str, outcome: bool) -> Guard:
    """Return the guard against a condition's other outcome."""
    test = _negated(condition) if outcome else condition
    return Guard(test, f"backward was not derived for {test}")


def _negated(condition: str) -> str:
    tree = ast.parse(condition, mode="eval").body
    if isinstance(tree, ast.Compare) and type(tree.ops[0]) in _OPPOSITES:
        tree.ops[0] = _OPPOSITES[type(tree.ops[0])]()
        return ast.unparse(tree)
    return ast.unparse(ast.UnaryOp(ast.Not(), tree))


def against_change(test: str, node: Node) -> Guard:
    """Return the guard with this test, whose message names a value."""
    return Guard(test, f"backward was not derived for this {text_of(node)}")


def unless_as_long(sequence: Node) -> Guard:
    """Return the guard against another length."""
    name = text_of(sequence)
    test = f"len({name}) != {len(sequence.value)}"
    return Guard(test, f"backward was not derived for this length of {name}")


def unless_the_same(node: Node, path: Path) -> Iterator[Guard]:
    """Stop any other value. A function that has no other name is part of the layer's code."""
    value, name = node.value, text_of(node)
    if value is None:
        yield against_change(f"{name} is not None", node)
    elif isinstance(value, enum.Enum):
        yield against_change(f"{name}.name != {value.name!r}", node)
    elif callable(value) or isinstance(value, property):
        known = names_of(value, path.point.layer)
        if known and name not in known:
            yield against_change(f"{name} is not {known[0]}", node)
    elif isinstance(value, np.ndarray):
        yield against_change(f"not np.array_equal({name}, {text_of(value)})", node)
    elif isinstance(value, set | frozenset):
        yield against_change(f"{name} != set({text_of(sorted(value, key=repr))})", node)
    else:
        yield against_change(f"{name} != {text_of(value)}", node)
