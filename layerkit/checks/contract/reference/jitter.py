"""Moving an input by a few spacings of a float, and what that shows about a side."""

from collections.abc import Collection

import numpy as np

from ....core.arrays import Array
from ...forward.floats import HALVES, rounded
from ...gradients.vectors import joined, random_signed, typical
from ...layer.memory import tolerating_refusal
from ...layer.seeds import stream
from ..masks import masks
from ..subject import Subject, Variant
from ..sweeps import mask_values
from .sides import Side

#: A move by this share changes all but a few values of any half float, and few of a quantiser's.
_COARSE_MOVE = 2.0**-5
#: The share of its outputs that must then change.
_MOVED = 0.8


def exact_inputs(subject: Subject) -> set[int]:
    """Return the positions of the inputs that hold no rounding: masks, and whole constants."""
    pairs = enumerate(zip(subject.inputs.leaves, subject.arrays, strict=True))
    whole = {i for i, (leaf, a) in pairs if not leaf.requires_grad and (a == np.round(a + 0)).all()}
    return whole | subject.once(masks)


def jittered(
    variant: Variant,
    share: float,
    exact: Collection[int],
    rng: np.random.Generator,
    *,
    zeros_from: int | None = None,
) -> Variant:
    """Return the variant with each float x moved to x (1 ± share).

    An array that has at least ``zeros_from`` zeros gets those moved too, by that share of a typical
    element.
    """

    def moved(array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        size = array
        if zeros_from is not None and (array == 0).sum() >= zeros_from:
            size = np.where(array == 0, typical(array) or 1.0, array)
        move = share * random_signed(rng, array.shape)
        return np.asarray(np.where(np.isfinite(array), array + size * move, array))

    assert variant.arrays is not None
    with np.errstate(all="ignore"):
        arrays = [a if i in exact else moved(a) for i, a in enumerate(variant.arrays)]
        held = {name: a if mask_values(a) else moved(a) for name, a in variant.parameters.items()}
    return variant._replace(arrays=arrays, parameters=held)


def half_inside(side: Side, example: Variant, exact: Collection[int], dtype: str) -> str | None:
    """Return the half float that a side rounds its inputs or outputs to, though given ``dtype``."""
    rng = stream(side.seed, "half inside")
    near, far = (jittered(example, _COARSE_MOVE, exact, rng) for _ in range(2))
    with tolerating_refusal(), side.open() as opened:

        def outputs(variant: Variant) -> Array:
            arrays = opened.run(variant, dtype).arrays().values()
            return joined([array for array in arrays if array.dtype.kind == "f"])

        values = outputs(near)
        counts = np.isfinite(values) & (values != 0)
        if not counts.any() or (values != outputs(far))[counts].mean() < _MOVED:
            return None
        for half in HALVES:
            arrays = [rounded(array, half) for array in near.arrays or ()]
            held = {name: rounded(array, half) for name, array in near.parameters.items()}
            from_rounded = outputs(near._replace(arrays=arrays, parameters=held))
            if any((values == y)[counts].all() for y in (rounded(values, half), from_rounded)):
                return half
    return None
