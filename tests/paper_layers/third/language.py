"""Layers and losses for text."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import logsumexp, normals, softmax, softplus, unit


class LinearChainCRF(lk.Function):
    """The negative log-likelihood of a tag sequence, by the forward algorithm."""

    signature = "emissions: batch t k, transitions: k k, tags: int[k] batch t, start?: k"

    def forward(self, inputs):
        emissions, transitions, tags, start = inputs
        gold = np.take_along_axis(emissions, tags[..., None], axis=2).sum(axis=(1, 2))
        gold += transitions[tags[:, :-1], tags[:, 1:]].sum(axis=1)
        alpha = emissions[:, 0]
        if start is not None:
            alpha = alpha + start
            gold += start[tags[:, 0]]
        for t in range(1, emissions.shape[1]):
            alpha = logsumexp(alpha[:, :, None] + transitions, axis=1) + emissions[:, t]
        return (logsumexp(alpha) - gold).mean()

    @classmethod
    def examples(cls, rng):
        scores, tags = normals(rng, (2, 4, 3), (3, 3)), rng.integers(3, size=(2, 4))
        yield lk.Example(cls(), *scores, tags, rng.normal(size=3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 7, 5), (5, 5)), rng.integers(5, size=(3, 7)))
        scores, tags = normals(rng, (4, 2, 2), (2, 2)), rng.integers(2, size=(4, 2))
        yield lk.Example(cls(), *scores, tags, rng.normal(size=2))


class Biaffine(lk.Function):
    """Deep biaffine parsing: a score for each label of each dependent and head."""

    def __init__(self, bias_dep=True, bias_head=True):
        self.bias_dep = bias_dep
        self.bias_head = bias_head

    def forward(self, inputs):
        dep, head, weight = inputs
        xp = self.xp
        if self.bias_dep:
            dep = xp.concatenate((dep, xp.ones_like(dep[..., :1])), -1)
        if self.bias_head:
            head = xp.concatenate((head, xp.ones_like(head[..., :1])), -1)
        return xp.einsum("bxi,oij,byj->boxy", dep, weight, head, optimize=True)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (2, 4, 3), (2, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(bias_head=False), *normals(rng, (1, 5, 2), (1, 6, 4), (3, 3, 4)))
        yield lk.Example(cls(), *normals(rng, (3, 2, 5), (3, 2, 5), (1, 6, 6)))


class LateInteraction(lk.Function):
    """ColBERT: each query token's best cosine match in each document, summed."""

    signature = "queries: q m d, docs: n t d, mask?: bool n t"

    def forward(self, inputs):
        queries, docs, mask = inputs
        sim = np.einsum("qmd,ntd->qnmt", unit(queries), unit(docs))
        if mask is not None:
            sim = np.where(mask[None, :, None, :], sim, -np.inf)
        return sim.max(-1).sum(-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (2, 5, 4)))
        mask = np.arange(5) < np.array([[5], [3]])
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (2, 5, 4)), mask)

    @classmethod
    def elsewhere(cls, rng):
        mask = np.arange(3) < np.array([[1], [3], [2], [3]])
        yield lk.Example(cls(), *normals(rng, (1, 2, 6), (4, 3, 6)), mask)
        yield lk.Example(cls(), *normals(rng, (3, 5, 2), (1, 7, 2)))


class DirectPreferenceLoss(lk.Function):
    """DPO: a logistic loss on log-ratios to a reference. Axis 0 is (chosen, rejected)."""

    def __init__(self, beta=0.1, smoothing=0.0, pad=-100):
        self.beta = beta
        self.smoothing = smoothing
        self.pad = pad

    def forward(self, inputs):
        logits, labels, reference_logp = inputs
        logits = logits[:, :, :-1]
        labels = labels[:, :, 1:].copy()
        keep = labels != self.pad
        labels[~keep] = 0
        picked = np.take_along_axis(logits, labels[..., np.newaxis], -1).squeeze(-1)
        logp = ((picked - logsumexp(logits)) * keep).sum(-1)
        chosen, rejected = self.beta * (logp - reference_logp)
        margin = chosen - rejected
        loss = (1 - self.smoothing) * softplus(-margin) + self.smoothing * softplus(margin)
        return loss.mean(), chosen, rejected

    @classmethod
    def _inputs(cls, rng, batch, length, vocabulary):
        labels = rng.integers(vocabulary, size=(2, batch, length))
        labels[1, 0, -1] = -100
        return rng.normal(size=(*labels.shape, vocabulary)), labels, -5 * rng.random((2, batch))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 4, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(beta=0.5, smoothing=0.1), *cls._inputs(rng, 3, 6, 3))


class DifferentialAttention(lk.Function):
    """The Differential Transformer: the difference of two softmax maps, then an RMS norm."""

    def __init__(self, depth=1, causal=True):
        self.lambda_init = 0.8 - 0.6 * math.exp(-0.3 * depth)
        self.causal = causal

    def forward(self, inputs):
        q, k, v, lambdas = inputs
        lq1, lk1, lq2, lk2 = lambdas
        lam = np.exp(lq1 @ lk1) - np.exp(lq2 @ lk2) + self.lambda_init
        t, half = q.shape[-2], q.shape[-1] // 2

        def attend(part):
            scores = q[..., part] @ np.swapaxes(k[..., part], -1, -2) / math.sqrt(half)
            if self.causal:
                scores = scores + np.triu(np.full((t, t), -np.inf), 1)
            return softmax(scores)

        out = (attend(slice(None, half)) - lam * attend(slice(half, None))) @ v
        out /= np.sqrt(np.mean(out**2, axis=-1, keepdims=True) + 1e-5)
        return out * (1 - self.lambda_init)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.normal(size=(3, 2, 3, 4)), rng.normal(0, 0.3, (4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(depth=5), *rng.normal(size=(3, 1, 2, 5, 6)), rng.random((4, 3)))
        yield lk.Example(cls(causal=False), *normals(rng, (2, 2), (6, 2), (6, 5), (4, 1)))
