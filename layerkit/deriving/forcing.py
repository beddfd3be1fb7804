"""Looking behind a branch that a point does not take, by giving its condition the other outcome.

Forward may then raise, which can mean that the branch only validates. But a chain such as
``if mode == "a": ... elif mode == "b": ... else: raise`` raises too, after further conditions.
Those name the other values to try.
"""

from collections.abc import Mapping

from ..tracing.nodes import Node, described
from ..tracing.operations import IS
from ..tracing.sites import Untraceable
from ..tracing.trace import Condition, Trace
from .paths import Path, skipping, traced


def _forcing(path: Path, outcomes: Mapping[int, bool]) -> Trace:
    """Return a new trace that gives the conditions with these numbers these outcomes."""
    trace = skipping(path.trace.skipped)
    trace.forced = outcomes
    return trace


def _forced(path: Path, outcomes: Mapping[int, bool]) -> tuple[list[Condition], bool]:
    """Return the branches after the last forced one, and whether forward ends in its own error.

    That does not count after a setting that is None, which the branch may just need.
    """
    trace = _forcing(path, outcomes)
    try:
        traced(path.point, trace)
        raises = False
    except Untraceable as refusal:
        raises = refusal.site is not None and refusal.site.is_on_the_way_to_an_error()
    later = trace.conditions[max(outcomes) + 1 :]
    lacks_a_setting = any(c.node.operation is IS and c.outcome for c in later)
    return [c for c in later if c.node.operation is not IS], raises and not lacks_a_setting


def only_raises(path: Path, condition: Condition, earlier: Mapping[int, bool] = {}) -> bool:
    """Say whether every way through the other branch ends in a ``raise`` or a failed ``assert``."""
    if condition.site and condition.site.whole_line().startswith("assert "):
        return True  # whose message may have many branches, as under pytest
    outcomes = {**earlier, condition.number: not condition.outcome}
    later, raises = _forced(path, outcomes)
    return raises and all(only_raises(path, other, outcomes) for other in later)


def is_harmless(path: Path, condition: Condition) -> bool:
    """Say whether the other branch only raises, or gives the same results by the same steps."""
    if only_raises(path, condition):
        return True
    try:
        return _steps(path, {}) == _steps(path, {condition.number: not condition.outcome})
    except Untraceable:
        return False


def _steps(path: Path, outcomes: Mapping[int, bool]) -> list[object]:
    """Describe the branches of a trace, and each step towards what it returns and stores."""
    trace = _forcing(path, outcomes)
    _, outputs, stored = traced(path.point, trace)
    branches = [c.site for c in trace.conditions if c.node.operation is not IS]
    return [described([outputs, dict(stored)]), *branches]


def conditions_before_errors(path: Path) -> list[Node]:
    """List the conditions that stand between another branch and an error."""
    found = []
    for condition in path.conditions:
        if condition.node.operation is not IS:
            later, raises = _forced(path, {condition.number: not condition.outcome})
            found += [other.node for other in later] if raises else []
    return found
