"""Layers for language and knowledge bases."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals


class NeuralTensorNetwork(lk.Function):
    """The neural tensor network's score for a pair of entities (Socher et al., 2013)."""

    signature = "e1: batch d, e2: batch d, w: k d d, v: k dd, b: k, u: k"

    def __init__(self, activation=np.tanh):
        self.activation = activation

    def forward(self, inputs):
        e1, e2, w, v, b, u = inputs
        bilinear = np.column_stack([(e1.dot(wk) * e2).sum(1) for wk in w])
        linear = np.hstack((e1, e2)).dot(v.T)
        return self.activation(bilinear + linear + b).dot(u)

    @classmethod
    def _inputs(cls, rng, n, d, k):
        return normals(rng, (n, d), (n, d), (k, d, d), (k, 2 * d), k, k, scale=0.6)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 3, 4, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 1, 3, 5))
        yield lk.Example(cls(activation=np.arctan), *cls._inputs(rng, 5, 2, 3))


@dataclass
class RotatE(lk.Function):
    """RotatE, relations as rotations in the complex plane (Sun et al., 2019)."""

    gamma: float = 6.0
    embedding_range: float = 1.0

    def forward(self, inputs):
        entities, relations, triples = inputs
        re, im = np.split(entities, 2, axis=1)
        z = re + 1j * im
        head, rel, tail = triples.T
        phase = relations[rel] * np.pi / self.embedding_range
        return self.gamma - np.abs(z[head] * np.exp(1j * phase) - z[tail]).sum(axis=-1)

    @classmethod
    def examples(cls, rng):
        triples = np.array([[0, 0, 1], [1, 1, 3], [0, 1, 2]])
        yield lk.Example(cls(), *normals(rng, (4, 6), (2, 3)), triples)

    @classmethod
    def elsewhere(cls, rng):
        triples = rng.integers(0, [6, 3, 6], size=(7, 3))
        yield lk.Example(cls(12.0, 2.5), *normals(rng, (6, 4), (3, 2)), triples)
        yield lk.Example(cls(1.0), *normals(rng, (3, 10), (1, 5)), np.array([[2, 0, 0]]))


class SpatialGatingUnit(lk.Function):
    """The spatial gating unit of gMLP (Liu et al., 2021)."""

    signature = "z: batch n d, weight: n n, bias: n"

    def __init__(self, causal=False, eps=1e-5):
        self.causal = causal
        self.eps = eps

    def forward(self, inputs):
        z, weight, bias = inputs
        half = z.shape[-1] // 2
        u, v = z[..., :half], z[..., half:]
        v = (v - v.mean(-1, keepdims=True)) / np.sqrt(v.var(-1, keepdims=True) + self.eps)
        if self.causal:
            weight = np.tril(weight)
        return u * (weight @ v + bias[:, np.newaxis])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 8), (3, 3), 3))
        yield lk.Example(cls(causal=True), *normals(rng, (1, 4, 6), (4, 4), 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(causal=True, eps=1e-2), *normals(rng, (3, 5, 6), (5, 5), 5))
        yield lk.Example(cls(eps=1e-3), *normals(rng, (1, 2, 10), (2, 2), 2))


class DoRALinear(lk.Function):
    """Weight-decomposed low-rank adaptation, DoRA (Liu et al., 2024)."""

    signature = "x: ... i, w0: o i, a: r i, b: o r, magnitude: o, bias?: o"

    def __init__(self, alpha=2.0):
        self.alpha = alpha

    def forward(self, inputs):
        x, w0, a, b, magnitude, bias = inputs
        rank = len(a)
        direction = w0 + (self.alpha / rank) * (b @ a)
        scale = magnitude / np.linalg.norm(direction, axis=1)
        y = (x @ direction.T) * scale
        if bias is not None:
            y += bias
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (5, 4), (2, 4), (5, 2), 5, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(alpha=8.0), *normals(rng, (2, 3, 6), (4, 6), (3, 6), (4, 3), 4))
        yield lk.Example(cls(alpha=0.5), *normals(rng, 3, (2, 3), (1, 3), (2, 1), 2, 2))
