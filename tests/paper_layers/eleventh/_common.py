"""Small pieces that several of these layers share."""

import numpy as np


def normals(rng, *shapes, scale=1.0):
    return [scale * rng.normal(size=shape) for shape in shapes]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def logsumexp(x, axis=-1):
    top = np.max(x, axis=axis, keepdims=True)
    return np.squeeze(top, axis) + np.log(np.sum(np.exp(x - top), axis=axis))


def unit(x, axis=-1):
    return x / np.linalg.norm(x, axis=axis, keepdims=True)
