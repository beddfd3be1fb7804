"""Attention layers."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, softmax


class ExternalAttention(lk.Function):
    """External attention with double normalisation (Guo et al., 2021)."""

    signature = "x: batch n d, keys: slots d, values: slots d"

    def __init__(self, eps=1e-9):
        self.eps = eps

    def forward(self, inputs):
        x, keys, values = inputs
        attn = softmax(x @ keys.T, axis=1)
        attn /= self.eps + attn.sum(axis=2, keepdims=True)
        return attn @ values

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 4), (3, 4), (3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-3), *normals(rng, (1, 3, 2), (6, 2), (6, 2)))
        yield lk.Example(cls(1e-6), *normals(rng, (3, 4, 5), (2, 5), (2, 5)))


class AxialAttention(lk.Function):
    """Multi-head attention along one axis of a grid (Ho et al., 2019)."""

    def __init__(self, axis=1, heads=2, causal=False):
        self.axis = axis
        self.heads = heads
        self.causal = causal

    def forward(self, inputs):
        x, w_qkv, w_out = inputs
        x = np.moveaxis(x, self.axis, -2)
        *lead, t, d = x.shape
        q, k, v = (
            part.reshape(*lead, t, self.heads, -1).swapaxes(-2, -3)
            for part in np.split(x @ w_qkv, 3, axis=-1)
        )
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(d // self.heads)
        if self.causal:
            scores = scores + np.triu(np.full((t, t), -np.inf), k=1)
        y = (softmax(scores) @ v).swapaxes(-2, -3).reshape(x.shape)
        return np.moveaxis(y @ w_out, -2, self.axis)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 3, 2, 4), (4, 12), (4, 4), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        arrays = normals(rng, (2, 2, 4, 3), (3, 9), (3, 3), scale=0.7)
        yield lk.Example(cls(axis=2, heads=1, causal=True), *arrays)
        arrays = normals(rng, (1, 2, 2, 3, 6), (6, 18), (6, 6), scale=0.5)
        yield lk.Example(cls(axis=3, heads=3), *arrays)


class GaussianWindowAttention(lk.Function):
    """The moving mixture-of-Gaussians window of handwriting synthesis (Graves, 2013)."""

    signature = "params: batch steps p, text: batch chars d"

    def __init__(self, speed=1.0):
        self.speed = speed

    def forward(self, inputs):
        params, text = inputs
        alpha, beta, step = np.split(np.exp(params)[..., np.newaxis], 3, axis=2)
        kappa = np.cumsum(self.speed * step, axis=1)
        u = np.arange(1, text.shape[1] + 1)
        phi = np.sum(alpha * np.exp(-beta * np.square(kappa - u)), axis=2)
        return np.matmul(phi, text), phi

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 6), (2, 5, 3), scale=0.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.25), *normals(rng, (1, 6, 9), (1, 3, 4), scale=0.5))
        yield lk.Example(cls(2.0), *normals(rng, (3, 2, 3), (3, 7, 2), scale=0.5))


class NeighbourhoodAttention(lk.Function):
    """Neighbourhood attention in one dimension, with a position bias (Hassani et al., 2023)."""

    signature = "q: heads n d, k: heads n d, v: heads n e, bias: heads offsets"

    def __init__(self, size=3):
        self.size = size

    def forward(self, inputs):
        q, k, v, bias = inputs
        n, d = q.shape[1:]
        here = np.arange(n)
        start = np.clip(here - self.size // 2, 0, n - self.size)
        index = start[:, None] + np.arange(self.size)
        logits = np.einsum("hnd,hnkd->hnk", q * d**-0.5, k[:, index])
        logits += bias[:, index - here[:, None] + self.size - 1]
        return np.einsum("hnk,hnke->hne", softmax(logits), v[:, index])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, *[(2, 5, 3)] * 3, (2, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5), *normals(rng, (1, 8, 2), (1, 8, 2), (1, 8, 4), (1, 9)))
        yield lk.Example(cls(3), *normals(rng, (3, 3, 4), (3, 3, 4), (3, 3, 2), (3, 5)))


class LipschitzSelfAttention(lk.Function):
    """L2 self-attention with tied query and key weights (Kim et al., 2021)."""

    def forward(self, inputs):
        x, w_q, w_v, w_o = inputs
        heads = []
        for wq, wv in zip(w_q, w_v, strict=True):
            root = np.sqrt(wq.shape[1])
            q = x @ wq
            sq = (q**2).sum(1)
            p = softmax(-(sq[:, None] - 2 * q @ q.T + sq[None, :]) / root)
            heads.append(p @ x @ (wq @ wq.T / root) @ wv)
        return np.hstack(heads) @ w_o

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (2, 4, 2), (2, 4, 2), (4, 4), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 6), (3, 6, 2), (3, 6, 2), (6, 6), scale=0.5))
        yield lk.Example(cls(), *normals(rng, (2, 3), (1, 3, 3), (1, 3, 3), (3, 3), scale=0.7))
