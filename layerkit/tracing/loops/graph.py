"""A loop as one node of the graph.

Its arguments are ``(targets, sequence, carries)``, and it stands for::

    state = initial
    for target in sequence:
        state = updated

``carries`` has a ``(state, initial, updated)`` for each variable that goes from one iteration to
the next, under a number. The loop's value has the final states under the same numbers. Targets and
states are *placeholders*, and the *body* is all that depends on them. What does not is outside the
loop, even if the user has written it inside.

A *branch* is a loop inside another, which runs once if a condition holds, and else not at all.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..nodes import Evaluation, Node, Operation, ancestors, found_in
from ..operations import PART

Carries = Mapping[int, tuple[Node, Any, Any]]
Evaluate = Callable[[Any], Any]


def _iterations(outside: Evaluate, loop: Node) -> Iterator[Evaluation]:
    """Yield the values of the body in each iteration."""
    (target,), sequence, carries = loop.args
    states = {state: _as_state(state, outside(initial)) for state, initial, _ in carries.values()}
    for item in outside(sequence):
        yield (iteration := Evaluation({target: item, **states}, outside))
        states = {state: iteration(updated) for state, _, updated in carries.values()}


def _as_state(state: Node, initial: Any) -> Any:
    """A sum may start as Python's 0. The rules will ask for its shape."""
    return np.float64(initial) if state.is_active and type(initial) in (int, float) else initial


def _run_forward(outside: Evaluate, loop: Node) -> tuple[Any, ...]:
    iterations = list(_iterations(outside, loop))
    carries = carries_of(loop).values()
    if not iterations:
        return tuple(_as_state(state, outside(initial)) for state, initial, _ in carries)
    return tuple(iterations[-1](updated) for _, _, updated in carries)


def _run_backward(outside: Evaluate, loop: Node) -> tuple[Any, ...]:
    _, forward, carries = loop.args
    states = {state: outside(initial) for state, initial, _ in carries.values()}
    for forward_iteration in reversed(list(_iterations(outside, forward))):
        iteration = Evaluation(states, forward_iteration)
        states = {state: iteration(updated) for state, _, updated in carries.values()}
    return tuple(states.values())


def _samples(point: Evaluation, loop: Node) -> list[Evaluation]:
    """List the iterations that a loop's body may be evaluated in: those whose inner loops run.

    A branch reads nothing else of the iteration around it, so it may be taken from any of them.
    """
    if is_branch(loop):
        around = min(filter(None, (node.source for node in loop.unbound)), key=lambda n: n.serial)
        outside = _samples(point, around) if is_branch(around) else _iterations(point, around)
        iterations = [run for iteration in outside for run in _iterations(iteration, loop)]
    else:
        iterations = list(_iterations(point, loop))
    inner = [node.args[1] for node in _body(loop) if is_loop(node) and not is_branch(node)]
    inner = [sequence for sequence in inner if sequence.unbound <= {*loop.unbound, *_bound(loop)}]
    return [iteration for iteration in iterations if all(map(len, iteration(inner)))]


def _bound(loop: Node) -> list[Node]:
    return [*loop.args[0], *(state for state, _, _ in carries_of(loop).values())]


def _in_one_iteration(point: Evaluation, placeholder: Node) -> Any:
    """A state that starts as a number is given the shape that it has after the first iteration."""
    assert placeholder.source is not None
    iteration = _samples(point, placeholder.source)[point.iteration]
    for state, _, updated in carries_of(placeholder.source).values():
        if state is placeholder and state.is_active and _starts_as_a_number(state):
            return iteration(state) + np.zeros_like(iteration(updated))
    return iteration(placeholder)


def _starts_as_a_number(value: Any) -> bool:
    """Follow a state back to its initial value, through the branches and loops around it."""
    if type(value) is not Node:
        return type(value) in (int, float)
    if value.operation is PART and is_loop(value.args[0]) and is_branch(value.args[0]):
        return _starts_as_a_number(carries_of(value.args[0])[value.args[1]][1])
    carries = carries_of(value.source).values() if value.source else ()
    return any(_starts_as_a_number(initial) for state, initial, _ in carries if state is value)


def _drawn(point: Evaluation, placeholder: Node) -> Any:
    return drawn_like(point(placeholder.source))


def drawn_like(value: Any) -> Any:
    """Return numbers that can stand for the gradient of a value."""
    if isinstance(value, list):
        return [drawn_like(item) for item in value]
    draw = np.random.default_rng(np.size(value)).uniform(1, 2, np.shape(value))
    return np.asarray(draw, np.result_type(value))


LOOP = Operation("loop", _run_forward, "for", "loop")
#: Has a LOOP in place of a sequence, and that loop's placeholders as its targets. It takes that
#: loop's iterations from last to first, and its body may read any of their values.
REVERSE_LOOP = Operation("reverse_loop", _run_backward, "for reversed", "loop")
#: A target or a state of a LOOP, which is its ``source``.
PLACEHOLDER = Operation("placeholder", _in_one_iteration, "", "placeholder")
#: A state of a REVERSE_LOOP: the gradient of its ``source``.
GRADIENT = Operation("gradient", _drawn, "", "placeholder")
#: The sequence of a branch, from its condition. In source, it is the test of an ``if``.
WHEN = Operation("when", lambda condition: range(bool(condition)), "{0}", "template")
UNLESS = Operation("unless", lambda condition: range(not condition), "not {0}", "template")


def gradient_state(node: Node) -> Node:
    """Make the placeholder for the gradient of a node."""
    return Node(GRADIENT, (), {}, drawn_like(node.value), is_active=True, source=node)


def is_loop(node: Any) -> bool:
    """Say whether it is the node of a loop, in either direction."""
    return type(node) is Node and node.operation.form == "loop"


def is_branch(loop: Node) -> bool:
    """Say whether a loop is a branch."""
    return loop.args[1].operation in (WHEN, UNLESS)


def is_passed_in(state: Node, loop: Node) -> bool:
    """Say whether a state only stands for a value that a branch reads."""
    is_constant = any(s is state is updated for s, _, updated in carries_of(loop).values())
    return is_constant and is_branch(loop)


def carries_of(loop: Node) -> Carries:
    """Return a loop's ``(state, initial, updated)``, each under its number."""
    carries: Carries = loop.args[2]
    return carries


def is_inside(node: Node, loop: Node) -> bool:
    """Say whether a node that a loop needs is in its body."""
    return not node.unbound <= loop.unbound


def _body(loop: Node) -> list[Node]:
    """List the nodes of the body, with those that it reads from outside."""
    updates = [updated for _, _, updated in carries_of(loop).values()]
    return ancestors(updates, lambda node: node.parents() if is_inside(node, loop) else ())


def invariants(loop: Node) -> list[Node]:
    """List what the body reads from outside the loop."""
    return [node for node in _body(loop) if not is_inside(node, loop)]


def outer_parents(node: Node) -> list[Node]:
    """List a node's arguments. For a loop, list what it takes from outside instead."""
    if not is_loop(node):
        return node.parents()
    _, sequence, carries = node.args
    initials = [initial for _, initial, _ in carries.values()]
    return [*found_in((sequence, initials), Node), *invariants(node)]


def at_both_ends(point: Evaluation, nodes: Sequence[Node]) -> list[Evaluation]:
    """Return a point in each loop's last iteration, and in its first; neither if one has none."""
    loops = [node for node in nodes if is_loop(node)]
    ends = [point, point.in_iteration(0)] if loops else [point]
    outer_first = loops[::-1]
    return [end for end in ends if all(_samples(end, loop) for loop in outer_first)]
