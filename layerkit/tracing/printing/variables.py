"""The variables of one block of statements, and how long each is needed."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ..loops.graph import outer_parents
from ..nodes import Node, ancestors
from .names import Namespace, plain_name

#: These cost nothing, and are short enough to repeat.
_FREE = ("shape", "size", "ndim", "dtype", "len", "T", "range")


class Variables(dict[Node, str]):
    """The name of each node that has been assigned so far.

    Args:
        given: Those that have one when the block starts.
        results: What each of some variables must hold when it ends.
        taken: The names that are not free.

    Attributes:
        wanted: The name that a node is to get, if nothing needs that variable's old value then.
    """

    def __init__(
        self, given: Mapping[Node, str], results: Mapping[str, Node | None], taken: Iterable[str]
    ) -> None:
        super().__init__(given)
        self.taken = set(taken)
        self.results = [node for node in results.values() if node]
        self.wanted = {node: name for name, node in reversed([*results.items()]) if node}

    def needed(self, nest: Any, done: Collection[Node] = ()) -> list[Node]:
        """List the nodes that these need, down to those that have a variable or are ``done``."""
        return ancestors(nest, lambda n: () if n in self or n in done else outer_parents(n))

    def in_use(self, *more: Any, done: Collection[Node] = ()) -> set[str]:
        """Return the variables that the results, or these nodes, still need."""
        return {self[node] for node in self.needed([self.results, more], done) if node in self}

    def gets_its_name(self, result: Node) -> bool:
        """Say whether nothing else needs the old value of the variable that a result is for."""
        return self.wanted[result] not in self.in_use(done=[result])

    def name(self, node: Node, *still_read: Any, label: str | None = None) -> str:
        """Give a node its variable. As in forward, a name is used again once its value is done."""
        self[node] = ""
        in_use = self.in_use(still_read)
        name = self.wanted.get(node)
        if name is None or name in in_use:
            name = Namespace(self.taken | in_use).new(label or node.label or plain_name(node))
        self[node] = name
        return name

    def is_free(self, node: Node) -> bool:
        """Say whether a node may be written out at each use, as a length or ``t + 1`` may."""
        operation = node.operation
        if operation.form == "name" or node in self:
            return bool(operation.spelling) or not isinstance(node.value, np.ndarray)
        if operation.name == "negative":
            return is_setting(node.args[0])
        is_offset = operation.name in ("add", "subtract") and bool(node.unbound)
        is_length = (operation.form == "index" or is_offset) and type(node.value) in (int, range)
        is_a_test = operation.form == "operator" and type(node.value) is bool and bool(node.unbound)
        is_cheap = (
            is_length or is_a_test or operation.name in _FREE or operation.form == "attribute"
        )
        return is_cheap and all(parent in self or self.is_free(parent) for parent in node.parents())


def is_setting(node: Node) -> bool:
    """Say whether a node is written as an attribute of ``self``."""
    spelling = node.operation.spelling
    if node.operation.form == "name":
        return spelling.startswith("self.") and "[" not in spelling
    return node.operation.form == "attribute" and node.args[0].operation.spelling == "self"
