"""The small helpers that a researcher keeps beside their layers."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def softmax_grad(p, gp, axis=-1):
    return p * (gp - (gp * p).sum(axis=axis, keepdims=True))


def log_softmax(x, axis=-1):
    shifted = x - np.max(x, axis=axis, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def unit_grad(x, gu):
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    return gu / length - x * (gu * x).sum(axis=-1, keepdims=True) / length**3
