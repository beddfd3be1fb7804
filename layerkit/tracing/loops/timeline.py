"""Where each node of a trace stands among the iterations of its loops."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

from ..nodes import Node
from ..trace import Trace, UnrolledLoop

#: The nodes of one iteration, by the step of the user's code that has made each.
Iteration = dict[Hashable, Node]


class Timeline:
    """Gives each node a position: its place in the trace. A node that is added later shares one."""

    def __init__(self, trace: Trace) -> None:
        self._loops = trace.loops
        # A setting is read once, in whichever iteration first needs it. So it belongs to none.
        settings = {
            node for node in trace.settings if node.operation.form in ("attribute", "index")
        }
        self._at = [[] if node in settings else [node] for node in trace.nodes]
        self._positions = {node: i for i, nodes in enumerate(self._at) for node in nodes}

    def position(self, node: Node) -> int:
        """Return a node's position; -1 for an input, a constant or a setting."""
        return self._positions.get(node, -1)

    def add(self, node: Node, position: int) -> None:
        """Put a node after those at a position."""
        self._positions[node] = position
        self._at[position].append(node)

    def replace(self, old: Node, new: Node) -> None:
        """Put a node in the place of another."""
        self._at[self.position(old)].remove(old)
        if new not in self._positions:
            self.add(new, self.position(old))

    def span(self, loop: UnrolledLoop) -> range:
        """Return the positions of all iterations of a loop."""
        return range(self.position(loop.length) + 1, self.position(loop.end))

    def clear(self, loop: UnrolledLoop) -> None:
        """Take out the nodes of a loop, so that a loop around it no longer finds them."""
        for position in self.span(loop):
            self._at[position] = []

    def iterations(self, loop: UnrolledLoop) -> list[Iteration]:
        """Return the nodes of each iteration. A step is its site, operation and count there."""
        starts = [self.position(node) for node in (*loop.items, loop.end)]
        iterations: list[Iteration] = []
        for start, stop in pairwise(starts):
            seen: Counter[Hashable] = Counter()
            iterations.append({})
            for node in (node for nodes in self._at[start:stop] for node in nodes):
                place = node.site and (node.site.code, node.site.instruction().offset)
                step = place, node.operation.name
                iterations[-1][step, seen[step]] = node
                seen[step] += 1
        return iterations

    def places_to_append(self, items: Sequence[Any], now: int) -> list[int | None]:
        """Return where each item of a list was appended; None for one that no loop has added.

        That is in the innermost finished loop which has made another of the items too.
        """
        positions = [self.position(item) if type(item) is Node else -1 for item in items]
        places: list[int | None] = [None] * len(items)
        for loop in self._loops:  # an inner loop ends first
            span, starts = self.span(loop), [self.position(item) for item in loop.items]
            inside = [i for i, position in enumerate(positions) if position in span]
            if span.stop > now:
                continue
            if len(inside) == 1:  # it is that loop's result
                positions[inside[0]] = span.stop
            elif any(positions[i] < starts[-1] for i in inside):
                for i in inside:
                    places[i] = positions[i]
                if inside[0] and positions[inside[0]] < positions[inside[-1]] < starts[-1]:
                    # Each iteration has appended the value that it started with.
                    for i, start in zip([inside[0] - 1, *inside], starts, strict=False):
                        places[i] = start
        return places
