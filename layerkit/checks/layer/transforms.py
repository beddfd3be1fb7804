"""Functions from one Differentiable to another, whatever framework it is of."""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.arrays import Array
from ...errors import InputError
from .memory import raise_if_out_of_memory
from .protocol import BackwardError, Differentiable, Gradient, Leaf, PullBack

#: No clip takes hold at upstream gradients of this size, and float32 still has room below it.
_UNCLIPPED = 2.0**-30
#: The same for float16, which has little room.
_UNCLIPPED_HALF = 2.0**-6


def cast_floats(arrays: Sequence[Array], dtype: object) -> list[Array]:
    """Return the arrays with the float ones in ``dtype``."""
    return [a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays]  # type: ignore[call-overload]


def pull(pull_back: PullBack, upstream: Sequence[Array | None]) -> Sequence[Gradient]:
    """Run backward. Whatever it raises becomes a BackwardError, to tell it from forward's."""
    try:
        return pull_back(upstream)
    except Exception as error:
        raise_if_out_of_memory(error)
        if isinstance(error, BackwardError):
            raise
        raise BackwardError from error


class Trainable:
    """The layer as a function of just those leaves that require a gradient.

    Attributes:
        integer_inputs: The values of the integer leaves, which stay fixed as all constants do.
    """

    def __init__(self, layer: Differentiable) -> None:
        self._layer = layer
        self._free = [i for i, leaf in enumerate(layer.leaves) if leaf.requires_grad]
        self.leaves = [layer.leaves[i] for i in self._free]
        self.point = [layer.point[i] for i in self._free]
        self.integer_inputs = [array for array in layer.point if array.dtype.kind in "iu"]
        self._dtypes = [array.dtype for array in self.point]

    def _with_constants(self, arrays: Sequence[Array]) -> list[Array]:
        """Add the constants. If all ``arrays`` have moved to one dtype, the float ones follow."""
        dtypes = [array.dtype for array in arrays]
        is_cast = dtypes != self._dtypes and len(set(dtypes)) == 1
        free = dict(zip(self._free, arrays, strict=True))
        full = []
        for position, constant in enumerate(self._layer.point):
            if position in free:
                full.append(free[position])
            else:
                full += cast_floats([constant], dtypes[0]) if is_cast else [constant]
        return full

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs."""
        return self._layer.forward(self._with_constants(arrays))

    def vjp(self, arrays: Sequence[Array]) -> tuple[Sequence[Array], PullBack]:
        """Return the float outputs, and a pull-back that gives these leaves' gradients."""
        outputs, pull_back = self._layer.vjp(self._with_constants(arrays))

        def to_free_leaves(upstream: Sequence[Array | None]) -> list[Gradient]:
            gradients = pull_back(upstream)
            return [gradients[i] for i in self._free]

        return outputs, to_free_leaves


class OneOutput:
    """The layer with only its float output ``index`` in use."""

    def __init__(self, layer: Differentiable, index: int) -> None:
        self._layer, self._index = layer, index
        self.leaves, self.point = layer.leaves, layer.point

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return that output."""
        return [self._layer.forward(arrays)[self._index]]

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return that output, and a pull-back that sends nothing into the others."""
        outputs, pull_back = self._layer.vjp(arrays, needs_grad)

        def from_one(upstream: Sequence[Array | None]) -> Sequence[Gradient]:
            padded: list[Array | None] = [None] * len(outputs)
            padded[self._index] = upstream[0]
            return pull_back(padded)

        return [outputs[self._index]], from_one


class WithSurrogate:
    """The layer's backward, beside the forward of ``surrogate``."""

    def __init__(self, layer: Differentiable, surrogate: Differentiable) -> None:
        self._layer, self._surrogate = layer, surrogate
        self.leaves, self.point = layer.leaves, layer.point

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the surrogate's float outputs."""
        return self._surrogate.forward(arrays)

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return the surrogate's float outputs, and the layer's pull-back."""
        values = self.forward(arrays)
        outputs, pull_back = self._layer.vjp(arrays, needs_grad)
        got, wanted = [y.shape for y in values], [y.shape for y in outputs]
        if got != wanted:
            raise InputError(
                f"The surrogate returns float arrays of the shapes {got}, and the layer {wanted}. "
                "Have it return one for each float output."
            )

        def in_own_dtypes(upstream: Sequence[Array | None]) -> Sequence[Gradient]:
            pairs = zip(upstream, outputs, strict=True)
            return pull_back([None if u is None else u.astype(y.dtype) for u, y in pairs])

        return values, in_own_dtypes


class Unclipped:
    """The layer with backward run as Jᵀu = Jᵀ(s u) / s, for an s so small that nothing clips."""

    def __init__(self, layer: Differentiable) -> None:
        self._layer = layer
        self.leaves, self.point = layer.leaves, layer.point

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs."""
        return self._layer.forward(arrays)

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return the float outputs, and the scaled pull-back."""
        outputs, pull_back = self._layer.vjp(arrays, needs_grad)
        is_half = any(y.dtype == np.float16 for y in outputs)

        def scaled(upstream: Sequence[Array | None]) -> list[Gradient]:
            size = max((np.abs(u).max(initial=0) for u in upstream if u is not None), default=0)
            # s is a power of two, so that it changes no rounding.
            scale = (_UNCLIPPED_HALF if is_half else _UNCLIPPED) / 2.0 ** int(np.frexp(size)[1])
            gradients = pull_back([None if u is None else np.asarray(u * scale) for u in upstream])
            return [np.asarray(g / scale) if isinstance(g, np.ndarray) else g for g in gradients]

        return outputs, scaled


class BackwardAsLayer:
    """The function (x, u) → Jᵀu, whose own backward gives second derivatives.

    Args:
        layer: The layer at x.
        upstream: The point u.
        second_vjp: Differentiates the layer's backward, as ``OpenLayer.second_vjp`` does.
    """

    def __init__(
        self,
        layer: Differentiable,
        upstream: Sequence[Array],
        second_vjp: Callable[..., Sequence[Gradient]],
    ) -> None:
        self._layer, self._second_vjp = layer, second_vjp
        names = [f"upstream[{index}]" for index in range(len(upstream))]
        added = [Leaf(n, n, u.dtype.name, True) for n, u in zip(names, upstream, strict=True)]
        self.leaves, self.point = [*layer.leaves, *added], [*layer.point, *upstream]

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the gradient of each leaf that has one."""
        count = len(self._layer.leaves)
        _, pull_back = self._layer.vjp(arrays[:count])
        found = zip(self._layer.leaves, arrays, pull_back(arrays[count:]), strict=False)
        return [
            gradient if isinstance(gradient, np.ndarray) else np.zeros_like(x)
            for leaf, x, gradient in found
            if leaf.requires_grad
        ]

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return those gradients, and the function that differentiates them."""
        count = len(self._layer.leaves)

        def pull_back(upstream: Sequence[Array | None]) -> Sequence[Gradient]:
            given = iter(upstream)
            weights = [next(given) if leaf.requires_grad else None for leaf in self._layer.leaves]
            return self._second_vjp(arrays[:count], arrays[count:], weights)

        return self.forward(arrays), pull_back


class FreshGraphs:
    """The layer, with each backward run directly after a forward of its own.

    A layer that breaks if a graph is used twice, or after another forward, has no wrong formula.
    The checks ``second-backward`` and ``reuse`` name those faults, and this hides them elsewhere.
    """

    def __init__(self, layer: Differentiable) -> None:
        self._layer = layer
        self.leaves, self.point = layer.leaves, layer.point
        #: The pull-back of the last call, until it is used or another call is made.
        self._fresh: PullBack | None = None

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs."""
        self._fresh = None
        return self._layer.forward(arrays)

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return the float outputs, and a pull-back that may be called at any time."""
        self._fresh = None
        outputs, first = self._layer.vjp(arrays, needs_grad)
        self._fresh = first

        def pull_back(upstream: Sequence[Array | None]) -> Sequence[Gradient]:
            is_fresh = self._fresh is first
            self._fresh = None
            return pull(first if is_fresh else self._layer.vjp(arrays, needs_grad)[1], upstream)

        return outputs, pull_back
