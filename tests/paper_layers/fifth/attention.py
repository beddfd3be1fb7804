"""Attention and position encodings."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid, softmax


def rotate_half(x):
    """Turn each pair of features, one from each half, by a right angle."""
    half = x.shape[-1] // 2
    return np.concatenate([-x[..., half:], x[..., :half]], axis=-1)


class GroupedQueryAttention(lk.Function):
    """Causal grouped-query attention (Ainslie et al., 2023) with rotary positions and a cache."""

    signature = (
        "q: b heads t d, k: b groups t d, v: b groups t d, "
        "past_k?: b groups p d, past_v?: b groups p d"
    )

    def __init__(self, theta=10000.0):
        self.theta = theta

    def forward(self, inputs):
        q, k, v, past_k, past_v = inputs
        batch, heads, length, dim = q.shape
        offset = 0 if past_k is None else past_k.shape[2]

        inv_freq = 1.0 / self.theta ** (np.arange(0, dim, 2) / dim)
        angles = np.tile(np.outer(np.arange(offset, offset + length), inv_freq), 2)
        cos, sin = np.cos(angles), np.sin(angles)
        q = q * cos + rotate_half(q) * sin
        k = k * cos + rotate_half(k) * sin
        if past_k is not None:
            k = np.concatenate([past_k, k], axis=2)
            v = np.concatenate([past_v, v], axis=2)

        repeats = heads // k.shape[1]
        scores = q @ np.repeat(k, repeats, axis=1).swapaxes(-1, -2) / math.sqrt(dim)
        scores += np.triu(np.full((length, offset + length), -np.inf), k=offset + 1)
        out = softmax(scores) @ np.repeat(v, repeats, axis=1)
        return out.transpose(0, 2, 1, 3).reshape(batch, length, -1), k, v

    @classmethod
    def examples(cls, rng):
        q, kv, past = (1, 4, 3, 4), (1, 2, 3, 4), (1, 2, 2, 4)
        return [
            lk.Example(cls(), *randn(rng, q, kv, kv)),
            lk.Example(cls(), *randn(rng, q, kv, kv, past, past)),
        ]

    @classmethod
    def elsewhere(cls, rng):
        q, kv, past = (2, 3, 1, 6), (2, 1, 1, 6), (2, 1, 4, 6)
        return [
            lk.Example(cls(100.0), *randn(rng, q, kv, kv, past, past)),
            lk.Example(cls(500.0), *randn(rng, (2, 6, 5, 2), (2, 2, 5, 2), (2, 2, 5, 2))),
        ]


class ShiftedWindowAttention(lk.Function):
    """Shifted windows with a relative position bias, from Swin Transformer (Liu et al., 2021)."""

    def __init__(self, window=2, shift=1):
        self.window = window
        self.shift = shift
        coords = np.indices((window, window)).reshape(2, -1)
        relative = coords[:, :, None] - coords[:, None, :] + window - 1
        self.bias_index = relative[0] * (2 * window - 1) + relative[1]

    def partition(self, x):
        b, h, w, c = x.shape
        m = self.window
        x = x.reshape(b, h // m, m, w // m, m, c)
        return x.transpose(0, 1, 3, 2, 4, 5).reshape(b, -1, m * m, c)

    def shift_mask(self, h, w):
        regions = np.zeros((1, h, w, 1))
        bands = (slice(-self.window), slice(-self.window, -self.shift), slice(-self.shift, None))
        count = 0
        for rows in bands:
            for cols in bands:
                regions[:, rows, cols] = count
                count += 1
        ids = self.partition(regions)[0, ..., 0]
        return np.where(ids[:, :, None] != ids[:, None, :], -100.0, 0.0)

    def forward(self, inputs):
        x, w_qkv, bias_table = inputs
        b, h, w, c = x.shape
        m, heads = self.window, bias_table.shape[1]
        if self.shift:
            x = np.roll(x, (-self.shift, -self.shift), axis=(1, 2))
        qkv = (self.partition(x) @ w_qkv).reshape(b, -1, m * m, 3, heads, c // heads)
        q, k, v = qkv.transpose(3, 0, 1, 4, 2, 5)
        attn = (q * (c // heads) ** -0.5) @ k.swapaxes(-2, -1)
        attn = attn + bias_table[self.bias_index].transpose(2, 0, 1)
        if self.shift:
            attn = attn + self.shift_mask(h, w)[:, None]
        y = (softmax(attn) @ v).swapaxes(2, 3).reshape(b, h // m, w // m, m, m, c)
        y = y.transpose(0, 1, 3, 2, 4, 5).reshape(b, h, w, c)
        if self.shift:
            y = np.roll(y, (self.shift, self.shift), axis=(1, 2))
        return y

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (1, 4, 4, 4), (4, 12), (9, 2), scale=0.7))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(3, 1), *randn(rng, (2, 3, 6, 2), (2, 6), (25, 1), scale=0.7)),
            lk.Example(cls(2, 0), *randn(rng, (1, 2, 6, 6), (6, 18), (9, 3), scale=0.7)),
        ]


@dataclass
class NystromAttention(lk.Function):
    """Attention through landmarks, from Nyströmformer (Xiong et al., 2021)."""

    landmarks: int = 2
    iterations: int = 6
    signature = "q: ... n d, k: ... n d, v: ... n e"

    def pseudo_inverse(self, a):
        eye = self.xp.eye(a.shape[-1], dtype=a.dtype)
        columns = abs(a).sum(-2).max(-1)
        # The rows of a softmax sum to one, so only the column norm is needed.
        z = a.mT / columns[..., None, None]
        for _ in range(self.iterations):
            az = a @ z
            z = 0.25 * z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az)))
        return z

    def forward(self, inputs):
        q, k, v = inputs
        *lead, n, d = q.shape
        q = q / d**0.5
        segments = (*lead, self.landmarks, n // self.landmarks, d)
        q_marks = q.reshape(segments).mean(-2)
        k_marks = k.reshape(segments).mean(-2)
        left = softmax(q @ k_marks.mT)
        middle = softmax(q_marks @ k_marks.mT)
        right = softmax(q_marks @ k.mT)
        return left @ self.pseudo_inverse(middle) @ (right @ v)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 6, 4), (2, 6, 4), (2, 6, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(4, 3), *randn(rng, (1, 2, 8, 3), (1, 2, 8, 3), (1, 2, 8, 2))),
            lk.Example(cls(3, 4), *randn(rng, (9, 2), (9, 2), (9, 5))),
        ]


class ContextualPositions(lk.Function):
    """Attention weights with "Contextual Position Encoding" (Golovneva et al., 2024)."""

    signature = "q: b t d, k: b t d, table: d positions"

    def forward(self, inputs):
        q, k, table = inputs
        t, d = q.shape[1:]
        causal = np.tri(t, dtype=bool)
        logits = np.einsum("bid,bjd->bij", q, k) / np.sqrt(d)
        gates = sigmoid(logits) * causal
        pos = np.flip(np.cumsum(np.flip(gates, -1), -1), -1)
        pos = np.minimum(pos, table.shape[1] - 1)
        below, above = np.floor(pos).astype(int), np.ceil(pos).astype(int)
        by_position = q @ table
        w = pos - below
        bias = w * np.take_along_axis(by_position, above, -1)
        bias += (1 - w) * np.take_along_axis(by_position, below, -1)
        return softmax(np.where(causal, logits + bias, -np.inf))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3), (2, 4, 3), (3, 5)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(), *randn(rng, (1, 7, 4), (1, 7, 4), (4, 3)))]


class LocationSensitiveAttention(lk.Function):
    """One step of location-aware attention for speech recognition (Chorowski et al., 2015)."""

    def __init__(self, sharpening=1.0, smooth=False):
        self.sharpening = sharpening
        self.smooth = smooth

    def forward(self, inputs):
        state, memory, previous, filters, w_state, w_memory, w_location, w = inputs
        features = np.stack([np.convolve(previous, f, mode="same") for f in filters], axis=1)
        energies = np.dot(
            np.tanh(np.dot(w_state, state) + memory @ w_memory.T + features @ w_location.T), w
        )
        if self.smooth:
            alignment = sigmoid(energies)
            alignment /= alignment.sum()
        else:
            alignment = softmax(self.sharpening * energies)
        return alignment @ memory, alignment

    @staticmethod
    def arrays(rng, steps, s, m, filters, width, a):
        weights = randn(rng, (filters, width), (a, s), (a, m), (a, filters), a, scale=0.6)
        return *randn(rng, s, (steps, m)), rng.dirichlet(np.ones(steps)), *weights

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 6, 3, 4, 2, 3, 5))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(2.0), *cls.arrays(rng, 9, 2, 3, 4, 5, 3)),
            lk.Example(cls(smooth=True), *cls.arrays(rng, 7, 4, 2, 1, 3, 2)),
        ]
