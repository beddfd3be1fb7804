"""Attention, and the position encodings that go with it."""

import math

import numpy as np

import layerkit as lk

from ._common import randn, softmax


class RotaryGroupedAttention(lk.Function):
    """Causal grouped-query attention (Ainslie et al., 2023) with RoPE (Su et al., 2021)."""

    signature = "q: b heads t d, k: b groups s d, v: b groups s e"

    def __init__(self, base=10000.0, window=None):
        self.base = base
        self.window = window

    def rotate(self, x, positions):
        d = x.shape[-1]
        angles = np.outer(positions, self.base ** (-np.arange(0, d, 2) / d))
        turned = (x[..., 0::2] + 1j * x[..., 1::2]) * np.exp(1j * angles)
        return np.stack([turned.real, turned.imag], axis=-1).reshape(x.shape)

    def forward(self, inputs):
        q, k, v = inputs
        _, heads, t, d = q.shape
        _, groups, s, _ = k.shape
        key_pos = np.arange(s)
        query_pos = key_pos[-t:]
        q = self.rotate(q, query_pos)
        k = np.repeat(self.rotate(k, key_pos), heads // groups, axis=1)
        v = np.repeat(v, heads // groups, axis=1)

        scores = q @ k.swapaxes(-1, -2) / math.sqrt(d)
        lag = query_pos[:, None] - key_pos[None, :]
        hidden = lag < 0
        if self.window is not None:
            hidden |= lag >= self.window
        scores[:, :, hidden] = -np.inf
        return softmax(scores) @ v

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3, 4), (2, 2, 3, 4), (2, 2, 3, 4)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(100.0, 3), *randn(rng, (1, 3, 4, 6), (1, 1, 6, 6), (1, 1, 6, 2))),
            lk.Example(cls(500.0), *randn(rng, (3, 2, 1, 2), (3, 2, 5, 2), (3, 2, 5, 3))),
        ]


class RelativeAttentionXL(lk.Function):
    """Attention over a memory with relative positions, from Transformer-XL (Dai et al., 2019)."""

    signature = "q: i b n d, k: j b n d, v: j b n d, w_r: m n d, u_bias: n d, v_bias: n d"

    def __init__(self, clamp_len=-1):
        self.clamp_len = clamp_len

    @staticmethod
    def rel_shift(x):
        zero_pad = np.zeros((x.shape[0], 1, *x.shape[2:]), dtype=x.dtype)
        padded = np.concatenate([zero_pad, x], axis=1)
        padded = padded.reshape((x.shape[1] + 1, x.shape[0], *x.shape[2:]))
        return padded[1:].reshape(x.shape)

    def forward(self, inputs):
        q, k, v, w_r, u_bias, v_bias = inputs
        qlen, klen, d_model = len(q), len(k), len(w_r)
        pos = np.arange(klen - 1, -1, -1.0)
        if self.clamp_len > 0:
            pos = np.minimum(pos, self.clamp_len)
        angles = np.einsum("i,j->ij", pos, 1 / 10000 ** (np.arange(0, d_model, 2) / d_model))
        r = np.einsum("jm,mnd->jnd", np.hstack([np.sin(angles), np.cos(angles)]), w_r)

        ac = np.einsum("ibnd,jbnd->ijbn", q + u_bias, k)
        bd = self.rel_shift(np.einsum("ibnd,jnd->ijbn", q + v_bias, r))
        score = (ac + bd) * q.shape[-1] ** -0.5
        mask = np.triu(np.ones((qlen, klen)), 1 + klen - qlen)[:, :, None, None]
        prob = softmax(score * (1 - mask) - 1e30 * mask, axis=1)
        return np.einsum("ijbn,jbnd->ibnd", prob, v).reshape(qlen, q.shape[1], -1)

    @classmethod
    def examples(cls, rng):
        kv, bias = (5, 2, 2, 3), (2, 3)
        return [lk.Example(cls(), *randn(rng, (3, 2, 2, 3), kv, kv, (4, 2, 3), bias, bias))]

    @classmethod
    def elsewhere(cls, rng):
        kv, bias = (4, 1, 3, 2), (3, 2)
        return [lk.Example(cls(2), *randn(rng, kv, kv, kv, (6, 3, 2), bias, bias))]


class ShiftedWindowAttention(lk.Function):
    """Attention in shifted windows, from the Swin Transformer (Liu et al., 2021)."""

    signature = "x: b h w c, w_qkv: c c3, bias_table: offsets heads"

    def __init__(self, window=2, shift=1):
        self.window = window
        self.shift = shift
        coords = np.indices((window, window)).reshape(2, -1)
        relative = coords[:, :, None] - coords[:, None, :] + window - 1
        self.bias_index = relative[0] * (2 * window - 1) + relative[1]

    def partition(self, x):
        b, h, w, c = x.shape
        m = self.window
        x = x.reshape(b, h // m, m, w // m, m, c).transpose(0, 1, 3, 2, 4, 5)
        return x.reshape(b, -1, m * m, c)

    def shift_mask(self, h, w):
        regions = np.zeros((1, h, w, 1))
        cuts = (slice(0, -self.window), slice(-self.window, -self.shift), slice(-self.shift, None))
        count = 0
        for rows in cuts:
            for cols in cuts:
                regions[:, rows, cols, :] = count
                count += 1
        regions = self.partition(regions)[0, :, :, 0]
        return np.where(regions[:, :, None] != regions[:, None, :], -100.0, 0.0)

    def forward(self, inputs):
        x, w_qkv, bias_table = inputs
        b, h, w, c = x.shape
        m, heads = self.window, bias_table.shape[1]
        if self.shift:
            x = np.roll(x, (-self.shift, -self.shift), axis=(1, 2))
        qkv = (self.partition(x) @ w_qkv).reshape(b, -1, m * m, 3, heads, c // heads)
        q, k, v = qkv.transpose(3, 0, 1, 4, 2, 5)
        attn = q @ np.swapaxes(k, -2, -1) / np.sqrt(c // heads)
        attn += bias_table[self.bias_index].transpose(2, 0, 1)
        if self.shift:
            attn += self.shift_mask(h, w)[:, None]
        out = (softmax(attn) @ v).swapaxes(2, 3)
        out = out.reshape(b, h // m, w // m, m, m, c).swapaxes(2, 3).reshape(b, h, w, c)
        if self.shift:
            out = np.roll(out, (self.shift, self.shift), axis=(1, 2))
        return out

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (1, 4, 4, 4), (4, 12), (9, 2), scale=0.7))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(3, 2), *randn(rng, (2, 3, 6, 2), (2, 6), (25, 1), scale=0.7)),
            lk.Example(cls(2, 0), *randn(rng, (2, 2, 6, 6), (6, 18), (9, 3), scale=0.5)),
        ]


class PerformerAttention(lk.Function):
    """FAVOR+, from "Rethinking Attention with Performers" (Choromanski et al., 2021)."""

    signature = "q: ... t d, k: ... t d, v: ... t e, projection: m d"

    def __init__(self, causal=False, eps=1e-6):
        self.causal = causal
        self.eps = eps

    def features(self, x, projection, stabilise_over):
        xp = self.xp
        m, d = projection.shape
        x = x / d**0.25
        dash = xp.einsum("...td,md->...tm", x, projection)
        half_norm = 0.5 * xp.sum(xp.square(x), axis=-1, keepdims=True)
        top = xp.amax(dash, axis=stabilise_over, keepdims=True)
        return (xp.exp(dash - half_norm - top) + self.eps) / math.sqrt(m)

    def forward(self, inputs):
        q, k, v, projection = inputs
        xp = self.xp
        q = self.features(q, projection, -1)
        k = self.features(k, projection, (-2, -1))
        if self.causal:
            context = xp.cumsum(k[..., :, None] * v[..., None, :], axis=-3)
            top = xp.einsum("...tm,...tme->...te", q, context)
            bottom = xp.einsum("...tm,...tm->...t", q, xp.cumsum(k, axis=-2))
        else:
            top = xp.einsum("...tm,...sm,...se->...te", q, k, v, optimize=True)
            bottom = xp.einsum("...tm,...m->...t", q, k.sum(axis=-2))
        return top / xp.expand_dims(bottom, -1)

    @classmethod
    def examples(cls, rng):
        return [
            lk.Example(cls(causal), *randn(rng, (2, 4, 3), (2, 4, 3), (2, 4, 2), (5, 3)))
            for causal in (False, True)
        ]

    @classmethod
    def elsewhere(cls, rng):
        qk = (2, 3, 5, 2)
        return [
            lk.Example(cls(True, 1e-4), *randn(rng, qk, qk, (2, 3, 5, 4), (6, 2))),
            lk.Example(cls(False, 1e-3), *randn(rng, (6, 4), (6, 4), (6, 3), (7, 4))),
        ]


class ContextualPositionEncoding(lk.Function):
    """CoPE (Golovneva et al., 2024): attention whose positions are sums of gates."""

    signature = "q: b t d, k: b t d, v: b t e, pos_emb: d positions"

    def __init__(self, scale=None):
        self.scale = scale

    def forward(self, inputs):
        q, k, v, pos_emb = inputs
        t, d = q.shape[1:]
        logits = np.matmul(q, k.mT) * (self.scale or d**-0.5)
        gates = np.tril(0.5 * (1 + np.tanh(logits / 2)))
        pos = gates[..., ::-1].cumsum(-1)[..., ::-1]
        pos = pos.clip(max=pos_emb.shape[1] - 1)

        # Interpolate between the logits of the two nearest whole positions.
        whole = q @ pos_emb
        below = np.take_along_axis(whole, np.floor(pos).astype(int), -1)
        above = np.take_along_axis(whole, np.ceil(pos).astype(int), -1)
        w = pos - np.floor(pos)
        logits = logits + above * w + below * (1 - w)
        return softmax(np.where(np.tri(t, dtype=bool), logits, -np.inf)) @ v

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3), (2, 4, 3), (2, 4, 2), (3, 5)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(0.3), *randn(rng, (3, 7, 2), (3, 7, 2), (3, 7, 4), (2, 3)))]
