"""Walking PyTorch's graph."""

from collections.abc import Iterable
from typing import Any

import torch

from .. import _private


def leaves_behind(nodes: Iterable[Any], since: int = 0) -> list[torch.Tensor]:
    """Return the tensors at which the gradients of these nodes would arrive.

    Nodes with a number below ``since`` belong to an earlier call, and are not followed.
    """
    leaves, seen = [], set()
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if isinstance(getattr(node, "variable", None), torch.Tensor) and not node.next_functions:
            leaves.append(node.variable)
        elif _private.node_number(node) >= since:
            stack += [source for source, _ in reversed(node.next_functions)]
    return leaves


def node_of(tensor: torch.Tensor) -> Any:
    """Return the node that takes a tensor's gradient: a leaf's too, unlike ``grad_fn``."""
    return torch.autograd.graph.get_gradient_edge(tensor).node if tensor.requires_grad else None
