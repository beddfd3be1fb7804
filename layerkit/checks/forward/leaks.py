"""Whether an output depends on an input position that it must not.

A *trial* gives new values to some positions of the inputs, and watches the output at others. One
forward so tests many pairs of positions at once:

- For *causal*, a cut at t changes all positions from t on, and watches those before t. The n − 1
  cuts cover all pairs. A long axis gets only some, among them the likely borders of chunks.
- For *independent*, two positions differ in some bit of their index. So 2 log₂ n trials cover all
  pairs: for each bit, change the positions that have it and watch the rest, and then the reverse.

Values are changed, and gradients not read, since a leak may pass through a maximum, a rounding or a
``detach``.

A watched output may move by rounding, as when all positions share a maximum or an FFT. The second
difference f(x + d) − 2 f(x) + f(x − d), for a d of a few spacings, shows how large the layer's
rounding is: it cancels the smooth part of f, and leaves the noise.

A trial that leaks is narrowed by bisection. Its changes are made one position after another, and
the position after which the output has first moved is the one to name.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ..gradients.vectors import largest, random_signed
from .allowance import size_of
from .floats import SPACINGS

#: A watched output may move by this many times the rounding that was seen or is to be expected.
_MARGIN = 8
#: The d above is at least this, which a float32 inside a float64 run still feels.
_SMALLEST_STEP = 2.0**-20

#: Returns the output at these inputs; None if forward refuses them.
Forward = Callable[[Sequence[Array]], Array | None]


def cuts(length: int, places: Iterable[int]) -> Iterator[Array]:
    """Yield the trials for ``causal``, each as a flag for every position that is changed."""
    for place in sorted({place for place in places if 0 < place < length}):
        yield np.arange(length) >= place


def halves(length: int) -> Iterator[Array]:
    """Yield the trials for ``independent``."""
    for bit in range((length - 1).bit_length()):
        has_bit = (np.arange(length) >> bit) % 2 == 1
        yield from (has_bit, ~has_bit)


@dataclass(frozen=True)
class Leak:
    """Changing one position of the input ``leaf`` moves the output's element ``index``."""

    leaf: int
    position: int
    index: tuple[int, ...]
    before: float
    after: float
    #: How far rounding could have moved it.
    rounding: float
    #: The inputs before that change.
    arrays: Sequence[Array]


class Watch:
    """A layer's output at one point, watched along one axis.

    Args:
        forward: The layer.
        arrays: Its inputs.
        output: What it returns for them.
        output_axis: The axis of that along which positions count.
        spacing: That of the shortest float which the layer is known to compute in.
        least: The relative change below which nothing counts as a leak.
    """

    def __init__(
        self,
        forward: Forward,
        arrays: Sequence[Array],
        output: Array,
        output_axis: int,
        spacing: float,
        least: float,
    ) -> None:
        self._forward, self._arrays, self._output = forward, arrays, output
        self._axis = output_axis
        self._spacing = spacing
        self._share = max(least, _MARGIN * spacing)
        self._noise = 0.0

    def measure_noise(self, leaves: Iterable[int], rng: np.random.Generator) -> None:
        """Learn the layer's rounding from a second difference in these inputs."""
        step = max(_SMALLEST_STEP, 2 * min(self._spacing, SPACINGS["bfloat16"]))
        floats = [leaf for leaf in leaves if self._arrays[leaf].dtype.kind == "f"]
        moves = {leaf: step * random_signed(rng, self._arrays[leaf].shape) for leaf in floats}
        up, down = (
            self._forward(
                [x * (1 + sign * moves[i]) if i in moves else x for i, x in enumerate(self._arrays)]
            )
            for sign in (1, -1)
        )
        if up is not None and down is not None and up.shape == down.shape == self._output.shape:
            second = up.astype(float) - 2.0 * self._output + down
            self._noise = largest(second) if self._output.dtype.kind == "f" else 0.0

    def leak(
        self,
        others: Mapping[int, Array],
        axes: Mapping[int, int],
        is_changed: Array,
        is_watched: Array | None = None,
    ) -> Leak | None:
        """Make one trial.

        Args:
            others: New values for some inputs, by their position among the leaves.
            axes: The axis of each along which positions count.
            is_changed: The positions that get those values.
            is_watched: Those at which the output must stay; by default all others.
        """
        watched = ~is_changed if is_watched is None else is_watched
        changes = [(leaf, int(at)) for leaf in others for at in np.flatnonzero(is_changed)]

        def with_first(count: int) -> list[Array]:
            arrays = list(self._arrays)
            for leaf, new in others.items():
                is_new = np.zeros_like(is_changed)
                is_new[[at for which, at in changes[:count] if which == leaf]] = True
                arrays[leaf] = np.where(_along(is_new, axes[leaf], new.ndim), new, arrays[leaf])
            return arrays

        def excess(count: int) -> Array:
            return self._excess(self._forward(with_first(count)), watched)

        if not excess(len(changes)).any():
            return None
        count = bisect_left(range(len(changes)), True, lo=1, key=lambda n: bool(excess(n).any()))
        before, after = (self._forward(with_first(n)) for n in (count - 1, count))
        if before is None or after is None:
            return None
        worst = np.unravel_index(excess(count).argmax(), after.shape)
        index = tuple(int(i) for i in worst)
        rounding = float(self._allowed(after)[index])
        values = before[index].item(), after[index].item()
        return Leak(*changes[count - 1], index, *values, rounding, with_first(count - 1))

    def _allowed(self, after: Array) -> Array:
        if self._output.dtype.kind != "f":
            return np.zeros(after.shape)
        size = np.abs(self._output.astype(float)) + max(size_of(self._output), size_of(after))
        return np.asarray(self._share * size + _MARGIN * self._noise)

    def _excess(self, after: Array | None, is_watched: Array) -> Array:
        """Return by how much each watched element has moved further than rounding explains."""
        if after is None or after.shape != self._output.shape:
            return np.zeros(self._output.shape)
        excess = np.abs(after.astype(float) - self._output) - self._allowed(after)
        counts = np.isfinite(excess) & _along(is_watched, self._axis, excess.ndim)
        return np.where(counts, np.maximum(excess, 0), 0.0)


def _along(flags: Array, axis: int, ndim: int) -> Array:
    """Reshape one flag per position, so that it broadcasts along an axis."""
    return flags.reshape(-1, *[1] * (ndim - 1 - axis % ndim))
