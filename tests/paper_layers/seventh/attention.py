"""Attention and its relatives."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, sigmoid, softmax


class GatedAttentionUnit(lk.Function):
    """The gated attention unit of FLASH (Hua et al., 2022)."""

    def __init__(self, causal=False):
        self.causal = causal

    def forward(self, inputs):
        x, w_in, gamma, beta, w_out = inputs
        n = x.shape[1]
        e = w_out.shape[0]
        h = x @ w_in
        u, v, z = np.split(h * sigmoid(h), [e, 2 * e], axis=-1)
        q, k = np.moveaxis(z[..., None, :] * gamma + beta, -2, 0)
        kernel = np.square(np.maximum(np.einsum("bns,bms->bnm", q, k) / n, 0))
        if self.causal:
            kernel = np.tril(kernel)
        return x + (u * (kernel @ v)) @ w_out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (3, 10), (2, 2), (2, 2), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(True), *normals(rng, (1, 6, 2), (2, 9), (2, 3), (2, 3), (3, 2)))
        yield lk.Example(cls(), *normals(rng, (3, 3, 4), (4, 8), (2, 4), (2, 4), (2, 4)))


class LongformerAttention(lk.Function):
    """Dilated sliding-window attention with global tokens, Longformer (Beltagy et al., 2020)."""

    signature = "q: ... n d, k: ... n d, v: ... n e"

    def __init__(self, window=1, dilation=1, global_tokens=(0,)):
        self.window = window
        self.dilation = dilation
        self.global_tokens = global_tokens

    def forward(self, inputs):
        q, k, v = inputs
        n, d = q.shape[-2:]
        offset = np.subtract.outer(np.arange(n), np.arange(n))
        allowed = (np.abs(offset) <= self.window * self.dilation) & (offset % self.dilation == 0)
        for g in self.global_tokens:
            allowed[g, :] = allowed[:, g] = True
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(d)
        scores[..., ~allowed] = -np.inf
        return softmax(scores) @ v

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (2, 5, 3), (2, 5, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2, 2, ()), *normals(rng, (9, 2), (9, 2), (9, 4)))
        shape = (2, 2, 6, 2)
        yield lk.Example(cls(global_tokens=(0, 3)), *normals(rng, shape, shape, shape))


class LambdaLayer(lk.Function):
    """The multi-query lambda layer over a sequence (Bello, 2021)."""

    def __init__(self, heads=2):
        self.heads = heads

    def forward(self, inputs):
        x, wq, wk, wv, rel_emb = inputs  # rel_emb is (2n - 1, k)
        b, n, _ = x.shape
        q = (x @ wq).reshape(b, n, self.heads, -1).transpose(0, 2, 1, 3)
        k = softmax(x @ wk, axis=1)
        v = x @ wv
        pos = np.arange(n)
        emb = rel_emb[pos[None, :] - pos[:, None] + n - 1]

        content_lambda = np.einsum("bmk,bmv->bkv", k, v)
        position_lambdas = np.einsum("nmk,bmv->bnkv", emb, v)
        content = np.einsum("bhnk,bkv->bnhv", q, content_lambda)
        position = np.einsum("bhnk,bnkv->bnhv", q, position_lambdas)
        return (content + position).reshape(b, n, -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (3, 4), (3, 2), (3, 2), (7, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3), *normals(rng, (1, 5, 2), (2, 9), (2, 3), (2, 4), (9, 3)))
        yield lk.Example(cls(1), *normals(rng, (3, 2, 4), (4, 5), (4, 5), (4, 3), (3, 5)))


class GatedPositionalAttention(lk.Function):
    """Gated positional self-attention from ConViT (d'Ascoli et al., 2021)."""

    signature = "x: batch n d, w_qkv: d e, w_pos: 3 heads, gate: heads"

    def __init__(self, qk_scale=None):
        self.qk_scale = qk_scale

    @staticmethod
    def relative_positions(n):
        side = round(n**0.5)
        row, col = np.divmod(np.arange(n), side)
        dx, dy = col - col[:, None], row - row[:, None]
        return np.stack([dx, dy, dx**2 + dy**2], axis=-1).astype(float)

    def forward(self, inputs):
        x, w_qkv, w_pos, gate = inputs
        b, n, _ = x.shape
        heads = gate.size
        q, k, v = (x @ w_qkv).reshape(b, n, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scale = self.qk_scale or q.shape[-1] ** -0.5

        patch_score = softmax(q @ k.transpose(0, 1, 3, 2) * scale)
        pos_score = softmax((self.relative_positions(n) @ w_pos).transpose(2, 0, 1))
        g = sigmoid(gate).reshape(1, heads, 1, 1)
        attn = (1 - g) * patch_score + g * pos_score
        attn /= attn.sum(axis=-1, keepdims=True)
        return (attn @ v).swapaxes(1, 2).reshape(b, n, -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (3, 12), (3, 2), 2, scale=0.8))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.3), *normals(rng, (1, 9, 2), (2, 18), (3, 3), 3, scale=0.8))
        yield lk.Example(cls(1.0), *normals(rng, (3, 4, 5), (5, 9), (3, 1), 1, scale=0.6))
