"""Attention and its relatives."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals, relu, sigmoid, softmax


class CosFormer(lk.Function):
    """cosFormer, linear attention reweighted by a cosine of distance (Qin et al., 2022)."""

    signature = "q: b n d, k: b m d, v: b m e"

    def __init__(self, causal=False, eps=1e-6):
        self.causal = causal
        self.eps = eps

    def forward(self, inputs):
        q, k, v = inputs
        longest = max(q.shape[1], k.shape[1])

        def features(t):
            angle = (math.pi / 2 * np.arange(1, t.shape[1] + 1) / longest).reshape(1, -1, 1)
            t = relu(t)
            return np.concatenate([t * np.sin(angle), t * np.cos(angle)], axis=-1)

        q, k = features(q), features(k)
        if self.causal:
            kv = np.einsum("bld,ble->blde", k, v).cumsum(axis=1)
            top = np.einsum("bld,blde->ble", q, kv)
            bottom = np.einsum("bld,bld->bl", q, k.cumsum(axis=1))
        else:
            top = q @ (k.swapaxes(1, 2) @ v)
            bottom = np.einsum("bld,bd->bl", q, k.sum(axis=1))
        return top / bottom.clip(min=self.eps)[..., None]

    @classmethod
    def examples(cls, rng):
        q, k, v = normals(rng, (2, 3, 4), (2, 3, 4), (2, 3, 2))
        yield lk.Example(cls(), q + 0.5, k + 0.5, v)
        yield lk.Example(cls(causal=True), q + 0.5, k + 0.5, v)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-3), *normals(rng, (1, 2, 6), (1, 5, 6), (1, 5, 3)))
        yield lk.Example(cls(True, 1e-4), *normals(rng, (3, 5, 5), (3, 5, 5), (3, 5, 4)))


class SlotAttention(lk.Function):
    """Slot attention, in its variant without the recurrent update (Locatello et al., 2020)."""

    def __init__(self, iters=3, eps=1e-8):
        self.iters = iters
        self.eps = eps

    @staticmethod
    def _norm(x):
        centred = x - np.mean(x, axis=-1, keepdims=True)
        return centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + 1e-5)

    def forward(self, inputs):
        x, slots, wq, wk, wv, w1, w2 = inputs
        x = self._norm(x)
        k, v = x @ wk, x @ wv
        scale = slots.shape[-1] ** -0.5
        for _ in range(self.iters):
            q = self._norm(slots) @ wq
            # Slots compete for each input.
            attn = softmax(np.einsum("bid,bjd->bij", q, k) * scale, axis=1) + self.eps
            attn /= attn.sum(axis=-1, keepdims=True)
            slots = attn @ v
            slots = slots + relu(self._norm(slots) @ w1) @ w2
        return slots, attn

    @classmethod
    def _inputs(cls, rng, b, n, f, s, d, h):
        weights = normals(rng, (d, d), (f, d), (f, d), (d, h), (h, d), scale=0.6)
        return *normals(rng, (b, n, f), (b, s, d)), *weights

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(iters=2), *cls._inputs(rng, 1, 5, 3, 2, 4, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 6, 4, 3, 5, 3))
        yield lk.Example(cls(iters=1, eps=1e-3), *cls._inputs(rng, 3, 4, 5, 4, 3, 6))


class AttentionFree(lk.Function):
    """The attention-free transformer, full or local (Zhai et al., 2021)."""

    signature = "q: b t d, k: b t d, v: b t d, position: t t"

    def __init__(self, window=None):
        self.window = window

    def forward(self, inputs):
        q, k, v, position = inputs
        if self.window is not None:
            t = np.arange(len(position))
            position = np.where(abs(t[:, None] - t) < self.window, position, 0)
        ew = np.exp(position - position.max(axis=1, keepdims=True))
        ek = np.exp(k - k.max(axis=1, keepdims=True))
        return sigmoid(q) * np.matmul(ew, ek * v) / np.matmul(ew, ek)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(window=2), *rng.normal(size=(3, 2, 4, 3)), rng.normal(size=(4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *rng.normal(size=(3, 1, 5, 2)), rng.normal(size=(5, 5)))
        yield lk.Example(cls(window=3), *rng.normal(size=(3, 3, 6, 4)), rng.normal(size=(6, 6)))


class HopfieldRetrieval(lk.Function):
    """Retrieval from a modern Hopfield network (Ramsauer et al., 2021)."""

    def __init__(self, beta=None, max_steps=3, tol=1e-4):
        self.beta = beta
        self.max_steps = max_steps
        self.tol = tol

    def forward(self, inputs):
        state, patterns = inputs
        beta = 1 / np.sqrt(patterns.shape[1]) if self.beta is None else self.beta
        for _ in range(self.max_steps):
            previous = state
            state = softmax(beta * np.inner(state, patterns)) @ patterns
            if np.linalg.norm(state - previous) < self.tol:
                break
        return state

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4), (5, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(beta=0.3, max_steps=6), *normals(rng, (2, 3, 3), (7, 3)))
        yield lk.Example(cls(beta=0.8, max_steps=1), *normals(rng, 5, (4, 5)))
