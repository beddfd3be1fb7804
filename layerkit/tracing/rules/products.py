"""Rules for products. Each is linear in one factor, so its gradient is g times the others."""

import string
from functools import partial
from typing import Any

from ..tracer import chosen, value_of
from .common import (
    always,
    axes_between,
    conjugate,
    define,
    is_traced,
    np,
    product,
    transposed,
    unbroadcast,
)
from .joins import is_list

_MOST_OPERANDS = 16


def _rows(a: Any, kept_axes: int = 1) -> Any:
    """Fold all but the last axes into one."""
    if always(a.ndim == kept_axes + 1):
        return a
    kept = [a.shape[axis] for axis in range(-kept_axes, 0)]
    is_clear = all(always(length > 0) for length in kept)  # else −1 could stand for any count
    return a.reshape((-1 if is_clear else product(a.shape[:-kept_axes]), *kept))


def _matmul_left(g: Any, y: Any, a: Any, b: Any) -> Any:
    if always(b.ndim == 1):
        return g * b if always(a.ndim == 1) else g[..., None] * b
    if always(b.ndim == 2):
        return g @ b.T
    if always(a.ndim == 1):
        return unbroadcast((b @ g[..., None])[..., 0], a)
    return unbroadcast(g @ b.swapaxes(-1, -2), a)


def _matmul_right(g: Any, y: Any, a: Any, b: Any) -> Any:
    if always(b.ndim == 1):
        return g * a if always(a.ndim == 1) else g.reshape(-1) @ _rows(a)
    if always(b.ndim == 2):
        return a[:, None] * g if always(a.ndim == 1) else _rows(a).T @ _rows(g)
    if always(a.ndim == 1):
        return a[:, None] * g[..., None, :]
    return unbroadcast(transposed(a) @ g, b)


def _dot(position: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    if always(np.ndim(a) == 0) or always(np.ndim(b) == 0):
        return unbroadcast(g * (b, a)[position], (a, b)[position])
    if always(b.ndim <= 2):
        return _matmul(position, g, y, a, b)
    return _tensordot(position, g, y, a, b, ([-1], [-2]))


def _tensordot(position: int, g: Any, y: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    """With the summed axes last in a and first in b, this is a product of two matrices."""
    if isinstance(axes, int):
        axes = axes_between(-axes, 0), axes_between(0, axes)
    of_a, of_b = axes[0], axes[1]
    count = int(value_of(np.size(of_a)))
    last, first = tuple(range(-count, 0)), tuple(range(count))
    if position == 0:
        shared = axes_between(count - b.ndim, 0)
        product = np.tensordot(g, np.moveaxis(b, of_b, first), (shared, shared))
        return np.moveaxis(product, last, of_a)
    shared = axes_between(0, a.ndim - count)
    return np.moveaxis(np.tensordot(np.moveaxis(a, of_a, last), g, (shared, shared)), first, of_b)


def _inner(position: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    if always(b.ndim == 2):
        return _rows(g).T @ _rows(a) if position else g @ b
    return _tensordot(position, g, y, a, b, ([-1], [-1]))


def _kron(position: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    if always((a.ndim == 1) & (b.ndim == 1)):
        return _outer(position, g, y, a, b)
    if not always((a.ndim == 2) & (b.ndim == 2)):
        raise NotImplementedError("of other arrays than two vectors or two matrices")
    blocks = g.reshape((a.shape[0], b.shape[0], a.shape[1], b.shape[1]))
    return np.einsum("ikjl,ij->kl", blocks, a) if position else np.einsum("ikjl,kl->ij", blocks, b)


def _cross(position: int, g: Any, y: Any, a: Any, b: Any, axis: Any = -1) -> Any:
    if position:
        return unbroadcast(np.cross(g, a, axis=axis), b)
    return unbroadcast(np.cross(b, g, axis=axis), a)


def _vecdot(position: int, g: Any, y: Any, a: Any, b: Any, axis: Any = -1) -> Any:
    g = np.expand_dims(g, axis)
    return unbroadcast(g * conjugate(a), b) if position else unbroadcast(conjugate(g * b), a)


def _convolve(position: int, g: Any, y: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    """Each mode gives the middle of the full result, so pad g to that and correlate."""
    missing = a.shape[0] + v.shape[0] - 1 - g.shape[0]
    full = np.pad(g, (missing // 2, missing - missing // 2))
    return np.convolve(full, (v, a)[position][::-1], "valid")


def _outer_sum(sign: int, position: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    """For ``np.add.outer`` and ``np.subtract.outer``."""
    table = g.reshape((np.size(a), np.size(b)))
    return sign * table.sum(axis=0).reshape(b.shape) if position else table.sum(1).reshape(a.shape)


def _outer(position: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    table = g.reshape((a.size, b.size))
    return (
        (a.ravel() @ table).reshape(b.shape) if position else (table @ b.ravel()).reshape(a.shape)
    )


def _both(rule: Any) -> tuple[Any, Any]:
    """Return the rules for two factors. Either may be a tuple, as a setting often is."""

    def on_arrays(position: int, g: Any, y: Any, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
        a, b = (np.asarray(factor) if is_list(factor) else factor for factor in (a, b))
        return rule(position, g, y, a, b, *args, **kwargs)

    return partial(on_arrays, 0), partial(on_arrays, 1)


def _matmul(position: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    return (_matmul_left, _matmul_right)[position](g, y, a, b)


define("matmul", *_both(_matmul))
define("dot", *_both(_dot))
define("tensordot", *_both(_tensordot))
define("inner", *_both(_inner))
define("outer linalg.outer multiply.outer", *_both(_outer))
define("add.outer", *_both(partial(_outer_sum, 1)))
define("subtract.outer", *_both(partial(_outer_sum, -1)))
define("kron", *_both(_kron))
define("cross linalg.cross", *_both(_cross))
define("vecdot", *_both(_vecdot))
define("convolve", *_both(_convolve))
define(
    "vdot",
    lambda g, y, a, b: conjugate(g * b).reshape(a.shape),
    lambda g, y, a, b: (g * conjugate(a)).reshape(b.shape),
)


def _explicit(subscripts: str) -> tuple[list[str], str]:
    """Return the labels of each operand and of the result, with "." for an ellipsis."""
    left, arrow, result = subscripts.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = "." * ("." in left) + "".join(once)
    return left.split(","), result


def _einsum(
    position: int, g: Any, y: Any, subscripts: Any, *operands: Any, optimize: Any = False
) -> Any:
    """Exchange the operand's labels with the result's, and put g in its place."""
    if not isinstance(subscripts := chosen(subscripts), str):
        raise NotImplementedError("without a string of subscripts")
    operands = tuple(np.asarray(x) if is_list(x) else x for x in operands)
    labels, result = _explicit(subscripts)
    a, wanted = operands[position], labels[position]
    terms = [
        (result, g),
        *(t for i, t in enumerate(zip(labels, operands, strict=True)) if i != position),
    ]
    unused = (letter for letter in string.ascii_letters if letter not in subscripts)

    for place, label in enumerate(wanted):
        axis = place - len(wanted) if "." in wanted[:place] else place
        if label in wanted[:place]:  # a diagonal: the gradient is zero off it
            wanted = wanted[:place] + (other := next(unused)) + wanted[place + 1 :]
            terms.append((label + other, np.eye(a.shape[axis], dtype=a.dtype)))
        elif label != "." and not any(label in term for term, _ in terms):  # summed in a alone
            terms.append((label, np.ones(a.shape[axis], a.dtype)))

    if "." in result and "." not in wanted:  # einsum cannot sum over an ellipsis
        folded = _with_one_batch_axis(terms, next(unused))
        terms, wanted = (terms, "." + wanted) if folded is None else (folded, wanted)
    formula = ",".join(term for term, _ in terms) + "->" + wanted
    options = {"optimize": optimize} if is_traced(optimize) or optimize else {}
    return unbroadcast(np.einsum(formula.replace(".", "..."), *(x for _, x in terms), **options), a)


def _with_one_batch_axis(terms: list[tuple[str, Any]], batch: str) -> list[tuple[str, Any]] | None:
    """Fold each ellipsis into one axis; None unless all lead and have the same shape."""
    with_dots = [(term, x) for term, x in terms if "." in term]
    if not all(term.startswith(".") for term, _ in with_dots):
        return None
    shapes = [x.shape[: 1 - len(term) or None] for term, x in with_dots]
    if not all(always(shape == shapes[0]) for shape in shapes):
        return None
    return [
        (batch + term[1:], _rows(x, len(term) - 1)) if "." in term else (term, x)
        for term, x in terms
    ]


define("einsum", None, *(partial(_einsum, position) for position in range(_MOST_OPERANDS)))
