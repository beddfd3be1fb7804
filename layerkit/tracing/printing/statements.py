"""The statements of one path through backward.

A node gets a variable if the user has named it, if it is used twice, or if its line would be too
long. Any other is written where it is used.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..nodes import Node, ancestors, found_in
from ..operations import PART, method
from ..sequences import ITEM
from .expressions import Expressions
from .gradients import Backward
from .names import Namespace, plain_name
from .owners import value_parents

#: The room for a name and its expression, in characters.
_WIDTH = 73
#: These cost nothing, and are short enough to repeat.
_FREE = ("shape", "size", "ndim", "dtype", "len", "T")


class Statements:
    """Writes the lines that compute each input's gradient.

    Args:
        backward: The graph.
        inputs: The name of each input.
        results: The name of each input's gradient; None for one that no path gives any.
        upstream: The name of each upstream gradient.
        taken: The names that are not free.
        uses_xp: Whether NumPy is to be called ``xp``.

    Attributes:
        lines: The result.
    """

    def __init__(
        self,
        backward: Backward,
        inputs: Sequence[str],
        results: Sequence[str | None],
        upstream: Sequence[str],
        taken: Iterable[str],
        *,
        uses_xp: bool,
    ) -> None:
        self._taken, self._roots = set(taken), backward.gradients
        self._variables = dict(zip(backward.inputs, inputs, strict=False))
        self._variables |= zip(backward.upstream, upstream, strict=True)
        self._write = Expressions(self._variables, uses_xp=uses_xp)
        nodes = ancestors(backward.gradients)
        parents = [parent for node in nodes for parent in node.parents()]
        self._uses = Counter([*parents, *found_in(backward.gradients, Node)])
        # What forward unpacks, as in `n, c = x.shape[:2]`, is unpacked again.
        items = Counter(node.args[0] for node in nodes if node.operation is ITEM and node.label)
        unpacked = {whole for whole, count in items.items() if 1 < count == self._uses[whole]}
        self._parts = [
            node
            for node in nodes
            if node.operation is PART or (node.operation is ITEM and node.args[0] in unpacked)
        ]
        self.lines: list[str] = []

        gradients = dict(zip(results, [*backward.gradients, *[None] * len(results)], strict=False))
        gradients.pop(None, None)
        self._wanted = {node: name for name, node in reversed(gradients.items()) if node and name}
        self._plan_updates(nodes)
        self._label_terms(nodes, backward.upstream)
        # A gradient that nothing else reads comes last, in the order of the inputs.
        last = {
            n for n in gradients.values() if n and self._uses[n] == 1 and not n.operation.is_update
        }
        for node in nodes:
            if node not in self._variables and node not in last and self._needs_variable(node):
                self._assign(node)
        for name, gradient in gradients.items():
            if gradient is not None and gradient not in self._variables:
                self._assign(gradient)
            elif gradient is None or self._variables[gradient] != name:
                self.lines.append(f"{name} = {self._write.text(gradient)}")

    def _label_terms(self, nodes: Sequence[Node], upstream: Sequence[Node]) -> None:
        """Tell the unnamed parts of gradients from forward's values."""
        terms = set(upstream)
        for node in nodes:
            if terms.intersection(value_parents(node)):
                terms.add(node)
                node.label = node.label or "?term"

    def _plan_updates(self, nodes: Sequence[Node]) -> None:
        """Give the start of a chain of writes the name that its end is to have."""
        for node in reversed(nodes):
            if node.operation.is_update and self._may_overwrite(target := node.args[0]):
                target.label = node.label or target.label
                if node in self._wanted:
                    self._wanted[target] = self._wanted[node]

    def _may_overwrite(self, target: object) -> bool:
        """Say whether an array is new, and nothing else reads it."""
        if type(target) is not Node or self._uses[target] > 1:
            return False
        operation = target.operation
        is_new = operation.name.partition("_")[0] in ("zeros", "ones", "empty", "full", "copy")
        is_new = is_new or operation.name in ("array", "eye", "flatten", "where", "list")
        return is_new or operation.is_update or operation.form == "operator"

    def _needs_variable(self, node: Node) -> bool:
        if node in self._wanted or node.operation.is_update:
            return True
        if node.label and "?" not in node.label and not self._is_setting(node):
            return True
        if any(part.args[0] is node for part in self._parts):
            return True
        return self._uses[node] > 1 and not self._is_free(node)

    def _is_setting(self, node: Node) -> bool:
        if node.operation.form == "name":
            return (
                node.operation.spelling.startswith("self.") and "[" not in node.operation.spelling
            )
        return node.operation.form == "attribute" and node.args[0].operation.spelling == "self"

    def _is_free(self, node: Node) -> bool:
        if node.operation.form == "name" or node in self._variables:
            return bool(node.operation.spelling) or not isinstance(node.value, np.ndarray)
        if node.operation.name == "negative":
            return self._is_setting(node.args[0])
        is_length = node.operation.form == "index" and type(node.value) is int
        is_cheap = is_length or node.operation.name in _FREE or node.operation.form == "attribute"
        return is_cheap and all(p in self._variables or self._is_free(p) for p in node.parents())

    def _name(self, node: Node) -> str:
        """Give a node its variable. As in forward, a name is used again once its value is done."""
        self._variables[node] = ""
        needed = ancestors(self._roots, lambda n: () if n in self._variables else n.parents())
        in_use = {self._variables[n] for n in needed if n in self._variables}
        fresh = Namespace(self._taken | in_use).new(node.label or plain_name(node))
        self._variables[node] = name = self._wanted.get(node) or fresh
        return name

    def _assign(self, node: Node) -> None:
        if node.operation.is_update:
            self._update(node)
            return
        expression = self._narrowed(node)
        parts = {part.args[1]: part for part in self._parts if part.args[0] is node}
        if parts and self._uses[node] == len(parts):
            names = [self._name(parts[i]) if i in parts else "_" for i in range(len(node.value))]
            self.lines.append(f"{', '.join(names)}{',' * (len(names) == 1)} = {expression}")
        else:
            self.lines.append(f"{self._name(node)} = {expression}")

    def _narrowed(self, node: Node, first: str | None = None) -> str:
        """Write a node, after giving variables to the longest parts of a long line."""
        room = _WIDTH - len(self._wanted.get(node) or node.label or plain_name(node))
        while len(expression := self._write.definition(node, first)) > room:
            inner = [n for n in ancestors(node, self._unnamed_parents) if n is not node]
            inner = [n for n in inner if not self._is_free(n)]
            widths = {n: len(self._write.definition(n)) for n in inner}
            fitting = [n for n in inner if _WIDTH // 5 < widths[n] <= _WIDTH - 12]
            if not fitting:
                break
            self._assign(max(fitting, key=widths.__getitem__))
        return expression

    def _unnamed_parents(self, node: Node) -> list[Node]:
        return [parent for parent in node.parents() if parent not in self._variables]

    def _update(self, node: Node) -> None:
        target = node.args[0]
        if self._may_overwrite(target):
            if target not in self._variables:
                self._assign(target)
            name = self._variables[target]
        else:
            copy = self._write.definition(Node(method("copy"), (target,), {}, None, False))
            label = node.label or plain_name(node)
            fresh = Namespace({*self._taken, *self._variables.values()}).new(label)
            name = self._wanted.get(node) or fresh
            self.lines.append(f"{name} = {copy}")
        self._taken.add(name)  # a part of the line must not get the name of what it writes to
        self.lines.append(self._narrowed(node, name))
        self._variables[node] = name
