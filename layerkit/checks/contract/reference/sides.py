"""Running the layer or its reference at a derived input, in a chosen float.

The two may share parameters, and opening a layer puts copies in their places. So they are never
open at the same time.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Array
from ...forward.floats import rounded
from ...layer.backend import Backend
from ...layer.inputs import FlatExample
from ...layer.memory import tolerating_refusal
from ...layer.monitor import described_as
from ...layer.open_layer import OpenLayer
from ...layer.outputs import Output, Path
from ...layer.protocol import Leaf
from ...layer.seeds import stream
from ...layer.transforms import cast_floats
from ...layer.unwritten import filling
from ..subject import Variant


class Run(NamedTuple):
    """What one side gave at one input."""

    outputs: dict[Path, Output]
    #: By ``str(leaf)``, for the layer's own leaves. It is empty if backward was not run, or raised.
    gradients: dict[str, Array]

    def arrays(self) -> dict[Path | str, Array]:
        """Return the outputs that are arrays, and then the gradients."""
        outputs = {path: o.array for path, o in self.outputs.items() if o.array is not None}
        return {**outputs, **self.gradients}  # type: ignore[dict-item]


@dataclass(frozen=True)
class Side:
    """The layer, or its reference.

    Attributes:
        backend: Opens it.
        inputs: It, with the example's arguments.
        seed: What its random numbers start from.
        modules: Those that a change of mode applies to.
        training: The mode to put them in; None leaves it.
        name_of: Gives a parameter or a buffer the name that it has in the layer.
    """

    backend: Backend
    inputs: FlatExample
    seed: int
    modules: Sequence[Any] = ()
    training: bool | None = None
    name_of: Callable[[Leaf], str] = lambda leaf: leaf.name

    @contextmanager
    def open(self, like: Variant | None = None) -> Iterator["OpenSide"]:
        """Open it for the variants that leave out the same inputs as this one, in the same mode."""
        absent = like.absent if like else ()
        training = self.training if like is None or like.training is None else like.training
        with ExitStack() as stack:
            if training is not None:
                stack.enter_context(self.backend.snapshot(self.inputs.roots).undisturbed(self.seed))
                for module in self.modules:
                    module.train(training)
            layer = stack.enter_context(self.backend.open(self.inputs.without(absent), self.seed))
            stack.enter_context(filling(layer.allocators(), lambda allocation: np.nan))
            yield OpenSide(self, layer)


class OpenSide:
    """A side inside :meth:`Side.open`."""

    def __init__(self, side: Side, layer: OpenLayer) -> None:
        self.side, self.layer = side, layer

    def at(self, variant: Variant, dtype: str | None) -> OpenLayer:
        """Return the layer at a variant, with all floats in ``dtype``; None keeps their own."""
        given = self.side.inputs
        pairs = zip(given.leaves, variant.arrays or given.arrays, strict=True)
        point = [array for leaf, array in pairs if leaf.key not in variant.absent]
        for leaf, own in list(zip(self.layer.leaves, self.layer.point, strict=True))[len(point) :]:
            value = variant.parameters.get(self.side.name_of(leaf), own)
            point.append(value if value.shape == own.shape else own)

        with np.errstate(over="ignore"):
            if dtype is None:
                pairs_of_arrays = zip(point, self.layer.point, strict=True)
                return self.layer.at([new.astype(old.dtype) for new, old in pairs_of_arrays])
            if dtype == "float64":  # the leaves keep their dtypes, so a backend knows to widen
                return self.layer.at(cast_floats(point, dtype))
            return self.layer.at(point).in_dtype(dtype)

    def run(self, variant: Variant, dtype: str | None, upstream: Collection[Path] = ()) -> Run:
        """Run forward; and backward, if gradients are to enter at some outputs."""
        layer = self.at(variant, dtype)
        gradients = {}
        with described_as(variant.description):
            outputs = {o.path: o for o in layer.outputs([array.copy() for array in layer.point])}
            if upstream:
                with tolerating_refusal():  # other checks report a backward that raises
                    gradients = self._gradients(layer, [outputs[path] for path in upstream])
        return Run(outputs, gradients)

    def _gradients(self, layer: OpenLayer, used: Sequence[Output]) -> dict[str, Array]:
        floats, pull_back = layer.vjp(layer.point)
        upstream: list[Array | None] = [None] * len(floats)
        for output in used:
            assert output.position is not None
            like = floats[output.position]
            drawn = stream(self.side.seed, str(output.path)).standard_normal(like.shape)
            # These few digits are exact in every float.
            upstream[output.position] = rounded(np.asarray(drawn), "bfloat16").astype(like.dtype)

        found = list(zip(layer.leaves, layer.point, pull_back(upstream), strict=True))
        if all(gradient is None for _, _, gradient in found):
            return {}
        return {
            self._key(leaf): np.zeros(array.shape) if gradient is None else gradient
            for leaf, array, gradient in found
            if leaf.requires_grad and isinstance(gradient, np.ndarray | None)
        }

    def _key(self, leaf: Leaf) -> str:
        return str(leaf if leaf.kind == "input" else replace(leaf, name=self.side.name_of(leaf)))
