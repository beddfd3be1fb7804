"""Finding the path of forward that a wrong backward leaves out, flips or scales.

The gradient is a sum over the paths from an output to an input. Tracing forward gives it, and gives
it again with one step cut. The difference P of the two is the term that passes through that step.
A backward that has this term s times, and is otherwise right, satisfies

    backward − gradient = (s − 1) P,

where s is 0 for a term that is left out, and −1 for a flipped sign. So each step is cut in turn,
and s is fitted by least squares. The same s must fit at a second point, with another upstream
gradient. If no single step fits, pairs of steps are tried.

This only explains a failure, and never finds one: at a kink, a right backward may differ from the
traced gradient.
"""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Array, Arrays
from ....core.function import Function
from ....core.signature import parse
from ....tracing.calls import TracedCall, agree, as_tuple, fresh_call, on_cpu
from ....tracing.nodes import Node, ancestors
from ....tracing.reverse import Reverse
from ....tracing.rules.elementwise import ELEMENTWISE
from ....tracing.sites import Site, Untraceable
from ....tracing.trace import Trace
from ..protocol import Step, WrongTerm
from ..transforms import cast_floats

#: The second point lies this far from the first, relative to each element.
_ELSEWHERE = 0.05
#: A fit may miss by this power of the machine epsilon, relative to the error that it explains.
_FIT = 0.4
#: Inputs with more elements are not traced.
_LARGEST_INPUTS = 10**5
#: The reverse passes together visit no more operations and elements than this.
_MOST_OPERATIONS, _MOST_ELEMENTS = 40_000, 10**8
#: Two cuts are combined only if there are no more distinct terms than this.
_MOST_PAIRED = 16
#: What people take for a constant by mistake, and so the best name for a chain of steps.
_REDUCTIONS = {"sum", "mean", "var", "std", "linalg.norm", "max", "min", "prod"}


class _Cut(NamedTuple):
    """Where the gradient is stopped. A site stands for all its turns in a loop or a helper."""

    site: Site
    #: The one argument that gets no gradient, by its place among the node's parents; else all.
    argument: int | None = None
    #: Whether the gradient is not stopped, but goes on without the step's slope.
    is_passed_through: bool = False


def wrong_terms(
    function: Function, inputs: Sequence[Array | None], needs_grad: Sequence[bool]
) -> dict[int, WrongTerm]:
    """Explain the wrong gradients of one call, by the position of the input, where that can be."""
    if sum(x.size for x in inputs if x is not None) > _LARGEST_INPUTS:
        return {}
    rng = np.random.default_rng(0)
    first = [x if x is None else cast_floats([on_cpu(x)], np.float64)[0] for x in inputs]
    second = [
        x if x is None or not needs else np.asarray(x * rng.uniform(1 - _ELSEWHERE, 1, x.shape))
        for x, needs in zip(first, needs_grad, strict=True)
    ]
    try:
        search = _Search([_TracedPoint(function, x, needs_grad, rng) for x in (first, second)])
        found = {i: search.explain(i) for i, needs in enumerate(needs_grad) if needs}
    except (Exception, Untraceable):  # the failure stands without an explanation
        return {}
    return {position: term for position, term in found.items() if term}


class _TracedPoint:
    """Forward's trace at one point, and what backward claims there for one upstream gradient."""

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Array | None],
        needs_grad: Sequence[bool],
        rng: np.random.Generator,
    ) -> None:
        self.function = function
        self.call = TracedCall(fresh_call(function, needs_grad, 0), inputs, Trace())
        plain = fresh_call(copy.deepcopy(function), needs_grad, 0)
        arrays = Arrays(node.value for node in self.call.inputs)

        self.outputs, results = self.call.run("forward"), as_tuple(plain.forward(arrays))
        for node, result in zip(self.outputs, results, strict=True):
            if node is None or not agree(node.value, result):
                raise Untraceable("Forward is not repeatable.")
        if hasattr(function, "surrogate_forward"):
            self.outputs = self.call.run("surrogate_forward")

        self.upstream = [_upstream_for(np.asarray(result), rng) for result in results]
        self.claimed = as_tuple(plain.backward(arrays, Arrays(copy.deepcopy(self.upstream))))
        self.steps = [node for node in ancestors(self.outputs) if node.is_active and node.site]

    def gradients(self, cuts: Sequence[_Cut]) -> list[Any]:
        """Return the traced gradient of each input, without the paths through the cuts."""
        turns: dict[Node, Iterator[int]] = {}

        def edit(node: Node, _: Node, share: Any, upstream: Any) -> Any:
            argument = next(turns.setdefault(node, itertools.count()))
            for cut in cuts:
                if cut.site == node.site and cut.argument in (None, argument):
                    return upstream if cut.is_passed_through else None
            return share

        found = Reverse(edit=edit).run(self.outputs, self.upstream)
        return [found.get(node) for node in self.call.inputs]


def _upstream_for(output: Array, rng: np.random.Generator) -> Array:
    if output.dtype.kind != "f":
        return np.zeros_like(output)
    return np.asarray(rng.standard_normal(output.shape), output.dtype)


class _Search:
    """Fits the cuts of forward to backward's error, at all points at once."""

    def __init__(self, points: Sequence[_TracedPoint]) -> None:
        self._points, self._steps = points, points[0].steps
        formats = {np.result_type(value) for value in self._arrays()}
        self._tolerance = max(float(np.finfo(dtype).eps) for dtype in formats) ** _FIT
        elements = sum(np.size(value) for value in self._arrays())
        passes = min(_MOST_OPERATIONS // len(self._steps), _MOST_ELEMENTS // elements)
        self._passes_left = passes // len(points)
        self._known: dict[tuple[_Cut, ...], list[Array]] = {}
        self._gradients = self._joined([point.gradients([]) for point in points])
        claimed = self._joined([point.claimed for point in points])
        self._errors = [a - b for a, b in zip(claimed, self._gradients, strict=True)]

        # The max in exp(x − x.max()) adds nothing, so no backward has it. But it would add
        # something once another step is cut, so it stays cut throughout.
        self._always: list[_Cut] = []
        for node in self._steps:
            is_max = node.operation.name in ("max", "amax")
            if node.site and is_max and not self._inputs_behind(_Cut(node.site)):
                self._always.append(_Cut(node.site))

    def _arrays(self) -> list[Any]:
        return [node.value for node in self._steps if not isinstance(node.value, tuple | list)]

    def _joined(self, by_point: Sequence[Sequence[Any]]) -> list[Array]:
        """Return one vector for each input: its gradients at all points, with zeros for None."""
        vectors = []
        for position, node in enumerate(self._points[0].call.inputs):
            zeros = np.zeros(np.size(node.value))
            parts = [zeros if g[position] is None else np.ravel(g[position]) for g in by_point]
            vectors.append(np.concatenate(parts, dtype=np.float64))
        return vectors

    def _terms(self, *cuts: _Cut) -> list[Array]:
        """Return each input's term P through any of the cuts; zeros once the time is up."""
        if cuts not in self._known:
            rests = self._gradients
            if self._passes_left > 0:
                self._passes_left -= 1
                rests = self._joined([p.gradients([*self._always, *cuts]) for p in self._points])
            self._known[cuts] = [a - b for a, b in zip(self._gradients, rests, strict=True)]
        return self._known[cuts]

    def _inputs_behind(self, cut: _Cut) -> list[int]:
        return [i for i, term in enumerate(self._terms(cut)) if self._is_clear(term, i)]

    def _distinct_terms(self, position: int) -> dict[_Cut, Array]:
        """Return the parts of a gradient. A chain of steps has one, under its most telling step."""

        def spoils_a_right_gradient(cut: _Cut) -> bool:
            return not all(self._is_clear(self._errors[i], i) for i in self._inputs_behind(cut))

        terms: dict[_Cut, Array] = {}
        for cut in sorted(self._cuts(), key=spoils_a_right_gradient):
            term, others = self._terms(cut)[position], [self._gradients[position], *terms.values()]
            if self._is_clear(term, position) and not any(self._is_near(term, t) for t in others):
                terms[cut] = term
        return terms

    def explain(self, position: int) -> WrongTerm | None:
        """Return the simplest term that accounts for the whole error of one input's gradient."""
        error = self._errors[position]
        if not self._is_clear(error, position):
            return None
        terms = self._distinct_terms(position)
        for factor in (0, -1):
            for cut, term in terms.items():
                if self._is_near((factor - 1) * term, error):
                    return self._described(position, [cut], factor)
        for cut in self._slopes():
            if self._is_near(-self._terms(cut)[position], error):
                return self._described(position, [cut], 0)
        for cut, term in terms.items():
            excess = float(error @ term / (term @ term))  # s − 1, by least squares
            if self._is_near(excess * term, error):
                return self._described(position, [cut], 1 + excess)
        for a, b in itertools.combinations(terms if len(terms) <= _MOST_PAIRED else (), 2):
            either = self._terms(a, b)[position]
            both = terms[a] + terms[b] - either
            for term, needs_all in ((either, False), (both, True)):
                for factor in (0, -1):
                    if self._is_near((factor - 1) * term, error):
                        return self._described(position, [a, b], factor, needs_all=needs_all)
        return None

    def _is_near(self, a: Array, b: Array) -> bool:
        return bool(np.linalg.norm(a - b) <= self._tolerance * np.linalg.norm(b))

    def _is_clear(self, part: Array, position: int) -> bool:
        """Say whether a part of an input's gradient is more than rounding, and finite."""
        rounding = self._tolerance * np.linalg.norm(self._gradients[position])
        return bool(rounding < np.linalg.norm(part) < math.inf)

    def _cuts(self) -> list[_Cut]:
        """List whole steps, the most telling first, and then single arguments."""

        def rank(node: Node) -> tuple[bool, bool, bool, int]:
            is_in_a_helper = not (node.site and node.site.code.co_name.endswith("forward"))
            name = node.operation.name
            return is_in_a_helper, name not in _REDUCTIONS, name not in ELEMENTWISE, -node.serial

        steps = [(n.site, _active_parents(n)) for n in sorted(self._steps, key=rank) if n.site]
        whole = [_Cut(site) for site, _ in steps]
        parts = [_Cut(s, i) for s, args in steps if len(set(args)) > 1 for i in range(len(args))]
        return list(dict.fromkeys([*whole, *parts]))

    def _slopes(self) -> list[_Cut]:
        """List the elementwise steps whose slope the chain rule may lack."""
        cuts = [
            _Cut(node.site, i, is_passed_through=True)
            for node in reversed(self._steps)
            if node.site and node.operation.name in ELEMENTWISE - {"add"}
            for i, argument in enumerate(_active_parents(node))
            if np.shape(argument.value) == np.shape(node.value)
        ]
        return list(dict.fromkeys(cuts))

    def _described(
        self, position: int, cuts: Sequence[_Cut], factor: float, *, needs_all: bool = False
    ) -> WrongTerm:
        name = _input_name(self._points[0].function, position)
        in_order = sorted(cuts, key=lambda cut: self._node_at(cut).serial)
        steps = [self._step(cut) for cut in in_order]
        return WrongTerm(name, steps, factor, needs_all, cuts[0].is_passed_through)

    def _node_at(self, cut: _Cut) -> Node:
        return next(node for node in self._steps if node.site == cut.site)

    def _step(self, cut: _Cut) -> Step:
        node = self._node_at(cut)
        arguments = _active_parents(node)
        is_one_of_several = cut.argument is not None and len(arguments) > 1
        argument = self._spelled(arguments[cut.argument or 0]) if is_one_of_several else None
        return Step(self._spelled(node), argument, cut.site.code.co_filename, cut.site.line)

    def _spelled(self, node: Node) -> str:
        """Return the source of a node, as far as there is any."""
        point = self._points[0]
        if node in point.call.inputs:
            return _input_name(point.function, point.call.inputs.index(node))
        return (node.site and node.site.expression()) or node.operation.name


def _input_name(function: Function, position: int) -> str:
    return parse(function.signature).names[position] if function.signature else f"input {position}"


def _active_parents(node: Node) -> list[Node]:
    return [parent for parent in node.parents() if parent.is_active]
