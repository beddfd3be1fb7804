"""Rules for the operations that only move elements: each moves g back."""

from functools import reduce
from typing import Any

from ..tracer import chosen, trace_of
from .common import (
    Rule,
    Scattered,
    added,
    always,
    define,
    is_traced,
    np,
    shape_of,
    unbroadcast,
)


def numbers_like(a: Any) -> Any:
    """Return 0, 1, 2, ... in the shape of a."""
    return np.arange(a.size).reshape(a.shape)


def gathered_back(g: Any, a: Any, places: Any) -> Any:
    """Add each element of g to the element of a that it was taken from, by its flat index."""
    return added(np.zeros(a.size, a.dtype), [Scattered(places, g)]).reshape(a.shape)


def moved(name: str) -> Rule:
    """Return the rule for any such operation: apply it to the elements' numbers, and add up."""

    def rule(g: Any, y: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
        function = reduce(getattr, name.split("."), np)
        return gathered_back(g, a, function(numbers_like(a), *args, **kwargs))

    return rule


for _name in ("take", "take_along_axis", "tile", "delete", "resize", "diagonal", "rollaxis"):
    define(_name, moved(_name))
define("sliding_window_view", moved("lib.stride_tricks.sliding_window_view"))


# Shapes and the order of axes


def _reshape(g: Any, y: Any, a: Any, shape: Any = None, order: Any = "C") -> Any:
    return _ravel(g, y, a, order)


def _ravel(g: Any, y: Any, a: Any, order: Any = "C") -> Any:
    if (order := chosen(order)) not in ("C", "F"):
        raise NotImplementedError("in the order of its memory")
    return g.reshape(shape_of(a)) if order == "C" else g.reshape(shape_of(a), order="F")


def _transpose(g: Any, y: Any, a: Any, axes: Any = None) -> Any:
    if axes is None:
        return g.T
    if isinstance(axes, int):
        return g
    if trace_of(axes) is not None:
        return g.transpose(np.argsort(np.mod(axes, a.ndim)))
    order = [axis % len(axes) for axis in axes]
    return g.transpose(tuple(order.index(axis) for axis in range(len(order))))


def _roll(g: Any, y: Any, a: Any, shift: Any, axis: Any = None) -> Any:
    return np.roll(g, np.negative(shift) if isinstance(shift, tuple | list) else -shift, axis)


def _repeat(g: Any, y: Any, a: Any, repeats: Any, axis: Any = None) -> Any:
    if axis is None or is_traced(axis) or not isinstance(repeats, int):
        return moved("repeat")(g, y, a, repeats, axis)
    if axis == -1:
        return g.reshape(a.shape + (repeats,)).sum(axis=-1)
    shape = a.shape[: axis + 1] + (repeats,) + a.shape[axis + 1 :]
    return g.reshape(shape).sum(axis=axis if axis < 0 else axis + 1)


define("reshape", _reshape)
define("ravel flatten atleast_1d atleast_2d atleast_3d", _ravel)
define("squeeze", lambda g, y, a, axis=None: g.reshape(a.shape))
define("expand_dims", lambda g, y, a, axis: g.squeeze(axis))
define("transpose", _transpose)
define("T", lambda g, y, a: g.T)
define("mT matrix_transpose", lambda g, y, a: g.swapaxes(-1, -2))
define("swapaxes", lambda g, y, a, axis1, axis2: g.swapaxes(axis1, axis2))
define("moveaxis", lambda g, y, a, source, destination: np.moveaxis(g, destination, source))
define("flip", lambda g, y, m, axis=None: np.flip(g, axis))
define("fliplr", lambda g, y, m: np.fliplr(g))
define("flipud", lambda g, y, m: np.flipud(g))
define("rot90", lambda g, y, m, k=1, axes=(0, 1): np.rot90(g, -k, axes))
define("roll", _roll)
define("repeat", _repeat)
define("broadcast_to", lambda g, y, array, shape: unbroadcast(g, array))
define("unbroadcast", lambda g, y, gradient, shape: np.broadcast_to(g, gradient.shape))
define("full", None, lambda g, y, shape, fill_value, dtype=None: unbroadcast(g, fill_value))
define(
    "full_like",
    lambda g, y, a, fill_value, dtype=None, shape=None: None,
    lambda g, y, a, fill_value, dtype=None, shape=None: unbroadcast(g, fill_value),
)


def _broadcast_array(position: int) -> Rule:
    def rule(g: Any, y: Any, *arrays: Any) -> Any:
        return None if g[position] is None else unbroadcast(g[position], arrays[position])

    return rule


define("broadcast_arrays", *map(_broadcast_array, range(8)))


# Triangles, diagonals and margins


def _diag(g: Any, y: Any, v: Any, k: Any = 0) -> Any:
    if always(v.ndim == 1):
        return np.diagonal(g, k) if is_traced(k) or k else np.diagonal(g)
    return moved("diagonal")(g, y, v, k)


def _trace(g: Any, y: Any, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    identity = np.eye(a.shape[axis1], a.shape[axis2], offset, a.dtype)
    return np.moveaxis(g[..., None, None] * identity, (-2, -1), (axis1, axis2))


def _pad(
    g: Any, y: Any, array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0
) -> Any:
    if (mode := chosen(mode)) != "constant":
        if mode not in ("edge", "reflect", "symmetric", "wrap"):
            raise NotImplementedError(f"in the mode {mode!r}")
        return moved("pad")(g, y, array, pad_width, mode)
    is_written_out = type(pad_width) in (tuple, list) and len(pad_width) > 1
    if not (is_written_out and all(type(ends) in (tuple, list) for ends in pad_width)):
        return g[np.pad(np.ones(array.shape, bool), pad_width)].reshape(array.shape)
    return g[tuple(_inside(g, axis, ends[0], ends[-1]) for axis, ends in enumerate(pad_width))]


def _inside(g: Any, axis: int, before: Any, after: Any) -> slice:
    stop = g.shape[axis] - after if is_traced(after) else -after or None
    return slice(before if is_traced(before) else before or None, stop)


define("diag", _diag)
define("trace", _trace)
define("tril", lambda g, y, m, k=0: unbroadcast(np.tril(g, k), m))
define("triu", lambda g, y, m, k=0: unbroadcast(np.triu(g, k), m))
define("pad", _pad)
