"""Helpers shared by the layers."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def logsumexp(x, axis=-1, keepdims=False):
    top = np.max(x, axis=axis, keepdims=True)
    out = top + np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True))
    return out if keepdims else np.squeeze(out, axis=axis)


def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis=axis, keepdims=True)


def normals(rng, *shapes, scale=1.0):
    """One normal array for each shape."""
    return [rng.normal(scale=scale, size=shape) for shape in shapes]


def random_graph(rng, n, p=0.3):
    """A symmetric adjacency matrix: a ring with some random chords."""
    adj = np.triu(rng.random((n, n)) < p, 1)
    adj[np.arange(n), (np.arange(n) + 1) % n] = True
    return adj | adj.T
