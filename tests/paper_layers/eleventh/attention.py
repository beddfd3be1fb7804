"""Attention variants."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, softmax


class BidirectionalAttentionFlow(lk.Function):
    """The attention flow layer of BiDAF (Seo et al., 2017)."""

    def forward(self, inputs):
        context, query, w, query_mask = inputs
        w_h, w_u, w_hu = np.split(w, 3)
        sim = (
            (context @ w_h)[:, :, None]
            + (query @ w_u)[:, None, :]
            + (context * w_hu) @ query.transpose(0, 2, 1)
        )
        sim = np.where(query_mask[:, None, :], sim, -1e30)
        c2q = softmax(sim) @ query
        b = softmax(sim.max(axis=2))
        q2c = np.tile(b[:, None, :] @ context, (1, context.shape[1], 1))
        return np.concatenate((context, c2q, context * c2q, context * q2c), axis=2)

    @classmethod
    def _example(cls, rng, t, j, d, lengths):
        n = len(lengths)
        mask = np.arange(j) < np.array(lengths)[:, None]
        return lk.Example(cls(), *normals(rng, (n, t, d), (n, j, d), 3 * d, scale=0.7), mask)

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 4, 3, 2, [3, 2])

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 3, 5, 4, [2, 5, 4])
        yield cls._example(rng, 6, 2, 3, [2])


@dataclass
class MultiHeadLatentAttention(lk.Function):
    """Attention through a compressed key-value latent, MLA (DeepSeek-AI, 2024)."""

    base: float = 10000.0
    signature = "x: b t d, w_q: d h q, w_down: d c, w_key: c h e, w_value: c h v, w_rope: d r"

    def rope(self, u):
        t, r = u.shape[-2:]
        angle = np.outer(np.arange(t), self.base ** (-np.arange(0, r, 2) / r))
        angle = np.hstack([angle, angle])
        first, second = np.split(u, 2, axis=-1)
        return u * np.cos(angle) + np.concatenate([-second, first], -1) * np.sin(angle)

    def forward(self, inputs):
        x, w_q, w_down, w_key, w_value, w_rope = inputs
        t, e = x.shape[1], w_key.shape[-1]
        q = np.einsum("btd,dhq->bhtq", x, w_q)
        q_nope, q_pe = q[..., :e], self.rope(q[..., e:])
        latent = x @ w_down
        latent /= np.sqrt(np.mean(latent * latent, axis=-1, keepdims=True) + 1e-6)

        # The key's up-projection is absorbed into the query.
        scores = np.einsum("bhte,che,bsc->bhts", q_nope, w_key, latent, optimize=True)
        scores += np.einsum("bhtr,bsr->bhts", q_pe, self.rope(x @ w_rope))
        scores /= math.sqrt(q.shape[-1])
        scores += np.triu(np.full((t, t), -np.inf), k=1)
        mixed = np.einsum("bhts,bsc->bthc", softmax(scores), latent)
        return np.einsum("bthc,chv->bthv", mixed, w_value).reshape(*x.shape[:2], -1)

    @staticmethod
    def _inputs(rng, b, t, d, h, c, e, v, r):
        shapes = (b, t, d), (d, h, e + r), (d, c), (c, h, e), (c, h, v), (d, r)
        return normals(rng, *shapes, scale=0.7)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 4, 5, 2, 3, 2, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(base=100.0), *cls._inputs(rng, 1, 5, 4, 3, 2, 3, 2, 4))
        yield lk.Example(cls(base=500.0), *cls._inputs(rng, 3, 2, 3, 1, 4, 1, 2, 6))


class AreaAttention(lk.Function):
    """Attention over spans, with mean keys and summed values (Li et al., 2019)."""

    signature = "q: b m d, k: b n d, v: b n e"

    def __init__(self, max_width=3):
        self.max_width = max_width

    def forward(self, inputs):
        q, k, v = inputs
        front = ((0, 0), (1, 0), (0, 0))
        k_table = np.pad(k.cumsum(axis=1), front)
        v_table = np.pad(v.cumsum(axis=1), front)

        keys, values = [], []
        for width in range(1, min(self.max_width, k.shape[1]) + 1):
            keys.append((k_table[:, width:] - k_table[:, :-width]) / width)
            values.append(v_table[:, width:] - v_table[:, :-width])
        keys, values = np.concatenate(keys, 1), np.concatenate(values, 1)
        return softmax(q @ keys.swapaxes(1, 2) * q.shape[-1] ** -0.5) @ values

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (2, 5, 4), (2, 5, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2), *normals(rng, (1, 2, 3), (1, 6, 3), (1, 6, 4)))
        yield lk.Example(cls(5), *normals(rng, (3, 4, 2), (3, 3, 2), (3, 3, 1)))


@dataclass
class ExpectationMaximisationAttention(lk.Function):
    """The attention unit of EMANet (Li et al., 2019)."""

    stages: int = 3
    lam: float = 1.0
    signature = "x: b c h w, bases: c k"

    def forward(self, inputs):
        x, bases = inputs
        b, c, h, w = x.shape
        feats = x.reshape(b, c, h * w)
        mu = np.repeat(bases[None], b, axis=0)
        for _ in range(self.stages):
            z = softmax(self.lam * np.matmul(feats.transpose(0, 2, 1), mu), axis=2)  # E step
            mu = np.matmul(feats, z / (1e-6 + z.sum(axis=1, keepdims=True)))  # M step
            mu = mu / (1e-6 + np.linalg.norm(mu, axis=1, keepdims=True))
        rebuilt = np.matmul(mu, z.transpose(0, 2, 1)).reshape(b, c, h, w)
        return np.maximum(x + rebuilt, 0), mu.mean(axis=0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2, 3), (3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(stages=1, lam=2.0), *normals(rng, (1, 4, 3, 3), (4, 3)))
        yield lk.Example(cls(stages=4, lam=0.5), *normals(rng, (3, 2, 4, 2), (2, 4)))


class DeformableAttention(lk.Function):
    """The single-scale attention of Deformable DETR (Zhu et al., 2021)."""

    signature = "query: q d, reference: q 2, value: h w m c, w_offset: d m p 2, w_weight: d m p"

    def forward(self, inputs):
        query, reference, value, w_offset, w_weight = inputs
        height, width, heads, _ = value.shape
        offsets = np.tensordot(query, w_offset, axes=1)
        attn = softmax(np.tensordot(query, w_weight, axes=1))
        loc = reference[:, None, None] * np.array([width, height]) + offsets - 0.5
        px, py = np.moveaxis(loc, -1, 0)
        x0, y0 = np.floor(px).astype(int), np.floor(py).astype(int)
        head = np.arange(heads)[None, :, None]

        sampled = 0
        for yi in (y0, y0 + 1):
            for xi in (x0, x0 + 1):
                inside = (xi >= 0) & (xi < width) & (yi >= 0) & (yi < height)
                share = (1 - np.abs(px - xi)) * (1 - np.abs(py - yi)) * inside
                corner = value[yi.clip(0, height - 1), xi.clip(0, width - 1), head]
                sampled += share[..., None] * corner
        return (attn[..., None] * sampled).sum(2).reshape(len(query), -1)

    @classmethod
    def _example(cls, rng, q, d, h, w, m, c, p):
        rest = normals(rng, (h, w, m, c), (d, m, p, 2), (d, m, p), scale=0.5)
        return lk.Example(cls(), rng.normal(size=(q, d)), rng.uniform(0.1, 0.9, (q, 2)), *rest)

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 3, 3, 4, 4, 2, 2, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 2, 4, 3, 5, 1, 3, 4)
        yield cls._example(rng, 5, 2, 5, 2, 3, 1, 3)


@dataclass
class BlockMixtureAttention(lk.Function):
    """Mixture of block attention, MoBA: each query picks its past blocks (Lu et al., 2025)."""

    block: int = 2
    top: int = 2
    signature = "q: h t d, k: h t d, v: h t e"

    def forward(self, inputs):
        q, k, v = inputs
        heads, length, dim = q.shape
        block_of = np.arange(length) // self.block
        summaries = k.reshape(heads, -1, self.block, dim).mean(axis=2)
        gate = q @ summaries.mT
        blocks = np.arange(gate.shape[-1])
        gate[:, block_of[:, None] < blocks] = -np.inf
        gate[:, block_of[:, None] == blocks] = np.inf  # its own block is always read

        best = np.argsort(-gate, axis=-1)[..., : self.top]
        chosen = np.zeros(gate.shape, dtype=bool)
        np.put_along_axis(chosen, best, True, axis=-1)
        allowed = chosen.repeat(self.block, axis=-1) & np.tri(length, dtype=bool)
        return softmax(np.where(allowed, q @ k.mT / np.sqrt(dim), -np.inf)) @ v

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6, 3), (2, 6, 3), (2, 6, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(block=3), *normals(rng, (1, 9, 2), (1, 9, 2), (1, 9, 3)))
        yield lk.Example(cls(top=3), *normals(rng, (3, 8, 4), (3, 8, 4), (3, 8, 1)))
