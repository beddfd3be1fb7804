"""Rolling up all loops of a trace.

Each loop is built from what is used after it, and an inner loop before an outer one. If any loop is
irregular, as when it ends with ``break``, the trace stays unrolled. A rolled one is only
inferred from a few iterations: like any trace, it must hold at the probes.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..nodes import Node, ancestors, found_in, rebuilt, replaced
from ..trace import Moment, Trace, UnrolledLoop
from .body import Body
from .branching import BranchingBody
from .building import IrregularLoopError
from .graph import LOOP
from .lists import with_chains
from .timeline import Timeline


def rolled(
    trace: Trace, outputs: Sequence[Node], stored: Mapping[str, Any]
) -> tuple[Sequence[Node], Mapping[str, Any]]:
    """Roll up the loops of a trace, and return its outputs and what it has stored on ``self``.

    Raises:
        IrregularLoopError: Then the trace is left as it was.
    """
    timeline = Timeline(trace)
    decisions = [c.node for c in trace.conditions] + [node for node, _ in trace.pinned]
    replacements = _lists_as_chains([*outputs, *decisions], timeline)
    last_uses = _last_uses([*outputs, *decisions], timeline, replacements)
    last_uses.update(dict.fromkeys(outputs, len(trace.nodes)))
    last_uses.update({new: last_uses[old] for old, new in replacements.items()})

    unpinned: set[Node] = set()
    tested: set[Node] = set()  # the conditions that have become branches of a loop
    for loop in trace.loops:
        span, iterations = timeline.span(loop), timeline.iterations(loop)
        nodes = [node for iteration in iterations for node in iteration.values()]
        results = [node for node in nodes if last_uses[node] >= span.stop]
        if len(iterations) < 2 or not results:
            continue
        unpinned |= {loop.length, *_index_arithmetic(loop, nodes)}
        tests = _tests(loop, trace.loops, timeline, tested)
        tested |= {test.condition.node for own in tests for test in own if test.condition}
        if any(_may_differ(n, loop, timeline) for n, _ in trace.pinned if n not in unpinned):
            raise IrregularLoopError(loop)
        shared = loop, timeline, replacements
        body = BranchingBody(*shared, tests) if any(tests) else Body(*shared)
        for old, final in body.finals(results).items():
            replacements[old], last_uses[final] = final, last_uses[old]
        timeline.clear(loop)
        for node in body.made:
            timeline.add(node, span.stop)
    if not unpinned:
        return outputs, stored
    trace.conditions = [c for c in trace.conditions if c.node not in tested]
    return _with_loops(trace, outputs, stored, replacements, unpinned)


def _lists_as_chains(roots: Sequence[Node], timeline: Timeline) -> dict[Node, Node]:
    """Return a replacement for each node that takes a list which a loop has filled."""
    replacements = {}
    for node in ancestors(roots):
        if (chained := with_chains(node, timeline)) is not None:
            timeline.replace(node, chained)
            replacements[node] = chained
    return replacements


def _last_uses(
    roots: Sequence[Node], timeline: Timeline, replacements: Mapping[Node, Node]
) -> dict[Node, int]:
    """Return the last position at which each node is read; -1 for one that never is."""

    def parents(node: Node) -> list[Node]:
        return [replacements[node]] if node in replacements else node.parents()

    last_uses: dict[Node, int] = defaultdict(lambda: -1)
    for node in ancestors(roots, parents):
        for parent in parents(node):
            last_uses[parent] = max(last_uses[parent], timeline.position(node))
    return last_uses


def _index_arithmetic(loop: UnrolledLoop, nodes: Sequence[Node]) -> set[Node]:
    """Find the index and its offsets, such as the ``t - 1`` of ``states[t - 1]``.

    Indexing a list pins them. That need not stop the rolling, since the item shows in a column.
    """
    found = set(loop.items) if type(loop.sequence.value) is range else set()
    for node in nodes:
        if node.operation.name in ("add", "subtract") and set(node.parents()) <= found:
            found.add(node)
    return found


def _may_differ(decision: Node, loop: UnrolledLoop, timeline: Timeline) -> bool:
    """Say whether a node is in a loop, and depends on its item or on an earlier iteration."""
    span, position = timeline.span(loop), timeline.position(decision)
    if position not in span:
        return False
    start = max(start.position for start in loop.starts if start.position <= position)
    return any(span.start <= timeline.position(node) <= start for node in ancestors(decision))


def _tests(
    loop: UnrolledLoop, loops: Sequence[UnrolledLoop], timeline: Timeline, settled: set[Node]
) -> list[list[Moment]]:
    """List, for each iteration, the moments of the conditions that may differ in another.

    That may also be an iteration of a loop around this one.
    """
    tests: list[list[Moment]] = [[] for _ in loop.items]
    starts = [start.position for start in loop.starts]
    for moment in loop.decisions:
        node = moment.condition.node if moment.condition else None
        is_own = node and node not in settled and timeline.position(node) in timeline.span(loop)
        if node and is_own and any(_may_differ(node, other, timeline) for other in loops):
            tests[bisect_left(starts, moment.position) - 1].append(moment)
    return tests


def _with_loops(
    trace: Trace,
    outputs: Sequence[Node],
    stored: Mapping[str, Any],
    replacements: Mapping[Node, Node],
    unpinned: set[Node],
) -> tuple[Sequence[Node], Mapping[str, Any]]:
    """Make the trace anew with its loops. What reads single iterations is dead, or merely saved."""
    of_single_iterations = {
        item for loop in trace.loops if loop.length in unpinned for item in loop.items
    }
    new = rebuilt([*trace.nodes, *outputs], replacements)
    for node in sorted(set(new.values()), key=lambda node: node.serial):
        if of_single_iterations.intersection(node.parents()):
            of_single_iterations.add(node)
        if node.operation is LOOP:
            targets, _, carries = node.args
            for placeholder in (*targets, *(state for state, _, _ in carries.values())):
                placeholder.source = node

    def renewed(nest: Any) -> Any:
        return replaced(nest, Node, lambda node: new.get(node, node))

    trace.conditions = [c._replace(node=renewed(c.node)) for c in trace.conditions]
    trace.pinned = [(renewed(node), site) for node, site in trace.pinned if node not in unpinned]
    kept = ancestors([node for node in renewed(trace.nodes) if node not in of_single_iterations])
    trace.nodes = [node for node in kept if node.operation.form != "name"]
    stored = {
        name: nest
        for name, nest in renewed(dict(stored)).items()
        if type(nest) is not list and of_single_iterations.isdisjoint(found_in(nest, Node))
    }
    return renewed(list(outputs)), stored
