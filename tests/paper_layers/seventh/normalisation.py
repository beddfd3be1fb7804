"""Normalisation layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, softmax


@dataclass
class AdaptiveLayerInstanceNorm(lk.Function):
    """AdaLIN, the adaptive layer-instance normalisation of U-GAT-IT (Kim et al., 2020)."""

    eps: float = 1e-5
    signature = "x: batch c h w, gamma: batch c, beta: batch c, rho: c"

    def forward(self, inputs):
        x, gamma, beta, rho = inputs

        def standardise(axes):
            mean = np.mean(x, axis=axes, keepdims=True)
            var = np.var(x, axis=axes, keepdims=True, ddof=1)
            return (x - mean) / np.sqrt(var + self.eps)

        rho = np.clip(rho, 0.0, 1.0)[:, None, None]
        out = rho * standardise((2, 3)) + (1 - rho) * standardise((1, 2, 3))
        return out * np.expand_dims(gamma, (2, 3)) + np.expand_dims(beta, (2, 3))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2, 3), (2, 3), (2, 3)), np.full(3, 0.9))

    @classmethod
    def elsewhere(cls, rng):
        rho = np.array([-0.2, 0.3, 0.7, 1.3])
        yield lk.Example(cls(1e-2), *normals(rng, (1, 4, 3, 3), (1, 4), (1, 4)), rho)
        rho = rng.uniform(0.1, 0.9, 2)
        yield lk.Example(cls(1e-3), *normals(rng, (3, 2, 4, 1), (3, 2), (3, 2)), rho)


class GhostBatchNorm(lk.Function):
    """Ghost batch normalisation over virtual batches (Hoffer et al., 2017)."""

    def __init__(self, virtual_batch_size=3, eps=1e-5):
        self.virtual_batch_size = virtual_batch_size
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta = inputs
        n_chunks = int(np.ceil(len(x) / self.virtual_batch_size))
        chunks = np.array_split(x, n_chunks)
        normed = [(c - c.mean(0)) / (c.var(0) + self.eps) ** 0.5 for c in chunks]
        return gamma * np.vstack(normed) + beta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (6, 4), 4, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4, 1e-3), *normals(rng, (11, 2), 2, 2))
        yield lk.Example(cls(virtual_batch_size=16), *normals(rng, (5, 3), 3, 3))


class ModeNorm(lk.Function):
    """Mode normalisation, with a gated mixture of batch statistics (Deecke et al., 2019)."""

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, w_gate, alpha, beta = inputs
        n, c = x.shape[:2]
        flat = x.reshape(n, c, -1)
        gates = softmax(flat.mean(axis=2) @ w_gate)
        y = np.zeros_like(flat)
        for g in gates.T:
            mu = np.average(flat.mean(axis=2), axis=0, weights=g)
            centred = flat - mu[:, None]
            var = np.average((centred**2).mean(axis=2), axis=0, weights=g)
            y += g[:, None, None] * centred / np.sqrt(var + self.eps)[:, None]
        return (alpha[:, None] * y + beta[:, None]).reshape(x.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3, 2, 2), (3, 2), 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-2), *normals(rng, (3, 2, 5), (2, 4), 2, 2))
        yield lk.Example(cls(1e-3), *normals(rng, (7, 4), (4, 3), 4, 4))


class MinibatchStdDev(lk.Function):
    """The minibatch standard deviation layer of progressive GANs (Karras et al., 2018)."""

    signature = "x: batch c h w"

    def __init__(self, group_size=4, num_features=1):
        self.group_size = group_size
        self.num_features = num_features

    def forward(self, inputs):
        (x,) = inputs
        n, c, h, w = x.shape
        g, f = min(self.group_size, n), self.num_features
        groups = x.reshape(g, n // g, f, c // f, h, w)
        std = np.sqrt(groups.var(axis=0) + 1e-8)
        stat = std.mean(axis=(2, 3, 4)).reshape(-1, f, 1, 1)
        return np.concatenate([x, np.tile(stat, (g, 1, h, w))], axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3, 2), rng.normal(size=(6, 4, 2, 2)))
        yield lk.Example(cls(group_size=8), rng.normal(size=(5, 3, 1, 4)))
