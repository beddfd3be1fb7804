"""Small helpers that several layers share."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def relu(x):
    return np.maximum(x, 0)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def logsumexp(x, axis=-1, keepdims=False):
    top = np.max(x, axis=axis, keepdims=True)
    out = top + np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True))
    return out if keepdims else np.squeeze(out, axis)


def unit(x, axis=-1, eps=1e-12):
    return x / np.maximum(np.linalg.norm(x, axis=axis, keepdims=True), eps)


def normals(rng, *shapes, scale=1.0):
    """One normal array for each shape."""
    return [rng.normal(scale=scale, size=shape) for shape in shapes]


def ring_graph(rng, n):
    """The adjacency matrix of a ring with a few random chords."""
    a = np.triu(rng.random((n, n)) < 0.3, 1)
    a[np.arange(n), (np.arange(n) + 1) % n] = True
    return (a | a.T).astype(np.int64)
