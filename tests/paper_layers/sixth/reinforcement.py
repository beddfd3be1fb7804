"""Heads and losses for reinforcement learning."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import log_softmax, logsumexp, normals


@dataclass
class ConservativeQLoss(lk.Function):
    """Conservative Q-learning for discrete actions (Kumar et al., 2020)."""

    alpha: float = 1.0
    discount: float = 0.99
    signature = "q: b a, next_q: b a, action: int[a] b, reward: b, done: bool b"

    def forward(self, inputs):
        q, next_q, action, reward, done = inputs
        taken = q[range(len(q)), action]
        target = reward + self.discount * ~done * next_q.max(axis=1)
        bellman = 0.5 * np.mean((taken - target) ** 2)
        return bellman + self.alpha * np.mean(logsumexp(q, axis=1) - taken)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            *normals(rng, (4, 3), (4, 3)),
            np.array([0, 2, 1, 2]),
            rng.normal(size=4),
            np.arange(4) == 2,
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(5.0, 0.9),
            *normals(rng, (6, 2), (6, 2)),
            rng.integers(2, size=6),
            rng.normal(size=6),
            rng.random(6) < 0.3,
        )
        yield lk.Example(
            cls(0.1),
            *normals(rng, (2, 5), (2, 5)),
            rng.integers(5, size=2),
            rng.normal(size=2),
            np.zeros(2, bool),
        )


class ImplicitQuantileHead(lk.Function):
    """The cosine embedding and head of implicit quantile networks (Dabney et al., 2018)."""

    def forward(self, inputs):
        state, taus, w_embed, b_embed, w_out = inputs
        batch, samples = taus.shape
        i = np.arange(w_embed.shape[0])
        cosines = np.cos(np.pi * i * taus.reshape(-1, 1))
        phi = (cosines @ w_embed + b_embed).clip(0)
        mixed = np.repeat(state, samples, axis=0) * phi
        return (mixed @ w_out).reshape(batch, samples, -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 4)), rng.random((2, 3)), *normals(rng, (5, 4), 4, (4, 2))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(3, 2)), rng.random((3, 5)), *normals(rng, (8, 2), 2, (2, 4))
        )
        yield lk.Example(
            cls(), rng.normal(size=(1, 6)), rng.random((1, 2)), *normals(rng, (3, 6), 6, (6, 3))
        )


class SymlogTwoHotLoss(lk.Function):
    """The symlog two-hot regression loss of DreamerV3 (Hafner et al., 2023)."""

    def __init__(self, low=-3.0, high=3.0):
        self.low, self.high = low, high

    def forward(self, inputs):
        logits, value = inputs
        count = logits.shape[-1]
        bins = np.linspace(self.low, self.high, count)
        y = np.clip(np.sign(value) * np.log1p(np.abs(value)), self.low, self.high)
        above = np.clip(np.searchsorted(bins, y), 1, count - 1)
        below = above - 1
        share = (y - bins[below]) / (bins[above] - bins[below])
        target = np.zeros(logits.shape)
        np.put_along_axis(target, below[..., None], 1 - share[..., None], axis=-1)
        np.put_along_axis(target, above[..., None], share[..., None], axis=-1)
        return -(target * log_softmax(logits)).sum(-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 7)), 3 * rng.normal(size=4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(-5.0, 5.0), rng.normal(size=(2, 3, 11)), 20 * rng.normal(size=(2, 3)))
        yield lk.Example(cls(-1.0, 2.0), *normals(rng, (6, 4), 6, scale=2))
