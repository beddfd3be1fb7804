"""Layers and losses for reinforcement learning."""

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, sigmoid, softmax, softplus


class Mellowmax(lk.Function):
    """The mellowmax operator over action values (Asadi and Littman, 2017)."""

    signature = "q: ... actions"

    def __init__(self, omega=5.0):
        self.omega = omega

    def forward(self, inputs):
        (q,) = inputs
        return (np.logaddexp.reduce(self.omega * q, axis=-1) - np.log(q.shape[-1])) / self.omega

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), rng.normal(size=(2, 3, 6)))
        yield lk.Example(cls(-2.0), rng.normal(size=5))


class TrajectoryPreferenceLoss(lk.Function):
    """The reward model's loss on pairs of clips, with rater error (Christiano et al., 2017)."""

    signature = "rewards: pairs 2 steps, preference: pairs"

    def __init__(self, error_rate=0.1, discount=1.0):
        self.error_rate = error_rate
        self.discount = discount

    def forward(self, inputs):
        rewards, mu = inputs
        returns = rewards @ self.discount ** np.arange(rewards.shape[2])
        p = sigmoid(returns[:, 0] - returns[:, 1])
        p = (1 - self.error_rate) * p + self.error_rate / 2
        return -np.mean(mu * np.log(p) + (1 - mu) * np.log1p(-p))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 2, 4)), np.array([1.0, 0.0, 0.5]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.0, 0.9), rng.normal(size=(5, 2, 6)), rng.random(5))
        yield lk.Example(cls(0.3, 0.5), rng.normal(size=(1, 2, 2)), np.ones(1))


class CounterfactualAdvantage(lk.Function):
    """COMA's advantage of each agent over a counterfactual baseline (Foerster et al., 2018)."""

    signature = "q: ... actions, logits: ... actions, taken: int[actions] ..."

    def __init__(self, exploration=0.0):
        self.exploration = exploration

    def forward(self, inputs):
        q, logits, taken = inputs
        pi = (1 - self.exploration) * softmax(logits) + self.exploration / q.shape[-1]
        q_taken = np.take_along_axis(q, taken[..., None], axis=-1)[..., 0]
        return q_taken - (pi * q).sum(-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.normal(size=(2, 3, 2, 4)), rng.integers(4, size=(3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.2), *rng.normal(size=(2, 2, 4, 2, 3)), rng.integers(3, size=(2, 4, 2))
        )
        yield lk.Example(cls(0.5), *rng.normal(size=(2, 5, 6)), rng.integers(6, size=5))


class MovementPrimitive(lk.Function):
    """The dynamic movement primitive of a neural dynamic policy (Bahl et al., 2020)."""

    def __init__(self, steps=6, alpha=8.0, decay=1.0):
        self.steps = steps
        self.alpha = alpha
        self.decay = decay

    def forward(self, inputs):
        start, goal, w = inputs
        n = w.shape[-1]
        centres = np.exp(-self.decay * np.linspace(0, 1, n))
        widths = n**1.5 / centres / self.decay
        dt = 1 / self.steps
        phase, y, velocity = 1.0, start.copy(), np.zeros_like(start)
        trajectory = []
        for _ in range(self.steps):
            phase -= self.decay * phase * dt
            psi = np.exp(-widths * (phase - centres) ** 2)
            force = w @ psi / psi.sum() * phase * (goal - start)
            velocity += dt * (self.alpha * (self.alpha / 4 * (goal - y) - velocity) + force)
            y += dt * velocity
            trajectory.append(y.copy())
        return np.stack(trajectory, axis=-2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3), (2, 3), (2, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(12, 15.0, 2.0), *normals(rng, 2, 2, (2, 6)))
        yield lk.Example(cls(4, 3.0), *normals(rng, (4, 1), (4, 1), (4, 1, 3)))


class ProbabilisticEnsembleLoss(lk.Function):
    """The dynamics loss of PETS, with soft bounds on the variance (Chua et al., 2018)."""

    def __init__(self, bound_cost=0.01):
        self.bound_cost = bound_cost

    def forward(self, inputs):
        output, target, max_logvar, min_logvar = inputs
        d = target.shape[-1]
        mean, logvar = output[:, :, :d], output[:, :, d:]
        logvar = max_logvar - softplus(max_logvar - logvar)
        logvar = min_logvar + softplus(logvar - min_logvar)
        per_model = ((mean - target) ** 2 * np.exp(-logvar) + logvar).mean(-1).mean(-1)
        return per_model.sum() + self.bound_cost * (max_logvar.sum() - min_logvar.sum())

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (2, 3, 4), (3, 2)), np.full(2, 0.5), np.full(2, -10.0)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.1), *normals(rng, (3, 2, 6), (3, 2, 3)), np.ones(3), -np.ones(3))
        yield lk.Example(cls(0.0), *normals(rng, (5, 4, 2), (4, 1)), np.ones(1), np.full(1, -3.0))
