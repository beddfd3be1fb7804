"""The short floats that cases round to inside their forward."""

import numpy as np


def half(x):
    return x.astype(np.float16)


def single(x):
    return x.astype(np.float32)


def bfloat(x):
    """Round to eight significant bits, keeping the dtype."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)
