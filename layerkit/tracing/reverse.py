"""The reverse pass over a trace."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from .loops.graph import LOOP, REVERSE_LOOP, gradient_state, invariants, is_branch, is_inside
from .nodes import Node, ancestors, found_in, replaced, values_in
from .operations import PART
from .rules import RULES
from .rules.common import JOINS, Rule, Scattered, np, shape_of, summed
from .sites import Untraceable
from .trace import Trace, is_inexact
from .tracer import Tracer, node_of, value_of

#: May replace the share that a node sends to its argument: (node, argument, share, upstream).
Edit = Callable[[Node, Node, Any, Any], Any]
#: The gradients that have reached each node so far.
Arrived = dict[Node, list[Any]]


class Reverse:
    """Computes Jᵀu for a graph.

    Args:
        trace: With one, the rules run on Tracers and add nodes to it. Without, they run on arrays.
        rules: The table to use.
        edit: Sees the gradient along each edge.
        shortcuts: For some nodes, another operation with the same result, whose rule is to be used.

    Attributes:
        gradients: After :meth:`run`, that of each node that one has reached.
    """

    def __init__(
        self,
        trace: Trace | None = None,
        rules: Mapping[str, Sequence[Rule | None]] = RULES,
        edit: Edit | None = None,
        shortcuts: Mapping[Node, Node] = {},
    ) -> None:
        self._trace, self._rules, self._edit, self._shortcuts = trace, rules, edit, shortcuts
        self.gradients: dict[Node, Any] = {}

    def run(self, outputs: Sequence[Node | None], upstream: Sequence[Any]) -> dict[Node, Any]:
        """Send each output's upstream gradient back. Return the gradient of each input, by node."""
        arrived: Arrived = defaultdict(list)
        for output, gradient in zip(outputs, upstream, strict=True):
            if output is not None and output.is_active and gradient is not None:
                arrived[output].append(gradient)

        with numpy.errstate(all="ignore"):
            self._visit(arrived)
        return self.gradients

    def _visit(self, arrived: Arrived, loop: Node | None = None) -> None:
        """Send on what has arrived at each node; with a loop, just as far as its body goes."""
        is_kept = self._trace is not None
        for node in reversed(ancestors(list(arrived), _active_parents)):
            if node not in arrived or (loop and not (is_inside(node, loop) and node.args)):
                continue
            gradient = summed(arrived.pop(node), self._handle(node))
            if is_kept or not node.args:
                self.gradients[node] = gradient
            if node.operation is LOOP:
                shares = self._iterations(node, gradient, arrived)
            else:
                shares = self._shares(node, gradient)
            for argument, share in shares:
                share = self._edit(node, argument, share, gradient) if self._edit else share
                if share is not None:
                    arrived[argument].append(share)

    def _iterations(
        self, loop: Node, of_finals: Sequence[Any], arrived: Arrived
    ) -> Iterator[tuple[Node, Any]]:
        """Make the loop that takes a loop's iterations from last to first.

        It has two kinds of states. The gradient of each of forward's states is one. And each array
        that the body reads from outside has a sum, to which every iteration adds.
        """
        assert self._trace is not None
        targets, _, carries = loop.args
        active = {i: carry for i, carry in carries.items() if carry[0].is_active}
        # What the body reads, each with the node that it is outside. A branch reads through states.
        read = {node: node for node in invariants(loop) if node.is_active}
        read |= {state: initial for state, initial, updated in active.values() if updated is state}
        active = {i: carry for i, carry in active.items() if carry[0] not in read}
        sums = {node: gradient_state(node) for node in read}
        gradients = {i: gradient_state(updated) for i, (_, _, updated) in active.items()}

        in_body: Arrived = defaultdict(list)
        for gradient in (*sums.values(), *gradients.values()):
            if gradient.source and gradient.source.is_active:
                in_body[gradient.source].append(self._handle(gradient))
        self._visit(in_body, loop)

        states = []
        for i, (state, initial, _) in active.items():
            final = self._trace.add(PART, (loop, i), {})
            start = self._total([] if of_finals[i] is None else [of_finals[i]], final)
            like = gradients[i] if initial is None or is_branch(loop) else state
            states.append((gradients[i], start, self._total(in_body[state], like)))
        for node, total in sums.items():
            start = self._total(arrived.pop(read[node], []), read[node])
            states.append((total, start, self._total(in_body[node], node)))

        placeholders = (*targets, *(state for state, _, _ in carries.values()))
        reverse = Node(REVERSE_LOOP, (placeholders, loop, dict(enumerate(states))), {}, None, True)
        reverse.value = REVERSE_LOOP.function(values_in, reverse)
        sources = [*(initial for _, initial, _ in active.values()), *read.values()]
        for number, source in enumerate(sources):
            if any(node.is_active for node in found_in(source, Node)):
                share = self._handle(self._trace.add(PART, (reverse, number), {}))
                yield from self._distributed(source, share, None)

    def _total(self, shares: Sequence[Any], node: Node) -> Any:
        """Return the node for the sum of a node's gradients, which may be none."""
        like = self._handle(node)
        return node_of(summed(shares, like) if shares else np.zeros_like(like))

    def _handle(self, nest: Any) -> Any:
        """Return what a rule gets for nodes."""
        trace = self._trace
        if trace is None:
            return values_in(nest)

        def handle(node: Node) -> Any:
            is_traced = trace.is_symbolic or node.is_active
            return Tracer(trace, node) if is_traced and node.value is not None else node.value

        return replaced(nest, Node, handle)

    def _shares(self, node: Node, gradient: Any) -> Iterator[tuple[Node, Any]]:
        """Apply a node's rule for each of its active arguments."""
        result, node = self._handle(node), self._shortcuts.get(node, node)
        if node.operation is PART:
            yield node.args[0], Scattered(node.args[1], gradient)
            return
        arguments: list[tuple[Any, Any]] = [*enumerate(node.args), *node.kwargs.items()]
        for key, argument in arguments:
            if not any(parent.is_active for parent in found_in(argument, Node)):
                continue
            rule = self._rule(node, key)
            args, kwargs = self._handle((list(node.args), node.kwargs))
            if type(argument) is not Node and node.operation.name not in JOINS:
                given = args if isinstance(key, int) else kwargs
                given[key] = np.array(given[key])  # as NumPy has done with this list
            try:
                share = rule(gradient, result, *args, **kwargs)
            except NotImplementedError as error:
                raise _no_rule(node, f" {error}") from None
            except TypeError:
                _require_known_keywords(node, rule)
                raise
            yield from self._distributed(argument, share, gradient)

    def _rule(self, node: Node, key: int | str) -> Rule:
        rules = self._rules.get(node.operation.name)
        if rules is None:
            raise _no_rule(node, "")
        if isinstance(key, str):
            known = next(rule for rule in rules if rule is not None)
            names = list(inspect.signature(known).parameters)[2:]
            key = names.index(key) if key in names else len(rules)
        if key >= len(rules) or (rule := rules[key]) is None:
            raise _no_rule(node, " in this argument")
        return rule

    def _distributed(self, argument: Any, share: Any, upstream: Any) -> Iterator[tuple[Node, Any]]:
        """Hand a gradient to a node, or its parts to a list of nodes."""
        if share is None:
            return
        if type(argument) is not Node:
            for index, item in enumerate(argument):
                if any(node.is_active for node in found_in(item, Node)):
                    yield from self._distributed(item, share[index], upstream)
        elif type(share) in (Scattered, list):
            yield argument, share
        else:
            if _is_complex(value_of(share)) and not _is_complex(argument.value):
                share = share.real
            is_symbolic = self._trace is not None and self._trace.is_symbolic
            yield argument, share if is_symbolic else _without_false_nans(share, upstream)


def _is_complex(value: Any) -> bool:
    return any(map(_is_complex, value)) if type(value) is list else numpy.iscomplexobj(value)


def _active_parents(node: Node) -> list[Node]:
    return [parent for parent in node.parents() if parent.is_active]


def _without_false_nans(share: Any, upstream: Any) -> Any:
    """Take 0 × ∞ as 0: the branch that a ``where`` has not chosen may have no finite slope."""
    is_nan = numpy.isnan(value_of(share))
    if not (is_nan.any() and is_inexact(upstream := value_of(upstream))):
        return share
    if isinstance(upstream, list) or shape_of(upstream) != is_nan.shape:
        return share
    return np.where(is_nan & (upstream == 0), 0, share)


def _no_rule(node: Node, detail: str) -> Untraceable:
    operation = node.operation
    spelling = operation.spelling if operation.form == "call" else operation.name
    return Untraceable(
        f"There is no rule for the derivative of `{spelling}`{detail}. "
        "Write this step with simpler operations, such as arithmetic, indexing and einsum.",
        node.site,
    )


def _require_known_keywords(node: Node, rule: Rule) -> None:
    try:
        inspect.signature(rule).bind(None, None, *node.args, **node.kwargs)
    except TypeError:
        given = ", ".join(f"{key}=" for key in node.kwargs) or "these arguments"
        raise _no_rule(node, f" with {given}") from None
