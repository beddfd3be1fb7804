"""Taking shapes and dtypes from arrays that are there anyway.

A rule asks for the shape of its argument, which backward would then have to compute again. Most
often an input or an upstream gradient has the same shape, or has all of its lengths.

Two lengths are taken for the same if they agree at all probes. That is no evidence for a length
that no probe has changed, nor while some integer setting is the same at all of them, nor for a
length that values decide.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..nodes import Node, ancestors, found_in
from ..operations import GETITEM
from ..rules.common import np
from ..tracer import record
from .filters import of_varying_size
from .reads import ATTRIBUTES, LIKE, is_array, value_parents
from .rewriting import Graph


def _is_of_a_shape(node: Node) -> bool:
    return type(node.args[0]) is Node and node.args[0].operation.name == "shape"


def _have_varied(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Say whether each length but those of 1 differs between some probes."""
    each_axis = zip(*(reversed(shape) for shape in shapes), strict=False)
    return all(len(set(lengths)) > 1 or lengths[0] == 1 for lengths in each_axis)


class OwnerSteps:
    """A step for ``Graph.rewrite``. The ``leaves`` are the arrays that backward has at hand."""

    def __init__(self, graph: Graph, leaves: Sequence[Node]) -> None:
        self.graph = graph
        self.leaves = [leaf for leaf in leaves if is_array(leaf)]
        self._has_tied_setting = any(map(self._is_tied, graph.trace.settings))
        self._is_filtered = of_varying_size(graph.roots)
        self._is_needed = set(ancestors(graph.roots, value_parents))
        #: The rebuilt nodes that are computed in any case, and the lengths that forward has.
        self._needed: list[Node] = []
        self._lengths: list[Node] = []

    def __call__(self, node: Node, old: Node) -> Any:
        """Return the same shape, length, dtype or blank array, from a cheaper owner."""
        name, owner = node.operation.name, node.args[0] if node.args else None
        result = None
        if self._has_tied_setting or old in self._is_filtered:
            return None
        if name in (*ATTRIBUTES, *LIKE) and is_array(owner) and owner not in self.leaves:
            result = self._from_another(node)
        elif node.operation is GETITEM and type(node.value) is int:
            result = self._one_length(node)
        if result is not None or node.unbound:  # a loop's body is not at hand outside it
            return result
        if old in self._is_needed and is_array(node) and node.site:
            self._needed.append(node)
        if type(node.value) is int and not self._computes_arrays(node):
            self._lengths.append(node)
        return None

    def _is_tied(self, setting: Node) -> bool:
        is_integer = type(setting.value) is range or bool(list(found_in(setting.value, int)))
        return is_integer and len(set(map(repr, self.graph.values(setting)))) == 1

    def _computes_arrays(self, nest: Any) -> bool:
        at_hand = {*self.leaves, *self._needed}
        nodes = ancestors(nest, lambda node: () if node in at_hand else node.parents())
        return any(is_array(node) and node not in at_hand for node in nodes)

    def _from_another(self, node: Node) -> Any:
        graph, owner = self.graph, node.args[0]
        is_length = node.operation.name in ("size", "len")
        if is_length and (length := self._length(graph.values(node))) is not None:
            return length
        if node.operation.name not in ("ndim", "dtype") and not _have_varied(graph.shapes(owner)):
            return None
        others = self.leaves if owner in self._needed else [*self.leaves, *self._needed]
        is_blank = node.operation.name in LIKE
        for other in others:
            if is_blank and graph.shapes(other) != graph.shapes(owner):
                continue
            with suppress(TypeError):  # a 0-d array has no len
                twin = record(node.operation, *graph.handle(((other, *node.args[1:]), node.kwargs)))
                if self._dtypes(twin) == self._dtypes(node) if is_blank else self._same(twin, node):
                    return twin
        if owner in self._needed:
            return None
        if node.operation.name == "shape":
            return self._assembled(owner)
        if node.operation.name == "zeros_like" and node.site is None:
            shape = self._assembled(owner)
            alike = [x for x in self.leaves if self._dtypes(x) == self._dtypes(owner)]
            if shape is not None and alike:
                return np.zeros(graph.handle(shape), graph.handle(alike[0]).dtype)
        return None

    def _dtypes(self, node: Any) -> list[Any]:
        return [value.dtype for value in self.graph.values(node)]

    def _same(self, a: Any, b: Any) -> bool:
        with suppress(IndexError):
            return self.graph.values(a) == self.graph.values(b)
        return False

    def _one_length(self, node: Node) -> Any:
        sequence, index = node.args
        if type(sequence) is tuple and type(index) is int:
            return sequence[index]
        is_of_a_slice = type(sequence) is Node and sequence.operation is GETITEM
        if not (self._computes_arrays(node) or (is_of_a_slice and _is_of_a_shape(sequence))):
            return None
        return self._length(self.graph.values(node))

    def _length(self, wanted: list[int]) -> Any:
        """Return an expression that has these values at the probes, if one is at hand."""
        for length in self._all_lengths() if len(set(wanted)) > 1 else ():
            with suppress(IndexError):
                if self.graph.values(length) == wanted:
                    return length
        return 1 if set(wanted) == {1} else None

    def _all_lengths(self) -> Iterator[Any]:
        for leaf in self.leaves:
            rank = leaf.value.ndim
            axes = [0, *range(-1, -rank - 1, -1), *range(1, rank)] if rank else []
            yield from (self.graph.handle(leaf).shape[axis] for axis in axes)
        yield from self.graph.handle(self._lengths)

    def _assembled(self, owner: Node) -> Any:
        """Write a shape as some array's leading axes, and then one length for each other axis."""
        shapes = self.graph.shapes(owner)
        fewest, most = min(map(len, shapes)), max(map(len, shapes))
        for count in [most] if fewest == most else range(1, fewest + 1):
            last = tuple(self._length([s[i] for s in shapes]) for i in range(-count, 0))
            if any(length is None for length in last):
                continue
            if fewest == most:
                return last
            for leaf in self.leaves:
                for dropped in range(leaf.value.ndim + 1):
                    shape = self.graph.handle(leaf).shape
                    leading = shape[:-dropped] if dropped else shape
                    if self.graph.values(leading) == [s[:-count] for s in shapes]:
                        return leading + last
        return None
