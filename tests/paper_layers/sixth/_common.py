"""Helpers that the layers share."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def logsumexp(x, axis=-1):
    top = np.max(x, axis=axis, keepdims=True)
    return np.log(np.exp(x - top).sum(axis=axis)) + np.squeeze(top, axis=axis)


def log_softmax(x):
    return x - logsumexp(x)[..., None]


def normals(rng, *shapes, scale=1.0):
    """One normal array for each shape."""
    return [rng.normal(scale=scale, size=shape) for shape in shapes]
