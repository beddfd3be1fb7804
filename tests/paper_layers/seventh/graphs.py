"""Layers for graphs."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, random_graph, sigmoid


class GCNII(lk.Function):
    """Graph convolution with initial residual and identity mapping (Chen et al., 2020)."""

    signature = "h0: n d, adj: n n, weights: layers d d"

    def __init__(self, alpha=0.1, lam=0.5):
        self.alpha = alpha
        self.lam = lam

    def forward(self, inputs):
        h0, adj, weights = inputs
        a = adj + np.eye(len(adj))
        d_inv_sqrt = np.diag(np.power(a.sum(axis=1), -0.5))
        p = d_inv_sqrt @ a @ d_inv_sqrt
        h = h0
        for layer, w in enumerate(weights, start=1):
            beta = math.log(self.lam / layer + 1)
            support = (1 - self.alpha) * p @ h + self.alpha * h0
            h = np.maximum(support @ ((1 - beta) * np.identity(len(w)) + beta * w), 0)
        return h

    @classmethod
    def examples(cls, rng):
        h0, weights = normals(rng, (5, 3), (2, 3, 3))
        yield lk.Example(cls(), h0, random_graph(rng, 5).astype(float), weights)

    @classmethod
    def elsewhere(cls, rng):
        h0, weights = normals(rng, (7, 2), (4, 2, 2))
        yield lk.Example(cls(0.3, 1.5), h0, random_graph(rng, 7).astype(float), weights)
        h0, weights = normals(rng, (4, 5), (1, 5, 5))
        yield lk.Example(cls(alpha=0.5), h0, rng.random((4, 4)), weights)


class TopKGraphPool(lk.Function):
    """The gPool layer of Graph U-Nets (Gao and Ji, 2019)."""

    def __init__(self, ratio=0.5, augment=True):
        self.ratio = ratio
        self.augment = augment

    def forward(self, inputs):
        x, adj, p = inputs
        k = max(2, int(self.ratio * x.shape[0]))
        y = x.dot(p) / np.linalg.norm(p)
        idx = np.argsort(y)[::-1][:k]
        if self.augment:
            adj = np.linalg.matrix_power(adj, 2)
        return x[idx] * sigmoid(y[idx])[:, None], adj[np.ix_(idx, idx)]

    @classmethod
    def examples(cls, rng):
        x, p = normals(rng, (6, 3), 3)
        yield lk.Example(cls(), x, random_graph(rng, 6).astype(float), p)

    @classmethod
    def elsewhere(cls, rng):
        x, p = normals(rng, (8, 2), 2)
        yield lk.Example(cls(0.8, augment=False), x, rng.random((8, 8)), p)
        x, p = normals(rng, (5, 4), 4)
        yield lk.Example(cls(ratio=0.2), x, random_graph(rng, 5).astype(float), p)


class FrequencyAdaptiveConv(lk.Function):
    """The frequency adaptation graph convolution, FAGCN (Bo et al., 2021)."""

    signature = "h: n d, h0: n d, gate: k, edges: int[n] 2 e"

    def __init__(self, eps=0.3):
        self.eps = eps

    def forward(self, inputs):
        h, h0, gate, edges = inputs
        src, dst = edges
        degree = np.bincount(dst, minlength=h.shape[0]).clip(min=1)
        alpha = np.tanh(np.hstack((h[dst], h[src])) @ gate)
        coeff = alpha / np.sqrt(degree[src] * degree[dst])
        out = self.eps * h0
        np.add.at(out, dst, coeff[:, None] * h[src])
        return out

    @classmethod
    def examples(cls, rng):
        edges = np.array(np.nonzero(random_graph(rng, 5)))
        yield lk.Example(cls(), *normals(rng, (5, 3), (5, 3), 6), edges)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.1), *normals(rng, (7, 2), (7, 2), 4), rng.integers(7, size=(2, 9)))
        edges = np.array([[1, 2, 3], [0, 0, 0]])
        yield lk.Example(cls(1.0), *normals(rng, (4, 4), (4, 4), 8), edges)
