"""The outcomes of ``causal`` and ``independent``, in words."""

from collections.abc import Collection, Sequence

from ..forward.leaks import Leak
from .data import Outcome
from .diagnoses import relative
from .text import IN_PART, listed


def leaked(
    leak: Leak, name: str, axis: int, output_axis: int, *, is_causal: bool, is_longer: bool
) -> Outcome:
    """Position ``leak.position`` along an axis of the input ``name`` has reached the output."""
    changed = f"{name}[{':, ' * axis}{leak.position}]"
    element = f"output[{', '.join(map(str, leak.index))}]"
    moved = f"Changing only {changed} moves {element} from {leak.before:.6g} to {leak.after:.6g}"
    if leak.rounding:
        change = relative(abs(leak.after - leak.before))
        moved += f": by {change}, where rounding explains {relative(leak.rounding)}"

    if is_longer and is_causal:
        cause = "Likely cause: a chunk's mask or its carried state takes in later positions."
    elif is_longer:
        cause = "Likely cause: the positions in one block share a statistic, a buffer or a limit."
    elif is_causal:
        cause = (
            "Look for a mask or a shift that is off by one, padding on the right, a roll that "
            "wraps around,\nor a statistic over the whole axis."
        )
    else:
        cause = "Look for a reduction over this axis, or a reshape where a transpose is needed."
    summary = (
        f"the output at position {leak.index[output_axis]} depends on {name} "
        f"at {'the later ' if is_causal else ''}position {leak.position}"
    )
    return Outcome.of("", "fail", f"{summary}\n{moved}.\n{cause}", "leak")


def holds(
    is_causal: bool,
    inputs: Sequence[str],
    others: Sequence[str],
    axis: str,
    lengths: Collection[int],
) -> Outcome:
    """No leak from these inputs was found at these lengths. The ``others`` stayed as they are."""
    which = "a later" if is_causal else "another"
    span = f"lengths from {min(lengths)} to" if len(lengths) > 1 else "a length of"
    summary = f"no output depends on {which} position of {listed(inputs)}"
    summary += f", at {span} {max(lengths)} along {axis}"
    if others:
        return Outcome(
            "", "pass", f"{IN_PART}no position of {listed(others)} was changed", [summary]
        )
    return Outcome("", "pass", summary)


def no_output_axis(
    option: str, claim: int | str, length: int, shape: tuple[int, ...] | None
) -> Outcome:
    """The first output has no positions that go with the input's."""
    return Outcome.of(
        "",
        "inconclusive",
        f"{option}={claim!r} needs that axis in the first output too, with its length of {length}\n"
        f"The output is {'no array' if shape is None else shape}. "
        "Wrap the layer in a function that puts the positions on that axis.",
    )


def one_position(axis: str) -> Outcome:
    """There were never two positions."""
    message = f"{axis} has a single position\nGive it a longer example."
    return Outcome.of("", "inconclusive", message)
