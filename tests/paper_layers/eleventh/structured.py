"""Structured, sparse and tree-shaped stand-ins for dense layers."""

import functools
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, sigmoid, softmax


class HypercomplexLinear(lk.Function):
    """Parameterised hypercomplex multiplication, PHM (Zhang et al., 2021)."""

    def forward(self, inputs):
        x, rules, blocks, b = inputs
        weight = sum(np.kron(a, s) for a, s in zip(rules, blocks, strict=True))
        return np.inner(x, weight) + b

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (2, 2, 2), (2, 3, 2), 6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 6), (3, 3, 3), (3, 1, 2), 3))
        yield lk.Example(cls(), *normals(rng, 4, (4, 4, 4), (4, 2, 1), 8))


class ButterflyLinear(lk.Function):
    """A product of butterfly factors (Dao et al., 2019)."""

    signature = "x: batch n, twiddle: levels half 2 2"

    def __init__(self, increasing_stride=True):
        self.increasing_stride = increasing_stride

    def forward(self, inputs):
        x, twiddle = inputs
        batch, n = x.shape
        m = int(np.log2(n))
        assert n == 1 << m, "the width must be a power of two"
        for level in range(m) if self.increasing_stride else reversed(range(m)):
            stride = 1 << level
            t = twiddle[level].reshape(n // (2 * stride), stride, 2, 2).transpose(0, 2, 3, 1)
            x = (t * x.reshape(batch, -1, 1, 2, stride)).sum(axis=3)
        return x.reshape(batch, n)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 8), (3, 4, 2, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 4), (2, 2, 2, 2)))
        yield lk.Example(cls(False), *normals(rng, (2, 16), (4, 8, 2, 2)))


@dataclass
class SoftDecisionTree(lk.Function):
    """A soft decision tree and its balance penalty (Frosst and Hinton, 2017)."""

    beta: float = 1.0
    lam: float = 0.1
    signature = "x: n d, w: inner d, b: inner, leaves: l c"

    def forward(self, inputs):
        x, w, b, leaves = inputs
        right = sigmoid(self.beta * (x @ w.T + b))
        dists = softmax(leaves)
        penalties = []

        def visit(node, reach, depth):
            if node >= len(w):
                return np.outer(reach, dists[node - len(w)])
            p = right[:, node]
            alpha = reach.dot(p) / reach.sum()
            penalties.append(-0.5 * 2.0**-depth * (np.log(alpha) + np.log1p(-alpha)))
            left = visit(2 * node + 1, reach * (1 - p), depth + 1)
            return left + visit(2 * node + 2, reach * p, depth + 1)

        prediction = visit(0, np.ones(len(x)), 0)
        return prediction, self.lam * sum(penalties)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (3, 3), 3, (4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 1.0), *normals(rng, (5, 2), (7, 2), 7, (8, 3)))
        yield lk.Example(cls(2.0, 0.3), *normals(rng, (3, 4), (1, 4), 1, (2, 5), scale=0.6))


class CalibratedLattice(lk.Function):
    """Monotone calibrators that feed an interpolated lattice (Gupta et al., 2016)."""

    signature = "x: n d, increments: d k, vertices: corners"

    def __init__(self, span=(-2.0, 2.0)):
        self.span = span

    def forward(self, inputs):
        x, increments, vertices = inputs
        d, k = increments.shape
        knots = np.linspace(*self.span, k + 1)
        heights = np.insert(np.cumsum(softmax(increments), axis=1), 0, 0.0, axis=1)
        z = np.transpose([np.interp(x[:, i], knots, heights[i]) for i in range(d)])

        out = np.empty(len(x))
        for row, point in enumerate(z):
            weights = functools.reduce(np.kron, [np.array([1 - t, t]) for t in point])
            out[row] = weights @ vertices
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (3, 4), 8))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls((-1.0, 1.5)), *normals(rng, (6, 2), (2, 3), 4))
        yield lk.Example(cls((-3.0, 3.0)), *normals(rng, (3, 4), (4, 5), 16))


@dataclass
class TopKSparseAutoencoder(lk.Function):
    """A sparse autoencoder that keeps its k largest latents (Gao et al., 2024)."""

    k: int = 2
    signature = "x: n d, w_enc: d m, b_enc: m, w_dec: m d, b_pre: d"

    def forward(self, inputs):
        x, w_enc, b_enc, w_dec, b_pre = inputs
        pre = (x - b_pre) @ w_enc + b_enc
        top = np.argpartition(pre, -self.k, axis=1)[:, -self.k :]
        latents = np.zeros_like(pre)
        np.put_along_axis(latents, top, np.take_along_axis(pre, top, 1).clip(0), 1)
        directions = w_dec / np.linalg.norm(w_dec, axis=1)[:, None]
        error = latents @ directions + b_pre - x
        return latents, np.square(error).sum() / np.square(x - x.mean(0)).sum()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (3, 6), 6, (6, 3), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(k=3), *normals(rng, (3, 4), (4, 8), 8, (8, 4), 4))
        yield lk.Example(cls(k=1), *normals(rng, (6, 2), (2, 5), 5, (5, 2), 2))
