"""Softmax, the sigmoid and a few more, recognised in their usual spellings.

Step by step, their gradients need every intermediate again, and give NaN where exp overflows.
Taken as one operation, each has a short formula in its own result.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..nodes import Node, Operation, ancestors
from ..operations import ADD_INTO, GETITEM
from ..rules.common import Rule, may_repeat, unbroadcast
from ..sequences import are_same
from .reads import value_parents


def _through_gate(g: Any, y: Any, a: Any, u: Any, t: Any) -> Any:
    """For y = a / t and t = 1 + exp(u), the slope is ∂y/∂u = −y (1 − 1 / t)."""
    return unbroadcast(-g * y * (1 - (y if _is_number(a, 1) else 1 / t)), u)


IDIOM_RULES: dict[str, list[Rule | None]] = {
    "gated": [lambda g, y, a, u, t: unbroadcast(g / t, a), _through_gate, lambda *_: None],
    "inverse_root": [lambda g, y, a: -0.5 * g * y**3],
}


def shortcuts(nodes: Iterable[Node], first_writes: Iterable[Node]) -> dict[Node, Node]:
    """Return, for each node that ends an idiom, the one operation to differentiate in its place."""
    idioms: list[Callable[[Node], Node | None]] = [
        _softmax,
        _log_softmax,
        _gated,
        _inverse_root,
        _square,
        _add_into,
    ]
    found = {node: _instead(node, ADD_INTO.name, *node.args) for node in first_writes}
    return found | {node: other for node in nodes for idiom in idioms if (other := idiom(node))}


def is_basic_index(index: Any) -> bool:
    """Say whether an index is made of numbers and slices that no input's values decide."""
    nodes = ancestors(index, value_parents)
    return not any(isinstance(node.value, np.ndarray) for node in nodes) and not may_repeat(index)


def _is(node: Any, name: str) -> bool:
    return type(node) is Node and node.operation.name == name and node.is_active


def _is_number(argument: Any, number: float) -> bool:
    return type(argument) in (int, float) and argument == number


def _instead(node: Node, name: str, *args: Any) -> Node:
    return Node(Operation(name, node.operation.function, name), args, {}, node.value, True)


def _axis_of_sum(total: Any) -> list[Any]:
    """Return the axis, in a list, if this is a plain sum that keeps its axes."""
    if not (
        _is(total, "sum") and len(total.args) <= 2 and total.kwargs.keys() <= {"axis", "keepdims"}
    ):
        return []
    axis = total.args[1] if total.args[1:] else total.kwargs.get("axis")
    return [axis] if axis is None or total.kwargs.get("keepdims") is True else []


def _is_same_exp(a: Any, b: Any) -> bool:
    return _is(a, "exp") and _is(b, "exp") and a.args == b.args


def _softmax(node: Node) -> Node | None:
    """exp(s) / Σ exp(s)."""
    if _is(node, "divide") and (axis := _axis_of_sum(node.args[1])):
        powers, total = node.args
        if _is_same_exp(powers, total.args[0]):
            return _instead(node, "scipy.special.softmax", powers.args[0], *axis)
    return None


def _log_softmax(node: Node) -> Node | None:
    """S − log Σ exp(s)."""
    if _is(node, "subtract") and _is(node.args[1], "log"):
        scores, total = node.args[0], node.args[1].args[0]
        axis = _axis_of_sum(total)
        if axis and _is(total.args[0], "exp") and total.args[0].args[0] is scores:
            return _instead(node, "scipy.special.log_softmax", scores, *axis)
    return None


def _gated(node: Node) -> Node | None:
    """A / (1 + exp(u))."""
    if _is(node, "divide") and _is(total := node.args[1], "add"):
        for one, power in (total.args, total.args[::-1]):
            if _is_number(one, 1) and _is(power, "exp"):
                return _instead(node, "gated", node.args[0], power.args[0], total)
    return None


def _inverse_root(node: Node) -> Node | None:
    """1 / sqrt(a), or a ** -0.5."""
    if _is(node, "divide") and _is_number(node.args[0], 1) and _is(node.args[1], "sqrt"):
        return _instead(node, "inverse_root", node.args[1].args[0])
    if _is(node, "power") and _is_number(node.args[1], -0.5):
        return _instead(node, "inverse_root", node.args[0])
    return None


def _square(node: Node) -> Node | None:
    """A * a."""
    is_square = _is(node, "multiply") and node.args[0] is node.args[1]
    return _instead(node, "square", node.args[0]) if is_square else None


def _add_into(node: Node) -> Node | None:
    """A[i] = a[i] + b."""
    if _is(node, "setitem") and _is(total := node.args[2], "add") and is_basic_index(node.args[1]):
        old, added = total.args
        is_read = type(old) is Node and old.operation is GETITEM
        if is_read and are_same(old.args, node.args[:2]):
            return _instead(node, ADD_INTO.name, *old.args, added)
    return None
