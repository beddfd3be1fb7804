"""Running the gradient checker on an open layer, against all that the layer declares."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Array
from ..gradients import thresholds
from ..gradients.all_gradients import check_all_gradients
from ..gradients.closeness import discrepancy
from ..gradients.results import Measurement
from ..gradients.value_test import check_value
from ..layer.backend import Backend
from ..layer.constraints import Constrained
from ..layer.inputs import Declared
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import OpenLayer
from ..layer.protocol import Differentiable, Leaf
from ..layer.seeds import stream
from ..layer.transforms import OneOutput, Unclipped, WithSurrogate, cast_floats, pull
from ..layer.unwritten import find_unwritten

#: How many outputs of one layer or call are each used alone.
OUTPUTS_TRIED = 8


def measure(
    layer: OpenLayer,
    *,
    only_output: int | None = None,
    with_diagnosis: bool = True,
    negligible: Sequence[float] | None = None,
    expects_stops: bool = False,
    avoids_float32: bool = False,
) -> Measurement:
    """Check a layer at its point. For most options, see ``check_all_gradients``.

    Backward may be the gradient of forward, or of forward with its stopped values held constant.
    ``expects_stops`` tries the second first. ``avoids_float32`` tries the slopes of
    ``layer.without_float32()`` before the layer's own.
    """
    if not layer.example.may_write:
        layer.forbid_writes()  # a write would change the point under the measurement
    if obstacle := find_unwritten(layer) or check_value(layer, stream(layer.seed, "value")):
        return Measurement([], [], obstacle=obstacle)

    def check(view: OpenLayer) -> Measurement:
        smooth = view.without_float32() if avoids_float32 else None
        return check_all_gradients(
            differentiated(view, only_output),
            stream(layer.seed, "gradients"),
            with_diagnosis=with_diagnosis,
            negligible=negligible,
            accuracy=layer.example.declared.accuracy,
            without_float32=smooth and differentiated(smooth, only_output),
        )

    def check_holding_stops() -> Measurement | None:
        with tolerating_refusal():  # not all of JAX's code can be run so
            view = layer.holding_stops()
            if view and view.stops and (found := check(view)).obstacle is None:
                return replace(found, stops=list(view.stops.places))
        return None

    held = check_holding_stops() if expects_stops else None
    if held and held.verdict == "pass":
        return held
    plain = check(layer)
    if plain.verdict == "pass" or plain.obstacle:
        return plain
    if not expects_stops:
        held = check_holding_stops()
    if held is None:
        return plain

    # A leaf that gets no gradient at all cannot be trained, whatever the reason.
    cut_off = _without_gradient(layer)
    results = [
        as_it_is if leaf in cut_off and as_it_is.verdict == "fail" else when_held
        for leaf, as_it_is, when_held in zip(plain.leaves, plain.results, held.results, strict=True)
    ]
    return replace(held, results=results)


def measure_example(layer: OpenLayer, backend: Backend) -> Measurement:
    """Check a layer at the example, and decide whether float64 may stand in for float32.

    A kernel that was written for float32 and half floats may send float64 down a half float's
    path. Then its results there part from float32's, and a failure there says nothing. If it
    passes in float32, it counts from then on as a layer that refuses float64.
    """
    found = measure(layer)
    floats = {
        leaf.dtype for leaf, x in zip(layer.leaves, layer.point, strict=True) if x.dtype.kind == "f"
    }
    may_stay = floats == {"float32"} and not backend.requires_float64
    if found.verdict == "pass" or not may_stay or not _parts_in_float64(layer):
        return found
    layer.example.refuses_float64 = True
    if (as_given := measure(layer, with_diagnosis=False)).verdict == "pass":
        return as_given
    layer.example.refuses_float64 = False
    return found


def _parts_in_float64(layer: OpenLayer) -> bool:
    def results(point: Sequence[Array]) -> list[Array]:
        outputs, pull_back = layer.vjp(point)
        rng = stream(layer.seed, "upstream")
        gradients = pull_back([np.asarray(rng.standard_normal(y.shape), y.dtype) for y in outputs])
        return [*outputs, *(g for g in gradients if isinstance(g, np.ndarray))]

    with tolerating_refusal():
        pairs = zip(
            results(cast_floats(layer.point, np.float64)), results(layer.point), strict=True
        )
        return any(
            discrepancy(wide, given, thresholds.SAME_RESULT, floor=1) for wide, given in pairs
        )
    return False


def differentiated(layer: OpenLayer, only_output: int | None = None) -> Differentiable:
    """Return the function whose gradient backward claims to give."""
    declared = layer.example.declared
    function: Differentiable = layer.with_surrogates()
    if declared.surrogate is not None:
        function = WithSurrogate(layer, layer.with_surrogates().calling(declared.surrogate))
    if declared.clips_gradient:
        function = Unclipped(function)
    if layer.example.constraints:
        function = Constrained(function, layer.example.constraints)
    return function if only_output is None else OneOutput(function, only_output)


def declaring(layer: OpenLayer, declared: Declared) -> OpenLayer:
    """Return the layer with other declarations about its backward."""
    other = layer.at(layer.point)
    other.example = layer.example.with_arrays(layer.example.arrays)
    other.example.declared = declared
    return other


def _without_gradient(layer: OpenLayer) -> set[Leaf]:
    outputs, pull_back = layer.vjp(layer.point)
    rng = stream(layer.seed, "upstream")
    upstream = [np.asarray(rng.standard_normal(y.shape), y.dtype) for y in outputs]
    pairs = zip(layer.leaves, pull(pull_back, upstream), strict=True)
    return {leaf for leaf, g in pairs if g is None or (isinstance(g, np.ndarray) and not g.any())}
