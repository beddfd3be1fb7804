"""Drawing forward's random numbers again, where backward needs them and they were not kept."""

from typing import Any

from ..draws import ADVANCED, REPLAYED, draw, is_a_draw, is_seeded
from ..loops.graph import carries_of, is_loop
from ..nodes import Node, ancestors
from ..operations import PART
from ..sites import Untraceable
from .rewriting import Graph


class ReplaySteps:
    """A step for ``Graph.rewrite``. ``rng`` is the call's own generator, if it has one."""

    def __init__(self, graph: Graph, rng: Node | None) -> None:
        self.graph, self.rng = graph, rng

    def __call__(self, node: Node, old: Node) -> Any:
        """Start from the seed, and leave out no draw that comes before a needed one."""
        add = self.graph.trace.add
        if self.rng and (node.operation, node.args) == (self.rng.operation, self.rng.args):
            replayed = add(REPLAYED, node.args, {})
            replayed.label = "rng"
            return replayed
        if node.operation is ADVANCED and not is_a_draw(node.args[1]):  # forward has kept that one
            rng, _, name, *args = node.args
            skipped = add(draw(name), (rng, *args), node.kwargs)
            skipped.label = "_"
            return add(ADVANCED, (rng, skipped, name, *args), node.kwargs)
        return None


def require_replayed(roots: Any) -> None:
    """Refuse a draw from any other generator, whose state before forward is lost."""
    for node in filter(is_a_draw, ancestors(roots)):
        if not (node.operation.form == "method" and _comes_from_a_seed(node.args[0], roots)):
            raise Untraceable(
                "Backward needs these random numbers, and cannot draw them again. Take them from "
                "the call's own self.rng, or keep them in an attribute such as self.noise.",
                node.site,
            )


def _comes_from_a_seed(rng: Node, roots: Any) -> bool:
    while rng.operation is ADVANCED:
        rng = rng.args[0]
    if rng.operation is PART and is_loop(rng.args[0]):
        return _comes_from_a_seed(carries_of(rng.args[0])[rng.args[1]][1], roots)
    if rng.operation.form != "placeholder":
        return is_seeded(rng)
    loops = filter(is_loop, ancestors(roots))
    starts = [
        start for loop in loops for state, start, _ in carries_of(loop).values() if state is rng
    ]
    return all(_comes_from_a_seed(start, roots) for start in starts)
