"""The notes in words: a hazard under a use that the layer has not claimed, or a gap."""

import linecache
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..layer.constraints import Constraint
from ..layer.protocol import Leaf
from ..layer.user_code import Place
from .data import Finding, Outcome
from .text import counted, listed
from .tracebacks import place

#: A note quotes this many lines of source.
_LINES_SHOWN = 6


def _note(check: str, *lines: str, at: Place | None = None) -> Finding:
    return Finding(check, "\n".join(lines), verdict="note", location=at and place(*at))


def _quoted(places: Sequence[Place]) -> list[str]:
    lines = [f"{place(*at)}  {linecache.getline(*at).strip()}".rstrip() for at in places]
    more = len(lines) - _LINES_SHOWN
    return lines if more <= 0 else [*lines[:_LINES_SHOWN], f"and {more} more"]


def settled(outcome: Outcome, *, waived: Collection[str] = (), strict: bool = False) -> Outcome:
    """Drop an outcome's waived notes. If ``strict``, the others make it fail."""
    notes = [note for note in outcome.notes if note.check not in waived]
    outcome = replace(outcome, notes=notes)
    if not (strict and notes):
        return outcome
    lines = [line for note in notes for line in note.message.splitlines()]
    if outcome.findings:
        lines = [outcome.summary, *outcome.lines, *lines]
    findings = [*outcome.findings, *(replace(note, verdict="fail") for note in notes)]
    return replace(outcome, status="fail", summary=lines[0], lines=lines[1:], findings=findings)


def unreached(lines: Mapping[Place, str]) -> Finding:
    """No input reached these lines, each given with the name of its function."""
    places = sorted(lines)
    functions = listed(list(dict.fromkeys(lines[at] for at in places)))
    return _note(
        "coverage",
        f"{counted(len(places), 'line')} of {functions} never ran",
        *_quoted(places),
        "A mistake there would pass. Add an example with the settings or inputs that lead there.",
        at=places[0],
    )


def zero_on_both_sides(leaves: Sequence[Leaf]) -> Finding:
    """Forward does not depend on these leaves, and backward agrees."""
    return _note(
        "unchecked",
        f"the gradient for {listed(list(map(str, leaves)))} is zero on both sides, "
        "so nothing was tested",
        "If it should have an effect, look for a wrong axis, or check at other inputs.",
        "If not, make it a constant or remove it.",
    )


def constrained(constraints: Mapping[Leaf, Constraint]) -> Finding:
    """These leaves' gradients are wrong, but right along the constraints that they meet."""
    parts = [f"for {leaf} is right only along {found.name}" for leaf, found in constraints.items()]
    return _note(
        "unchecked",
        f"the gradient {listed(parts)}",
        "The program passed one of those, so only those directions were checked.",
        "For an input that is free to leave them, backward is wrong.",
    )


def cut_short(what: str, limit: str) -> Finding:
    """``what`` was left out for lack of time or memory, or for its size."""
    return _note("unchecked", f"{what} went unchecked: {limit}", "Check a smaller example too.")


def no_gradient_checked() -> Finding:
    """Each check of the gradients was waived or skipped."""
    return _note(
        "unchecked",
        "no gradient was checked: those checks were all waived or skipped",
        "To have them run, declare the design with surrogate=, accuracy= or clips_gradient=.",
    )


def stopped(stops: Sequence[Place | None]) -> Finding:
    """The layer passes only with the values that these lines stop held constant."""
    places = [at for at in stops if at is not None]
    return _note(
        "stop-gradient",
        "it stops a gradient on purpose, and was checked with those values held constant",
        *_quoted(places),
        "Backward is not the gradient of forward itself. If that is meant, waive this note.",
        at=next(iter(places), None),
    )


def overflow(size: float, value: float, wanted: float) -> Finding:
    """At float32 inputs of up to ``size``, an output is ``value`` and not ``wanted``."""
    return _note(
        "overflow",
        f"in float32, forward is not finite at inputs of up to ±{size:g}",
        f"It gives {value} where float64 gives {wanted:.6g}.",
        "Use a stable form: subtract the maximum before exp, or use logaddexp or log_softmax.",
    )


def mixes_samples(leak: str) -> Finding:
    """Along the signature's axis ``batch``, an output depends on another position."""
    return _note(
        "independent",
        "the axis batch mixes its samples",
        f"Along it, {leak}.",
        "Look for a reduction over the wrong axis. If the mixing is meant, waive this note.",
    )


def blunt_reference(dtype: str, resolution: float) -> Finding:
    """The reference's own error is so large that it allows almost anything."""
    return _note(
        "unchecked",
        f"in {dtype}, the reference's own error hides a relative error of up to {resolution:.2g}",
        "It may draw other random numbers in each float, or be ill-conditioned at this example.",
    )


def infinite_reference(got: float, wanted: float) -> Finding:
    """At the example, an output is ``got`` where the reference's is infinite."""
    return _note(
        "unchecked",
        f"an output is {got:.6g} where the reference's is {wanted}",
        "Only the elements that the reference has finite are compared.",
    )


def unshared_parameters(names: Sequence[str]) -> Finding:
    """These parameters each hold a single value, and other values would not reach the reference."""
    return _note(
        "unchecked",
        f"{listed(names)} met the reference only with one value throughout, which hides mistakes",
        "Give the reference parameters of the same names and shapes, or have it use the layer's.",
    )


def widened(leaves: Sequence[Leaf]) -> Finding:
    """These float64 parameters or buffers make the outputs float64."""
    return _note(
        "dtype",
        f"float32 inputs give a float64 output, "
        f"because of the float64 {listed(list(map(str, leaves)))}",
        "It would widen every layer after it. Give its array the dtype float32.",
    )


def imprecise(where: Leaf | int, dtype: str, inputs: str, got: float, wanted: float) -> Finding:
    """In a half float, an element of an output or a gradient is ``got`` and not ``wanted``."""
    what = f"the gradient for {where}" if isinstance(where, Leaf) else f"output {where}"
    return _note(
        "half-precision",
        f"in {dtype}, {what} loses far more than rounding explains",
        f"With {inputs}, an element is {got:.6g} where float64 gives {wanted:.6g}.",
        "Add up long sums, squares and exponentials in float32, and round once at the end.",
    )
