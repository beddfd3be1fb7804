"""Functions and gradients that several topics use."""

import math

import numpy as np


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def softmax_grad(x, g, axis=-1):
    p = softmax(x)
    return p * (g - (g * p).sum(axis, keepdims=True))


erf = np.vectorize(math.erf, otypes=[float])


def tanh_grad(x, g):
    return g * (1 - np.tanh(x) ** 2)


def half(x):
    return x.astype(np.float16)


def single(x):
    return x.astype(np.float32)


def bfloat(x):
    """Round to eight significant bits, keeping the dtype."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)


def length(x):
    return np.sqrt((x * x).sum(-1, keepdims=True))


def relu(x):
    return np.maximum(x, 0)


def ranks(x):
    return np.argsort(np.argsort(x, kind="stable"))
