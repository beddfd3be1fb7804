"""Finding the arrays whose size depends on values, as that of ``x[labels != -1]`` does.

At the probes such a filter may happen to keep everything. Its length then equals another one there,
and must not be written as that.
"""

from typing import Any

import numpy as np

from ..loops.graph import GRADIENT, carries_of, is_branch, is_loop
from ..nodes import Node, ancestors, found_in
from ..operations import GETITEM, PART
from .reads import value_parents

_FILTERS = {"nonzero", "flatnonzero", "argwhere", "unique", "setdiff1d", "intersect1d", "union1d"}


def of_varying_size(roots: Any) -> set[Node]:
    """Return the filters, and all that takes its size from one."""
    found: set[Node] = set()
    for node in ancestors(roots, lambda node: [*node.parents(), *_sources(node)]):
        is_a_float = isinstance(node.value, float | np.floating)  # which has no size
        if _is_a_filter(node) or (found.intersection(_sources(node)) and not is_a_float):
            found.add(node)
    return found


def _sources(node: Node) -> list[Node]:
    """List what a node may take its size from. A write keeps the size of its target."""
    if node.operation is GRADIENT:
        return list(found_in(node.source, Node))
    if node.source is not None:
        starts = [start for state, start, _ in carries_of(node.source).values() if state is node]
        return list(found_in(starts, Node))
    return list(found_in(node.args[:1], Node)) if node.operation.is_update else node.parents()


def _is_a_filter(node: Node) -> bool:
    if node.operation is PART and is_loop(loop := node.args[0]):
        return is_branch(loop) and type(node.value) is list  # the branch appends to it
    if node.operation is GETITEM:
        index = node.args[1]
        parts = index if type(index) is tuple else (index,)
        has_a_mask = any(type(part) is Node and _is_a_mask(part.value) for part in parts)
        return has_a_mask or _reads_arrays([part for part in parts if type(part) is slice])
    if node.operation.name in ("repeat", "delete", "arange", "range"):
        return _reads_arrays(node.args[node.operation.name in ("repeat", "delete") :])
    return node.operation.name in _FILTERS or (node.operation.name == "where" and not node.args[1:])


def _is_a_mask(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == bool


def _reads_arrays(nest: Any) -> bool:
    return any(isinstance(node.value, np.ndarray) for node in ancestors(nest, value_parents))
