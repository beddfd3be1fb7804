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
from ..tracing.nodes import Evaluation, Node, described, found_in, replaced
from ..tracing.operations import IS
from ..tracing.trace import Condition
from .constants import is_constant
from .exploring import is_of_dtypes
from .forcing import is_harmless
from .paths import Path


def untried(path: Path, paths: Sequence[Path]) -> Iterator[Condition]:
    """Yield a path's conditions whose other outcome, after the same earlier ones, is unchecked."""
    tried = {_first_difference(path, other) for other in paths if other is not path}
    for index, condition in enumerate(path.conditions):
        node = condition.node
        if node.operation is IS or is_of_dtypes(node):
            continue  # each path was varied in these
        if is_constant(node) or path.trace.chosen_in(node):
            continue  # these have guards of their own
        if index in tried or _is_implied(condition, path.conditions[:index]):
            continue
        if not is_harmless(path, condition):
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
    tests = [other for other in earlier if other.node.operation is not IS]
    same = [other for other in tests if described(_operand(other.node)) == described(operand)]
    if not same:
        return False
    values = _values_around([condition, *same], operand.value)
    possible = [value for value in values if all(_holds(other, value) for other in same)]
    return all(_holds(condition, value) for value in possible)


def _operand(test: Node) -> Node:
    """Return what a test compares with literals; or the test itself, if it is of another form."""
    is_a_comparison = test.operation.form == "operator" or test.operation.name == "__contains__"
    variables = [parent for parent in test.parents() if not is_constant(parent)]
    return variables[0] if is_a_comparison and len(variables) == 1 else test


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
