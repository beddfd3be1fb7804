"""A term that backward has wrong, and the form of its error, in words."""

import os
import textwrap
from collections.abc import Sequence

from ..gradients.results import Confined, Like, Proportional, Term
from ..layer.protocol import Leaf, Step

#: A longer expression is cut short.
_WIDEST = 60
_MISTAKES = {
    "missing-term": "a term that is left out.",
    "flipped-term": "a term with the wrong sign.",
    "scaled-term": "a term with a wrong or missing factor.",
    "missing-slope": "a factor of the chain rule that is left out.",
}


def explained(cause: Term) -> tuple[str, str]:
    """Return what was seen, and the mistake that it points to."""
    term = cause.term
    places = [_step(step, cause.filename) for step in term.steps]
    if len(places) == 1:
        paths = f"the path {places[0]}"
    elif term.needs_all:
        paths = f"the path {places[0]} that goes on {places[1]}"
    else:
        paths = f"the paths {' and '.join(places)}"

    if term.is_passed_through:
        step = places[0].removeprefix("through ")
        change = f"without the slope {'' if term.steps[0].argument else 'of '}{step}"
    elif term.factor == 0:
        change = f"without {paths}"
    elif term.factor == -1:
        change = f"with the sign flipped on {paths}"
    else:
        change = f"with a factor of {term.factor:.4g} on {paths}"
    subject = f"For its input {term.input}, {cause.part}.backward" if cause.part else "Backward"
    return f"{subject} is the gradient {change}.", _MISTAKES[cause.name]


def _step(step: Step, filename: str | None) -> str:
    where = f"on line {step.line}"
    if step.filename != filename:
        where += f" of {os.path.basename(step.filename)}"
    if step.argument is None:
        return f"through {_quoted(step.expression)} {where}"
    return f"from {_quoted(step.argument)} to {_quoted(step.expression)} {where}"


def _quoted(source: str) -> str:
    return f"`{textwrap.shorten(source, _WIDEST, placeholder=' ...')}`"


def difference(
    form: Proportional | Confined, shape: Sequence[int], axis_names: Sequence[str | None]
) -> str:
    """Describe backward − measured. An axis without a name is given by its number."""
    if isinstance(form, Confined):
        side = "positive" if form.is_positive else "negative"
        return f"The wrong ones all lie where {_name(form.like)} is {side}."
    *others, last = (_axis(axis, axis_names) for axis in form.axes)
    axes = f"{', '.join(others)} and {last}" if others else last
    is_everywhere = len(form.axes) == sum(length > 1 for length in shape)
    if form.like is None:
        how = "the same in every element" if is_everywhere else f"constant along {axes}"
    else:
        how = f"proportional to {_name(form.like)}"
        how += "" if is_everywhere else f", by a factor that is constant along {axes}"
    return f"The difference, backward − measured, is {how}."


def _axis(axis: int, names: Sequence[str | None]) -> str:
    if axis >= len(names) or not (name := names[axis]):
        return f"axis {axis}"
    return name if names.count(name) == 1 else f"axis {axis} ({name})"


def _name(like: Like) -> str:
    if isinstance(like, Leaf):
        return like.name
    return {"output": "the output", "upstream": "the upstream gradient"}[like]
