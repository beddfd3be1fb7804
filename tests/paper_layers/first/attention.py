"""Attention variants and positional encodings."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.first._maths import softmax, softmax_grad
from tests.paper_layers.mistake import Mistake


@dataclass
class DotProductAttention(lk.Function):
    """Scaled dot-product attention with an optional boolean mask."""

    scale: float | None = None
    signature = "q: ... t d, k: ... s d, v: ... s e, mask?: bool t s"

    def forward(self, inputs):
        q, k, v, mask = inputs
        xp = self.xp
        self.factor = q.shape[-1] ** -0.5 if self.scale is None else self.scale
        scores = xp.matmul(q, xp.swapaxes(k, -1, -2)) * self.factor
        if mask is not None:
            scores = xp.where(mask, scores, -1e9)
        weights = xp.exp(scores - scores.max(axis=-1, keepdims=True))
        total = weights.sum(axis=-1, keepdims=True)
        self.p = weights / total
        return self.p @ v

    def backward(self, inputs, grad_outputs):
        q, k, v, mask = inputs
        (gy,) = grad_outputs
        gp = gy @ v.swapaxes(-1, -2)
        gs = self.p * (gp - (gp * self.p).sum(axis=-1, keepdims=True)) * self.factor
        if mask is not None:
            gs = gs * mask
        return gs @ k, gs.swapaxes(-1, -2) @ q, self.p.swapaxes(-1, -2) @ gy, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 4)),
            rng.normal(size=(2, 5, 4)),
            rng.normal(size=(2, 5, 2)),
            np.tri(3, 5, 2, dtype=bool),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(scale=0.3),
            rng.normal(size=(4, 2)),
            rng.normal(size=(3, 2)),
            rng.normal(size=(3, 5)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 2, 3, 2)),
            rng.normal(size=(2, 2, 3, 2)),
            rng.normal(size=(2, 2, 3, 2)),
            np.tri(3, dtype=bool),
        )


class DotProductAttentionConstantTotal(DotProductAttention):
    """Treats the softmax's denominator as a constant."""

    mistake = Mistake("missing", through=("total = weights.sum(", "self.p = weights / total"))

    def backward(self, inputs, grad_outputs):
        q, k, v, mask = inputs
        (gy,) = grad_outputs
        gp = gy @ v.swapaxes(-1, -2)
        gs = self.p * gp * self.factor
        if mask is not None:
            gs = gs * mask
        return gs @ k, gs.swapaxes(-1, -2) @ q, self.p.swapaxes(-1, -2) @ gy, None


class Rotary(lk.Function):
    """Rotary position embedding, on interleaved pairs or on two halves."""

    signature = "x: ... t d, positions?: int t"

    def __init__(self, base=10000.0, interleaved=True):
        self.base = base
        self.interleaved = interleaved

    def _rotate(self, x, positions, sign):
        t, d = x.shape[-2:]
        if positions is None:
            positions = np.arange(t)
        angles = sign * np.outer(positions, self.base ** (-np.arange(0, d, 2) / d))
        cos, sin = np.cos(angles), np.sin(angles)
        if self.interleaved:
            out = np.empty_like(x)
            out[..., 0::2] = x[..., 0::2] * cos - x[..., 1::2] * sin
            out[..., 1::2] = x[..., 0::2] * sin + x[..., 1::2] * cos
            return out
        x1, x2 = x[..., : d // 2], x[..., d // 2 :]
        return np.concatenate((x1 * cos - x2 * sin, x1 * sin + x2 * cos), axis=-1)

    def forward(self, inputs):
        return self._rotate(*inputs, sign=1)

    def backward(self, inputs, grad_outputs):
        return self._rotate(grad_outputs[0], inputs[1], sign=-1), None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(base=100.0, interleaved=False), rng.normal(size=(5, 6)))
        yield lk.Example(cls(), rng.normal(size=(2, 2, 4, 8)), np.array([3, 4, 7, 9]))


@dataclass
class AlibiAttention(lk.Function):
    """Multi-head self-attention with linear distance biases, on a fused projection."""

    heads: int = 2
    causal: bool = True

    def _split(self, qkv):
        b, t, _ = qkv.shape
        return qkv.reshape(b, t, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)

    def forward(self, inputs):
        (qkv,) = inputs
        q, k, v = self._split(qkv)
        b, h, t, d = q.shape
        slopes = 2.0 ** (-8.0 * np.arange(1, h + 1) / h)
        distance = np.abs(np.arange(t)[:, None] - np.arange(t))
        att = q @ k.transpose(0, 1, 3, 2) / math.sqrt(d)
        att -= slopes[:, None, None] * distance
        if self.causal:
            att += np.triu(np.full((t, t), -np.inf), k=1)
        self.att = softmax(att)
        return (self.att @ v).transpose(0, 2, 1, 3).reshape(b, t, h * d)

    def backward(self, inputs, grad_outputs):
        (qkv,) = inputs
        q, k, v = self._split(qkv)
        b, h, t, d = q.shape
        gy = grad_outputs[0].reshape(b, t, h, d).transpose(0, 2, 1, 3)
        gs = softmax_grad(self.att, gy @ v.swapaxes(2, 3)) / math.sqrt(d)
        grads = np.stack([gs @ k, gs.swapaxes(2, 3) @ q, self.att.swapaxes(2, 3) @ gy])
        return grads.transpose(1, 3, 0, 2, 4).reshape(qkv.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4, 18)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(heads=4, causal=False), rng.normal(size=(1, 3, 24)))
        yield lk.Example(cls(heads=1), rng.normal(size=(3, 5, 6)))


def _elu_plus_one(x):
    return np.where(x > 0, x + 1, np.exp(np.minimum(x, 0)))


def _suffix_sum(a, axis):
    return np.flip(np.cumsum(np.flip(a, axis), axis), axis)


@dataclass
class CausalLinearAttention(lk.Function):
    """Causal linear attention with the elu-plus-one feature map."""

    eps: float = 1e-6
    signature = "q: ... t d, k: ... t d, v: ... t e"

    def forward(self, inputs):
        q, k, v = inputs
        fq, fk = _elu_plus_one(q), _elu_plus_one(k)
        state = np.cumsum(np.einsum("...td,...te->...tde", fk, v), axis=-3)
        keys = np.cumsum(fk, axis=-2)
        num = np.einsum("...td,...tde->...te", fq, state)
        den = np.einsum("...td,...td->...t", fq, keys) + self.eps
        return num / den[..., None]

    def backward(self, inputs, grad_outputs):
        q, k, v = inputs
        (gy,) = grad_outputs
        fq, fk = _elu_plus_one(q), _elu_plus_one(k)
        state = np.cumsum(fk[..., None] * v[..., None, :], axis=-3)
        keys = np.cumsum(fk, axis=-2)
        den = (fq * keys).sum(axis=-1, keepdims=True) + self.eps
        y = np.einsum("...td,...tde->...te", fq, state) / den
        gnum = gy / den
        gden = -(gnum * y).sum(axis=-1, keepdims=True)
        gfq = np.einsum("...te,...tde->...td", gnum, state) + gden * keys
        gouter = _suffix_sum(fq[..., None] * gnum[..., None, :], -3)
        gfk = np.einsum("...tde,...te->...td", gouter, v) + _suffix_sum(gden * fq, -2)
        gv = np.einsum("...tde,...td->...te", gouter, fk)
        return gfq * np.minimum(fq, 1), gfk * np.minimum(fk, 1), gv

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 2)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(eps=1e-2), rng.normal(size=(6, 2)), rng.normal(size=(6, 2)), rng.normal(size=(6, 4))
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 2, 3, 4)),
            rng.normal(size=(1, 2, 3, 4)),
            rng.normal(size=(1, 2, 3, 3)),
        )


class CausalLinearAttentionConstantKeySum(CausalLinearAttention):
    """Forgets the keys' part in the denominator."""

    mistake = Mistake("missing", through=("keys = np.cumsum(fk", "den = np.einsum("))

    def backward(self, inputs, grad_outputs):
        q, k, v = inputs
        (gy,) = grad_outputs
        fq, fk = _elu_plus_one(q), _elu_plus_one(k)
        state = np.cumsum(fk[..., None] * v[..., None, :], axis=-3)
        keys = np.cumsum(fk, axis=-2)
        den = (fq * keys).sum(axis=-1, keepdims=True) + self.eps
        y = np.einsum("...td,...tde->...te", fq, state) / den
        gnum = gy / den
        gden = -(gnum * y).sum(axis=-1, keepdims=True)
        gfq = np.einsum("...te,...tde->...td", gnum, state) + gden * keys
        gouter = _suffix_sum(fq[..., None] * gnum[..., None, :], -3)
        gfk = np.einsum("...tde,...te->...td", gouter, v)
        gv = np.einsum("...tde,...td->...te", gouter, fk)
        return gfq * np.minimum(fq, 1), gfk * np.minimum(fk, 1), gv


class AdditiveAttention(lk.Function):
    """Additive attention, which returns the context and the alignment."""

    signature = "query: b q, memory: b t m, wq: q a, wm: m a, v: a, padding?: bool b t"

    def forward(self, inputs):
        query, memory, wq, wm, v, padding = inputs
        projected = np.tensordot(memory, wm, axes=1)
        self.hidden = np.tanh((query @ wq)[:, None, :] + projected)
        energy = self.hidden @ v
        if padding is not None:
            energy[padding] = -1e30
        self.align = softmax(energy, axis=1)
        context = (self.align[:, :, None] * memory).sum(1)
        return context, self.align

    def backward(self, inputs, grad_outputs):
        query, memory, wq, wm, v, _ = inputs
        gcontext, galign = grad_outputs
        galign = galign + np.einsum("bm,btm->bt", gcontext, memory)
        genergy = softmax_grad(self.align, galign, axis=1)
        gpre = genergy[:, :, None] * v * (1 - self.hidden**2)
        gmemory = self.align[:, :, None] * gcontext[:, None, :] + gpre @ wm.T
        gwm = np.einsum("btm,bta->ma", memory, gpre)
        gv = np.einsum("bt,bta->a", genergy, self.hidden)
        return gpre.sum(1) @ wq.T, gmemory, query.T @ gpre.sum(1), gwm, gv, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3)),
            rng.normal(size=(2, 4, 2)),
            rng.normal(size=(3, 5)),
            rng.normal(size=(2, 5)),
            rng.normal(size=5),
            np.arange(4) >= np.array([[4], [3]]),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 2)),
            rng.normal(size=(3, 5, 4)),
            rng.normal(size=(2, 3)),
            rng.normal(size=(4, 3)),
            rng.normal(size=3),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 4)),
            rng.normal(size=(1, 3, 3)),
            rng.normal(size=(4, 2)),
            rng.normal(size=(3, 2)),
            rng.normal(size=2),
            np.array([[False, False, True]]),
        )


class AdditiveAttentionValuesOnly(AdditiveAttention):
    """Forgets that the memory also enters the scores."""

    mistake = Mistake(
        "missing", through=("projected = np.tensordot(memory", "self.hidden = np.tanh(")
    )

    def backward(self, inputs, grad_outputs):
        query, memory, wq, _, v, _ = inputs
        gcontext, galign = grad_outputs
        galign = galign + np.einsum("bm,btm->bt", gcontext, memory)
        genergy = softmax_grad(self.align, galign, axis=1)
        gpre = genergy[:, :, None] * v * (1 - self.hidden**2)
        gmemory = self.align[:, :, None] * gcontext[:, None, :]
        gwm = np.einsum("btm,bta->ma", memory, gpre)
        gv = np.einsum("bt,bta->a", genergy, self.hidden)
        return gpre.sum(1) @ wq.T, gmemory, query.T @ gpre.sum(1), gwm, gv, None


class RelativeAttention(lk.Function):
    """Self-attention with embeddings of clipped relative positions added to the keys."""

    def __init__(self, max_distance=2):
        self.max_distance = max_distance

    def forward(self, inputs):
        q, k, v, table = inputs
        steps = np.arange(q.shape[1])
        reach = self.max_distance
        self.index = np.clip(steps[None, :] - steps[:, None], -reach, reach) + reach
        by_content = np.einsum("bid,bjd->bij", q, k)
        by_position = np.einsum("bid,ijd->bij", q, table[self.index])
        self.p = softmax((by_content + by_position) / np.sqrt(q.shape[2]))
        return np.einsum("bij,bjd->bid", self.p, v)

    def backward(self, inputs, grad_outputs):
        q, k, v, table = inputs
        (gy,) = grad_outputs
        gs = softmax_grad(self.p, np.einsum("bid,bjd->bij", gy, v)) / np.sqrt(q.shape[2])
        gq = gs @ k
        gq += np.einsum("bij,ijd->bid", gs, table[self.index])
        gtable = np.zeros_like(table)
        np.add.at(gtable, self.index, np.einsum("bij,bid->ijd", gs, q))
        return gq, np.einsum("bij,bid->bjd", gs, q), np.einsum("bij,bid->bjd", self.p, gy), gtable

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(5, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(max_distance=1),
            rng.normal(size=(1, 6, 2)),
            rng.normal(size=(1, 6, 2)),
            rng.normal(size=(1, 6, 4)),
            rng.normal(size=(3, 2)),
        )
        yield lk.Example(
            cls(max_distance=3),
            rng.normal(size=(3, 2, 4)),
            rng.normal(size=(3, 2, 4)),
            rng.normal(size=(3, 2, 2)),
            rng.normal(size=(7, 4)),
        )


class RelativeAttentionContentOnly(RelativeAttention):
    """Forgets the queries' part in the position scores."""

    mistake = Mistake("missing", through=("by_position = np.einsum(", "by_content + by_position"))

    def backward(self, inputs, grad_outputs):
        q, k, v, table = inputs
        (gy,) = grad_outputs
        gs = softmax_grad(self.p, np.einsum("bid,bjd->bij", gy, v)) / np.sqrt(q.shape[2])
        gq = gs @ k
        gtable = np.zeros_like(table)
        np.add.at(gtable, self.index, np.einsum("bij,bid->ijd", gs, q))
        return gq, np.einsum("bij,bid->bjd", gs, q), np.einsum("bij,bid->bjd", self.p, gy), gtable


@dataclass
class GroupedQueryAttention(lk.Function):
    """Grouped-query attention in a causal sliding window, with soft-capped logits."""

    window: int = 3
    softcap: float | None = 2.0
    signature = "q: heads t d, k: groups t d, v: groups t d"

    def _weights(self, q, k):
        _, t, d = q.shape
        logits = np.einsum("htd,hsd->hts", q, k) / d**0.5
        if self.softcap is not None:
            logits = self.softcap * np.tanh(logits / self.softcap)
        lag = np.subtract.outer(np.arange(t), np.arange(t))
        return logits, softmax(np.where((lag >= 0) & (lag < self.window), logits, -np.inf))

    def forward(self, inputs):
        q, k, v = inputs
        repeats = q.shape[0] // k.shape[0]
        _, p = self._weights(q, np.repeat(k, repeats, axis=0))
        return p @ np.repeat(v, repeats, axis=0)

    def backward(self, inputs, grad_outputs):
        q, k, v = inputs
        (gy,) = grad_outputs
        groups, t, d = k.shape
        k, v = (np.repeat(a, len(q) // groups, axis=0) for a in (k, v))
        logits, p = self._weights(q, k)
        gs = softmax_grad(p, gy @ v.swapaxes(1, 2)) / d**0.5
        if self.softcap is not None:
            gs *= 1 - (logits / self.softcap) ** 2
        gk = (gs.swapaxes(1, 2) @ q).reshape(groups, -1, t, d).sum(axis=1)
        gv = (p.swapaxes(1, 2) @ gy).reshape(groups, -1, t, d).sum(axis=1)
        return gs @ k, gk, gv

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 5, 3)),
            rng.normal(size=(2, 5, 3)),
            rng.normal(size=(2, 5, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(window=2, softcap=None),
            rng.normal(size=(3, 4, 2)),
            rng.normal(size=(1, 4, 2)),
            rng.normal(size=(1, 4, 2)),
        )
        yield lk.Example(
            cls(window=8, softcap=5.0),
            rng.normal(size=(2, 3, 4)),
            rng.normal(size=(2, 3, 4)),
            rng.normal(size=(2, 3, 4)),
        )


@dataclass
class FourierEncoding(lk.Function):
    """The sinusoidal encoding of coordinates that neural radiance fields use."""

    octaves: int = 3
    include_input: bool = True

    def forward(self, inputs):
        (x,) = inputs
        features = [x] if self.include_input else []
        for i in range(self.octaves):
            for fn in (np.sin, np.cos):
                features.append(fn(2.0**i * np.pi * x))
        return np.concatenate(features, -1)

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        parts = np.split(grad_outputs[0], 2 * self.octaves + self.include_input, axis=-1)
        gx = parts.pop(0) if self.include_input else np.zeros_like(x)
        for i in range(self.octaves):
            w = 2.0**i * np.pi
            gx = gx + w * (parts[2 * i] * np.cos(w * x) - parts[2 * i + 1] * np.sin(w * x))
        return gx

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(-1, 1, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(octaves=2, include_input=False), rng.uniform(-1, 1, (2, 3, 2)))
        yield lk.Example(cls(octaves=4), rng.uniform(-1, 1, 5))
