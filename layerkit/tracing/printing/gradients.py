"""The tidied graph of the gradients, for one path through forward."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..calls import TracedCall
from ..loops.graph import drawn_like
from ..nodes import Evaluation, Node, ancestors, found_in, variable
from ..operations import SETITEM
from ..reverse import Reverse
from ..tracer import Tracer, node_of
from .factors import FactorSteps
from .idioms import IDIOM_RULES, is_basic_index, shortcuts
from .kinks import Rules
from .limits import LimitSteps
from .names import label_forward, label_gradient, label_terms
from .owners import OwnerSteps
from .replay import ReplaySteps, require_replayed
from .rewriting import Graph
from .shapes import ShapeSteps
from .tapes import with_tapes

#: A path is needless if the gradients without it differ by no more than this many roundings.
_ROUNDINGS = 1000


class Backward(NamedTuple):
    """A graph that is ready to print."""

    inputs: Sequence[Node]
    upstream: Sequence[Node]
    #: For each input.
    gradients: Sequence[Node | None]


class Differentiation:
    """Derives the backward of a symbolic trace, whose ``probes`` start with its own point.

    Args:
        call: The traced forward.
        outputs: What it has returned.
        stored: What it has saved on ``self``, which backward then need not compute.
        rng: The node of ``self.rng``, if that is made anew for each call.
    """

    def __init__(
        self, call: TracedCall, outputs: Sequence[Node], stored: Mapping[str, Any], rng: Node | None
    ) -> None:
        self.call, self.trace, self.outputs = call, call.trace, outputs
        self._rng = rng
        label_forward(call, stored)
        self.upstream = [variable("", drawn_like(y.value), is_active=True) for y in outputs]
        self._saved = {
            node: variable(spelling, node.value, is_active=node.is_active)
            for name, nest in stored.items()
            for spelling, node in _places(f"self.{name}", nest)
            if node.operation.form != "name"
        }

    def prepare(self, point: Evaluation) -> None:
        """Give a probe the values of the upstream gradients, and of what is saved."""
        for upstream, output in zip(self.upstream, self.outputs, strict=True):
            point.assign(upstream, drawn_like(point(output)))
        for node, saved in self._saved.items():
            point.assign(saved, point(node))

    def raw(
        self, rules: Rules, cut: Sequence[Node] = (), first_writes: Sequence[Node] = ()
    ) -> list[Node | None]:
        """Return each input's gradient as the rules give it.

        The paths through ``cut`` are left out, and ``first_writes`` are taken to overwrite nothing.
        """
        reverse = Reverse(
            self.trace,
            {**rules, **IDIOM_RULES},
            lambda _, source, share, __: None if source in cut else share,
            shortcuts(ancestors(self.outputs), first_writes),
        )
        found = reverse.run(self.outputs, [Tracer(self.trace, node) for node in self.upstream])
        for node, gradient in found.items():
            if type(gradient) is Tracer:
                label_gradient(node_of(gradient), node)
        return [node_of(found.get(node)) for node in self.call.inputs]

    def tidied(
        self, rules: Rules, hard_points: Sequence[Evaluation], *, knows_ranks: bool
    ) -> Backward:
        """Return the graph to print."""
        raw = self.raw(rules, self._needless_maxima(rules), self._first_writes(rules))
        graph = Graph(self.trace, raw)
        self._simplify(graph, knows_ranks=knows_ranks)
        graph.rewrite(ReplaySteps(graph, self._rng))
        graph.rewrite(LimitSteps(graph, hard_points))
        graph.rewrite(FactorSteps(graph))
        graph.rewrite()
        gradients = list(map(self._in_inputs_dtype, self.call.inputs, graph.roots))
        label_terms(gradients, self.upstream)
        gradients = with_tapes(gradients)
        require_replayed(gradients)
        return Backward(self.call.inputs, self.upstream, gradients)

    def condition(self, node: Node) -> Node:
        """Return a condition of forward, in terms of what backward has at hand."""
        graph = Graph(self.trace, node)
        graph.rewrite(lambda _, old: self._saved.get(old))
        graph.rewrite(OwnerSteps(graph, self.call.inputs))
        root: Node = graph.roots
        require_replayed(root)
        return root

    def _simplify(self, graph: Graph, *, knows_ranks: bool) -> None:
        graph.rewrite(lambda _, old: self._saved.get(old))
        graph.rewrite(ShapeSteps(graph, self._traced_axes(), knows_ranks=knows_ranks))
        graph.rewrite(lambda _, old: self._saved.get(old))
        leaves = [*self.call.inputs, *self.upstream, *self._saved.values()]
        graph.rewrite(OwnerSteps(graph, leaves))

    def _traced_axes(self) -> list[Any]:
        """List the axes of forward's reductions that are not written out as numbers."""
        kept = [node for node in ancestors(self.outputs) if "keepdims" in node.kwargs]
        axes = [n.kwargs.get("axis", n.args[1] if n.args[1:] else None) for n in kept]
        return [axis for axis in axes if any(found_in(axis, Node))]

    def _needless_maxima(self, rules: Rules) -> list[Node]:
        """Find the maxima that only keep exp from overflowing, as in ``exp(x - x.max())``."""
        nodes = [node for node in ancestors(self.outputs) if node.is_active]
        subtracted = [n.args[1] for n in nodes if n.operation.name == "subtract"]
        shifts = [
            n for n in ancestors(subtracted) if n.operation.name in ("max", "amax", "maximum")
        ]
        whole, cut = self.raw(rules), list[Node]()
        for node in reversed(shifts):
            if node.is_active and self._are_same(whole, self.raw(rules, [*cut, node])):
                cut.append(node)
        return cut

    def _first_writes(self, rules: Rules) -> list[Node]:
        """Find the writes, as in a loop's ``out[t] = y``, whose gradient need not be cleared."""
        nodes = [node for node in ancestors(self.outputs) if node.is_active and node.unbound]
        writes = [n for n in nodes if n.operation is SETITEM and is_basic_index(n.args[1])]
        whole, first = self.raw(rules) if writes else [], list[Node]()
        for node in writes:
            if self._are_same(whole, self.raw(rules, first_writes=[*first, node])):
                first.append(node)
        return first

    def _are_same(self, these: Sequence[Node | None], those: Sequence[Node | None]) -> bool:
        if [a is None for a in these] != [b is None for b in those]:
            return False
        for probe in self.trace.probes:
            rounding = _ROUNDINGS * max(float(np.finfo(t).eps) for t in self._float_dtypes(probe))
            for a, b in probe([pair for pair in zip(these, those, strict=True) if all(pair)]):
                if np.any(abs(a - b) > rounding * np.abs(a).max(initial=1)):
                    return False
        return True

    def _float_dtypes(self, probe: Evaluation) -> set[np.dtype[Any]]:
        floats = [node for node in (*self.call.inputs, *self.outputs) if node.is_active]
        return {np.result_type(value) for value in probe(floats)}

    def _in_inputs_dtype(self, x: Node, gradient: Node | None) -> Node | None:
        """Cast a gradient that has another dtype, though the inputs and outputs all have one."""
        for probe in self.trace.probes if gradient is not None else ():
            dtypes = self._float_dtypes(probe)
            if gradient and len(dtypes) == 1 and np.result_type(probe(gradient)) not in dtypes:
                gradient.label = None
                cast: Node = node_of(
                    Tracer(self.trace, gradient).astype(Tracer(self.trace, x).dtype)
                )
                return cast
        return gradient


def _places(spelling: str, nest: Any) -> Iterator[tuple[str, Node]]:
    """Yield each node in a saved value, with the expression that reads it."""
    if type(nest) is Node:
        yield spelling, nest
    elif isinstance(nest, tuple | list | dict):
        for key, item in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from _places(f"{spelling}[{key!r}]", item)
