"""Padding an array, with a constant or with its own elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import layerkit as lk

_MODES = ("constant", "reflect", "replicate", "circular")


class PadFunction(lk.Function):
    """Lengthens the last axes at their ends, as PyTorch's ``pad`` does, and unlike NumPy's.

    Shapes: with ``pad=(left, right, top, bottom)``, ``(..., H, W)`` becomes
    ``(..., top + H + bottom, left + W + right)``.

    Gradient: each element gets the sum of ``gy`` over the places that it was copied to.

    Args:
        pad: The lengths to add before and after the last axis, then the one before it, and so on.
            A negative length cuts elements off.
        mode: What follows ``a b c``. ``"constant"`` gives ``value``, ``"reflect"`` gives ``b a``,
            ``"replicate"`` gives ``c c``, and ``"circular"`` gives ``a b``.
        value: The constant; zero by default.
    """

    signature = "x: ..."

    def __init__(
        self, pad: Sequence[int], mode: str = "constant", value: float | None = None
    ) -> None:
        lengths = list(pad) if np.iterable(pad) else [None]
        if len(lengths) % 2 or not all(isinstance(n, int | np.integer) for n in lengths):
            raise lk.InputError(
                "pad is a flat sequence of integers, two for each axis and the last axis first, "
                f"as in (left, right, top, bottom); not {pad!r}."
            )
        if mode not in _MODES:
            raise lk.InputError(f"mode is one of {', '.join(_MODES)}, not {mode!r}.")
        if value and mode != "constant":
            raise lk.InputError(f'value has no use with mode="{mode}". Leave one of them out.')
        if isinstance(value, lk.Variable) and value.requires_grad:
            raise lk.InputError("value is a constant. To pad with a Variable, use F.concatenate.")
        self.pad, self.mode, self.value = tuple(map(int, pad)), mode, value

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        (x,) = inputs
        if len(self.pad) > 2 * x.ndim:
            raise lk.InputError(f"pad={self.pad} is for more axes than shape {x.shape} has.")
        for axis, before, after in self._margins(x):
            length = x.shape[axis]
            kept = length + min(before, 0) + min(after, 0)
            if kept < 0 or (self.mode != "constant" and not kept):
                raise lk.InputError(f"pad={self.pad} leaves nothing of axis {axis} in {x.shape}.")
            limit = {"reflect": length - 1, "circular": kept}.get(self.mode)
            if limit is not None and max(before, after) > limit:
                raise lk.InputError(
                    f'pad: mode="{self.mode}" can pad axis {axis} of shape {x.shape} by at most '
                    f"{limit}, not by {max(before, after)}."
                )

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        (x,) = inputs
        y = x
        for axis, before, after in self._margins(x):
            length = x.shape[axis]
            if self.mode == "constant":
                source, target = _overlap(axis, length, before, after)
                shape = _with_length(y.shape, axis, before + length + after)
                inner, y = y[source], self.xp.full(shape, self.value or 0, x.dtype)
                y[target] = inner
            else:
                y = y.take(self.xp.asarray(self._sources(length, before, after)), axis)
        return y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        (x,) = inputs
        (gy,) = grad_outputs
        xp = self.xp
        for axis, before, after in self._margins(x):
            length = x.shape[axis]
            source, target = _overlap(axis, length, before, after)
            gx = xp.zeros(_with_length(gy.shape, axis, length), np.promote_types(gy.dtype, "f4"))
            gx[source] = gy[target]
            if self.mode != "constant":  # the margins are copies too, some of the same element
                sources = xp.asarray(self._sources(length, before, after))
                for margin in (slice(0, target[-1].start), slice(target[-1].stop, None)):
                    xp.add.at(gx, _along(axis, sources[margin]), gy[_along(axis, margin)])
            gy = gx
        return gy

    def _margins(self, x: lk.Array) -> list[tuple[int, int, int]]:
        """List each axis that changes, with the lengths to add before and after it."""
        pairs = zip(reversed(range(x.ndim)), self.pad[::2], self.pad[1::2], strict=False)
        return [(axis, before, after) for axis, before, after in pairs if before or after]

    def _sources(self, length: int, before: int, after: int) -> Any:
        """Return, for each place along a padded axis, the place that it is copied from."""
        places = np.arange(-before, length + after)
        last = length - 1
        if self.mode == "replicate":
            return places.clip(0, last)
        if self.mode == "reflect":
            return last - abs(last - abs(places))
        start, stop = max(-before, 0), length + min(after, 0)  # what is not cut off goes round
        return start + (places - start) % (stop - start)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((2, 3, 4), dtype=np.float32)
        yield lk.Example(cls((2, -1, 0, 1), value=0.5), x, name="constant")
        yield lk.Example(cls((1, 2, 2, 0), "reflect"), x, name="reflect")


def _overlap(axis: int, length: int, before: int, after: int) -> tuple[Any, Any]:
    """Return the index of the elements that stay: in the input, and in the output."""
    start, stop = max(-before, 0), length + min(after, 0)
    return _along(axis, slice(start, stop)), _along(axis, slice(start + before, stop + before))


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])
