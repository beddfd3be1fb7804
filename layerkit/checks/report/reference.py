"""The outcomes of the check ``reference``, in words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..forward import patterns
from ..forward.allowance import Compared
from ..forward.differences import Difference, OtherShape, OtherStructure, OtherValues
from ..forward.floats import HALVES
from ..forward.patterns import Region, Relation
from ..layer.outputs import Path
from ..layer.protocol import Leaf
from . import tracebacks
from .data import Finding, Outcome
from .diagnoses import relative
from .text import counted, listed

Shapes = Mapping[str, tuple[int, ...]]


class Circumstances(NamedTuple):
    """What is known about a difference beside its numbers."""

    #: Those of the inputs, by name.
    shapes: Shapes
    #: How its input differs from the example; empty for the example itself.
    trait: str
    #: The traits of all inputs that showed a difference.
    traits: Sequence[str]
    #: The example's float.
    given: str
    is_only_reference_random: bool = False


class _Trait(NamedTuple):
    #: As in "It differs only at small inputs."
    where: str
    cause: str
    slug: str


_TRAITS = {
    "small": _Trait(
        "at small inputs", "another epsilon, or one on the other side of a root", "small-inputs"
    ),
    "large": _Trait("at large inputs", "a clip, a threshold or an approximation", "large-inputs"),
    "mean": _Trait("at a large mean", "a clip, or a shift that is left out", "large-inputs"),
    "negative": _Trait("at negative inputs", "code that takes its input to be positive", "values"),
    "values": _Trait(
        "at other values", "a threshold, or a range that the example misses", "values"
    ),
    "zeros": _Trait("at exact zeros", "> for >=, or a guard that is missing", "zeros"),
    "ties": _Trait("at ties", "tied elements are each counted", "ties"),
    "lengths": _Trait(
        "at some lengths",
        "a partial block, a total that is carried between blocks, or a length that is fixed",
        "lengths",
    ),
    "random-parameters": _Trait(
        "with other parameters", "one is misused, which ones and zeros hide", "parameters"
    ),
    "masks": _Trait("with another mask", "a row with nothing in it needs a guard", "masks"),
    "repeated-indices": _Trait(
        "at repeated indices", "an assignment, where they must be added up", "indices"
    ),
    "labels": _Trait("at other labels", "the first, last or ignored one is mistaken", "indices"),
    "other-mode": _Trait("in the other mode", "the mode or its statistics are misused", "mode"),
}


def differs(difference: Difference, circumstances: Circumstances) -> Outcome:
    """Word a difference: what differs, where, by how much, and why."""
    if isinstance(difference, OtherStructure):
        got, wanted = _structure(difference.got), _structure(difference.wanted)
        message = f"it returns {got}, and the reference {wanted}"
        return Outcome.of("", "fail", message, "structure")
    if isinstance(difference, OtherShape):
        name = _name(difference.where)
        message = f"{name} has the shape {difference.got}, and the reference's {difference.wanted}"
        return Outcome.of("", "fail", message, "shape")

    compared, where = difference.compared, difference.where
    short = "gradient" if isinstance(where, Leaf) else "output"
    relation = patterns.relation(compared, circumstances.shapes)
    slug, causes = _causes(difference, relation, circumstances)
    lines = [
        f"{_name(where)} differs from the reference's",
        _worst(compared),
        *_size(difference),
        *_regions(patterns.regions(compared.is_wrong)),
        *_relation(relation, short),
        *_only(circumstances),
        *causes,
    ]
    outcome = Outcome.of("", "fail", "\n".join(lines), slug)
    finding = replace(
        outcome.findings[0],
        wrong=where.key if isinstance(where, Leaf) else None,
        _evidence=patterns.evidence(compared, (short, "reference")),
    )
    return replace(outcome, findings=[finding])


def _name(where: Path | Leaf) -> str:
    if isinstance(where, Leaf):
        return f"the gradient for {where}"
    return f"output{''.join(f'[{key!r}]' for key in where)}" if where else "the output"


def _structure(arrays: Mapping[Path, bool]) -> str:
    if list(arrays) == [()]:
        return "one array" if arrays[()] else "no array"
    names = [_name(path) + ("" if is_array else " (no array)") for path, is_array in arrays.items()]
    return listed(names, most=6) or "an empty container"


def _worst(compared: Compared) -> str:
    index = patterns.worst(compared)
    got, wanted = compared.got[index].item(), compared.wanted[index].item()
    digits = next((n for n in (4, 6) if f"{got:.{n - 1}g}" != f"{wanted:.{n - 1}g}"), 9)
    count = f"{compared.is_wrong.sum()} of {counted(compared.got.size, 'element')}"
    values = f"{got:.{digits}g}, and the reference's {wanted:.{digits}g}"
    return f"{count}; worst {list(index)}: {values}."


def _size(difference: OtherValues) -> list[str]:
    compared = difference.compared
    if compared.wanted.dtype.kind != "f" or not np.isfinite(compared.relative_error):
        return []
    own = relative(compared.own_relative_error) if compared.own_relative_error else "0"
    error = relative(compared.relative_error)
    return [f"The relative error is {error}; the reference's own, in {difference.dtype}, is {own}."]


def _regions(regions: Sequence[Region]) -> list[str]:
    def words(region: Region) -> str:
        axis = f"along axis {region.axis}"
        if region.block:
            return f"in the last, partial block {axis}, from position {region.start} on"
        if region.stop - region.start == 1:
            return f"at position {region.start} of {region.length} {axis}"
        if region.stop == region.length:
            return f"from position {region.start} on {axis}"
        return f"at positions {region.start} to {region.stop - 1} of {region.length} {axis}"

    return [f"It is wrong only {', and '.join(map(words, regions))}."] if regions else []


def _relation(relation: Relation | None, name: str) -> list[str]:
    match relation:
        case Relation(name="sign"):
            return [f"Everywhere {name} = −reference."]
        case Relation(name="scale", formula=""):
            return [f"Everywhere {name} = reference × {relation.number:.6g}."]
        case Relation(name="scale"):
            n = f"n = {relation.length} is {' and '.join(relation.axes[:2])}"
            return [f"Everywhere {name} = reference × {relation.formula}, where {n}."]
        case Relation(name="offset"):
            return [f"Everywhere {name} = reference + {relation.number:.6g}."]
        case Relation(name="order"):
            return ["It has the reference's values in another order."]
        case Relation(name="zeros"):
            return ["Each wrong element is zero."]
    return []


def _only(circumstances: Circumstances) -> list[str]:
    if circumstances.trait not in _TRAITS:
        return []
    others = [trait for trait in circumstances.traits if trait != circumstances.trait]
    places = [_TRAITS[t].where for t in (circumstances.trait, *others) if t in _TRAITS]
    if "" in others:
        return [f"It differs slightly at the example, and far more {places[0]}."]
    only = "" if others else "only "
    return [f"It agrees at the example, and differs {only}{' and '.join(places[:3])}."]


def _causes(
    difference: OtherValues, relation: Relation | None, circumstances: Circumstances
) -> tuple[str | None, list[str]]:
    """Return the likely cause as a slug, and the lines about it."""
    name, trait = relation.name if relation else None, _TRAITS.get(circumstances.trait)
    if circumstances.is_only_reference_random:
        return "random", ["Likely cause: the reference draws random numbers, and the layer none."]
    if name == "not-finite":
        return name, ["Likely cause: an overflow, or 0/0. Subtract each row's maximum before exp."]
    if difference.is_rounding:
        return "accuracy", [
            "It agrees in float64, so this is a loss of accuracy, and not a wrong formula.",
            "Likely cause: a difference of large terms, such as E[x²] − E[x]²;",
            "or a mistake in a route that only float32 takes.",
        ]
    slug, cause = (trait.slug, trait.cause) if trait else (name, "")
    if relation and "− 1" in relation.formula:
        slug, cause = name, "a division by n − 1 on one side and by n on the other"
    elif relation and relation.formula and "√" not in relation.formula:
        slug, cause = name, "a sum on one side and a mean on the other"
    elif name == "order":
        slug, cause = name, "a reshape where a transpose is needed, or the wrong axis"
    lines = [f"Likely cause: {cause}."] if cause else []
    if difference.dtype in HALVES:
        lines += [
            f"It computes only in {difference.dtype}, so a loss of accuracy cannot be ruled out."
        ]
    elif circumstances.given in HALVES:
        lines += [f"This is in {difference.dtype}, so it is the formula and not the rounding."]
    return slug, lines


def lost_accuracy(difference: OtherValues, inputs: str) -> Finding:
    """The note on a right formula that errs far more than its reference does in a half float."""
    name = _name(difference.where)
    lines = [
        f"in {difference.dtype}, {name} is far less accurate than the reference's",
        f"With {inputs}: {_worst(difference.compared)}",
        *_size(difference),
        "No wrong formula was found. Add up long sums, squares and exponentials in float32.",
    ]
    return Finding("half-precision", "\n".join(lines), verdict="note")


def agrees(
    count: int,
    skipped: Sequence[str],
    lengths: Mapping[str, Collection[int]],
    resolution: float | None,
    *,
    dtype: str,
    with_gradients: bool,
) -> Outcome:
    """The layer agrees with its reference at ``count`` inputs."""
    what = "the outputs and gradients" if with_gradients else "the outputs"
    summary = f"{what} agree at {counted(count, 'input')}, in {dtype}"
    if resolution is not None:
        summary += f"; a relative error of {relative(resolution)} would have shown"
    lines = [f"{axis} from {min(tried)} to {max(tried)}" for axis, tried in lengths.items()]
    if skipped:
        lines += [f"{len(skipped)} more were skipped; the first, since {skipped[0]}"]
    return Outcome("", "pass", summary, lines, resolution=resolution)


# Nothing can be said


def _inconclusive(*lines: str) -> Outcome:
    return Outcome.of("", "inconclusive", "\n".join(lines))


def reference_raised(error: BaseException, *, gets_arrays: bool) -> Outcome:
    """The reference does not run at the example."""
    arguments = "the layer's arguments, as plain arrays" if gets_arrays else "the layer's arguments"
    return _inconclusive(
        f"the reference does not run: {tracebacks.brief(error)}",
        *tracebacks.own_frames(error),
        f"It is called with {arguments}.",
    )


def not_judged(reason: str) -> Outcome:
    """The two cannot be compared at the example."""
    return _inconclusive(reason, "Give an example at which both run, and the reference is finite.")


def draws_differ() -> Outcome:
    """A random layer differs from its reference, and does not vary with it."""
    return _inconclusive(
        "the layer is random, and does not draw as its reference does",
        "Both start from the same random state. Have them make the same calls in the same order;",
        "or pass the noise as an input, or check in evaluation mode.",
    )


def other_parameters(strangers: Shapes, own: Shapes) -> Outcome:
    """The outputs differ, as they must with parameters that differ."""

    def described(shapes: Shapes) -> str:
        return listed([f"{name} {shape}" for name, shape in shapes.items()])

    return _inconclusive(
        f"the outputs differ, but the reference's {described(strangers)} kept its own values",
        f"Values go by name and shape, and the layer has {described(own) or 'no parameter'}.",
        "Use the same names and shapes, or copy the values over first.",
    )
