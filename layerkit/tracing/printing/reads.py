"""Which operations read an array's elements, and which need only its shape or dtype."""

from typing import Any

import numpy as np

from ..nodes import Node, found_in

ATTRIBUTES = ("shape", "size", "ndim", "dtype", "len", "starred")
LIKE = ("zeros_like", "ones_like", "empty_like", "full_like")


def value_parents(node: Node) -> list[Node]:
    """List the arguments whose elements matter, and not just their shape or dtype."""
    skipped = node.operation.name in (*ATTRIBUTES, *LIKE) and is_array(node.args[0])
    return list(found_in((node.args[skipped:], node.kwargs), Node))


def is_array(node: Any) -> bool:
    """Say whether it is a node whose value is one of NumPy's arrays or numbers."""
    return type(node) is Node and isinstance(node.value, np.ndarray | np.generic)
