"""Layers on graphs and hypergraphs."""

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid


class EdgeNetworkMessages(lk.Function):
    """Message passing with an edge network (Gilmer et al., 2017)."""

    def __init__(self, aggregate="sum"):
        self.aggregate = aggregate

    def forward(self, inputs):
        h, edges, features, w, b = inputs
        n, d = h.shape
        matrices = (features @ w + b).reshape(-1, d, d)
        out = np.zeros_like(h)
        for (source, target), matrix in zip(edges, matrices, strict=True):
            out[target] += matrix @ h[source]
        if self.aggregate == "mean":
            out /= np.maximum(np.bincount(edges[:, 1], minlength=n), 1)[:, None]
        return out

    @classmethod
    def examples(cls, rng):
        edges = np.array([[0, 1], [1, 0], [1, 2], [2, 1], [3, 2]])
        yield lk.Example(cls(), rng.normal(size=(4, 2)), edges, *normals(rng, (5, 3), (3, 4), 4))

    @classmethod
    def elsewhere(cls, rng):
        edges = rng.integers(5, size=(8, 2))
        yield lk.Example(
            cls("mean"), rng.normal(size=(5, 3)), edges, *normals(rng, (8, 2), (2, 9), 9)
        )
        edges = rng.integers(3, size=(4, 2))
        yield lk.Example(cls(), rng.normal(size=(3, 4)), edges, *normals(rng, (4, 1), (1, 16), 16))


class ResidualGatedGraphConv(lk.Function):
    """Residual gated graph convolution with edge features (Bresson and Laurent, 2017)."""

    signature = "h: nodes d, e: edges d, index: int[nodes] 2 edges, weights: 5 d d"

    def __init__(self, eps=1e-6):
        self.eps = eps

    def forward(self, inputs):
        h, e, (src, dst), (w_a, w_b, w_c, w_d, w_e) = inputs
        e_hat = e @ w_c + (h @ w_d)[src] + (h @ w_e)[dst]
        gate = sigmoid(e_hat)
        numerator = np.zeros(h.shape)
        denominator = np.full(h.shape, self.eps)
        np.add.at(numerator, dst, gate * (h @ w_b)[src])
        np.add.at(denominator, dst, gate)
        h_hat = h @ w_a + numerator / denominator
        return h + np.maximum(h_hat, 0), e + np.maximum(e_hat, 0)

    @classmethod
    def examples(cls, rng):
        index = np.array([[0, 1, 2, 3, 0, 2], [1, 2, 3, 0, 2, 0]])
        yield lk.Example(
            cls(), *normals(rng, (4, 3), (6, 3)), index, rng.normal(size=(5, 3, 3)) / 2
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1e-2),
            *normals(rng, (6, 2), (9, 2)),
            rng.integers(6, size=(2, 9)),
            rng.normal(size=(5, 2, 2)) / 2,
        )
        yield lk.Example(
            cls(1e-4),
            *normals(rng, (3, 4), (5, 4)),
            rng.integers(3, size=(2, 5)),
            rng.normal(size=(5, 4, 4)) / 2,
        )


class HypergraphConvolution(lk.Function):
    """Hyperedge convolution of hypergraph neural networks (Feng et al., 2019)."""

    def forward(self, inputs):
        x, incidence, w, theta = inputs
        h = incidence.astype(float)
        dv = np.diag(np.power(h @ w, -0.5))
        de = np.diag(1.0 / h.sum(axis=0))
        g = np.linalg.multi_dot([dv, h, np.diag(w), de, h.T, dv])
        return g @ x @ theta

    @classmethod
    def examples(cls, rng):
        incidence = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 0], [1, 1, 1]])
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            incidence,
            rng.uniform(0.5, 2, 3),
            rng.normal(size=(3, 2)),
        )

    @classmethod
    def elsewhere(cls, rng):
        incidence = (
            np.eye(6, 4, dtype=int) + np.eye(6, 4, -1, dtype=int) + np.eye(6, 4, -2, dtype=int)
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(6, 2)),
            incidence,
            rng.uniform(0.5, 2, 4),
            rng.normal(size=(2, 5)),
        )
        incidence = np.array([[True, False], [True, True], [False, True]])
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 4)),
            incidence,
            rng.uniform(0.5, 2, 2),
            rng.normal(size=(4, 1)),
        )
