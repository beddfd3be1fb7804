"""The standard normal distribution on arrays, since NumPy has no ``erf``."""

import math
from functools import cache

import numpy as np

import layerkit as lk

#: From here on, the density and the tail are zero in float64.
_FAR = 40.0


def density(x: lk.Array) -> lk.Array:
    """Return ``φ(x) = exp(−x² / 2) / sqrt(2π)``."""
    xp = lk.array_module(x)
    distance = xp.minimum(abs(x), _FAR)
    result: lk.Array = xp.exp(-0.5 * distance * distance) / math.sqrt(2 * math.pi)
    return result


def cumulative(x: lk.Array) -> lk.Array:
    """Return ``Φ(x)``, to 1e-15 in float64 and to rounding in lesser dtypes.

    The tail ``Φ(−|x|)`` is the density times a smooth ratio, and a polynomial gives that ratio.
    """
    xp = lk.array_module(x)
    t = 1 / (1 + abs(x) / 4)
    u = 2 * t - 1
    tail = xp.zeros_like(u)
    for coefficient in _coefficients(degree=24 if x.itemsize > 4 else 10):
        tail *= u
        tail += coefficient
    tail *= t * density(x)
    return _complement_where(x > 0, tail)


def _complement_where(mask: lk.Array, p: lk.Array) -> lk.Array:
    """Return ``where(mask, 1 − p, p)`` for probabilities, in a tenth of the time of ``where``."""
    result: lk.Array = abs(mask - p)
    return result


@cache
def _coefficients(degree: int) -> list[float]:
    """Fit ``Φ(−a) / (t φ(a))`` in ``2 t − 1``, with ``t = 1 / (1 + a / 4)``; highest first."""
    from numpy.polynomial import chebyshev

    lowest = 0.1  # further out, erfc underflows
    t = lowest + (1 - lowest) * (chebyshev.chebpts2(8 * degree) + 1) / 2
    # erfc takes z = a / sqrt(2). Rounded to float32, z has an exact square, so exp(z²) is accurate.
    z = (4 * (1 / t - 1) / math.sqrt(2)).astype(np.float32).astype(float)
    t = 1 / (1 + z * math.sqrt(2) / 4)
    ratio = np.array([math.erfc(v) * math.exp(v * v) for v in z]) * math.sqrt(math.pi / 2) / t
    u = 2 * t - 1
    series = chebyshev.chebfit(u, ratio, degree)
    series += chebyshev.chebfit(u, ratio - chebyshev.chebval(u, series), degree)  # its own rounding
    return [float(coefficient) for coefficient in chebyshev.cheb2poly(series)[::-1]]
