"""The checks that a layer does not care how its arrays are stored, and keeps their dtype."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..gradients.closeness import nudged
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import OpenLayer
from ..layer.protocol import BackwardError
from ..layer.seeds import stream
from ..layer.transforms import cast_floats, pull
from ..report import failures, notes, reasons
from ..report.data import Outcome
from ..report.failures import Difference
from .check import SkipCheck
from .runs import Run, blame_difference, upstream_for
from .search import first_failure
from .subject import Subject, refusals


def _fortran(array: Array) -> Array:
    return array.copy("F")


def _strided(array: Array) -> Array:
    """Leave a gap after each element, with NaN in it where the dtype has one."""
    wide = np.full((*array.shape, 2), np.nan if array.dtype.kind == "f" else 0, array.dtype)
    wide[..., 0] = array
    return wide[..., 0]


def _broadcast(array: Array) -> Array:
    return np.broadcast_to(array[:1], array.shape) if array.ndim else array


def _from_a_sum(array: Array) -> Array:
    return np.broadcast_to(array.dtype.type(1), array.shape)


def _contiguous(array: Array) -> Array:
    return array.copy("C")


class _Layout(NamedTuple):
    """How the inputs are laid out, and how the upstream gradients are."""

    description: str
    inputs: Callable[[Array], Array] = _contiguous
    upstream: Callable[[Array], Array] = _contiguous


_LAYOUTS = (
    _Layout("Fortran-ordered inputs", inputs=_fortran),
    _Layout("strided inputs", inputs=_strided),
    _Layout("broadcast inputs", inputs=_broadcast),
    _Layout("a Fortran-ordered (transposed) upstream gradient", upstream=_fortran),
    _Layout("a strided upstream gradient", upstream=_strided),
    _Layout("a broadcast upstream gradient", upstream=_broadcast),
    _Layout("the broadcast upstream gradient of a sum", upstream=_from_a_sum),
)


def layout(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """The same values in another memory layout give the same outputs and gradients."""
    subject.require_comparable()
    with subject.open() as layer:

        def attempt(other: _Layout) -> Outcome | None:
            if {other.inputs, other.upstream} & {_broadcast, _from_a_sum}:
                subject.require_no_writes()  # several elements share each place in memory
            difference = _compare_layouts(layer, other, rng)
            if difference is None:
                return None
            failure = failures.layout(difference, other.description, subject.advice)
            return blame_difference(failure, layer, difference)

        return first_failure(attempt, _LAYOUTS)


def run_in_other_layouts(layer: OpenLayer) -> None:
    """Run forward and backward in each layout, for the sake of watching them."""
    for other in _LAYOUTS:
        with tolerating_refusal():
            _compare_layouts(layer, other, stream(layer.seed, "layout"))


def _compare_layouts(
    layer: OpenLayer, other: _Layout, rng: np.random.Generator
) -> Difference | BackwardError | None:
    pairs = zip(layer.leaves, layer.point, strict=True)
    point = [other.inputs(array) if leaf.kind == "input" else array for leaf, array in pairs]
    plain_point = [_contiguous(array) for array in point]
    with refusals(other.description):
        vjp = layer.vjp(plain_point)
        upstream = [other.upstream(array) for array in upstream_for(vjp[0], rng)]
        plain_upstream = [_contiguous(array) for array in upstream]
        wanted = Run.of(layer, vjp, plain_upstream)
        vjp = layer.vjp(point)
    if other.inputs is _broadcast and not all(np.isfinite(y).all() for y in wanted.outputs):
        raise SkipCheck(reasons.not_finite(other.description))
    try:
        got = Run.of(layer, vjp, upstream)
    except BackwardError as error:
        return error
    if got.against(wanted, thresholds.SAME_REORDERED) is None:
        return None

    # An ill-conditioned layer magnifies the rounding of another order of sums. See by how much.
    with refusals(f"the points around {other.description}"):
        pairs = zip(layer.leaves, plain_point, strict=True)
        vjp = layer.vjp([nudged(a, rng) if leaf.requires_grad else a for leaf, a in pairs])
        nearby = Run.of(layer, vjp, [nudged(array, rng) for array in plain_upstream])
    return got.against(wanted, thresholds.SAME_REORDERED, nearby)


def dtype(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Float32 inputs give float32 outputs and gradients, before the engine's cast; so float64."""
    subject.require_running()
    dtypes = ["float32"]
    is_given = any(leaf.dtype == "float64" for leaf in subject.inputs.leaves)
    if is_given or subject.backend.requires_float64:
        dtypes.append("float64")

    with subject.open() as layer:

        def attempt(wanted: str) -> Outcome | None:
            cast = layer.at(cast_floats(layer.point, wanted))
            with refusals(f"{wanted} inputs"):
                outputs, pull_back = cast.vjp(cast.point)
            try:
                pull(pull_back, upstream_for(outputs, rng))
                casts = [found for found in cast.casts() if found.input_dtype == wanted]
            except BackwardError as error:
                return failures.raised_in_dtype(error, wanted)
            strays = {i: y.dtype.name for i, y in enumerate(outputs) if y.dtype != wanted}
            return (
                failures.dtype(wanted, strays, casts, subject.advice) if strays or casts else None
            )

        outcome = first_failure(attempt, dtypes)
    if not (outcome and outcome.findings):
        _note_wide_parameters(subject)
    return outcome


def _note_wide_parameters(subject: Subject) -> None:
    """Note the float64 parameters and buffers that widen the outputs for float32 inputs."""
    is_given = any(leaf.dtype == "float32" for leaf in subject.inputs.leaves)
    if not (is_given or subject.backend.requires_float64):  # the user has made it all float64
        return
    with tolerating_refusal(), subject.open_as_given() as layer:
        count = len(layer.example.leaves)
        inputs, held = layer.point[:count], layer.point[count:]
        wide = [leaf for leaf in layer.leaves[count:] if leaf.dtype == "float64"]
        if wide and any(array.dtype.kind == "f" for array in inputs):
            outputs = layer.forward([*cast_floats(inputs, "float32"), *held])
            if any(output.dtype == np.float64 for output in outputs):
                subject.note(notes.widened(wide))
