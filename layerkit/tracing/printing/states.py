"""Tidying the states of loops: dropping constant and unused ones, and adding in place."""

from dataclasses import replace
from typing import Any

from ..loops.graph import GRADIENT, carries_of, is_branch, is_loop
from ..nodes import Node, ancestors, found_in, substituted
from ..operations import PART

_ADDITIONS = ("add", "subtract")


def with_tidy_states(roots: Any) -> Any:
    """Return the same values, from loops that have just the states they need."""
    while constant := _constant_state(roots):
        roots = _without_state(roots, *constant)
    roots = without_unused_states(roots)
    return substituted(roots, _sums_in_place(roots))


def _finals(roots: Any, loop: Node, number: int) -> list[Node]:
    return [n for n in ancestors(roots) if n.operation is PART and n.args == (loop, number)]


def _constant_state(roots: Any) -> tuple[Node, int] | None:
    """Find a state that no iteration changes, as the gradient of a running sum is."""
    for loop in filter(is_loop, ancestors(roots)):
        for number, (state, _, updated) in carries_of(loop).items():
            if updated is state and (not is_branch(loop) or _finals(roots, loop, number)):
                return loop, number
    return None


def _without_state(roots: Any, loop: Node, number: int) -> Any:
    targets, sequence, carries = loop.args
    state, initial, _ = carries[number]
    others = {other: carry for other, carry in carries.items() if other != number}
    replacements = dict.fromkeys(_finals(roots, loop, number), initial)
    if is_branch(loop):  # the state keeps what depends on it inside
        return substituted(roots, replacements)
    replacements[loop] = loop.with_args((targets, sequence, others))
    return substituted(roots, replacements | {state: initial})


def without_unused_states(roots: Any) -> Any:
    """Drop each state that no root needs, directly or through another state."""
    loops = list(filter(is_loop, ancestors(roots)))
    carries = [carry for loop in loops for carry in carries_of(loop).values()]

    def needs(node: Node) -> list[Node]:
        if is_loop(node):
            return [node.args[1]]
        if node.operation is PART and is_loop(loop := node.args[0]):
            return [loop, carries_of(loop)[node.args[1]][0]]
        return [*node.parents(), *found_in([c for c in carries if c[0] is node], Node)]

    used = set(ancestors(roots, needs))
    replacements = {}
    for loop in loops:
        targets, sequence, old = loop.args
        kept = {number: carry for number, carry in old.items() if carry[0] in used}
        replacements[loop] = loop.with_args((targets, sequence, kept))
    return substituted(roots, replacements)


def _sums_in_place(roots: Any) -> dict[Node, Node]:
    """Return ``total += term`` for each ``total + term`` of a gradient that a loop adds up."""
    nodes, totals, replacements = ancestors(roots), set[Node](), {}
    for loop in filter(is_loop, nodes):
        states = [state for state, _, _ in carries_of(loop).values() if state.operation is GRADIENT]
        totals |= {s for s in states if s.source and s.source.unbound.isdisjoint(loop.args[0])}
    for node in nodes:
        if totals.intersection(found_in(node.args[:1], Node)) and node.operation.name in _ADDITIONS:
            operation = node.operation._replace(
                spelling=f"{node.operation.spelling}=", is_update=True
            )
            replacements[node] = replace(node, operation=operation)
            totals.add(node)
    return replacements
