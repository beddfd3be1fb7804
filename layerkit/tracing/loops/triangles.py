"""Loops whose inner loop is short in some iterations, as ``for j in range(i)`` is.

An inner loop with fewer than two iterations cannot be rolled up, so the outer iterations would
differ. Forward is therefore traced again without those. That gives other values, and the same
steps. The loop that is built from them runs over the whole sequence, so its values are forward's.
"""

from collections.abc import Sequence

from ..nodes import Node, ancestors, values_in
from ..sites import Site
from ..trace import Trace
from .graph import is_loop


def short_iterations(trace: Trace) -> set[tuple[Site, int]]:
    """Return each such outer iteration, as the site of its loop and its number."""
    found = set()
    for place, inner in enumerate(trace.loops):
        is_longer_elsewhere = any(o.site == inner.site and o.items[1:] for o in trace.loops)
        around = [o for o in trace.loops[place:] if o.length.serial < inner.length.serial]
        around = [outer for outer in around if outer.items[1:]]
        if len(inner.items) < 2 and is_longer_elsewhere and around:
            number = sum(item.serial < inner.length.serial for item in around[0].items) - 1
            found.add((around[0].site, number))
    return found


def recompute(nodes: Sequence[Node]) -> None:
    """Give the nodes outside all loops the values that they have with every iteration."""
    for node in ancestors(nodes):
        if is_loop(node) and not node.unbound:
            node.value = node.operation.function(values_in, node)
        elif node.args and not node.unbound:
            node.value = node.computed(lambda parent: parent.value)
