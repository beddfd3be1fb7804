"""Small operations on arrays, which the whole method uses."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...core.arrays import Array
from . import thresholds


def joined(arrays: Sequence[Array]) -> Array:
    """Return the elements of all arrays as one float64 vector."""
    if len(arrays) == 1:
        return np.asarray(arrays[0], np.float64).reshape(-1)
    return np.concatenate([np.zeros(0), *(np.reshape(array, -1) for array in arrays)])


def random_signed(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw magnitudes between ½ and 1, with random signs. None is too small to count."""
    draw = rng.random(shape) - 0.5
    return np.asarray(draw + np.copysign(0.5, draw))


def largest(array: Array) -> float:
    """Return the largest finite magnitude."""
    return float(np.max(abs(array), initial=0, where=np.isfinite(array)))


def typical(values: Array) -> float:
    """Return the median magnitude of the finite, non-zero values; of a sample, if they are many."""
    flat = values.reshape(-1)
    stride = flat.size // thresholds.MEDIAN_SAMPLE | 1  # odd, so as not to follow one column
    sample = np.abs(flat[::stride])
    if not sample.any():
        sample = np.abs(flat)
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    return float(sample[sample.size // 2]) if sample.size else 0.0


def norm(values: Array) -> float:
    """Return the root sum of squares, without overflow or underflow."""
    flat = values.reshape(-1)
    squares = float(flat @ flat)
    low, high = thresholds.SAFE_SQUARES
    if low < squares < high:
        return float(squares**0.5)
    scale = float(np.abs(flat).max(initial=0.0))
    return scale * float(np.linalg.norm(flat / scale)) if 0 < scale < np.inf else scale


def longest_move(direction: Mapping[int, Array]) -> float:
    """Return max |v|."""
    return max(float(np.abs(movement).max()) for movement in direction.values())


def inner(gradients: Sequence[Array], direction: Mapping[int, Array]) -> float:
    """Return ⟨g, v⟩."""
    return inner_and_terms(gradients, direction)[0]


def inner_and_terms(
    gradients: Sequence[Array], direction: Mapping[int, Array]
) -> tuple[float, float]:
    """Return ⟨g, v⟩, and ‖g ⊙ v‖: the size of its terms, to which its rounding is relative."""
    total = size = 0.0
    for position, movement in direction.items():
        terms = gradients[position] * movement
        part = float(terms.sum())
        if np.isnan(part):  # an infinite gradient counts only where the element moves
            terms = np.where(movement != 0, terms, 0.0)
            part = float(terms.sum())
        total += part
        size += norm(terms)
    return total, size
