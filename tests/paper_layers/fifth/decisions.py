"""Reinforcement learning, recommendation and ranking."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import randn, softmax


@dataclass
class VTrace(lk.Function):
    """The off-policy value targets and advantages of IMPALA (Espeholt et al., 2018)."""

    gamma: float = 0.99
    rho_max: float = 1.0
    c_max: float = 1.0
    signature = "log_rhos: t b, rewards: t b, values: t b, bootstrap: b, done: bool t b"

    def forward(self, inputs):
        log_rhos, rewards, values, bootstrap, done = inputs
        discounts = self.gamma * ~done
        ratios = np.exp(log_rhos)
        rhos, cs = np.minimum(self.rho_max, ratios), np.minimum(self.c_max, ratios)
        next_values = np.append(values[1:], bootstrap[None], axis=0)
        deltas = rhos * (rewards + discounts * next_values - values)
        acc, corrections = 0.0, []
        for t in reversed(range(len(values))):
            acc = deltas[t] + discounts[t] * cs[t] * acc
            corrections.insert(0, acc)
        vs = values + np.asarray(corrections)
        next_vs = np.append(vs[1:], bootstrap[None], axis=0)
        return vs, rhos * (rewards + discounts * next_vs - values)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, *[(5, 2)] * 3, 2), rng.random((5, 2)) < 0.2)]

    @classmethod
    def elsewhere(cls, rng):
        layer = cls(0.9, 2.0, 0.8)
        return [lk.Example(layer, *randn(rng, *[(7, 3)] * 3, 3), rng.random((7, 3)) < 0.2)]


class CategoricalBellmanLoss(lk.Function):
    """The projected distributional loss of C51 (Bellemare, Dabney and Munos, 2017)."""

    def __init__(self, v_min=-2.0, v_max=2.0, gamma=0.9):
        self.v_min, self.v_max, self.gamma = v_min, v_max, gamma

    def forward(self, inputs):
        logits, next_logits, actions, rewards, done = inputs
        batch, _, atoms = logits.shape
        z, dz = np.linspace(self.v_min, self.v_max, atoms, retstep=True)
        rows = np.arange(batch)
        next_probs = softmax(next_logits)
        next_probs = next_probs[rows, np.argmax(next_probs @ z, axis=1)]

        target = np.zeros((batch, atoms))
        for i in range(batch):
            for j in range(atoms):
                tz = rewards[i] if done[i] else rewards[i] + self.gamma * z[j]
                b = (min(self.v_max, max(self.v_min, tz)) - self.v_min) / dz
                lower = min(math.floor(b), atoms - 2)
                target[i, lower] += next_probs[i, j] * (lower + 1 - b)
                target[i, lower + 1] += next_probs[i, j] * (b - lower)
        return -np.sum(target * np.log(softmax(logits[rows, actions])), axis=1)

    @staticmethod
    def arrays(rng, batch, actions, atoms):
        logits = rng.normal(size=(2, batch, actions, atoms))
        taken = rng.integers(actions, size=batch)
        return *logits, taken, rng.uniform(-1, 1, batch), np.arange(batch) % 3 == 1

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 3, 2, 5))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(-1.5, 4.0, 0.97), *cls.arrays(rng, 4, 3, 7))]


class QMixer(lk.Function):
    """The monotonic mixing network of QMIX (Rashid et al., 2018)."""

    signature = "qs: ... agents, state: ... s, w1: s ae, b1: s e, w2: s e, v1: s h, v2: h"

    def forward(self, inputs):
        qs, state, hyper_w1, hyper_b1, hyper_w2, v1, v2 = inputs
        xp = self.xp
        lead, agents = qs.shape[:-1], qs.shape[-1]
        state = state.reshape(-1, state.shape[-1])
        w1 = xp.abs(state @ hyper_w1).reshape(len(state), agents, -1)
        hidden = xp.matmul(qs.reshape(-1, 1, agents), w1).squeeze(1) + state @ hyper_b1
        hidden = xp.where(hidden > 0, hidden, xp.expm1(hidden))
        value = xp.maximum(state @ v1, 0) @ v2
        return ((hidden * xp.abs(state @ hyper_w2)).sum(axis=1) + value).reshape(lead)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (4, 2), (4, 3), (3, 6), (3, 3), (3, 3), (3, 2), 2))]

    @classmethod
    def elsewhere(cls, rng):
        shapes = (2, 3, 4), (2, 3, 5), (5, 8), (5, 2), (5, 2), (5, 3), 3
        return [lk.Example(cls(), *randn(rng, *shapes))]


class CompressedInteraction(lk.Function):
    """The compressed interaction network of xDeepFM (Lian et al., 2018), one filter per depth."""

    def __init__(self, split_half=False):
        self.split_half = split_half

    def forward(self, inputs):
        ids, table, *filters = inputs
        x0 = np.take(table, ids, axis=0)
        x, pooled = x0, []
        for depth, w in enumerate(filters, start=1):
            x = direct = np.einsum("bhd,bmd,ohm->bod", x, x0, w)
            if self.split_half and depth < len(filters):
                x, direct = np.array_split(x, 2, axis=1)
            pooled.append(direct.sum(axis=2))
        return np.hstack(pooled)

    @classmethod
    def examples(cls, rng):
        ids = rng.integers(7, size=(2, 3))
        return [lk.Example(cls(), ids, *randn(rng, (7, 4), (2, 3, 3), (3, 2, 3), scale=0.7))]

    @classmethod
    def elsewhere(cls, rng):
        ids = rng.integers(9, size=(3, 4))
        return [
            lk.Example(cls(True), ids, *randn(rng, (9, 2), (4, 4, 4), (2, 2, 4), scale=0.7)),
            lk.Example(cls(), ids, *randn(rng, (9, 3), (2, 4, 4), (3, 2, 4), (1, 3, 4), scale=0.5)),
        ]


class MultiInterestRouting(lk.Function):
    """MIND's dynamic routing from behaviours to interest capsules (Li et al., 2019)."""

    signature = "history: b t d, bilinear: d e, prior: k t, lengths: int b"

    def __init__(self, iterations=3):
        self.iterations = iterations

    @staticmethod
    def squash(z):
        squared = np.square(z).sum(-1, keepdims=True)
        return squared / (1 + squared) * z / np.sqrt(squared + 1e-9)

    def forward(self, inputs):
        history, bilinear, prior, lengths = inputs
        batch, steps, _ = history.shape
        present = np.arange(steps) < lengths.reshape(-1, 1, 1)
        mapped = np.dot(history, bilinear)
        logits = np.tile(prior, (batch, 1, 1))
        for i in range(self.iterations):
            interests = self.squash(np.matmul(softmax(logits, axis=1) * present, mapped))
            if i + 1 < self.iterations:
                logits += np.matmul(interests, np.transpose(mapped, (0, 2, 1)))
        return interests

    @classmethod
    def examples(cls, rng):
        arrays = randn(rng, (2, 5, 3), (3, 4), (2, 5), scale=0.7)
        return [lk.Example(cls(), *arrays, np.array([5, 3]))]

    @classmethod
    def elsewhere(cls, rng):
        arrays = randn(rng, (3, 6, 4), (4, 2), (4, 6), scale=0.7)
        return [lk.Example(cls(2), *arrays, np.array([2, 6, 4]))]


class ApproxNDCG(lk.Function):
    """NDCG with sigmoid ranks (Qin, Liu and Li, 2010); a label of -1 marks padding."""

    signature = "scores: queries docs, labels: int queries docs"

    def __init__(self, alpha=2.0):
        self.alpha = alpha

    def forward(self, inputs):
        scores, labels = inputs
        docs = scores.shape[1]
        real = labels >= 0
        gains = np.where(real, 2.0**labels - 1, 0.0)
        ideal = (np.sort(gains)[:, ::-1] / np.log2(np.arange(docs) + 2)).sum(1)
        beaten = 1 / (1 + np.exp(self.alpha * (scores[:, :, None] - scores[:, None, :])))
        ranks = 1 + np.sum(beaten, axis=2, where=real[:, None, :] & ~np.eye(docs, dtype=bool))
        dcg = (gains / np.log2(1 + ranks)).sum(1)
        return -np.divide(dcg, ideal, out=np.zeros_like(dcg), where=ideal > 0).mean()

    @classmethod
    def examples(cls, rng):
        labels = np.array([[2, 0, 1, 0], [0, 3, 1, -1]])
        return [lk.Example(cls(), rng.normal(size=(2, 4)), labels)]

    @classmethod
    def elsewhere(cls, rng):
        labels = np.array([[1, 0, 4, 2, 0, 1], [0, 0, 0, 0, -1, -1], [2, 2, 0, -1, -1, -1]])
        return [lk.Example(cls(0.7), rng.normal(size=(3, 6)), labels)]
