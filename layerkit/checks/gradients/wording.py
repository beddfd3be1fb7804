"""Putting a gradient's verdict into words: the facts first, and the guess marked as one."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.mistakes import shape_advice
from .causes import Diagnosis, Guess
from .inquiry import Outcome
from .interface import GradientResult, Misshapen
from .limits import DEVIATIONS, WEAKEST_PASS
from .locate import Fault
from .probe import Probe
from .scene import Scene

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
        "it does not multiply by grad_outputs.",
    ),
    "not-linear": (
        "Backward is not linear in grad_outputs: it fails when they are scaled, negated or added.",
        "abs, max, clipping or a condition applied to grad_outputs.",
    ),
    "overwrite-not-accumulate": (
        "An element that is used several times gets the share of one use only.",
        "`gx[index] = gy`, or += with repeated indices; use np.add.at, or += slice by slice.",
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


def obstacle(kind: str, probe: Probe) -> str:
    """Say why nothing can be measured, and what to do."""
    if kind == "not-repeatable":
        return (
            "forward is not repeatable: the same inputs gave other outputs. Draw random numbers "
            "from self.rng, and keep state in a Link's buffers, which the checker replays."
        )
    return (
        f"forward is not finite at this point: {np.count_nonzero(~probe.live)} of "
        f"{probe.live.size} output elements are NaN or infinite. Check with inputs inside the "
        "layer's domain, or mend the overflow."
    )


def cleared(outcome: Outcome) -> GradientResult:
    """Word a gradient against which nothing was found."""
    if outcome.resolution <= WEAKEST_PASS:
        summary = (
            f"agrees to {short(max(outcome.agreement, 1e-16))}; a relative error of "
            f"{short(outcome.resolution)} would have shown"
        )
        if outcome.element_resolution > WEAKEST_PASS:
            summary += ", though not in a single element"
        if outcome.rounded:
            summary += " (measured over forward's rounding)"
        return GradientResult("pass", summary, resolution=outcome.resolution)
    if outcome.zero_within is not None:
        summary = f"is zero; a slope of {short(outcome.zero_within)} would have shown"
        flat = "is zero; forward does not change with it here"
        return GradientResult("pass", summary if outcome.zero_within else flat)
    return GradientResult(
        "inconclusive",
        "forward is too noisy here: even a gradient that is off by half could go unseen",
        [
            "Compute in float64 inside, leave out any huge constant, or check at a point where the "
            "output responds to it smoothly."
        ],
    )


def misshapen(
    grad: Misshapen, position: int, scene: Scene, returned: Sequence[Array | Misshapen | None]
) -> GradientResult:
    """Word a gradient of the wrong shape."""
    got = grad.array.shape
    summary = f"backward returns shape {got} where {grad.wanted} is needed"
    for name, other in zip(scene.probe.target.names, returned, strict=True):
        is_exchanged = isinstance(other, Misshapen) and (other.wanted, other.array.shape) == (
            got,
            grad.wanted,
        )
        if is_exchanged:
            details = [
                f"It has the shape of {name}, whose gradient has this one's.",
                _swapped(name),
            ]
            return GradientResult("fail", summary, details, "swapped")
    return GradientResult("fail", summary, [f"Fix: {shape_advice(got, grad.wanted)}."], "shape")


def _swapped(other: str) -> str:
    return f"Likely cause: it is swapped with the gradient of {other}; keep the inputs' order."


def convicted(diagnosis: Diagnosis, names: Sequence[str]) -> GradientResult:
    """Word a wrong gradient."""
    fault, guess = diagnosis.fault, diagnosis.guess
    name = names[diagnosis.position]
    court = diagnosis.conviction.court
    is_noisy = court is not None and court.reading.stair  # only the largest errors show
    details = [*(() if is_noisy else _where(name, fault)), *_circumstances(diagnosis)]
    if guess is not None:
        details += _explained(guess, diagnosis.conviction.scene.probe)
    cause = guess.cause if guess else None
    return GradientResult("fail", _worst(name, diagnosis), details, cause, evidence=fault.evidence)


def _element(name: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(index, shape)))}]" if shape else name


def _compared(claimed: float, measured: float, error: float) -> str:
    """Write both values with enough digits to tell them apart."""
    digits = next((n for n in range(3, 12) if f"{claimed:.{n}g}" != f"{measured:.{n}g}"), 11) + 1
    claimed, measured = claimed + 0.0, measured + 0.0  # -0.0 becomes 0.0
    return f"backward {claimed:.{digits}g}, measured {measured:.{digits}g} ± {short(error)}"


def _worst(name: str, diagnosis: Diagnosis) -> str:
    fault, conviction = diagnosis.fault, diagnosis.conviction
    shape, size = fault.backward.shape, fault.backward.size
    if (kink := conviction.overshoot) is not None:
        moved = _element(name, kink.index, shape) + " and others moved together" * kink.is_joint
        return (
            f"at the kink {moved}: backward {kink.claimed:.4g}, "
            f"measured {kink.left:.4g} on the left and {kink.right:.4g} on the right "
            f"± {short(kink.uncertainty)}"
        )
    if fault.wrong:
        worst = fault.wrong[0]
        values = _compared(fault.backward.flat[worst], *fault.measured.get(worst, (np.nan, np.nan)))
        is_noisy = conviction.court is not None and conviction.court.reading.stair
        hedge = "about " if fault.is_estimate else "at least " if is_noisy else ""
        count = (
            fault.count
            if fault.count == size and not fault.is_estimate
            else f"{hedge}{fault.count}"
        )
        return f"{count} of {size} elements; worst {_element(name, worst, shape)}: {values}"
    # No element is wrong on its own: they are tied, or each errs by less than the noise.
    assert conviction.court is not None
    assert conviction.trial is not None
    trial = conviction.court.narrowed(conviction.scene.probe.gradients, conviction.trial)
    movement = conviction.court.direction[diagnosis.position]
    terms = np.abs(conviction.scene.probe.gradients(trial.upstream)[diagnosis.position] * movement)
    largest_move = np.abs(movement.flat[terms.argmax()] if terms.any() else movement).max() or 1.0
    unit = np.abs(trial.upstream).max() * largest_move  # so that the numbers read as slopes
    values = _compared(
        trial.claimed / unit, trial.measured / unit, trial.allowed / DEVIATIONS / unit
    )
    if not terms.any():
        return f"with its elements moved together: {values}"
    largest = _element(name, int(terms.argmax()), shape)
    return f"with {largest} and others moved together: {values}"


def _where(name: str, fault: Fault) -> Iterator[str]:
    """Describe the region of the wrong elements, unless it is one element or no region at all."""
    shape = fault.backward.shape
    if not 1 < fault.count < fault.backward.size:
        return
    indices = np.unravel_index(fault.wrong, shape)
    used = [list(axis) for axis in fault.box or [np.unique(at).tolist() for at in indices]]
    narrowed = [axis for axis, places in enumerate(used) if len(places) < shape[axis]]
    on_border = np.zeros(len(fault.wrong), bool)
    for at, length in list(zip(indices, shape, strict=True))[-2:]:
        on_border |= (at == 0) | (at == length - 1)
    if narrowed:
        region = ", ".join(_places(places, n) for places, n in zip(used, shape, strict=True))
        note = _kind_of_region(narrowed[0], used[narrowed[0]], shape) if len(narrowed) == 1 else ""
        yield f"The wrong ones found lie in {name}[{region}]{note}."
    elif len(shape) > 1 and min(shape[-2:]) > 3 and on_border.all() and fault.box is None:
        yield "The wrong ones found lie on the border of the last two axes."
    else:
        some = ", ".join(_element(name, index, shape) for index in sorted(fault.wrong)[:3])
        yield f"The wrong ones include {some}{', ...' if fault.count > 3 else '.'}"


def _places(places: list[int], length: int) -> str:
    if len(places) == length:
        return ":"
    if len(places) == 1:
        return str(places[0])
    is_run = places[-1] - places[0] + 1 == len(places)
    return f"{places[0]}:{places[-1] + 1}" if is_run or len(places) > 6 else str(places)


def _kind_of_region(axis: int, places: list[int], shape: tuple[int, ...]) -> str:
    length, count = shape[axis], len(places)
    on_border = set(places) <= {0, length - 1} and length > 2
    if count == 1:
        what = ("row", "column")[axis] if len(shape) == 2 else f"slice of axis {axis}"
        return f": one {what}" + (", on the border" if on_border else "")
    if on_border:
        return f": both borders of axis {axis}"
    if places[-1] - places[0] + 1 == count and length % count == places[0] % count == 0:
        return f": part {places[0] // count + 1} of {length // count} along axis {axis}"
    return ""


def _circumstances(diagnosis: Diagnosis) -> Iterator[str]:
    here, origin = diagnosis.conviction.scene.probe, diagnosis.origin.probe
    if (size := diagnosis.fault.upstream_size) and not 1 / 4 < size < 4:
        yield f"These values are for an upstream gradient of size {short(size)}."
    if len(diagnosis.through) == 1:
        yield f"It is wrong only through output {diagnosis.through[0]} (counting float outputs)."
    if here.dtypes is not None and origin.dtypes is None:
        yield f"It is right in float64, and wrong only in {here.dtypes[diagnosis.position]}."
    elif here is not origin:
        yield "These values are from a point a few percent away, where they are clearer."


def _explained(guess: Guess, probe: Probe) -> list[str]:
    names, facts = probe.target.names, guess.facts
    if guess.cause == "swapped":
        other = names[facts["other"]]
        return [f"What backward returns for {other} is the right gradient for it.", _swapped(other)]
    if guess.cause == "scale":
        fact, cause = _scale(facts["ratio"], facts["within"], probe)
    elif guess.cause == "transposed":
        what = {None: "its result", "upstream": "the upstream gradient"}.get(facts["of"])
        what = what or names[facts["of"]]
        first, second = facts["axes"]
        fact = f"Backward is right once axes {first} and {second} of {what} are exchanged."
        cause = "a transpose too many or too few."
    else:
        fact, cause = _CAUSES[guess.cause]
    return [fact, f"Likely cause: {cause}"]


def _scale(ratio: float, within: float, probe: Probe) -> tuple[str, str]:
    """Word a constant factor, with the length that it matches if there is one."""
    factor = max(abs(ratio), 1 / abs(ratio))
    prefix = "Everywhere backward = measured × " + ("−" if ratio < 0 else "")
    over = "1/" if abs(ratio) < 1 else ""
    lengths: dict[int, str] = {}
    arrays = [*zip(probe.target.names, probe.arrays, strict=True)]
    arrays += [("output", y) for y in probe.outputs[:1]]
    for name, array in arrays:
        for axis, length in enumerate(array.shape):
            lengths.setdefault(length, f"{name}.shape[{axis}]")
    for name, array in arrays:
        lengths.setdefault(array.size, f"{name}.size")

    def matches(value: float) -> bool:
        return value > 1 and within < 0.1 / value and abs(factor / value - 1) <= within

    for length, source in lengths.items():
        if matches(length):
            over_what = "over the batch " if source.endswith("[0]") else ""
            wrong, right = ("mean", "sum") if over else ("sum", "mean")
            cause = f"a {wrong} {over_what}where a {right} is needed"
            cause += ", or a factor of 2 that is lost or doubled." if length == 2 else "."
            return f"{prefix}{over}{length}, and {length} is {source}.", cause
    general = "a constant factor that is missing or wrong."
    if matches(round(factor)):
        return f"{prefix}{over}{round(factor)}.", general
    for length, source in lengths.items():
        if matches(math.sqrt(length)):
            return f"{prefix}{over}√{length}, and {length} is {source}.", general
    digits = min(9, max(3, 2 - math.floor(math.log10(max(factor - 1, 1e-9)))))
    return f"{prefix}{abs(ratio):.{digits + 1}g}.", general
