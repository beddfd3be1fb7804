"""A wrong gradient in words: the facts first, and the guess marked as one."""

import math
from collections.abc import Iterator

import numpy as np

from ..gradients.results import (
    Cause,
    Diagnosis,
    Length,
    Mismatch,
    Overshoot,
    Scaled,
    Shape,
    Swapped,
    Term,
    Transposed,
    WrongElements,
)
from ..layer.backend import Advice
from ..layer.protocol import Leaf
from . import terms

#: For each cause without particulars: what was seen, and the mistake that it points to.
_CAUSES = {
    "sign": ("Everywhere backward = −measured.", "a flipped sign."),
    "missing": (
        "Backward gives None or zeros for it, but the output depends on it.",
        "its gradient was left out.",
    ),
    "nan": (
        "Backward is NaN or infinite where the true gradient is finite.",
        "0/0, 0 × inf or an overflow in backward; treat that case apart.",
    ),
    "ignores-grad-output": (
        "Backward gives the same result for every upstream gradient.",
        "it does not multiply by {advice.upstream}.",
    ),
    "not-linear": (
        "Backward is not linear in {advice.upstream}: it fails when they are scaled, negated or "
        "added.",
        "abs, max, clipping or a condition applied to {advice.upstream}.",
    ),
    "overwrite-not-accumulate": (
        "An element that is used several times gets the share of one use only.",
        "{advice.accumulate}",
    ),
    "conjugate": (
        "Backward is right once its complex factors are conjugated.",
        "a missing conjugate, or one too many. PyTorch multiplies by conj(f′), and JAX by f′.",
    ),
    "invalid-subgradient": (
        "Forward has a kink or tie here, and backward gives no mixture of the slopes around it.",
        "a slope outside the two sides', or tied elements whose shares do not add up to one.",
    ),
}


def short(value: float) -> str:
    """Write an order of magnitude, such as ``2e-10`` or ``0.03``."""
    if 1 <= value < 1000:
        return f"{float(f'{value:.1g}'):.0f}"
    return f"{value:.1g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def relative(error: float) -> str:
    """Write a relative error, such as ``0.75`` or ``3e-6``."""
    if not math.isfinite(error):
        return "infinite"
    return f"{error:.2g}" if 0.01 <= error < 100 else short(error)


def summary(leaf: Leaf, shape: Shape, diagnosis: Diagnosis) -> str:
    """Say how many elements are wrong, and give the worst one's values."""
    worst, elements = diagnosis.worst, diagnosis.elements
    if isinstance(worst, Overshoot):
        moved = _element(leaf.name, worst.index, shape)
        if worst.is_joint:
            moved += " and others moved together"
        return (
            f"at the kink {moved}: backward {worst.claimed:.4g}, "
            f"measured {worst.left:.4g} on the left and {worst.right:.4g} on the right "
            f"± {short(worst.uncertainty)}"
        )
    if worst.index is None:
        return f"with its elements moved together: {_compared(worst)}"
    element = _element(leaf.name, worst.index, shape)
    if worst.is_joint:
        return f"with {element} and others moved together: {_compared(worst)}"

    size = math.prod(shape)
    if elements.is_estimate:
        count = f"about {elements.count}"
    elif diagnosis.is_noisy and elements.count < size:
        count = f"at least {elements.count}"
    else:
        count = str(elements.count)
    return f"{count} of {size} elements; worst {element}: {_compared(worst)}"


def details(leaf: Leaf, shape: Shape, diagnosis: Diagnosis, advice: Advice) -> list[str]:
    """Say where the gradient is wrong, when, and probably why."""
    lines: list[str] = []
    if not diagnosis.is_noisy:  # else only the largest errors show, wherever they lie
        lines += _region(leaf.name, shape, diagnosis.elements)
    lines += _circumstances(leaf, diagnosis)
    lines.append(f"The relative error is {relative(diagnosis.relative_error)}.")
    if diagnosis.difference is not None:
        lines.append(terms.difference(diagnosis.difference, shape, diagnosis.axis_names))
    if diagnosis.cause is not None:
        fact, mistake = _explained(diagnosis.cause, advice)
        lines += [fact, f"Likely cause: {mistake}"]
    return lines


def swapped_with(other: Leaf) -> str:
    """Name the mistake of returning two gradients in each other's places."""
    return f"it is swapped with the gradient of {other.name}; keep the inputs' order."


def _element(name: str, index: int, shape: Shape) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(index, shape)))}]" if shape else name


def _compared(mismatch: Mismatch) -> str:
    """Write both values with enough digits to tell them apart."""
    claimed, measured = mismatch.claimed + 0.0, mismatch.measured + 0.0  # -0.0 becomes 0.0
    digits = 1 + next((n for n in range(3, 12) if f"{claimed:.{n}g}" != f"{measured:.{n}g}"), 11)
    error = short(mismatch.uncertainty)
    return f"backward {claimed:.{digits}g}, measured {measured:.{digits}g} ± {error}"


# Where


def _region(name: str, shape: Shape, elements: WrongElements) -> Iterator[str]:
    """Describe the region of the wrong elements, unless it is one element or all of them."""
    if not 1 < elements.count < math.prod(shape):
        return
    indices = np.unravel_index(elements.indices, shape)
    used = [list(axis) for axis in elements.box or [np.unique(at).tolist() for at in indices]]
    narrowed = [axis for axis, places in enumerate(used) if len(places) < shape[axis]]
    on_border = np.zeros(len(elements.indices), bool)
    for at, length in list(zip(indices, shape, strict=True))[-2:]:
        on_border |= (at == 0) | (at == length - 1)

    if narrowed:
        region = ", ".join(_places(places, n) for places, n in zip(used, shape, strict=True))
        note = _kind_of_region(narrowed[0], used[narrowed[0]], shape) if len(narrowed) == 1 else ""
        yield f"The wrong ones found lie in {name}[{region}]{note}."
    elif len(shape) > 1 and min(shape[-2:]) > 3 and on_border.all() and elements.box is None:
        yield "The wrong ones found lie on the border of the last two axes."
    else:
        some = ", ".join(_element(name, index, shape) for index in sorted(elements.indices)[:3])
        yield f"The wrong ones include {some}{', ...' if elements.count > 3 else '.'}"


def _places(places: list[int], length: int) -> str:
    if len(places) == length:
        return ":"
    if len(places) == 1:
        return str(places[0])
    is_run = places[-1] - places[0] + 1 == len(places)
    return f"{places[0]}:{places[-1] + 1}" if is_run or len(places) > 6 else str(places)


def _kind_of_region(axis: int, places: list[int], shape: Shape) -> str:
    length, count = shape[axis], len(places)
    on_border = set(places) <= {0, length - 1} and length > 2
    if count == 1:
        what = ("row", "column")[axis] if len(shape) == 2 else f"slice of axis {axis}"
        return f": one {what}, on the border" if on_border else f": one {what}"
    if on_border:
        return f": both borders of axis {axis}"
    if places[-1] - places[0] + 1 == count and length % count == places[0] % count == 0:
        return f": part {places[0] // count + 1} of {length // count} along axis {axis}"
    return ""


# When


def _circumstances(leaf: Leaf, diagnosis: Diagnosis) -> Iterator[str]:
    if leaf.is_complex:
        yield f"{leaf.name} is complex: its last index is 0 for the real part, 1 for the imaginary."
    if (size := diagnosis.upstream_size) and not 1 / 4 < size < 4:
        yield f"These values are for an upstream gradient of size {short(size)}."
    if len(diagnosis.outputs) == 1:
        yield f"It is wrong only through output {diagnosis.outputs[0]} (counting float outputs)."
    if diagnosis.is_only_in_given_dtype:
        yield f"It is right in float64, and wrong only in {leaf.dtype}."
    elif diagnosis.is_nearby:
        yield "These values are from a point a few percent away, where they are clearer."


# Why


def _explained(cause: Cause, advice: Advice) -> tuple[str, str]:
    """Return what was seen, and the mistake that it points to."""
    if isinstance(cause, Swapped):
        fact = f"What backward returns for {cause.other.name} is the right gradient for it."
        return fact, swapped_with(cause.other)
    if isinstance(cause, Term):
        return terms.explained(cause)
    if isinstance(cause, Scaled):
        return _scaled(cause)
    if isinstance(cause, Transposed):
        words = {"result": "its result", "upstream": "the upstream gradient"}
        what = cause.of.name if isinstance(cause.of, Leaf) else words[cause.of]
        first, second = cause.axes
        fact = f"Backward is right once axes {first} and {second} of {what} are exchanged."
        return fact, "a transpose too many or too few."
    fact, mistake = _CAUSES[cause.name]
    return fact.format(advice=advice), mistake.format(advice=advice)


def _scaled(cause: Scaled) -> tuple[str, str]:
    """Word a constant factor, with the length that it matches if there is one."""
    size = abs(cause.ratio)
    if cause.whole is None:
        excess = max(size, 1 / size) - 1  # a factor near 1 needs more digits
        digits = min(9, max(3, 2 - math.floor(math.log10(max(excess, 1e-9)))))
        factor = f"{size:.{digits + 1}g}"
    else:
        factor = f"√{cause.whole}" if cause.is_root else str(cause.whole)
        factor = f"1/{factor}" if size < 1 else factor
    fact = f"Everywhere backward = measured × {'−' if cause.ratio < 0 else ''}{factor}"
    if cause.length is not None:
        fact += f", and {cause.whole} is {_source(cause.length)}"

    if cause.length is None or cause.is_root:
        return f"{fact}.", "a constant factor that is missing or wrong."
    wrong, right = ("mean", "sum") if size < 1 else ("sum", "mean")
    over = "over the batch " if cause.length.axis == 0 else ""
    other = ", or a factor of 2 that is lost or doubled" if cause.whole == 2 else ""
    return f"{fact}.", f"a {wrong} {over}where a {right} is needed{other}."


def _source(length: Length) -> str:
    name = "output" if length.leaf is None else length.leaf.name
    return f"{name}.size" if length.axis is None else f"{name}.shape[{length.axis}]"
