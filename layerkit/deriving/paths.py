"""The paths through forward: each is one trace, with the points at which it holds.

A trace holds at a point if its conditions come out the same there. It must then give that point's
outputs too. If it does not, some length or setting has slipped out of it, and it is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..checks.layer.seeds import all_seeded
from ..core.function import Function
from ..tracing.calls import TracedCall, agree
from ..tracing.loops import triangles
from ..tracing.loops.building import IrregularLoopError
from ..tracing.loops.graph import at_both_ends, is_loop
from ..tracing.loops.rolling import rolled
from ..tracing.nodes import Evaluation, Node, ancestors
from ..tracing.printing.gradients import Differentiation
from ..tracing.printing.reads import value_parents
from ..tracing.rules import RULES
from ..tracing.sequences import ITEM, STARRED
from ..tracing.sites import Site, Untraceable
from ..tracing.trace import Trace, is_inexact
from .addresses import address_of
from .bytecode import untraced_tests
from .constants import is_constant, is_of_a_class
from .points import Point
from .variations import Variations

_LOOP = (
    "This loop cannot be written for any number of iterations. It must go over a range, an array "
    "or a setting, with no `break`, and no plain Python number or list that steers it. An example "
    "must take each of its branches. After it, use its last values, or stack a whole list. If it "
    "only makes constants or axes, move it into a helper function."
)
_CALLED = (
    "This calls a function that the instance holds, and another instance may hold another. Call it "
    "by its own name, with `if` on a string or a flag for a choice."
)
_STARRED = (
    "A star makes a Python list here, so backward would hold for just this many items. Slice "
    "instead, as in `first, rest = rows[0], rows[1:]`."
)
_TAKEN_APART = (
    "Here a length, a setting or an input's value is handed to plain Python, so backward would "
    "hold for just this one. Write this step with NumPy's functions, or keep its result on self."
)
_NOT_REPEATED = (
    "Forward gives other outputs when it is traced. Draw random numbers from self.rng, keep no "
    "state between calls, and test a type with `isinstance`."
)
_BY_IDENTITY = (
    "Forward gives other outputs when it is traced, since `is True` and `is False` cannot be. "
    "Test a flag with `if flag`."
)
#: The call, its outputs, and what forward has stored.
Traced = tuple[TracedCall, Sequence[Node], Mapping[str, Any]]


def traced(point: Point, trace: Trace | None = None) -> Traced:
    """Trace forward at a point."""
    trace = trace or Trace(is_symbolic=True)
    call = TracedCall(point.call(), point.inputs, trace)
    with all_seeded(0):
        outputs = call.run("forward")
        stored = call.stored()
        if len(point.methods) > 1:
            outputs = call.run(point.methods[-1])
    return call, [y for y in outputs if y is not None], stored


def skipping(iterations: Collection[tuple[Site, int]]) -> Trace:
    """Return a new symbolic trace that leaves out these iterations."""
    trace = Trace(is_symbolic=True)
    trace.skipped = iterations
    return trace


def blanks_in(nodes: Sequence[Node]) -> list[Node]:
    """List the arrays of floats that are made without values."""
    return [n for n in nodes if n.operation.name in ("empty", "empty_like") and is_inexact(n.value)]


def reads_unset_memory(point: Point) -> bool:
    """Say whether forward takes a point just by leaving a part of an ``np.empty`` unwritten."""
    call, outputs, _ = traced(point)
    nans = {node: np.full_like(node.value, np.nan) for node in blanks_in(call.trace.nodes)}
    with suppress(Exception), all_seeded(0):
        return bool(nans) and any(np.isnan(y).any() for y in Evaluation(nans)(outputs))
    return False


def _with_rolled_loops(point: Point) -> Traced:
    """Trace forward, and roll up its loops. If that fails, each needs a fixed count."""
    call, outputs, stored = traced(point)
    try:
        return call, *rolled(call.trace, outputs, stored)
    except IrregularLoopError as error:
        site = error.site
        call.trace.pinned.sort(key=lambda pin: pin[1] != site)  # a refusal names that one
    if skipped := triangles.short_iterations(call.trace):
        with suppress(IrregularLoopError, Untraceable, ValueError, IndexError):
            return _without(skipped, point) or (call, outputs, stored)
    return call, outputs, stored


def _without(skipped: Collection[tuple[Site, int]], point: Point) -> Traced | None:
    """Roll up the loops from their other iterations; None if too few of those are left."""
    call, outputs, stored = traced(point, skipping(skipped))
    if any(len(loop.items) < min(2, loop.length.value) for loop in call.trace.loops):
        return None
    outputs, stored = rolled(call.trace, outputs, stored)
    triangles.recompute([*call.trace.nodes, *outputs])
    return call, outputs, stored


class Path:
    """Forward as it runs at one point.

    Attributes:
        probes: For each point at which it holds, its nodes' values there.
        unserved: Points that forward takes, perhaps by chance. Backward may raise there, but must
            not be silently wrong.
    """

    def __init__(self, point: Point) -> None:
        self.point = point
        self.call, self.outputs, stored = _with_rolled_loops(point)
        self.trace = self.call.trace
        self.forward = list(self.trace.nodes)
        self.differentiation = Differentiation(self.call, self.outputs, stored, self._own_rng())
        self.differentiation.raw(RULES)  # a rule may branch too, as on keepdims
        self.conditions = list(self.trace.conditions)
        self.variations = Variations(point)
        self.probes: dict[Point, Evaluation] = {}
        self.unserved: list[Point] = []
        if not self.admit(point):
            tests = untraced_tests(self.forward)
            is_by_identity = tests.compare_with(True) or tests.compare_with(False)
            raise Untraceable(_BY_IDENTITY if is_by_identity else _NOT_REPEATED)

    def _own_rng(self) -> Node | None:
        """Find ``self.rng``, unless the instance has one that goes on from call to call."""
        if inspect.getattr_static(self.point.layer, "rng") is not vars(Function)["rng"]:
            return None
        return next((node for node in self.forward if address_of(node) == ("rng",)), None)

    def at(self, point: Point) -> Evaluation:
        """Return the values of this path's nodes at any point."""
        inputs = dict.fromkeys(self.call.inputs)
        inputs.update(zip(self.call.inputs, point.inputs, strict=False))
        return Evaluation({self.call.owner: point.call(), **inputs})

    def holds_at(self, point: Point) -> bool:
        """Say whether forward takes this path's branches at a point."""
        if _integer_inputs(point) != _integer_inputs(self.point):
            return False
        values = self.at(point)
        with suppress(Exception), all_seeded(0):
            return all(bool(values(c.node)) == c.outcome for c in self.conditions)
        return False

    def probe(self, point: Point) -> Evaluation | None:
        """Return the values at a point, if the trace gives the outputs that forward does there."""
        values = self.at(point)
        with suppress(Exception), all_seeded(0):
            # In forward's order, which random draws depend on. A shorter shape lacks some items.
            values([n for n in self.forward if n.operation is not ITEM and not n.unbound])
            outputs = zip(values(self.outputs), point.outputs or (), strict=True)
            if all(agree(*pair, point.inputs) for pair in outputs):
                self.differentiation.prepare(values)
                return values
        return None

    def admit(self, point: Point) -> bool:
        """Make a point one of the probes, unless the trace is wrong there."""
        if (values := self.probe(point)) is not None:
            self.probes[point] = values
        return values is not None

    def learn_from(self, point: Point) -> list[Evaluation]:
        """Make a point at which the checker has found a fault one of the probes, if it can be."""
        values = self.probe(point) if point.outputs is not None and self.holds_at(point) else None
        ends = [] if values is None else at_both_ends(values, self.forward)
        if values is None or not self._serves({point: values}, [*self.trace.probes, *ends]):
            return []
        self.trace.probes = [*self.trace.probes, *ends]
        return ends or [values]

    def _in_iterations(self, points: Mapping[Point, Evaluation]) -> list[Evaluation]:
        return [end for values in points.values() for end in at_both_ends(values, self.forward)]

    def _serves(self, points: Mapping[Point, Evaluation], probes: Sequence[Evaluation]) -> bool:
        """Say whether the rules, written for these probes, give each point gradients that fit."""
        before, self.trace.probes = self.trace.probes, probes
        try:
            gradients = self.differentiation.raw(RULES)
            return all(
                g is None or x is None or np.shape(g) == x.shape
                for point, values in points.items()
                for g, x in zip(values(gradients), point.inputs, strict=True)
            )
        except (ValueError, IndexError, TypeError, Untraceable):
            return False
        finally:
            self.trace.probes = before

    def refusal_at(self, point: Point) -> Untraceable:
        """Explain why the trace does not hold at a point."""
        values = self.at(point)
        for node, site in self.trace.pinned:
            with suppress(Exception):
                if not np.array_equal(values(node), node.value):
                    return _pinned(node, site)
        if loops := list(filter(is_loop, self.forward)):
            problem = f"Its trace does not hold for {point.description or 'every example'}. {_LOOP}"
            return Untraceable(problem, loops[-1].site)
        return Untraceable(
            f"Its trace does not hold for {point.description or 'every example'}, so some step "
            "is hidden from it. Write forward with NumPy's own functions, and settings on self."
        )

    def settle(self) -> None:
        """Refuse what the probes cannot vouch for, and hand them to the trace."""
        for node, site in self.trace.pinned:
            if is_constant(node) or is_of_a_class(node):
                continue  # a guard tests it
            sources = ancestors(node, value_parents)
            values = {repr(probe(node)) for probe in self.probes.values()}
            # With a signature, a length that no probe changes is either fixed or guarded.
            may_vary = any(map(address_of, sources)) or not self.variations.knows_ranks
            if (may_vary and len(values) == 1) or any(x in sources for x in self.call.inputs):
                raise _pinned(node, site)

        if not self._serves(self.probes, self._in_iterations(self.probes)):
            served = {p: v for p, v in self.probes.items() if p is self.point or not p.description}
            for point, probe in self.probes.items():
                more = served | {point: probe}
                served = more if self._serves(more, self._in_iterations(more)) else served
            self.unserved += [point for point in self.probes if point not in served]
            self.probes = served
        self.trace.probes = self._in_iterations(self.probes)


def _integer_inputs(point: Point) -> list[bool]:
    return [x is not None and x.dtype.kind != "f" for x in point.inputs]


def _pinned(node: Node, site: Site) -> Untraceable:
    """Explain why a value that Python has taken out of the trace stands in the way."""
    if node.operation.name == "len":
        return Untraceable(_LOOP, site)
    if node.operation is STARRED:
        return Untraceable(_STARRED, site)
    return Untraceable(_CALLED if callable(node.value) else _TAKEN_APART, site)
