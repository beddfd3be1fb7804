"""Refusing a forward that does something else when one of its loops has found nothing.

Python's ``if not losses`` and ``if best is None`` cannot be traced, and perhaps no probe has an
empty list. So such a test is looked for in the code, and forward is traced without the loop's
iterations. A fallback that is constant needs no branch, if every gradient goes through that loop.
"""

import dis
from itertools import pairwise

from ..tracing.loops.graph import carries_of, is_loop
from ..tracing.nodes import Node, ancestors, found_in
from ..tracing.sites import Site, Untraceable
from ..tracing.trace import UnrolledLoop
from .paths import Path, skipping, traced

_TESTS = ("POP_JUMP", "JUMP_IF", "TO_BOOL", "UNARY_NOT")


def require_no_fallback(path: Path) -> None:
    """Refuse unless backward holds where a loop leaves a list empty, or a variable None."""
    rolled = {node.site for node in path.forward if is_loop(node)}
    for site, loop in {loop.site: loop for loop in path.trace.loops}.items():
        if site in rolled and (name := _tested_variable(loop)) and not _is_harmless(path, site):
            raise Untraceable(
                f"Forward tests `{name}`, which this loop may leave as it was, and that test "
                "cannot be traced. Test an array instead, as in `if mask.any()`.",
                site,
            )


def _tested_variable(loop: UnrolledLoop) -> str | None:
    """Find an empty list or a None that the loop fills, and whose truth the code asks for."""
    before, after = loop.starts[0].variables, loop.starts[-1].variables
    blank = [name for name, value in before.items() if value is None or type(value) is list]
    filled = [name for name in blank if not before[name] and list(found_in(after.get(name), Node))]
    for load, use in pairwise(dis.get_instructions(loop.site.code)):
        is_loaded = load.opname.startswith("LOAD") and load.argval in filled
        if is_loaded and use.opname.startswith(_TESTS):
            return str(load.argval)
    return None


def _is_harmless(path: Path, site: Site) -> bool:
    count = max(loop.length.value for loop in path.trace.loops if loop.site == site)
    try:
        _, outputs, _ = traced(path.point, skipping({(site, number) for number in range(count)}))
    except Untraceable as refusal:
        return refusal.site is not None and refusal.site.is_on_the_way_to_an_error()

    def around_the_loop(node: Node) -> list[Node]:
        starts = node.parents()
        if is_loop(node) and node.site == site:
            starts = [initial for _, initial, _ in carries_of(node).values()]
        return [parent for parent in found_in(starts, Node) if parent.is_active]

    is_bypassed = not set(path.call.inputs).isdisjoint(ancestors(path.outputs, around_the_loop))
    return not (is_bypassed or any(output.is_active for output in outputs))
