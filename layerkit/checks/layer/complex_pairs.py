"""Complex arrays as real ones, so that the checks need to know only real numbers.

An array z = a + ib of shape S travels as a real array of shape (*S, 2) that holds a and b. Its
gradient holds ∂L/∂a and ∂L/∂b. PyTorch stores that as ∂L/∂a + i ∂L/∂b, and JAX as the conjugate:
each backend converts from its own convention.
"""

import numpy as np

from ...core.arrays import Array


def as_pairs(array: Array) -> Array:
    """Return a complex array as pairs of reals, and any other as it is."""
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def as_complex(pairs: Array) -> Array:
    """Return the complex array that these pairs of reals stand for."""
    if pairs.shape[-1:] != (2,):
        raise ValueError("a complex number has two parts")
    array = np.empty_like(pairs[..., 0], np.result_type(pairs, np.complex64))
    array.real, array.imag = pairs[..., 0], pairs[..., 1]
    return array


def conjugated(pairs: Array) -> Array:
    """Return the pairs with their imaginary parts negated."""
    return np.asarray(pairs * np.array([1, -1], pairs.dtype))
