"""The trials for a leak at one input: which positions are changed, and to what."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ....core.arrays import Array
from ...forward.floats import HALVES, SPACINGS, shortest
from ...forward.leaks import Leak, Watch, cuts, halves
from ...gradients import thresholds
from ...layer.seeds import stream
from ...report import reasons
from ..check import SkipCheck
from ..length_choice import block_sizes
from ..masks import masks
from ..meaning import kept
from ..probing import Probe
from ..reach import LONG_LENGTHS
from ..rounding import given_float, measured_spacing
from ..subject import Subject, Variant
from .positions import Positions, first_output

#: A relative change below this is no leak: in a float64 example, and in any other.
_LEAST_IN_FLOAT64, _LEAST = 1e-10, 2.0**-22
#: Up to this length every cut is tried, as it is at the first long length.
_ALL_CUTS = 16
#: Other lengths get this many random cuts, beside those at the likely borders of chunks.
_RANDOM_CUTS = 2
#: The new values come from the input's range and, in turn, from this many times that.
_WIDER = 2


def _spacing_inside(subject: Subject, probe: Probe) -> float:
    """Return the spacing of the shortest float that forward was seen to compute in."""
    spacing = measured_spacing(subject)
    if spacing < thresholds.HALF_PRECISION:
        return spacing
    # A straight-through quantiser has stairs too, but a scale that it shares is a true leak.
    is_quantiser = subject.once(given_float) not in HALVES and probe.layer.holding_stops()
    return thresholds.PRECISION if is_quantiser else SPACINGS["bfloat16"]


class Trials:
    """A layer that is open in one float, with one set of parameters."""

    def __init__(self, subject: Subject, probe: Probe) -> None:
        self._subject, self._probe = subject, probe
        self._rng = stream(subject.seed, "leaks")
        #: The cuts that have shown a leak. They are tried at every other length too.
        self._leaking: list[int] = []
        pairs = zip(probe.layer.leaves, probe.layer.point, strict=True)
        dtype = shortest(
            leaf.dtype if array.dtype == np.float32 else array.dtype.name for leaf, array in pairs
        )
        inside = _spacing_inside(subject, probe)
        self._spacing = max(SPACINGS[dtype], inside)
        self._least = _LEAST_IN_FLOAT64 if subject.once(given_float) == "float64" else _LEAST

    def leak_at(self, variant: Variant, positions: Positions, *, is_causal: bool) -> Leak | None:
        """Look for a leak at one input. Skip one that forward refuses."""
        arrays = list(variant.arrays or self._subject.arrays)
        length = positions.axis.length(arrays)
        watch = self._watch(arrays, positions.inputs, positions.output_axis, length)
        if watch is None:
            raise SkipCheck(reasons.refused_around(variant.description))
        widths = (1, _WIDER)
        for number, is_changed in enumerate(self._cuts(length) if is_causal else halves(length)):
            for width in widths if length <= _ALL_CUTS else [widths[number % 2]]:
                others = self._others(arrays, positions.inputs, width)
                if leak := watch.leak(others, positions.inputs, is_changed):
                    self._leaking.append(int(is_changed.argmax()))
                    return leak
        return None

    def reaches(self, output_axis: int, leaf: int, axis: int, changed: int, watched: Array) -> bool:
        """Say whether one position of an input moves the example's output at the watched ones."""
        arrays, inputs = self._subject.arrays, {leaf: axis}
        watch = self._watch(arrays, inputs, output_axis, len(watched))
        is_changed = np.arange(len(watched)) == changed
        others = self._others(arrays, inputs, _WIDER)
        return bool(watch and watch.leak(others, inputs, is_changed, watched & ~is_changed))

    def _watch(
        self, arrays: Sequence[Array], inputs: Mapping[int, int], output_axis: int, length: int
    ) -> Watch | None:
        arrays = [a.astype(np.float64) if a.dtype.kind == "f" else a for a in arrays]
        output = first_output(self._probe, arrays)
        if output is None or output.shape[output_axis:][:1] != (length,):
            return None
        forward = partial(first_output, self._probe)
        watch = Watch(forward, arrays, output, output_axis, self._spacing, self._least)
        watch.measure_noise(inputs, self._rng)
        return watch

    def _cuts(self, length: int) -> Iterator[Array]:
        if length <= _ALL_CUTS or length == LONG_LENGTHS[0]:
            return cuts(length, range(length))
        powers = [2**bit for bit in range(length.bit_length())]
        drawn = self._rng.integers(length, size=_RANDOM_CUTS).tolist()
        borders = [n + step for n in (*powers, *block_sizes(self._subject)) for step in (0, 1)]
        return cuts(length, [*borders, length // 2, length - 1, *drawn, *self._leaking])

    def _others(
        self, arrays: Sequence[Array], inputs: Mapping[int, int], width: int
    ) -> dict[int, Array]:
        """Draw new values for these inputs, with the structure that the example's have."""
        drawn = list(arrays)
        for leaf, axis in inputs.items():
            is_mask_or_label = arrays[leaf].dtype.kind != "f" or leaf in self._subject.once(masks)
            if is_mask_or_label and leaf != next(iter(inputs)):  # each gets its neighbour's
                drawn[leaf] = np.roll(arrays[leaf], 1, axis)
            else:
                drawn[leaf] = self._drawn(arrays[leaf], width)
        mended = kept(self._subject, arrays, drawn) or drawn
        return {leaf: mended[leaf] for leaf in inputs}

    def _drawn(self, array: Array, width: int) -> Array:
        if array.dtype.kind != "f":  # another of the array's own values, so that it stays in range
            values, ranks = np.unique(array, return_inverse=True)
            if len(values) < 2:
                return np.asarray(array ^ np.ones_like(array))
            moved = ranks.reshape(array.shape) + self._rng.integers(1, len(values), array.shape)
            return np.asarray(values[moved % len(values)])
        finite = array[np.isfinite(array)].astype(np.float64)
        low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
        if not low < high:
            low, high = sorted((0, float(finite.sum() and high) or 1))
        new = width * self._rng.uniform(low, high, array.shape)
        return np.where(np.isfinite(array), new, array)
