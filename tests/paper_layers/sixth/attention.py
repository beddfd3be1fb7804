"""Attention mechanisms."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid, softmax


class CrossCovarianceAttention(lk.Function):
    """Attention between channels, from XCiT (El-Nouby et al., 2021)."""

    signature = "x: batch tokens dim, w_qkv: dim wide, temperature: heads"

    def forward(self, inputs):
        x, w_qkv, temperature = inputs
        b, n, c = x.shape
        heads = len(temperature)
        q, k, v = (x @ w_qkv).reshape(b, n, 3, heads, c // heads).transpose(2, 0, 3, 4, 1)
        q = q / np.linalg.norm(q, axis=-1, keepdims=True).clip(min=1e-12)
        k = k / np.linalg.norm(k, axis=-1, keepdims=True).clip(min=1e-12)
        attn = softmax(q @ k.swapaxes(-1, -2) * temperature[:, None, None])
        return (attn @ v).transpose(0, 3, 1, 2).reshape(b, n, c)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (4, 12)), rng.uniform(0.5, 2, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 5, 6), (6, 18)), rng.uniform(0.5, 2, 3))
        yield lk.Example(cls(), *normals(rng, (3, 4, 3), (3, 9)), rng.uniform(0.5, 2, 1))


class GatedInstancePooling(lk.Function):
    """Gated attention pooling for multiple-instance learning (Ilse et al., 2018)."""

    signature = "bag: instances d, v: hidden d, u: hidden d, w: hidden"

    def forward(self, inputs):
        bag, v, u, w = inputs
        scores = np.dot(np.tanh(bag @ v.T) * sigmoid(bag @ u.T), w)
        a = np.exp(scores - scores.max())
        return np.average(bag, axis=0, weights=a), a / a.sum()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 4), (3, 4), (3, 4), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (9, 2), (5, 2), (5, 2), 5))
        yield lk.Example(cls(), *normals(rng, (2, 6), (2, 6), (2, 6), 2))


class DisentangledAttention(lk.Function):
    """Content and position attention of DeBERTa (He et al., 2021)."""

    def __init__(self, terms=("c2p", "p2c")):
        self.terms = terms

    def forward(self, inputs):
        q, k, v, pos_q, pos_k = inputs
        n, d = q.shape[-2:]
        span = pos_k.shape[0] // 2
        delta = np.subtract.outer(np.arange(n), np.arange(n))
        index = np.broadcast_to(np.clip(delta + span, 0, 2 * span - 1), (*q.shape[:-1], n))
        scores = q @ np.swapaxes(k, -1, -2)
        if "c2p" in self.terms:
            scores += np.take_along_axis(q @ pos_k.T, index, axis=-1)
        if "p2c" in self.terms:
            scores += np.take_along_axis(k @ pos_q.T, index, axis=-1).swapaxes(-1, -2)
        return softmax(scores / math.sqrt(d * (1 + len(self.terms)))) @ v

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, *[(2, 4, 3)] * 3, (4, 3), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(("c2p",)), *normals(rng, *[(2, 2, 5, 2)] * 3, (6, 2), (6, 2)))
        yield lk.Example(cls(("p2c",)), *normals(rng, *[(3, 4)] * 3, (8, 4), (8, 4)))


@dataclass
class MonotonicChunkwiseAttention(lk.Function):
    """One decoder step of monotonic chunkwise attention (Chiu and Raffel, 2018)."""

    chunk: int = 2
    signature = "select: batch time, energy: batch time, previous: batch time"

    def moving_sum(self, x, back, ahead):
        x = np.pad(x, ((0, 0), (back, ahead)))
        return np.array([np.convolve(row, np.ones(back + ahead + 1), "valid") for row in x])

    def forward(self, inputs):
        select, energy, previous = inputs
        p = sigmoid(select)
        passed = np.cumprod(np.hstack([np.ones_like(p[:, :1]), 1 - p[:, :-1]]), axis=1)
        alpha = p * passed * np.cumsum(previous / np.clip(passed, 1e-10, 1), axis=1)
        u = np.exp(energy - energy.max(axis=1, keepdims=True))
        totals = self.moving_sum(u, self.chunk - 1, 0)
        return alpha, u * self.moving_sum(alpha / totals, 0, self.chunk - 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5), (2, 5)), rng.dirichlet(np.ones(5), 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (3, 7), (3, 7)), rng.dirichlet(np.ones(7), 3))
        yield lk.Example(cls(3), *normals(rng, (1, 4), (1, 4)), np.eye(1, 4))
