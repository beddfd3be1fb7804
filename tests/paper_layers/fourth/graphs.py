"""Layers on graphs, given as edge lists or as adjacency matrices."""

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid, softmax


def random_edges(rng, nodes, count):
    """Distinct directed edges without self-loops, as a (2, count) array."""
    pairs = np.argwhere(~np.eye(nodes, dtype=bool))
    return rng.permutation(pairs)[:count].T.copy()


def random_adjacency(rng, *shape):
    """Symmetric positive weights with a zero diagonal."""
    upper = np.triu(rng.uniform(0.2, 1.0, (*shape, shape[-1])), 1)
    return upper + upper.swapaxes(-1, -2)


class GATv2(lk.Function):
    """From "How Attentive are Graph Attention Networks?" (Brody et al., 2022)."""

    signature = "x: n f, edges: int[n] 2 e, w_src: f hd, w_dst: f hd, att: heads d"

    def __init__(self, negative_slope=0.2, concat=True):
        self.negative_slope = negative_slope
        self.concat = concat

    def forward(self, inputs):
        x, edges, w_src, w_dst, att = inputs
        n = x.shape[0]
        heads, d = att.shape
        src = np.concatenate([edges[0], np.arange(n)])
        dst = np.concatenate([edges[1], np.arange(n)])
        messages = (x @ w_src).reshape(n, heads, d)[src]
        z = messages + (x @ w_dst).reshape(n, heads, d)[dst]
        score = (np.where(z > 0, z, self.negative_slope * z) * att).sum(-1)

        top = np.full((n, heads), -np.inf)
        np.maximum.at(top, dst, score)
        alpha = np.exp(score - top[dst])
        total = np.zeros((n, heads))
        np.add.at(total, dst, alpha)
        out = np.zeros((n, heads, d))
        np.add.at(out, dst, messages * (alpha / total[dst])[..., None])
        return out.reshape(n, -1) if self.concat else out.mean(axis=1)

    @classmethod
    def examples(cls, rng):
        weights = randn(rng, (3, 4), (3, 4), (2, 2))
        return [lk.Example(cls(), rng.normal(size=(4, 3)), random_edges(rng, 4, 6), *weights)]

    @classmethod
    def elsewhere(cls, rng):
        x, *weights = randn(rng, (6, 2), (2, 12), (2, 12), (3, 4), scale=0.8)
        return [lk.Example(cls(0.1, concat=False), x, random_edges(rng, 6, 9), *weights)]


class ChebConv(lk.Function):
    """Spectral graph convolution with Chebyshev polynomials (Defferrard et al., 2016)."""

    signature = "x: n f, adjacency: n n, theta: k f o"

    def __init__(self, lambda_max=None):
        self.lambda_max = lambda_max

    def forward(self, inputs):
        x, adjacency, theta = inputs
        eye = np.identity(len(x))
        d_inv_sqrt = np.diag(adjacency.sum(axis=1) ** -0.5)
        laplacian = eye - d_inv_sqrt @ adjacency @ d_inv_sqrt
        lambda_max = self.lambda_max
        if lambda_max is None:
            lambda_max = np.linalg.eigvalsh(laplacian)[-1]
        scaled = 2 * laplacian / lambda_max - eye
        terms = [x, scaled @ x]
        while len(terms) < len(theta):
            terms.append(2 * scaled @ terms[-1] - terms[-2])
        return np.einsum("knf,kfo->no", np.array(terms[: len(theta)]), theta)

    @classmethod
    def examples(cls, rng):
        x, theta = randn(rng, (5, 3), (3, 3, 2))
        return [lk.Example(cls(), x, random_adjacency(rng, 5), theta)]

    @classmethod
    def elsewhere(cls, rng):
        x, theta = randn(rng, (7, 2), (5, 2, 4))
        return [
            lk.Example(cls(lambda_max=2.0), x, random_adjacency(rng, 7), theta),
            lk.Example(cls(), x[:4], random_adjacency(rng, 4), theta[:2]),
        ]


class EGNNLayer(lk.Function):
    """From "E(n) Equivariant Graph Neural Networks" (Satorras et al., 2021)."""

    def __init__(self, normalize=False):
        self.normalize = normalize

    def forward(self, inputs):
        h, pos, edges, w_edge, w_coord, w_node = inputs
        row, col = edges
        n = len(h)

        def silu(z):
            return z * sigmoid(z)

        def segment_sum(values):
            result = np.zeros((n, values.shape[1]), dtype=values.dtype)
            np.add.at(result, row, values)
            return result

        diff = pos[row] - pos[col]
        radial = np.sum(diff * diff, axis=1)
        if self.normalize:
            diff = diff / (np.sqrt(radial)[:, None] + 1)
        m = silu(np.column_stack([h[row], h[col], radial]) @ w_edge)
        degree = np.bincount(row, minlength=n).clip(min=1)
        pos = pos + segment_sum(diff * np.tanh(m @ w_coord)[:, None]) / degree[:, None]
        h = h + silu(np.concatenate([h, segment_sum(m)], axis=1) @ w_node)
        return h, pos

    @classmethod
    def examples(cls, rng):
        h, pos, *weights = randn(rng, (4, 2), (4, 3), (5, 3), 3, (5, 2), scale=0.7)
        return [lk.Example(cls(), h, pos, random_edges(rng, 4, 7), *weights)]

    @classmethod
    def elsewhere(cls, rng):
        h, pos, *weights = randn(rng, (6, 3), (6, 2), (7, 4), 4, (7, 3), scale=0.7)
        return [lk.Example(cls(normalize=True), h, pos, random_edges(rng, 6, 10), *weights)]


class MinCutPool(lk.Function):
    """MinCut pooling (Bianchi et al., 2020): the pooled graph and its two auxiliary losses."""

    signature = "x: b n f, adj: b n n, logits: b n k, mask?: bool b n"

    def __init__(self, temperature=1.0):
        self.temperature = temperature

    def forward(self, inputs):
        x, adj, logits, mask = inputs
        k = logits.shape[-1]
        s = softmax(logits / self.temperature)
        if mask is not None:
            s = s * mask[:, :, None]
        st = s.transpose(0, 2, 1)
        pooled_adj = st @ adj @ s
        volume = np.einsum("bnk,bn,bnk->b", s, adj.sum(-1), s)
        cut_loss = -np.mean(np.einsum("bii->b", pooled_adj) / volume)

        ss = st @ s
        ss = ss / np.linalg.norm(ss, axis=(1, 2), keepdims=True)
        ortho_loss = np.linalg.norm(ss - np.eye(k) / np.sqrt(k), "fro", axis=(1, 2)).mean()

        diagonal = np.arange(k)
        pooled_adj[:, diagonal, diagonal] = 0
        d = np.sqrt(pooled_adj.sum(-1))[:, None] + 1e-15
        return st @ x, pooled_adj / d / d.transpose(0, 2, 1), cut_loss, ortho_loss

    @classmethod
    def examples(cls, rng):
        x, logits = randn(rng, (2, 5, 2), (2, 5, 3))
        return [lk.Example(cls(), x, random_adjacency(rng, 2, 5), logits)]

    @classmethod
    def elsewhere(cls, rng):
        x, logits = randn(rng, (3, 6, 3), (3, 6, 4))
        mask = np.arange(6) < np.array([[6], [4], [5]])
        return [lk.Example(cls(0.7), x, random_adjacency(rng, 3, 6), logits, mask)]
