"""The slopes to print for ``abs``, ``maximum`` and ``minimum`` at their kinks.

At a true kink any slope between the two sides will do, so the shortest formula is best. But a
smooth function is often put together from kinks, as softplus is from ``maximum(x, 0)`` and
``abs(x)``. There the choices must fit each other and the ``where`` beside them, so each is tried.
So are the longer rules for singular matrices, where the short ones fail.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import ge, gt, le, lt
from typing import Any

from ..rules import RULES
from ..rules.common import Rule, np
from ..rules.elementwise import broadcasting
from ..rules.linalg import DEGENERATE_RULES
from ..tracer import node_of, value_of

Rules = Mapping[str, Sequence[Rule | None]]
Comparison = Callable[[Any, Any], Any]
_ABSOLUTE, _EXTREMES = {"absolute", "fabs"}, {"maximum", "minimum"}
_OPPOSITE = {gt: le, ge: lt, lt: ge, le: gt}


def _extreme(wins: Comparison) -> list[Rule | None]:
    """The first operand gets g where it wins. Beside a constant, the second counts as the first."""

    def second(g: Any, y: Any, a: Any, b: Any) -> Any:
        is_constant = not getattr(node_of(a), "is_active", False)
        return g * (wins(b, a) if is_constant else _OPPOSITE[wins](a, b))

    return broadcasting(lambda g, y, a, b: g * wins(a, b), second)


def _absolute(is_positive: Comparison) -> dict[str, list[Rule]]:
    def rule(g: Any, y: Any, a: Any) -> Any:
        if np.iscomplexobj(value_of(a)):
            return RULES["absolute"][0](g, y, a)  # type: ignore[misc]
        return np.where(is_positive(a, 0), g, -g)

    return {name: [rule] for name in _ABSOLUTE}


_PLAIN = {"maximum": _extreme(gt), "minimum": _extreme(le)}
_FROM_BELOW = _PLAIN | _absolute(gt)
_FROM_ABOVE = {"maximum": _extreme(ge), "minimum": _extreme(lt)} | _absolute(ge)
_HALFWAY: Rules = {}


def tables_for(operations: Collection[str]) -> list[Rules]:
    """List the tables to try for a forward with these operations, the best first."""
    has_absolute, has_extremes = (bool(kind & set(operations)) for kind in (_ABSOLUTE, _EXTREMES))
    choices: list[Rules] = [_PLAIN]
    if has_absolute or has_extremes:
        choices += [_FROM_BELOW, _FROM_ABOVE, _HALFWAY]
    if has_absolute and has_extremes:  # the plain slopes are from different sides
        choices = [_FROM_BELOW, _FROM_ABOVE, _HALFWAY, _PLAIN]
    if DEGENERATE_RULES.keys() & set(operations):
        choices = [
            table for choice in choices for table in (choice, {**choice, **DEGENERATE_RULES})
        ]
    return [{**RULES, **choice} for choice in choices]
