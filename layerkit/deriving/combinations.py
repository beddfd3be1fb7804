"""Finding the combinations of branches that no path has.

Each branch of forward is taken by some path, or forward is refused. But with two ``if`` statements,
three paths may do that, and leave the fourth combination untried. Backward would then run the
statements of another. So each condition of a path is asked: does some other path agree up to here,
and then go the other way? If none does, and a call might, backward has to stop that call.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..checks.layer.seeds import all_seeded
from ..tracing.nodes import Evaluation, Node, ancestors, found_in, replaced
from ..tracing.operations import IS
from ..tracing.trace import Condition
from .constants import is_constant
from .exploring import is_of_dtypes
from .forcing import changes_nothing, only_raises
from .paths import Path


def untried(path: Path, paths: Sequence[Path]) -> Iterator[Condition]:
    """Yield a path's conditions whose other outcome, after the same earlier ones, is unchecked."""
    tried = {_first_difference(path, other) for other in paths if other is not path}
    for index, condition in enumerate(path.conditions):
        node = condition.node
        is_a_choice = any(choice.args[0] in node.parents() for choice in path.trace.choices)
        is_settled = node.operation is IS or is_constant(node) or is_of_dtypes(node) or is_a_choice
        if is_settled or index in tried or _is_implied(condition, path.conditions[:index]):
            continue
        if not (only_raises(path, condition) or changes_nothing(path, condition)):
            yield condition


def _first_difference(path: Path, other: Path) -> int | None:
    """Return the index of the first of a path's conditions that fails at another's point."""
    values = path.at(other.point)
    with suppress(Exception), all_seeded(0):
        for index, condition in enumerate(path.conditions):
            if bool(values(condition.node)) != condition.outcome:
                return index
    return None


def _is_implied(condition: Condition, earlier: Sequence[Condition]) -> bool:
    """Say whether earlier tests of the same value decide it, as ``n > 2`` does ``n > 0``."""
    operand = _operand(condition.node)
    same = [other for other in earlier if _formula(_operand(other.node)) == _formula(operand)]
    same = [other for other in same if other.node.operation is not IS]
    for value in _values_around([condition, *same], operand.value) if same else ():
        if all(_holds(other, value) for other in same) and not _holds(condition, value):
            return False
    return bool(same)


def _operand(test: Node) -> Node:
    """Return what a test compares with literals; or the test itself, if it is of another form."""
    is_a_comparison = test.operation.form == "operator" or test.operation.name == "__contains__"
    variables = [parent for parent in test.parents() if not is_constant(parent)]
    return variables[0] if is_a_comparison and len(variables) == 1 else test


def _formula(node: Node) -> str:
    """Describe a computation, so that two nodes which make it alike get the same text."""
    nodes = ancestors(node)
    numbers = {other: f"node {number}" for number, other in enumerate(nodes)}
    steps = [(other.operation.spelling, other.args, other.kwargs) for other in nodes]
    return repr(replaced(steps, Node, numbers.__getitem__))


def _values_around(conditions: Sequence[Condition], present: Any) -> list[Any]:
    """List a value on each side of every literal that the conditions have."""
    arguments = [replaced(c.node.args, Node, lambda node: node.value) for c in conditions]
    if isinstance(present, bool | np.bool_):
        return [False, True]
    if isinstance(present, str):
        return [*found_in(arguments, str), "any other string"]
    literals = [0, *found_in(arguments, int), *found_in(arguments, float)]
    step = 1 if isinstance(present, int | np.integer) else 1e-9
    return [literal + side * step for literal in literals for side in (-1, 0, 1)]


def _holds(condition: Condition, value: Any) -> bool:
    """Say whether a condition keeps its outcome, if its operand has this value."""
    with suppress(Exception):
        evaluate = Evaluation({_operand(condition.node): value})
        return bool(evaluate(condition.node)) == condition.outcome
    return False
