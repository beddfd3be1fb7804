"""Layers and losses for reinforcement learning."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import conv2d, logsumexp, normals


class DuelingHead(lk.Function):
    """The dueling network's head (Wang et al., 2016)."""

    signature = "features: ... d, w_value: d, w_advantage: d actions"

    def __init__(self, baseline="mean"):
        self.baseline = baseline

    def forward(self, inputs):
        features, w_value, w_advantage = inputs
        value = features @ w_value
        advantage = features @ w_advantage
        reduce = {"mean": np.mean, "max": np.max}[self.baseline]
        return value[..., None] + advantage - reduce(advantage, axis=-1, keepdims=True)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), 4, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("max"), *normals(rng, (5, 2), 2, (2, 4)))
        yield lk.Example(cls(), *normals(rng, (2, 3, 5), 5, (5, 2)))


class ValueIteration(lk.Function):
    """The planning module of value iteration networks (Tamar et al., 2016)."""

    def __init__(self, k=3):
        self.k = k

    def forward(self, inputs):
        reward, kernel, position = inputs
        value = np.zeros_like(reward)
        for _ in range(self.k):
            q = conv2d(np.concatenate((reward, value), axis=1), kernel)
            value = np.amax(q, axis=1, keepdims=True)
        return q[np.arange(q.shape[0]), :, position[:, 0], position[:, 1]]

    @classmethod
    def examples(cls, rng):
        inputs = normals(rng, (2, 1, 4, 4), (3, 2, 3, 3), scale=0.5)
        yield lk.Example(cls(), *inputs, np.array([[1, 2], [3, 0]]))

    @classmethod
    def elsewhere(cls, rng):
        inputs = normals(rng, (1, 1, 5, 3), (4, 2, 3, 3), scale=0.4)
        yield lk.Example(cls(k=5), *inputs, np.array([[4, 1]]))
        inputs = normals(rng, (3, 1, 3, 6), (2, 2, 5, 5), scale=0.4)
        yield lk.Example(cls(k=2), *inputs, rng.integers(0, [3, 6], size=(3, 2)))


@dataclass
class MunchausenLoss(lk.Function):
    """The Munchausen DQN loss (Vieillard et al., 2020)."""

    gamma: float = 0.99
    tau: float = 0.3
    alpha: float = 0.9
    floor: float = -1.0
    signature = "q: b a, q_old: b a, q_next: b a, action: int[a] b, reward: b, done: bool b"

    def log_policy(self, q):
        return q / self.tau - logsumexp(q / self.tau, keepdims=True)

    def forward(self, inputs):
        q, q_old, q_next, action, reward, done = inputs
        rows = np.arange(len(action))
        bonus = np.clip(self.tau * self.log_policy(q_old)[rows, action], self.floor, 0)
        log_pi = self.log_policy(q_next)
        soft_value = (np.exp(log_pi) * (q_next - self.tau * log_pi)).sum(1)
        error = reward + self.alpha * bonus + self.gamma * ~done * soft_value - q[rows, action]
        return np.where(np.abs(error) <= 1, 0.5 * error**2, np.abs(error) - 0.5).mean()

    @classmethod
    def _inputs(cls, rng, b, a):
        done = np.arange(b) % 3 == 1
        return *rng.normal(size=(3, b, a)), rng.integers(a, size=b), rng.normal(size=b), done

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(gamma=0.9, tau=1.0), *cls._inputs(rng, 7, 2))
        yield lk.Example(cls(alpha=0.5, floor=-2.0), *cls._inputs(rng, 3, 5))
