"""Attention and other ways of mixing tokens."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.tenth._common import normals, sigmoid, softmax, softplus


class Linformer(lk.Function):
    """Attention with keys and values projected along the sequence (Wang et al., 2020)."""

    signature = "x: b n d, w_qkv: d t, proj_k: k longest, proj_v?: k longest"

    def __init__(self, heads=2):
        self.heads = heads

    def forward(self, inputs):
        x, w_qkv, proj_k, proj_v = inputs
        if proj_v is None:  # key-value sharing
            proj_v = proj_k
        b, n, _ = x.shape
        q, k, v = (x @ w_qkv).reshape(b, n, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        k = np.matmul(proj_k[:, :n], k)
        v = np.matmul(proj_v[:, :n], v)
        attn = softmax(np.matmul(q, k.swapaxes(-1, -2)) / math.sqrt(q.shape[-1]))
        return np.matmul(attn, v).transpose(0, 2, 1, 3).reshape(b, n, -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 4), (4, 12), (2, 5), (2, 5), scale=0.7))
        yield lk.Example(cls(), *normals(rng, (2, 4, 4), (4, 12), (2, 5), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(heads=3), *normals(rng, (1, 5, 3), (3, 18), (3, 7), (3, 7), scale=0.7))


class Fastformer(lk.Function):
    """Additive attention through a global query and a global key (Wu et al., 2021)."""

    signature = "q: b n d, k: b n d, v: b n d, wq: d, wk: d, wr: d d, mask: bool b n"

    def forward(self, inputs):
        q, k, v, wq, wk, wr, mask = inputs
        padding = (1.0 - mask.astype(q.dtype)) * -10000.0

        def summarise(t, w):
            weights = softmax(t @ w / t.shape[-1] ** 0.5 + padding)
            return np.sum(np.expand_dims(weights, -1) * t, axis=1, keepdims=True)

        p = summarise(q, wq) * k
        u = summarise(p, wk) * v
        return u @ wr + q

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, *[(2, 4, 3)] * 3, (3,), (3,), (3, 3)), np.arange(4) < [[4], [3]]
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            *normals(rng, *[(3, 5, 2)] * 3, (2,), (2,), (2, 2)),
            np.arange(5) < [[2], [5], [4]],
        )


@dataclass
class GatedLinearAttention(lk.Function):
    """Gated linear attention, in its chunkwise form (Yang et al., 2024)."""

    chunk: int = 2
    tau: float = 16.0
    signature = "q: b t k, k: b t k, v: b t v, gate: b t k"

    def forward(self, inputs):
        q, k, v, gate = inputs
        b, t, dk = q.shape
        q = q * dk**-0.5
        log_alpha = -softplus(-gate) / self.tau
        state = np.zeros((b, dk, v.shape[-1]), dtype=q.dtype)
        o = np.empty_like(v)
        for start in range(0, t, self.chunk):
            s = slice(start, min(start + self.chunk, t))
            decay = np.cumsum(log_alpha[:, s], axis=1)
            last = decay[:, -1:]
            q_c = q[:, s] * np.exp(decay)
            within = np.tril(q_c @ (k[:, s] * np.exp(-decay)).mT)
            o[:, s] = q_c @ state + within @ v[:, s]
            state = np.exp(last).mT * state + (k[:, s] * np.exp(last - decay)).mT @ v[:, s]
        return o, state

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (2, 5, 3), (2, 5, 2), (2, 5, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(chunk=3, tau=4.0), *normals(rng, (1, 9, 2), (1, 9, 2), (1, 9, 4), (1, 9, 2))
        )


def _elu_plus_one(x):
    return np.where(x > 0, x + 1, np.exp(np.minimum(x, 0)))


class InfiniAttention(lk.Function):
    """Local attention gated with a compressive memory (Munkhdalai et al., 2024)."""

    signature = "q: h n d, k: h n d, v: h n e, beta: h"

    def __init__(self, segments=3, update="delta"):
        self.segments = segments
        self.update = update

    def forward(self, inputs):
        *qkv, beta = inputs
        gate = sigmoid(beta).reshape(-1, 1, 1)
        memory = z = None
        pieces = []
        for q, k, v in zip(*(np.array_split(t, self.segments, axis=1) for t in qkv), strict=True):
            n, d = q.shape[1:]
            scores = np.einsum("hid,hjd->hij", q, k) / np.sqrt(d)
            scores = np.where(np.tri(n, dtype=bool), scores, -np.inf)
            out = (1 - gate) * (softmax(scores) @ v)
            sq, sk = _elu_plus_one(q), _elu_plus_one(k)
            if memory is None:
                memory, z = sk.swapaxes(1, 2) @ v, sk.sum(1)[..., None]
            else:
                out += gate * (sq @ memory) / (sq @ z)
                if self.update == "delta":
                    v = v - (sk @ memory) / (sk @ z)
                memory = memory + sk.swapaxes(1, 2) @ v
                z = z + sk.sum(1)[..., None]
            pieces.append(out)
        return np.concatenate(pieces, axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6, 3), (2, 6, 3), (2, 6, 2), (2,)))
        yield lk.Example(cls(update="linear"), *normals(rng, (2, 6, 3), (2, 6, 3), (2, 6, 2), (2,)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(segments=4), *normals(rng, (3, 9, 2), (3, 9, 2), (3, 9, 4), (3,)))


class InvariantPointAttention(lk.Function):
    """One head of AlphaFold's attention between residues' frames (Jumper et al., 2021)."""

    def __init__(self, eps=1e-8):
        self.eps = eps

    def forward(self, inputs):
        s, z, rot, trans, w_qkv, w_points, w_bias, gamma = inputs
        n_res = s.shape[0]
        q, k, v = np.split(s @ w_qkv, 3, axis=-1)
        local = (s @ w_points).reshape(n_res, -1, 3)
        placed = np.einsum("ixy,ipy->ipx", rot, local) + trans[:, None]
        q_pts, k_pts, v_pts = np.split(placed, 3, axis=1)

        w_c = math.sqrt(2 / (9 * q_pts.shape[1]))
        w_l = math.sqrt(1 / 3)
        dist2 = np.sum((q_pts[:, None] - k_pts[None]) ** 2, axis=(-1, -2))
        logits = q @ k.T / math.sqrt(q.shape[-1])
        logits += z @ w_bias
        logits -= softplus(gamma) * w_c / 2 * dist2
        a = softmax(w_l * logits)

        o_pair = np.einsum("ij,ijc->ic", a, z)
        o_pts = np.einsum("ij,jpx->ipx", a, v_pts) - trans[:, None]
        o_pts = np.einsum("iyx,ipy->ipx", rot, o_pts)
        o_norm = np.sqrt((o_pts**2).sum(-1) + self.eps)
        return np.hstack([o_pair, a @ v, o_pts.reshape(n_res, -1), o_norm])

    @staticmethod
    def _inputs(rng, n, width, pair, points):
        rot = np.linalg.qr(rng.normal(size=(n, 3, 3)))[0]
        rot = rot * np.linalg.det(rot)[:, None, None]
        s, z, trans = normals(rng, (n, width), (n, n, pair), (n, 3))
        weights = normals(rng, (width, 6), (width, 9 * points), (pair,), (), scale=0.5)
        return s, z, rot, trans, *weights

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 3, 4, 2, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-4), *cls._inputs(rng, 5, 3, 4, 1))


class OutlookAttention(lk.Function):
    """VOLO's attention, whose weights in a window come from its centre (Yuan et al., 2022)."""

    def __init__(self, kernel_size=3):
        self.kernel_size = kernel_size

    def forward(self, inputs):
        x, w_v, w_attn = inputs
        b, h, w, c = x.shape
        k = self.kernel_size
        p = k // 2
        offsets = list(itertools.product(range(k), repeat=2))
        v = np.pad(x @ w_v, ((0, 0), (p, p), (p, p), (0, 0)))
        unfolded = np.stack([v[:, i : i + h, j : j + w] for i, j in offsets], axis=3)
        attn = softmax((x @ w_attn).reshape(b, h, w, k * k, k * k) * c**-0.5)
        mixed = attn @ unfolded
        folded = np.zeros(v.shape, v.dtype)
        for n, (i, j) in enumerate(offsets):
            folded[:, i : i + h, j : j + w] += mixed[:, :, :, n]
        return folded[:, p : p + h, p : p + w]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 3, 4, 2), (2, 2), (2, 81)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 2, 3), (3, 3), (3, 81)))
        yield lk.Example(cls(kernel_size=5), *normals(rng, (1, 3, 3, 1), (1, 2), (1, 625)))


class ProbSparseAttention(lk.Function):
    """Informer's attention, computed for the least uniform queries only (Zhou et al., 2021)."""

    signature = "q: b lq d, k: b lk d, v: b lk e"

    def __init__(self, factor=1):
        self.factor = factor

    def forward(self, inputs):
        q, k, v = inputs
        b, l_q, d = q.shape
        l_k = k.shape[1]
        n_sample = min(self.factor * int(np.ceil(np.log(l_k))), l_k)
        n_top = min(self.factor * int(np.ceil(np.log(l_q))), l_q)

        sample = self.rng.integers(l_k, size=(l_q, n_sample))
        qk_sample = np.einsum("bqd,bqsd->bqs", q, k[:, sample])
        sparsity = qk_sample.max(-1) - qk_sample.sum(-1) / l_k
        top = np.argpartition(-sparsity, n_top - 1, axis=-1)[:, :n_top]

        batch = np.arange(b)[:, None]
        attn = softmax(q[batch, top] @ k.transpose(0, 2, 1) / math.sqrt(d))
        context = np.repeat(v.mean(axis=1, keepdims=True), l_q, axis=1)
        context[batch, top] = attn @ v
        return context

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (2, 6, 3), (2, 6, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(factor=2), *normals(rng, (3, 8, 2), (3, 5, 2), (3, 5, 4)))


class TokenMerging(lk.Function):
    """Merges the r most alike pairs of tokens by bipartite matching (Bolya et al., 2023)."""

    signature = "x: n c, size: n"

    def __init__(self, r=2):
        self.r = r

    def forward(self, inputs):
        x, size = inputs
        metric = x / np.linalg.norm(x, axis=-1, keepdims=True)
        scores = metric[::2] @ metric[1::2].T
        scores[0, :] = -np.inf  # the class token is never merged
        order = scores.max(axis=-1).argsort()[::-1]
        src_idx, kept_idx = order[: self.r], np.sort(order[self.r :])
        dst_idx = scores.argmax(axis=-1)[src_idx]

        def merge(t):
            src, dst = t[::2], t[1::2].copy()
            np.add.at(dst, dst_idx, src[src_idx])
            return np.concatenate([src[kept_idx], dst])

        total = merge(x * size[:, None])
        size = merge(size)
        return total / size[:, None], size

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(8, 3)), rng.uniform(1, 3, 8))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(r=3), rng.normal(size=(11, 4)), rng.uniform(1, 3, 11))
