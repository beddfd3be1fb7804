"""Layers and losses for reinforcement learning."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import logsumexp, normals


@dataclass(frozen=True)
class ClippedSurrogateLoss(lk.Function):
    """PPO: the clipped probability ratio times the advantage, with an entropy bonus."""

    clip: float = 0.2
    entropy_weight: float = 0.01
    normalise: bool = True
    signature = "logits: batch a, actions: int[a] batch, old_logp: batch, advantage: batch"

    def forward(self, inputs):
        logits, actions, old_logp, advantage = inputs
        if self.normalise:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        logp = logits - logsumexp(logits)[:, None]
        ratio = np.exp(logp[np.arange(len(actions)), actions] - old_logp)
        clipped = np.clip(ratio, 1 - self.clip, 1 + self.clip)
        objective = np.minimum(ratio * advantage, clipped * advantage).mean()
        entropy = -(np.exp(logp) * logp).sum(1).mean()
        clip_fraction = np.mean(np.abs(ratio - 1) > self.clip)
        return -objective - self.entropy_weight * entropy, clip_fraction

    @classmethod
    def _inputs(cls, rng, n, a):
        old_logp = rng.normal(-np.log(a), 0.2, n)
        return rng.normal(0, 0.3, (n, a)), rng.integers(a, size=n), old_logp, rng.normal(size=n)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 6, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.1, 0.1, normalise=False), *cls._inputs(rng, 4, 7))
        yield lk.Example(cls(clip=0.3), *cls._inputs(rng, 11, 2))


class CategoricalProjection(lk.Function):
    """C51: the Bellman update of a return distribution, projected back on its fixed atoms."""

    signature = "probs: batch atoms, reward: batch, done: bool batch"

    def __init__(self, v_min=-5.0, v_max=5.0, gamma=0.9):
        self.v_min, self.v_max, self.gamma = v_min, v_max, gamma

    def forward(self, inputs):
        probs, reward, done = inputs
        n, atoms = probs.shape
        z, dz = np.linspace(self.v_min, self.v_max, atoms, retstep=True)
        tz = reward[:, None] + self.gamma * np.outer(~done, z)
        b = (tz.clip(self.v_min, self.v_max) - self.v_min) / dz
        lower = np.minimum(np.floor(b).astype(int), atoms - 2)
        fraction = b - lower
        rows = np.arange(n)[:, None]
        m = np.zeros((n, atoms))
        np.add.at(m, (rows, lower), probs * (1 - fraction))
        np.add.at(m, (rows, lower + 1), probs * fraction)
        return m

    @classmethod
    def examples(cls, rng):
        done = np.array([False, True, False])
        yield lk.Example(cls(), rng.dirichlet(np.ones(5), 3), rng.normal(size=3), done)

    @classmethod
    def elsewhere(cls, rng):
        probs, done = rng.dirichlet(np.ones(11), 6), rng.random(6) < 0.3
        yield lk.Example(cls(0.0, 4.0, 0.99), probs, rng.random(6), done)


class GeneralisedAdvantage(lk.Function):
    """GAE: advantages as discounted sums of TD errors, and the λ-returns that go with them."""

    def __init__(self, gamma=0.99, lam=0.95):
        self.gamma = gamma
        self.lam = lam

    def forward(self, inputs):
        rewards, values, dones = inputs  # values has one step more than the others
        alive = 1.0 - dones.astype(rewards.dtype)
        deltas = rewards + self.gamma * alive * values[1:] - values[:-1]
        advantages = np.empty_like(rewards)
        running = 0
        for t in reversed(range(len(rewards))):
            advantages[t] = running = deltas[t] + self.gamma * self.lam * alive[t] * running
        return advantages, advantages + values[:-1]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 2), (6, 2)), rng.random((5, 2)) < 0.2)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.9, 0.5), *normals(rng, 12, 13), rng.random(12) < 0.2)
        yield lk.Example(cls(), *normals(rng, (2, 4), (3, 4)), rng.random((2, 4)) < 0.2)


class NoisyLinear(lk.Function):
    """Noisy networks: a linear layer whose weights carry factorised Gaussian noise."""

    signature = "x: ... i, w_mu: o i, w_sigma: o i, b_mu: o, b_sigma: o"

    def __init__(self, train=True):
        self.train = train

    def noise(self, size):
        e = self.rng.standard_normal(size)
        return np.sign(e) * np.sqrt(np.abs(e))

    def forward(self, inputs):
        x, w, w_sigma, b, b_sigma = inputs
        if self.train:
            e_out, e_in = self.noise(w.shape[0]), self.noise(w.shape[1])
            w = w + w_sigma * np.outer(e_out, e_in)
            b = b + b_sigma * e_out
        return x @ w.T + b

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4), (3, 4), (3, 4), 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 5), (2, 5), (2, 5), 2, 2))
        yield lk.Example(cls(train=False), *normals(rng, 2, (6, 2), (6, 2), 6, 6))
