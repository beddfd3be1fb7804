"""The structure that a float input plainly has, and that every input derived from it keeps.

Random data has none of these by chance. A layer that is given a distribution, a rotation or a
symmetric matrix may be meant for such input only, and its backward may rely on that.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...core.arrays import Array
from ..report import reasons
from .resizing import TooLarge

#: Takes a derived array in float64, and returns a similar one that has the structure.
Restore = Callable[[Array], Array]

#: An identity holds if it does to this, which float32 reaches and chance does not.
_EXACT = 1e-5
#: Matrices up to this size are factorised.
_LARGEST_MATRIX = 300
#: An additive mask holds values below this where it hides an element.
HIDDEN = -1e3
#: So few numbers may be in order by chance.
_FEWEST_SORTED = 3


def structure_of(array: Array, *, is_first: bool, is_alone: bool) -> Restore | None:
    """Return how to restore the structure of an example's float array; None if it has none.

    The first input is the layer's data, so it is not taken for a grid just because it is sorted.
    Nor is the only input taken for a contraction just because it is small.
    """
    if array.size < 2 or not np.isfinite(array).all() or array.min() == array.max():
        return None
    array = array.astype(np.float64)
    if _is_square(array) and (restore := _of_matrices(array)):
        return restore
    for axis in dict.fromkeys([-1, 1 - array.ndim] if array.ndim > 2 else [-1]):
        if array.shape[axis] > 1 and (restore := _of_rows(array, axis)):
            return restore
    if is_binary(array):
        return lambda new: (np.abs(new) > np.abs(new).max() / 2).astype(float)
    if (
        array.ndim == 1
        and array.size >= _FEWEST_SORTED
        and not is_first
        and (np.diff(array) > 0).all()
    ):
        return partial(_sorted, array)
    is_matrix = _is_square(array) and array.shape[-1] <= _LARGEST_MATRIX
    if is_matrix and not is_alone and _norm(array) < 1:
        return _if_square(partial(_contraction, _norm(array)))
    return None


def is_binary(array: Array) -> bool:
    """Say whether an array holds zeros and ones, and nothing else."""
    return np.array_equal(np.unique(array), [0, 1])


def with_triangles_kept(before: Array, after: Array) -> Array:
    """Keep a square mask causal at another size, whatever its dtype.

    Where ``before`` has one value all above its diagonal, all below it or all on it, so has the
    result.
    """
    if not _is_square(before) or after.ndim < 2 or after.shape[-2:] == before.shape[-2:]:
        return after
    was, now = (np.sign(np.subtract.outer(*map(np.arange, a.shape[-2:]))) for a in (before, after))
    values = {side: np.unique(before[..., was == side]) for side in (-1, 0, 1)}
    is_mask = np.unique(before).size == 2
    is_hiding = any(len(v) == 1 and v[0] < HIDDEN for v in values.values())
    if not (is_mask or is_hiding):
        return after
    after = after.copy()
    for side, value in values.items():
        if len(value) == 1:
            after[..., now == side] = value[0]
    return after


def refuse_large_matrix(before: Array, after: Array) -> None:
    """Skip a square matrix that has grown too large to factorise, as the layer may do too."""
    is_square = _is_square(before) and _is_square(after)
    if is_square and after.shape[-1] > max(before.shape[-1], _LARGEST_MATRIX):
        raise TooLarge(reasons.too_large(after.shape))


def _is_square(array: Array) -> bool:
    return array.ndim >= 2 and array.shape[-1] == array.shape[-2] > 1


def _is_close(array: Array, wanted: Array | float) -> bool:
    return np.allclose(array, wanted, rtol=_EXACT, atol=0)


# Along one axis


def _of_rows(array: Array, axis: int) -> Restore | None:
    if array.min() >= 0 and _is_close(array.sum(axis), 1):
        return partial(_one_hot if is_binary(array) else _distribution, axis=axis)
    if array.max() < 0 and _is_close(np.exp(array).sum(axis), 1):
        return lambda new: new - np.logaddexp.reduce(new, axis, keepdims=True)
    if _is_close(np.square(array).sum(axis), 1):
        return partial(_normalised, axis=axis, order=2)
    return None


def _normalised(array: Array, axis: int, order: int) -> Array:
    array = np.where(array.any(axis, keepdims=True), array, 1.0)
    return np.asarray(array / np.linalg.norm(array, order, axis, keepdims=True))


def _distribution(array: Array, axis: int) -> Array:
    return _normalised(np.abs(array), axis, order=1)


def _one_hot(array: Array, axis: int) -> Array:
    hot = np.zeros(array.shape)
    np.put_along_axis(hot, np.abs(array).argmax(axis, keepdims=True), 1.0, axis)
    return hot


def _sorted(example: Array, new: Array) -> Array:
    if new.ndim > 1 or new.size == example.size:
        return np.sort(new)
    return np.asarray(
        np.interp(np.linspace(0, example.size - 1, new.size), range(example.size), example)
    )


# Of the last two axes


def _of_matrices(array: Array) -> Restore | None:
    size = array.shape[-1]
    is_small = size <= _LARGEST_MATRIX
    if _is_close(array, array.mT):
        is_definite = is_small and np.linalg.eigvalsh(array).min() > 0
        return _if_square(partial(_symmetric, definite_unless=size if is_definite else None))
    for triangle in (np.tril, np.triu):
        if np.array_equal(array, triangle(array)):
            return _if_square(partial(_triangular, triangle, array))
    if (
        is_small
        and not is_binary(array)
        and np.allclose(array @ array.mT, np.eye(size), atol=_EXACT)
    ):
        return _if_square(_orthogonal)
    return None


def _if_square(restore: Restore) -> Restore:
    return lambda new: restore(new) if _is_square(new) else new


def _symmetric(array: Array, definite_unless: int | None) -> Array:
    """Mirror the lower triangle. At a new size, make it positive definite if the example was."""
    array = np.tril(array) + np.tril(array, -1).mT
    if definite_unless in (None, array.shape[-1]):
        return np.asarray(array)
    eigenvalues = np.linalg.eigvalsh(array)
    shift = np.abs(eigenvalues).max() / 2 - min(eigenvalues.min(), 0)
    return np.asarray(array + shift * np.eye(array.shape[-1]))


def _triangular(triangle: Restore, example: Array, array: Array) -> Array:
    """Keep one triangle. At a new size, give it the example's diagonal, and keep it invertible."""
    size = array.shape[-1]
    if size == example.shape[-1]:
        return triangle(array)
    if is_binary(example):  # a causal mask
        return triangle(np.ones(array.shape))
    diagonal = np.resize(np.diagonal(example, axis1=-2, axis2=-1), size)
    return np.asarray(triangle(array) * (1 - np.eye(size)) / size + np.diag(diagonal))


def _orthogonal(array: Array) -> Array:
    q, r = np.linalg.qr(array)
    return np.asarray(q * np.where(np.diagonal(r, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :])


def _norm(array: Array) -> float:
    return float(np.linalg.matrix_norm(array, ord=2).max())


def _contraction(norm: float, array: Array) -> Array:
    """Keep within the example's norm, for an iteration that converges only then."""
    return array * norm / max(_norm(array), norm)
