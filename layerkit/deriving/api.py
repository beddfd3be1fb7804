"""Deriving a backward, until one passes the checker or none is left to try."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.layer.native.trace import REMEDY
from ..checks.layer.turns import taking_turns
from ..checks.report.tracebacks import brief
from ..core.function import Function
from ..core.variable import values_of
from ..errors import DeriveError
from ..tracing.nodes import Evaluation
from ..tracing.printing.kinks import Rules, tables_for
from ..tracing.sites import Site, Untraceable
from .exploring import explore
from .paths import Path
from .points import Point, given_points
from .source import Source
from .verifying import Failure, first_failure

#: How often the source is made anew with what the checker has found.
_ATTEMPTS = 5
#: The operations that round, or have no slope somewhere. A failure is reported at the first.
_SUSPECTS = {"astype", "sqrt", "power", "absolute", "where", "max", "sort"}
_SUSPECTS |= {"linalg.eigh", "linalg.svd"}


def derive(layer: Any, *inputs: Any) -> str:
    """Return the source of a ``backward`` for a Function's ``forward``.

    The source has passed the checker, at other shapes and settings too. It is not indented, and
    needs only ``np``, ``lk``, ``math`` and the names of the Function's module::

        class Swish(lk.Function):
            signature = "x: ..."

            def forward(self, inputs):
                (x,) = inputs
                return x / (1 + np.exp(-x))

        print(lk.derive(Swish))

    Args:
        layer: A Function, its class or its registered name; or an Example of one. If it has a
            ``surrogate_forward``, the result is the gradient of that.
        *inputs: What to call it with. By default the class's ``examples`` give them, or else its
            signature does.

    Raises:
        DeriveError: Forward cannot be traced, or no backward passes. It names the line, and says
            what to write instead.
    """
    return derive_from(given_points(layer, inputs))


def derive_from(examples: Sequence[Point]) -> str:
    """Do as :func:`derive` does, for these calls of a Function."""
    with taking_turns(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        cls = type(examples[0].layer)
        try:
            return _source_for(examples)
        except (ValueError, IndexError, TypeError, AttributeError) as error:
            problem = (
                f"One formula does not serve all shapes that forward takes: {brief(error)}\n"
                "Give the class a signature, which limits them."
            )
            raise _refused(cls, Untraceable(problem)) from error
        except Untraceable as refusal:
            raise _refused(cls, refusal) from refusal.__cause__


def _refused(cls: type[Function], refusal: Untraceable) -> DeriveError:
    """Name forward's first line, if no single step is at fault."""
    code = inspect.unwrap(cls.forward).__code__
    refusal.site = refusal.site or Site(code, 0, code.co_firstlineno)
    return DeriveError(f"No backward for {cls.__name__}. {refusal}")


def _source_for(examples: Sequence[Point]) -> str:
    """Explore forward anew each time that the checker's search has come upon another path."""
    found: list[Point] = []
    while True:
        paths = explore(examples, found)
        result = _checked_source(paths)
        if isinstance(result, str):
            return result
        if len(found) == _ATTEMPTS or not _is_on_a_new_path(result, paths):
            raise _not_passed(result, paths)
        found.append(replace(_point_of(result), description="inputs from the search"))


def _is_on_a_new_path(failure: Failure, paths: Sequence[Path]) -> bool:
    point = _point_of(failure)
    if point.outputs is None or _is_unserved(failure, paths):
        return False
    is_known = any(path.holds_at(point) for path in paths)
    return not (is_known or point.is_beyond_measuring(paths[0].point))


def _is_unserved(failure: Failure, paths: Sequence[Path]) -> bool:
    return any(failure.point in path.unserved for path in paths)


def _checked_source(paths: Sequence[Path]) -> str | Failure:
    """Try each choice of slopes at kinks. A fault at a new point becomes one more probe."""
    failures: list[Failure] = []
    for rules in tables_for({node.operation.name for path in paths for node in path.forward}):
        hard_points: dict[Path, list[Evaluation]] = {path: [] for path in paths}
        to_guard: list[Point] = []
        source = ""
        for _ in range(_ATTEMPTS):
            earlier, source = source, _source(rules, hard_points, to_guard)
            if source == earlier:
                break
            if (failure := first_failure(source, paths)) is None:
                return source
            if _is_on_a_new_path(failure, paths):
                return failure
            learned = {path: path.learn_from(_point_of(failure)) for path in paths}
            for path in paths:
                hard_points[path] += learned[path]
            if not any(learned.values()) or failure.point in [f.point for f in failures]:
                to_guard.append(failure.point)
            failures.append(failure)
    return failures[0]


def _source(
    rules: Rules, hard_points: Mapping[Path, Sequence[Evaluation]], to_guard: Sequence[Point]
) -> str:
    graphs = {
        path: path.differentiation.tidied(rules, hard, knows_ranks=path.variations.knows_ranks)
        for path, hard in hard_points.items()
    }
    if not any(any(graph.gradients) for graph in graphs.values()):
        raise Untraceable(
            "Forward is flat or stepped, so every gradient is zero. For a straight-through "
            "estimator, add a surrogate_forward(self, inputs), and derive again."
        )
    return Source(graphs, to_guard).text()


def _point_of(failure: Failure) -> Point:
    given = failure.outcome.findings[0].inputs or failure.point.inputs
    inputs = [x if x is None else np.asarray(values_of(x)) for x in given]
    absent = [None] * (len(failure.point.inputs) - len(inputs))
    return replace(failure.point, inputs=[*inputs, *absent])


def _not_passed(failure: Failure, paths: Sequence[Path]) -> Untraceable:
    """Report the checker's finding, at the step of forward that is most likely behind it."""
    outcome, at = failure.outcome, failure.point.description
    lines = [
        f"What was derived does not pass the checker{at and f', with {at}'}: {outcome.summary}"
    ]
    lines += [f"  {line}" for line in outcome.lines if not line.startswith(REMEDY)]
    if _is_unserved(failure, paths):
        lines.append(
            "If it is not meant for such a call, refuse that in forward or by a signature."
        )
    else:
        lines.append(
            "Look for a step that rounds, overflows or has no slope at such inputs. Write it in a "
            "smooth and stable form, or write backward by hand."
        )
    nodes = [node for node in paths[0].forward if node.site and node.is_active]
    suspects = [node for node in nodes if node.operation.name in _SUSPECTS] or nodes[-1:]
    return Untraceable("\n".join(lines), suspects[0].site if suspects else None)
