"""Layers and losses for recommendation and ranking."""

import itertools

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, relu, sigmoid, softmax


class NeuralMatrixFactorisation(lk.Function):
    """NeuMF, matrix factorisation fused with a perceptron (He et al., 2017)."""

    def __init__(self, factors=2):
        self.factors = factors

    def forward(self, inputs):
        user, item, user_table, item_table, head, *layers = inputs
        p, q, k = user_table[user], item_table[item], self.factors
        gmf = p[:, :k] * q[:, :k]
        h = np.hstack((p[:, k:], q[:, k:]))
        for w, b in zip(layers[::2], layers[1::2], strict=True):
            h = relu(h @ w + b)
        return sigmoid(np.hstack((gmf, h)) @ head)

    @classmethod
    def _call(cls, rng, batch, factors, sizes):
        d = factors + sizes[0] // 2
        shapes = [(4, d), (5, d), factors + sizes[-1]]
        for a, b in itertools.pairwise(sizes):
            shapes += [(a, b), b]
        ids = rng.integers(4, size=batch), rng.integers(5, size=batch)
        return lk.Example(cls(factors), *ids, *normals(rng, *shapes, scale=0.7))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 4, 2, [4, 3])

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 7, 3, [6, 4, 2])
        yield cls._call(rng, 2, 1, [2, 5])


class HigherOrderFactorisationMachine(lk.Function):
    """The ANOVA kernel of a higher-order factorisation machine (Blondel et al., 2016)."""

    signature = "x: batch features, p: features rank"

    def __init__(self, degree=3):
        self.degree = degree

    def forward(self, inputs):
        x, p = inputs
        batch, features = x.shape
        table = np.zeros((self.degree + 1, features + 1, batch, p.shape[1]))
        table[0] = 1
        for t in range(1, self.degree + 1):
            for j in range(t, features + 1):
                table[t, j] = (
                    table[t, j - 1] + np.outer(x[:, j - 1], p[j - 1]) * table[t - 1, j - 1]
                )
        return table[2:, -1].sum(axis=(0, 2))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (3, 6), (6, 2)))
        yield lk.Example(cls(2), *normals(rng, (5, 3), (3, 1)))


class NeuralSort(lk.Function):
    """NeuralSort's relaxed permutation matrix (Grover et al., 2019)."""

    signature = "scores: batch n"

    def __init__(self, tau=1.0):
        self.tau = tau

    def forward(self, inputs):
        s = inputs[0][:, :, None]
        n = s.shape[1]
        b = np.abs(s - s.transpose(0, 2, 1)) @ np.ones((n, n))
        c = s * (n + 1 - 2 * (np.arange(n) + 1))
        return softmax((c - b).transpose(0, 2, 1) / self.tau)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.3), rng.normal(size=(1, 7)))
        yield lk.Example(cls(4.0), rng.normal(size=(4, 3)))


class RankNetLoss(lk.Function):
    """RankNet's cross-entropy over ordered pairs of documents (Burges et al., 2005)."""

    signature = "scores: n, relevance: int n"

    def __init__(self, sigma=1.0):
        self.sigma = sigma

    def forward(self, inputs):
        scores, relevance = inputs
        better, worse = np.nonzero(relevance[:, None] > relevance[None, :])
        if better.size == 0:
            return np.zeros(())
        return np.log1p(np.exp(-self.sigma * (scores[better] - scores[worse]))).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=5), np.array([2, 0, 1, 0, 1]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.5), rng.normal(size=8), rng.permutation(8) // 2)
        yield lk.Example(cls(0.5), rng.normal(size=2), np.array([0, 3]))


class CollaborativeMemory(lk.Function):
    """The neighbourhood hops of a collaborative memory network (Ebesu et al., 2018)."""

    def __init__(self, hops=2):
        self.hops = hops

    def forward(self, inputs):
        user, item, memory, external, w, has_rated = inputs
        z = user + item
        for hop in range(self.hops):
            scores = z @ memory.T
            scores[~has_rated] = -np.inf
            o = softmax(scores) @ external
            if hop < self.hops - 1:
                z = relu(z @ w + o)
        return o

    @classmethod
    def _call(cls, rng, batch, users, d, hops):
        has_rated = rng.random((batch, users)) < 0.5
        has_rated[:, :2] = True
        arrays = normals(rng, (batch, d), (batch, d), (users, d), (users, d), (d, d), scale=0.7)
        return lk.Example(cls(hops), *arrays, has_rated)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 2, 5, 3, hops=2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 4, 7, 2, hops=3)
        yield cls._call(rng, 1, 4, 5, hops=1)
