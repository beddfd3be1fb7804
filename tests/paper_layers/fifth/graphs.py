"""Message passing and pooling on graphs."""

import numpy as np

import layerkit as lk

from ._common import randn, softmax, softplus


def random_edges(rng, nodes, extra):
    """A ring in both directions and some further edges, none of them twice."""
    ring = {(i, (i + step) % nodes) for i in range(nodes) for step in (1, -1)}
    rest = [(i, j) for i in range(nodes) for j in range(nodes) if i != j and (i, j) not in ring]
    return np.array(sorted(ring) + [rest[i] for i in rng.permutation(len(rest))[:extra]]).T


class GATv2(lk.Function):
    """GATv2, from "How Attentive are Graph Attention Networks?" (Brody, Alon and Yahav, 2022)."""

    signature = "x: n d, edges: int[n] 2 e, w_src: d hf, w_dst: d hf, att: h f"

    def __init__(self, slope=0.2, concat=True):
        self.slope = slope
        self.concat = concat

    def forward(self, inputs):
        x, edges, w_src, w_dst, att = inputs
        n, (heads, f) = len(x), att.shape
        src, dst = np.hstack([edges, np.tile(np.arange(n), (2, 1))])
        sent = (x @ w_src).reshape(n, heads, f)[src]
        z = sent + (x @ w_dst).reshape(n, heads, f)[dst]
        score = (np.where(z > 0, z, self.slope * z) * att).sum(-1)

        top = np.full((n, heads), -np.inf)
        np.maximum.at(top, dst, score)
        weight = np.exp(score - top[dst])
        total = np.zeros((n, heads))
        np.add.at(total, dst, weight)

        out = np.zeros((n, heads, f))
        np.add.at(out, dst, sent * (weight / total[dst])[..., None])
        return out.reshape(n, -1) if self.concat else out.mean(axis=1)

    @classmethod
    def examples(cls, rng):
        x, *weights = randn(rng, (5, 3), (3, 4), (3, 4), (2, 2), scale=0.8)
        return [lk.Example(cls(), x, random_edges(rng, 5, 2), *weights)]

    @classmethod
    def elsewhere(cls, rng):
        x, *weights = randn(rng, (7, 2), (2, 12), (2, 12), (3, 4), scale=0.8)
        return [lk.Example(cls(0.1, False), x, random_edges(rng, 7, 4), *weights)]


AGGREGATORS = {
    "mean": lambda m: m.mean(axis=0),
    "max": lambda m: m.max(axis=0),
    "min": lambda m: m.min(axis=0),
    "std": lambda m: np.sqrt(m.var(axis=0) + 1e-5),
}


class PrincipalAggregation(lk.Function):
    """The layer of "Principal Neighbourhood Aggregation for Graph Nets" (Corso et al., 2020)."""

    def __init__(self, delta=1.2, aggregators=("mean", "max", "min", "std")):
        self.delta = delta
        self.aggregators = aggregators

    def forward(self, inputs):
        x, (src, dst), w_message, w_update = inputs
        messages = np.c_[x[dst], x[src]] @ w_message
        rows = []
        for node in range(x.shape[0]):
            inbox = messages[dst == node]
            pooled = np.concatenate([AGGREGATORS[name](inbox) for name in self.aggregators])
            s = np.log(len(inbox) + 1) / self.delta
            rows.append(np.r_[x[node], pooled, pooled * s, pooled / s])
        return np.stack(rows) @ w_update

    @classmethod
    def examples(cls, rng):
        x, *weights = randn(rng, (5, 3), (6, 2), (27, 2))
        return [lk.Example(cls(), x, random_edges(rng, 5, 3), *weights)]

    @classmethod
    def elsewhere(cls, rng):
        x, *weights = randn(rng, (6, 2), (4, 3), (20, 4))
        return [lk.Example(cls(0.9, ("max", "std")), x, random_edges(rng, 6, 7), *weights)]


class MinCutPool(lk.Function):
    """MinCut pooling with its two auxiliary losses (Bianchi, Grattarola and Alippi, 2020)."""

    signature = "x: b n f, adjacency: b n n, logits: b n k, mask?: bool b n"

    def __init__(self, temperature=1.0):
        self.temperature = temperature

    def forward(self, inputs):
        x, adj, logits, mask = inputs
        k = logits.shape[-1]
        s = softmax(logits / self.temperature)
        if mask is not None:
            s = s * mask[:, :, None]
        st = s.transpose(0, 2, 1)
        coarse = st @ adj @ s
        volume = np.einsum("bnk,bn,bnk->b", s, adj.sum(-1), s)
        cut_loss = -np.mean(np.trace(coarse, axis1=1, axis2=2) / volume)

        gram = st @ s
        gram = gram / np.linalg.norm(gram, "fro", axis=(1, 2), keepdims=True)
        ortho_loss = np.linalg.norm(gram - np.eye(k) / np.sqrt(k), axis=(1, 2)).mean()

        coarse[:, range(k), range(k)] = 0
        d = np.sqrt(coarse.sum(-1)) + 1e-15
        return st @ x, coarse / d[:, :, None] / d[:, None, :], cut_loss, ortho_loss

    @staticmethod
    def arrays(rng, b, n, f, k):
        half = rng.uniform(0.05, 0.5, (b, n, n))
        return rng.normal(size=(b, n, f)), half + half.mT, rng.normal(size=(b, n, k))

    @classmethod
    def examples(cls, rng):
        arrays = cls.arrays(rng, 2, 5, 2, 3)
        mask = np.arange(5) < np.array([[5], [4]])
        return [lk.Example(cls(), *arrays), lk.Example(cls(), *arrays, mask)]

    @classmethod
    def elsewhere(cls, rng):
        mask = np.arange(6) < np.array([[4], [6], [5]])
        return [lk.Example(cls(0.6), *cls.arrays(rng, 3, 6, 3, 4), mask)]


class ContinuousFilterConv(lk.Function):
    """SchNet's continuous-filter convolution over the atoms nearby (Schütt et al., 2017)."""

    signature = "x: atoms f, positions: atoms 3, w1: g hidden, w2: hidden f"

    def __init__(self, cutoff=2.5, gamma=4.0):
        self.cutoff = cutoff
        self.gamma = gamma

    def forward(self, inputs):
        x, positions, w1, w2 = inputs
        i, j = np.triu_indices(len(x), k=1)
        d = np.linalg.norm(positions[i] - positions[j], axis=1)
        near = d < self.cutoff
        i, j, d = i[near], j[near], d[near]
        centres = np.linspace(0, self.cutoff, len(w1))
        rbf = np.exp(-self.gamma * np.subtract.outer(d, centres) ** 2)
        filters = (softplus(rbf @ w1) - np.log(2)) @ w2
        filters *= 0.5 * (np.cos(np.pi * d / self.cutoff) + 1)[:, None]
        out = np.zeros_like(x)
        np.add.at(out, i, x[j] * filters)
        np.add.at(out, j, x[i] * filters)
        return out

    @classmethod
    def examples(cls, rng):
        x, w1, w2 = randn(rng, (5, 2), (6, 4), (4, 2))
        return [lk.Example(cls(), x, rng.uniform(0, 2.8, (5, 3)), w1, w2)]

    @classmethod
    def elsewhere(cls, rng):
        x, w1, w2 = randn(rng, (8, 4), (5, 3), (3, 4))
        return [lk.Example(cls(1.8, 8.0), x, rng.uniform(0, 2.2, (8, 3)), w1, w2)]
