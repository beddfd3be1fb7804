"""Where the positions of a claimed axis lie: in the first input, in others, and in the output.

The claim names an axis of the first input. But attention leaks through its keys, so other inputs
may have positions too. One with an axis of the same length in the same place may also be a weight,
or an encoder's memory, on all of which each output rightly depends. It counts only if

- the signature gives that axis the same name, or forward needs the two equally long; or
- it acts as positions do: the first output does not depend on its last position; or
- for ``causal``, no output depends on an earlier position of the first input, as with queries. The
  claim would then say nothing without it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array
from ....errors import InputError
from ...layer.memory import tolerating_refusal
from ...report.text import listed
from ..axes import Axis, free_axes, with_length
from ..masks import masks
from ..probing import Probe
from ..signatures import Position, named_axes
from ..subject import Subject


class Positions(NamedTuple):
    """A claimed axis."""

    #: All that must change its length together.
    axis: Axis
    #: For each input whose values are changed, its axis.
    inputs: dict[int, int]
    #: The first output's.
    output_axis: int


#: Says whether changing one position of an input moves the output at others:
#: ``(leaf, its axis, the changed position, the watched ones)``.
Reaches = Callable[[int, int, int, Array], bool]


def require_claimed_axes(subject: Subject) -> None:
    """Raise InputError for a claim of an axis that the first input lacks."""
    for option in ("causal", "independent"):
        if (claim := getattr(subject.inputs.declared, option)) is not None:
            first_position(subject, option, claim)


def first_position(subject: Subject, option: str, claim: int | str) -> Position:
    """Return the claimed axis of the first input that has it."""
    if isinstance(claim, str):
        named = named_positions(subject)
        if claim in named:
            return named[claim][0]
        names = [name for name in named if not name.startswith("...")]
        advice = f"Its axes are {listed(names)}." if names else "Give the axis by its number."
        raise InputError(f"{option}={claim!r} is no axis in the layer's signature. {advice}")
    if not subject.arrays:
        raise InputError(f"{option} names an axis of the first input, but no array is passed.")
    name, ndim = subject.inputs.leaves[0].name, subject.arrays[0].ndim
    if not -ndim <= claim < ndim:
        shape = subject.arrays[0].shape
        raise InputError(f"{option}={claim} is no axis of the first input: {name} is {shape}.")
    return 0, claim % ndim - ndim


def named_positions(subject: Subject) -> dict[str, list[Position]]:
    """Return where the signature's axes lie, in those inputs whose axes it gives."""
    return named_axes(subject, subject.arrays, skips_open=True) or {}


def first_output(probe: Probe, arrays: Sequence[Array] | None) -> Array | None:
    """Return the first array that the layer returns; None if it refuses these inputs."""
    if arrays is not None:
        with tolerating_refusal(), np.errstate(over="ignore"):
            layer = probe.at([array.copy() for array in arrays])
            return next(o.array for o in layer.outputs(layer.point) if o.array is not None)
    return None


def following_axis(subject: Subject, probe: Probe, first: Position) -> Axis:
    """Return the axes that must have the length of ``first``, or share its name."""
    leaf, axis = first
    for name, positions in named_positions(subject).items():
        if first in positions and not name.startswith("..."):
            return Axis(f"axis {name}", (*positions,))
    name = f"axis {axis + subject.arrays[leaf].ndim} of {subject.inputs.leaves[leaf].name}"
    alone = Axis(name, (first,))
    if _longer_output(subject, probe, alone) is not None:
        return alone
    groups = [free.positions for free in subject.once(free_axes) if first in free.positions]
    positions = sorted(groups[0], key=lambda p: p != first) if groups else [first]
    for position in positions[1:]:  # inputs of one shape are grouped, also where they need not be
        fewer = [p for p in positions if p != position]
        if _longer_output(subject, probe, Axis(name, tuple(fewer))) is not None:
            positions = fewer
    return Axis(name, tuple(positions))


def _longer_output(subject: Subject, probe: Probe, axis: Axis) -> tuple[int, Array] | None:
    """Return a longer length that forward takes, and the first output there."""
    usual = axis.length(subject.arrays)
    for length in (usual + 1, 2 * usual):
        with tolerating_refusal():
            output = first_output(probe, with_length(subject, subject.arrays, axis, length))
            if output is not None:
                return length, output
    return None


def output_axis(subject: Subject, probe: Probe, axis: Axis, claim: int | str) -> int | None:
    """Return the first output's axis: of the same number, or the one that follows a named axis."""
    output, usual = first_output(probe, subject.arrays), axis.length(subject.arrays)
    if output is None:
        return None
    if isinstance(claim, int):
        candidates = [claim]
    elif longer := _longer_output(subject, probe, axis):
        pairs = zip(output.shape, longer[1].shape, strict=False)
        candidates = [i for i, lengths in enumerate(pairs) if lengths == (usual, longer[0])]
        if len(candidates) > 1:  # a matrix of all pairs has no one axis of positions
            return None
    else:
        leaf, from_end = axis.positions[0]
        candidates = [from_end + subject.arrays[leaf].ndim, from_end]
    fits = (i for i in candidates if -output.ndim <= i < output.ndim and output.shape[i] == usual)
    return next((i % output.ndim for i in fits), None)


def with_other_inputs(
    subject: Subject, axis: Axis, output: int, is_causal: bool, reaches: Reaches
) -> Positions:
    """Add the other inputs that have positions along the axis."""
    (first, first_axis), length = axis.positions[0], axis.length(subject.arrays)
    is_named = any(axis.positions == (*p,) for p in named_positions(subject).values())
    following = [leaf for leaf, _ in axis.positions]
    is_first, is_later = np.arange(length) == 0, np.arange(length) > 0

    inputs, positions = {first: first_axis}, list(axis.positions)
    for leaf, array in enumerate(subject.arrays):
        is_data = array.dtype.kind == "f" and leaf not in subject.once(masks)
        # A later step's label or padding may rightly count, as in a shifted loss.
        if leaf == first or following.count(leaf) > 1 or (is_causal and not is_data):
            continue
        own = _same_place(subject.arrays[first], first_axis, array)
        if leaf in following:
            if is_named or (leaf, own) in axis.positions:
                inputs[leaf] = dict(axis.positions)[leaf]
        elif own is None or not is_data:
            continue
        elif not _has_another_name(subject, (leaf, own), is_causal) and (
            not reaches(leaf, own, length - 1, is_first)
            or (is_causal and not reaches(first, first_axis, 0, is_later))
        ):
            inputs[leaf] = own
            positions.append((leaf, own))
    return Positions(Axis(axis.name, tuple(positions)), inputs, output)


def _has_another_name(subject: Subject, position: Position, is_causal: bool) -> bool:
    """Say whether the signature sets an axis apart. Keys may have their own length, and name."""
    names = [name for name, at in named_positions(subject).items() if position in at]
    return not is_causal and any(not name.startswith("...") for name in names)


def _same_place(first: Array, axis: int, other: Array) -> int | None:
    """Return the axis of ``other`` that has the same length, after or before the same others."""
    index = axis + first.ndim
    has_same_start = other.shape[: index + 1] == first.shape[: index + 1]
    has_same_end = (
        axis < -1 and other.ndim == first.ndim and other.shape[axis:] == first.shape[axis:]
    )
    return index - other.ndim if has_same_start or has_same_end else None
