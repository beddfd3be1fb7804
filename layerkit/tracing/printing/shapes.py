"""Leaving out the sums, broadcasts, reshapes and transposes that change nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy

from ..nodes import Node
from ..operations import GETITEM, SETITEM
from ..rules.common import np, transposed
from ..rules.elementwise import ELEMENTWISE
from ..tracer import node_of, record
from .filters import of_varying_size
from .reads import is_array
from .rewriting import Graph, is_from_a_rule


class ShapeSteps:
    """A step for ``Graph.rewrite``.

    Args:
        graph: What is rewritten.
        axes: The settings that forward uses as the axis of a reduction.
        knows_ranks: Whether a signature gives every input's axes. If not, some input may have more
            of them than at any probe.
    """

    def __init__(self, graph: Graph, axes: Sequence[Any], *, knows_ranks: bool) -> None:
        self.graph, self.axes, self.knows_ranks = graph, axes, knows_ranks
        self._is_filtered = of_varying_size(graph.roots)

    def __call__(self, node: Node, old: Node) -> Any:
        """Return a simpler node with the same value, if there is one."""
        name = node.operation.name
        if node.site is not None:
            return None
        if name == "unbroadcast" and old in self._is_filtered and self._is_always_single(node):
            return None
        if name == "unbroadcast":
            return self._unbroadcast(node)
        if name in ("reshape", "broadcast_to", "ravel"):
            return self._reshape(node)
        if name in ELEMENTWISE:
            return self._broadcast_later(node)
        if name in ("T", "swapaxes"):
            return self._transpose(node)
        if name == "moveaxis":
            return self._moveaxis(node)
        if node.operation is GETITEM:
            return self._without_kept_axes(node) or self._read_past_write(node)
        if name == "tuple" and self.knows_ranks and len(set(self.graph.values(node))) == 1:
            return node.value if self._is_of_ranks(node) else None
        return None

    def _is_always_single(self, node: Node) -> bool:
        """Say whether an operand has a length of 1 at all probes, as a filter may by chance."""
        shapes = self.graph.shapes(node.args[0]) if is_array(node.args[0]) else []
        return any(set(lengths) <= {0, 1} for lengths in zip(*shapes, strict=False))

    def _is_of_ranks(self, node: Node) -> bool:
        is_rank = node.operation.name == "ndim"
        return is_rank or (bool(node.args) and all(map(self._is_of_ranks, node.parents())))

    def _unbroadcast(self, node: Node) -> Any:
        wanted = self.graph.shapes(node)
        for candidate in self._sums(node.args[0], wanted):
            with suppress(ValueError):  # a probe lacks that axis
                if self.graph.shapes(candidate) == wanted:
                    return candidate
        return None

    def _sums(self, gradient: Node, wanted: Sequence[tuple[int, ...]]) -> Iterator[Any]:
        """Yield the plain ways to sum a gradient down to another shape, the simplest first."""
        g, shapes = self.graph.handle(gradient), self.graph.shapes(gradient)
        yield g
        if not any(wanted):
            yield g.sum()
        rank, added = len(shapes[0]), len(shapes[0]) - len(wanted[0])
        if added and self.knows_ranks:
            yield g.sum(axis=tuple(range(added)) if added > 1 else 0)
        if added:
            return
        for axis in self.axes:
            with suppress(ValueError, TypeError):
                yield g.sum(axis=self.graph.handle(axis), keepdims=True)
        ones = [i for i in range(rank) if all(s[i - rank :][:1] == (1,) for s in wanted)]
        leading = [i for i in range(rank) if all(s[i:][:1] == (1,) for s in wanted)]
        for axes in (tuple(i - rank for i in ones), tuple(leading)):
            if axes and (self.knows_ranks or (len(axes) == 1 and not self.axes)):
                yield g.sum(axis=axes if len(axes) > 1 else axes[0], keepdims=True)

    def _reshape(self, node: Node) -> Any:
        source = node.args[0]
        if self.graph.shapes(source) == self.graph.shapes(node):
            return source
        if is_from_a_rule(source, "reshape") and node.operation.name == "reshape":
            return self.graph.handle(source.args[0]).reshape(self.graph.handle(node.args[1]))
        return None

    def _broadcast_later(self, node: Node) -> Any:
        """Compute on the small array, and broadcast the result if the other arguments do not."""
        spread = [arg for arg in node.args if is_from_a_rule(arg, "broadcast_to")]
        if not spread:
            return None
        args = [arg.args[0] if is_from_a_rule(arg, "broadcast_to") else arg for arg in node.args]
        small = record(node.operation, self.graph.handle(tuple(args)), node.kwargs)
        if self.graph.shapes(small) == self.graph.shapes(node):
            return small
        if self.graph.shapes(spread[0]) == self.graph.shapes(node):
            return np.broadcast_to(small, self.graph.handle(spread[0].args[1]))
        return None

    def _transpose(self, node: Node) -> Any:
        """(Aᵀ)ᵀ is A, and (Aᵀ B)ᵀ is Bᵀ A."""
        inner = node.args[0]
        if _is_transpose(inner, like=node):
            return inner.args[0]
        if not is_from_a_rule(inner, "matmul") or node.args[1:] not in ((), (-1, -2)):
            return None
        ranks = {len(shape) for x in inner.args for shape in self.graph.shapes(x)}
        is_of_matrices = ranks == {2} or (node.args[1:] and min(ranks) >= 2)
        if not (is_of_matrices and any(_is_transpose(x, like=node) for x in inner.args)):
            return None
        a, b = (
            self.graph.handle(x.args[0])
            if _is_transpose(x, like=node)
            else transposed(self.graph.handle(x))
            for x in inner.args
        )
        return b @ a

    def _moveaxis(self, node: Node) -> Any:
        for array, source, destination in self.graph.values(node.args):
            if numpy.any(numpy.subtract(source, destination) % array.ndim):
                return None
        return node.args[0]

    def _without_kept_axes(self, node: Node) -> Any:
        """Write ``g.sum(axis, keepdims=True)[..., 0]`` as ``g.sum(axis)``."""
        total = node.args[0]
        if is_from_a_rule(total, "sum") and total.kwargs.get("keepdims") is True:
            plain = self.graph.handle(total.args[0]).sum(
                axis=self.graph.handle(total.kwargs["axis"])
            )
            parts = node.args[1] if type(node.args[1]) is tuple else node.args[1:]
            is_plain = all(type(part) in (int, slice, type(...)) for part in parts)
            if is_plain and self.graph.shapes(plain) == self.graph.shapes(node):
                return node_of(plain)
        return None

    def _read_past_write(self, node: Node) -> Any:
        """Read from before a write, if that is to other elements."""
        array, index = node.args
        while is_from_a_rule(array, SETITEM.name) and self._are_apart(array, index):
            array = array.args[0]
        if array is node.args[0]:
            return None
        return self.graph.handle(array)[self.graph.handle(index)]

    def _are_apart(self, write: Node, index: Any) -> bool:
        for array, written, read in self.graph.values((write, write.args[1], index)):
            parts = [p for i in (written, read) for p in (i if isinstance(i, tuple) else (i,))]
            if any(isinstance(part, numpy.ndarray | list) for part in parts):
                return False  # other data could make them meet
            is_written = numpy.zeros(array.shape, bool)
            is_written[written] = True
            if is_written[read].any():
                return False
        return True


def _is_transpose(node: Any, like: Node) -> bool:
    if type(node) is not Node or node.operation.name != like.operation.name:
        return False
    return set(node.args[1:]) == set(like.args[1:])
