"""Finding all paths through forward, and refusing a forward of which some way stays untried."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..core.signature import parse
from ..tracing.loops.graph import is_loop
from ..tracing.nodes import Node, ancestors, found_in
from ..tracing.operations import GETITEM, IS
from ..tracing.printing.expressions import Expressions
from ..tracing.sites import Untraceable
from ..tracing.trace import Condition
from . import choices, counts
from .addresses import address_of
from .constants import is_constant
from .fallbacks import require_no_fallback
from .forcing import conditions_before_errors, only_raises
from .paths import Path, blanks_in, reads_unset_memory, traced
from .points import Point
from .settings import Settings
from .variations import Variations

#: Each condition can double the paths, and a backward with more is not worth reading.
MOST_PATHS = 32


def explore(examples: Sequence[Point], others: Sequence[Point] = ()) -> list[Path]:
    """Find the paths of the examples and the other points, and all that variations lead to."""
    found = _Paths(examples[0])
    for example in examples:
        small = Variations(example).small()
        for point in (*counts.with_enough_iterations(small), small):
            found.place(point)
    for point in others:
        found.place(point)
    paths = found.paths
    _require_fixed_inputs(paths[0])
    done = 0
    while done < len(paths):  # which grows meanwhile
        found.vary(done)
        done += 1
    for path in paths:
        path.settle()
    _require_all_branches(paths)
    _require_other_ranks(paths)
    _require_all_inputs(paths)
    return paths


class _Paths:
    """The paths so far. One may be replaced by a trace at a better point."""

    def __init__(self, example: Point) -> None:
        self._example = example
        self.paths: list[Path] = []

    def place(self, point: Point, *, is_ordinary: bool = True) -> None:
        """Make a point a probe of the path that it takes, or else the start of a new path."""
        has_blanks = any(blanks_in(path.forward) for path in self.paths)
        if has_blanks and point.description and reads_unset_memory(point):
            return
        for index, path in enumerate(self.paths):
            if path.holds_at(point):
                if is_ordinary and not path.admit(point):
                    self.paths[index] = _retraced(path, point)
                return
        if self.paths and point.description and point.is_beyond_measuring(self._example):
            return
        self.paths.append(Path(point))
        if len(self.paths) > MOST_PATHS:
            raise Untraceable(
                f"Forward branches in more than {MOST_PATHS} ways. Use np.where for a choice by "
                "value, and write the backward of an iterative solver by hand.",
                self.paths[-1].conditions[-1].site,
            )

    def vary(self, index: int) -> None:
        """Place all variations of one path's point."""
        path = self.paths[index]
        variations = path.variations
        settings = Settings(variations, [*path.forward, *conditions_before_errors(path)])
        for point in (
            *variations.optional_inputs(),
            *variations.floats_for_integers(),
            *settings.ordinary(),
            *variations.ordinary(),
            *counts.other_sequences(path),
        ):
            self.place(point)
        for point in choices.others(self.paths[index]):
            with suppress(Untraceable):  # then backward raises for that string
                self.place(point)
        if any(_is_a_branch(c.node) for c in self.paths[index].conditions):
            for point in (*settings.extreme(), *variations.extreme()):
                self.place(point, is_ordinary=False)
        for point in _at_other_dtypes(self.paths[index]):
            self.place(point)

        path = self.paths[index]
        path.unserved += [*settings.unlikely(), *variations.unlikely()]
        if any(map(is_loop, path.forward)):
            _require_other_counts(path)
            require_no_fallback(path)


def _require_fixed_inputs(path: Path) -> None:
    if path.variations.takes_any_number_of_inputs():
        raise Untraceable(
            "Forward takes any number of inputs, and backward would hold for just this many. "
            "Unpack them, as in `a, b = inputs`, or give the class a signature.",
            next((node.site for node in path.forward if node.site and node.is_active), None),
        )


def _at_other_dtypes(path: Path) -> list[Point]:
    """List the points with integers for floats at which a test of a dtype comes out otherwise."""
    tests = [c for c in path.conditions if _is_a_branch(c.node) and is_of_dtypes(c.node)]
    points = []
    for point in path.variations.integers_for_floats() if tests else ():
        with suppress(Exception):
            if any(bool(path.at(point)(test.node)) != test.outcome for test in tests):
                points.append(point)
    return points


def _require_other_counts(path: Path) -> None:
    """Refuse unless the rolled loops give forward's outputs for few and for many iterations."""
    edge_cases = list(counts.edge_cases(path))
    for point in itertools.chain(edge_cases, counts.many_iterations(path)):
        if path.holds_at(point) and path.probe(point) is None:
            raise path.refusal_at(point)
    path.unserved += edge_cases


def _retraced(path: Path, point: Point) -> Path:
    """Try the trace at the other point. At a low rank, ``*x.shape[:-1]`` leaves no mark."""
    other = Path(point)
    if not all(other.holds_at(p) and other.admit(p) for p in path.probes):
        raise path.refusal_at(point)
    other.variations = path.variations
    return other


def _is_a_branch(condition: Node) -> bool:
    return condition.operation is not IS


def _require_all_branches(paths: Sequence[Path]) -> None:
    """Refuse if a branch was never taken, unless all that it does is to raise an error."""
    seen = {_identity(c) for path in paths for c in path.conditions}
    for path in paths:
        for condition in path.conditions:
            other = _identity(condition._replace(outcome=not condition.outcome))
            is_open = other not in seen and _may_differ(path, condition)
            if is_open and not (_is_a_branch(condition.node) and only_raises(path, condition)):
                raise Untraceable(_unexplored(path, condition), condition.site)
            seen.add(other)


def _require_other_ranks(paths: Sequence[Path]) -> None:
    """Refuse a forward that is written for any rank, if it has run at only one."""
    points = [point for path in paths for point in path.probes]
    ranks = {getattr(point.inputs[0], "ndim", None) for point in points}
    for path in paths if len(ranks) == 1 else ():
        for node in ancestors(path.outputs):
            is_a_rank = node.operation.name == "ndim" and node.args[0] is path.call.inputs[0]
            if is_a_rank and not path.variations.knows_ranks:
                raise Untraceable(
                    "Forward takes any number of axes, and backward could be checked for only one. "
                    "Add an example with one more axis, or give the class a signature.",
                    node.site,
                )


def _require_all_inputs(paths: Sequence[Path]) -> None:
    """Refuse a forward that would use one more input than any probe has."""
    point = max((path.point for path in paths), key=lambda point: len(point.inputs))
    longer = replace(point, inputs=[*point.inputs, point.inputs[-1]])
    if point.layer.signature is not None or longer.outputs is not None:
        return
    try:
        traced(longer)
    except Untraceable as refusal:
        site = refusal.site
        if site and not (site.is_on_the_way_to_an_error() or site.is_an_unpacking()):
            raise Untraceable(
                "Forward takes more inputs than any example has. Add an example with all of them. "
                "If it takes any number, unpack a fixed number instead, as in `a, b = inputs`.",
                site,
            ) from None


def _identity(condition: Condition) -> object:
    """Identify a branch, in all paths. One line may test many strings, or a setting's items."""
    node = condition.node
    if _is_a_branch(node):
        items = [n for n in node.parents() if n.operation is GETITEM and address_of(n.args[0])]
        keys = [repr(n.args[1]) for n in items if type(n.args[1]) in (int, str)]
        return condition.site, (*found_in(node.args, str), *keys), condition.outcome
    return address_of(node.args[0]) or node.args[0].operation.spelling, condition.outcome


def _may_differ(path: Path, condition: Condition) -> bool:
    """Say whether a call with a gradient might take the other branch."""
    node = condition.node
    if is_constant(node) or any(node.args == choice.args for choice in path.trace.choices):
        return False  # a guard stops it
    if _is_a_branch(node):
        return not is_of_dtypes(node)  # each float dtype was tried
    # A value that is None might be given. One that is given was tried as None already.
    is_optional = node.args[0] not in path.call.inputs or path.point.layer.signature is not None
    return condition.outcome and is_optional


def is_of_dtypes(node: Node) -> bool:
    """Say whether a node depends on nothing but the dtypes of arrays."""
    if node.operation.name == "dtype" and address_of(node) is None:
        return True
    parents = node.parents()
    return bool(parents) and all(map(is_of_dtypes, parents))


def _unexplored(path: Path, condition: Condition) -> str:
    if _is_a_branch(condition.node):
        return (
            "No example takes the other branch here, so backward cannot be checked for it. "
            "Add an example that does; or, for a choice by value, use np.where."
        )
    value = condition.node.args[0]
    if value in path.call.inputs:
        name = parse(path.point.layer.signature).names[path.call.inputs.index(value)]
    else:
        name = Expressions({}, uses_xp=False).text(value)
    return f"{name} is None in every example. Add an example that gives it a value."
