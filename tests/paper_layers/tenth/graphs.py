"""Graphs and relations."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.tenth._common import normals, softmax, softplus


def _adjacency(rng, n):
    upper = np.triu(rng.uniform(0.2, 1, (n, n)), 1)
    return upper + upper.T


class ModularityPooling(lk.Function):
    """DMoN, clustering by modularity with a penalty on collapse (Tsitsulin et al., 2023)."""

    signature = "features: n d, adjacency: n n, weight: d k"

    def __init__(self, collapse=1.0):
        self.collapse = collapse

    def forward(self, inputs):
        features, adjacency, weight = inputs
        c = softmax(features @ weight)
        n, k = c.shape
        degrees = adjacency.sum(axis=0)
        two_m = degrees.sum()
        excess = adjacency - np.outer(degrees, degrees) / two_m
        modularity = np.trace(np.linalg.multi_dot([c.T, excess, c])) / two_m
        sizes = c.sum(axis=0)
        collapse = np.linalg.norm(sizes) / n * np.sqrt(k) - 1
        pooled = (c / sizes).T @ features
        pooled = 1.0507 * np.where(pooled > 0, pooled, 1.67326 * (np.exp(pooled) - 1))
        return pooled, self.collapse * collapse - modularity

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(5, 3)), _adjacency(rng, 5), rng.normal(size=(3, 2))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.3), rng.normal(size=(6, 2)), _adjacency(rng, 6), rng.normal(size=(2, 4))
        )


class GaussianMixtureConv(lk.Function):
    """MoNet's convolution, with Gaussian kernels on pseudo-coordinates (Monti et al., 2017)."""

    signature = "x: n c, edges: int[n] 2 e, pseudo: e d, mu: k d, log_sigma: k d, g: k c o"

    def __init__(self, aggr="mean"):
        self.aggr = aggr

    def forward(self, inputs):
        x, (src, dst), pseudo, mu, log_sigma, g = inputs
        z = (pseudo[:, None] - mu) / np.exp(log_sigma)
        kernel = np.exp(-0.5 * np.einsum("ekd,ekd->ek", z, z))
        messages = np.einsum("ek,ec,kco->eo", kernel, np.take(x, src, axis=0), g)
        out = np.zeros((x.shape[0], g.shape[2]), dtype=messages.dtype)
        np.add.at(out, dst, messages)
        if self.aggr == "mean":
            out /= np.bincount(dst, minlength=len(x)).clip(1)[:, None]
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.integers(4, size=(2, 7)),
            *normals(rng, (7, 2), (2, 2), (2, 2), (2, 3, 2), scale=0.6),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(6, 2)),
            rng.integers(6, size=(2, 9)),
            *normals(rng, (9, 3), (4, 3), (4, 3), (4, 2, 5), scale=0.6),
        )
        yield lk.Example(
            cls("add"),
            rng.normal(size=(3, 2)),
            rng.integers(3, size=(2, 5)),
            *normals(rng, (5, 1), (3, 1), (3, 1), (3, 2, 4), scale=0.6),
        )


def _ccorr(a, b):
    return np.real(np.fft.ifft(np.conj(np.fft.fft(a)) * np.fft.fft(b)))


class CompGCN(lk.Function):
    """Messages that compose a neighbour with its relation (Vashishth et al., 2020)."""

    signature = "ent: n d, rel: r d, triples: int e 3, w: 3 d o, w_rel: d o, loop: d"

    def __init__(self, op="corr"):
        self.op = op

    def compose(self, e, r):
        match self.op:
            case "corr":
                return _ccorr(e, r)
            case "mult":
                return e * r
            case "sub":
                return e - r
        raise ValueError(f"unknown composition {self.op!r}")

    def forward(self, inputs):
        ent, rel, triples, (w_in, w_out, w_self), w_rel, loop = inputs
        heads, kinds, tails = triples.T
        out = self.compose(ent, loop) @ w_self
        for source, target, w in ((heads, tails, w_in), (tails, heads, w_out)):
            incidence = (np.arange(len(ent))[:, None] == target).astype(ent.dtype)
            incidence /= np.maximum(incidence.sum(1, keepdims=True), 1)
            out = out + incidence @ self.compose(ent[source], rel[kinds]) @ w
        return np.tanh(out / 3), rel @ w_rel

    @staticmethod
    def _inputs(rng, n, r, e, d, o):
        ent, rel, *weights = normals(rng, (n, d), (r, d), (3, d, o), (d, o), (d,), scale=0.8)
        return ent, rel, rng.integers([n, r, n], size=(e, 3)), *weights

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4, 2, 6, 4, 2))
        yield lk.Example(cls("mult"), *cls._inputs(rng, 4, 2, 6, 4, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 5, 3, 8, 3, 4))
        yield lk.Example(cls("mult"), *cls._inputs(rng, 3, 4, 5, 5, 3))


@dataclass
class AcyclicityLagrangian(lk.Function):
    """A linear structural model's fit, with DAG-GNN's acyclicity penalty (Yu et al., 2019)."""

    rho: float = 1.0
    multiplier: float = 0.5
    l1: float = 0.1
    signature = "x: n d, a: d d"

    def forward(self, inputs):
        x, a = inputs
        n, d = x.shape
        fit = 0.5 / n * np.linalg.norm(x - x @ a, "fro") ** 2
        h = np.linalg.matrix_power(np.eye(d) + a * a / d, d).trace() - d
        return fit + self.multiplier * h + 0.5 * self.rho * h * h + self.l1 * np.abs(a).sum()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 3), (3, 3), scale=0.6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.0, 0.1, 0.02), *normals(rng, (4, 5), (5, 5), scale=0.5))


class GumbelBoxContainment(lk.Function):
    """The log probability that one Gumbel box lies in another (Dasgupta et al., 2020)."""

    signature = "lower: n d, upper: n d, pairs: int[n] b 2"

    def __init__(self, beta=0.3, temperature=1.0):
        self.beta = beta
        self.temperature = temperature

    def log_volume(self, z, top):
        side = top - z - 2 * np.euler_gamma * self.beta
        return np.log(self.temperature * softplus(side / self.temperature) + 1e-13).sum(-1)

    def forward(self, inputs):
        lower, upper, pairs = inputs
        z, top = lower[pairs], upper[pairs]
        meet_z = self.beta * np.logaddexp.reduce(z / self.beta, axis=1)
        meet_top = -self.beta * np.logaddexp.reduce(-top / self.beta, axis=1)
        return self.log_volume(meet_z, meet_top) - self.log_volume(z[:, 1], top[:, 1])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.uniform(-1, 0, (4, 3)),
            rng.uniform(0.2, 1, (4, 3)),
            np.array([[0, 1], [2, 1], [3, 0]]),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.1, 0.5),
            rng.uniform(-1, 0, (5, 2)),
            rng.uniform(0.2, 1, (5, 2)),
            rng.integers(5, size=(6, 2)),
        )
