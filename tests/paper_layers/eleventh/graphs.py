"""Layers on graphs and knowledge bases."""

from dataclasses import dataclass
from math import comb

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, softmax


def _ring_with_chords(rng, n):
    """The edges of a connected graph, each listed once."""
    ring = [(i, (i + 1) % n) for i in range(n)]
    chords = [(0, j) for j in range(2, n - 1) if rng.random() < 0.6]
    return np.array(ring + chords).T


def _adjacency(rng, n):
    a = np.zeros((n, n), dtype=bool)
    a[tuple(_ring_with_chords(rng, n))] = True
    return a | a.T


class BernsteinFilter(lk.Function):
    """BernNet's spectral filter in the Bernstein basis (He et al., 2021)."""

    signature = "x: n f, theta: terms, adjacency: bool n n"

    def forward(self, inputs):
        x, theta, adjacency = inputs
        order = theta.size - 1
        adj = adjacency.astype(float)
        d = adj.sum(axis=1) ** -0.5
        eye = np.eye(len(adj))
        lap = eye - d[:, None] * adj * d
        power = np.linalg.matrix_power
        theta = np.maximum(theta, 0)
        out = np.zeros_like(x)
        for k in range(order + 1):
            out += (
                theta[k]
                * comb(order, k)
                / 2**order
                * (power(2 * eye - lap, order - k) @ power(lap, k) @ x)
            )
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.uniform(0.2, 2, 4), _adjacency(rng, 5))

    @classmethod
    def elsewhere(cls, rng):
        for n, f, terms in [(7, 2, 6), (4, 5, 3)]:
            theta = rng.normal(0.7, 1, terms)
            yield lk.Example(cls(), rng.normal(size=(n, f)), theta, _adjacency(rng, n))


@dataclass
class SoftmaxAggregation(lk.Function):
    """DeeperGCN's softmax aggregation with message normalisation (Li et al., 2020)."""

    eps: float = 1e-7
    signature = "h: n d, edge_features: e d, beta:, s:, edges: int[n] 2 e"

    def forward(self, inputs):
        h, edge_features, beta, s, (src, dst) = inputs
        messages = np.maximum(h[src] + edge_features, 0) + self.eps
        logits = beta * messages

        peak = np.full(h.shape, -np.inf)
        np.maximum.at(peak, dst, logits)
        weights = np.exp(logits - peak[dst])
        total = np.zeros_like(h)
        np.add.at(total, dst, weights)
        m = np.zeros_like(h)
        np.add.at(m, dst, messages * weights / total[dst])

        m_norm = np.maximum(np.linalg.norm(m, axis=1, keepdims=True), 1e-12)
        return h + s * np.linalg.norm(h, axis=1, keepdims=True) * m / m_norm

    @staticmethod
    def _inputs(rng, n, d):
        edges = _ring_with_chords(rng, n)
        edges = np.hstack([edges, edges[::-1]])
        features = rng.normal(0.5, 1, (edges.shape[1], d))
        return rng.normal(size=(n, d)), features, np.array(1.2), np.array(0.8), edges

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 5, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-3), *cls._inputs(rng, 7, 2))
        yield lk.Example(cls(1e-2), *cls._inputs(rng, 4, 5))


class SheafDiffusion(lk.Function):
    """A step of neural sheaf diffusion with general restriction maps (Bodnar et al., 2022)."""

    def forward(self, inputs):
        x, w_sheaf, w_left, w_right, edges = inputs
        n, d, f = x.shape

        def restriction(v, u):
            return np.tanh(np.append(x[v], x[u]) @ w_sheaf).reshape(d, d)

        lap = np.zeros((n * d, n * d))
        for v, u in edges.T:
            f_v, f_u = restriction(v, u), restriction(u, v)
            sv, su = slice(v * d, (v + 1) * d), slice(u * d, (u + 1) * d)
            lap[sv, sv] += f_v.T @ f_v
            lap[su, su] += f_u.T @ f_u
            lap[sv, su] -= f_v.T @ f_u
            lap[su, sv] -= f_u.T @ f_v
        scale = 1 / np.sqrt(np.diag(lap) + 1)
        lap = lap * np.outer(scale, scale)

        z = lap @ np.kron(np.eye(n), w_left) @ x.reshape(n * d, f) @ w_right
        return x - np.where(z > 0, z, np.exp(z) - 1).reshape(n, d, f)

    @classmethod
    def _example(cls, rng, n, d, f):
        arrays = normals(rng, (n, d, f), (2 * d * f, d * d), (d, d), (f, f), scale=0.6)
        return lk.Example(cls(), *arrays, _ring_with_chords(rng, n))

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 4, 2, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 5, 3, 1)
        yield cls._example(rng, 6, 1, 3)


class GraphormerAttention(lk.Function):
    """Attention with centrality and shortest-path encodings (Ying et al., 2021)."""

    signature = "x: n d, qkv: 3 h d e, by_degree: degrees d, by_distance: hops h, adj: bool n n"

    def forward(self, inputs):
        x, qkv, by_degree, by_distance, adj = inputs
        n = len(x)
        dist = np.where(adj, 1, n)
        np.fill_diagonal(dist, 0)
        for via in range(n):  # Floyd-Warshall
            dist = np.minimum(dist, dist[:, [via]] + dist[[via], :])

        x = x + by_degree.take(adj.sum(1), axis=0, mode="clip")
        q, k, v = x @ qkv
        bias = by_distance[np.minimum(dist, len(by_distance) - 1)].transpose(2, 0, 1)
        attention = softmax(q @ np.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5 + bias)
        return np.concatenate(attention @ v, axis=-1)

    @classmethod
    def _example(cls, rng, n, d, h, e, degrees, hops):
        arrays = normals(rng, (n, d), (3, h, d, e), (degrees, d), (hops, h), scale=0.6)
        return lk.Example(cls(), *arrays, _adjacency(rng, n))

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 5, 3, 2, 2, 4, 3)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 7, 2, 3, 1, 5, 4)
        yield cls._example(rng, 4, 4, 1, 3, 3, 2)


@dataclass
class HolographicEmbedding(lk.Function):
    """HolE's circular-correlation score, with its ranking loss (Nickel et al., 2016)."""

    margin: float = 0.2

    def forward(self, inputs):
        entities, relations, positive, negative = inputs

        def probability(triples):
            s, p, o = triples.T
            ccorr = np.real(np.fft.ifft(np.conj(np.fft.fft(entities[s])) * np.fft.fft(entities[o])))
            return 0.5 * (1 + np.tanh(0.5 * np.sum(relations[p] * ccorr, axis=1)))

        violation = self.margin + probability(negative) - probability(positive)
        return violation[violation > 0].sum() / len(positive)

    @staticmethod
    def _inputs(rng, entities, relations, d, n):
        positive = rng.integers([entities, relations, entities], size=(n, 3))
        negative = positive.copy()
        negative[:, 2] = (negative[:, 2] + rng.integers(1, entities, n)) % entities
        return *normals(rng, (entities, d), (relations, d), scale=0.6), positive, negative

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 5, 2, 4, 6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), *cls._inputs(rng, 4, 3, 5, 4))
        yield lk.Example(cls(0.1), *cls._inputs(rng, 7, 1, 3, 9))
