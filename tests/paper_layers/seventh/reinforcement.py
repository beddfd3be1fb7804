"""Losses and layers for reinforcement learning and control."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import log_softmax, normals


@dataclass
class ImplicitQLearningLoss(lk.Function):
    """The value and policy losses of implicit Q-learning (Kostrikov et al., 2022)."""

    expectile: float = 0.7
    temperature: float = 3.0
    max_weight: float = 100.0
    signature = "q1: batch, q2: batch, value: batch, log_prob: batch"

    def forward(self, inputs):
        q1, q2, value, log_prob = inputs
        advantage = np.minimum(q1, q2) - value
        weight = np.abs(self.expectile - (advantage < 0).astype(float))
        value_loss = (weight * advantage**2).mean()
        exp_advantage = np.exp(self.temperature * advantage).clip(max=self.max_weight)
        return value_loss, -(exp_advantage * log_prob).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, 6, 6, 6), -rng.random(6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.9, 1.0, 1.5), *normals(rng, 11, 11, 11), -rng.random(11))
        yield lk.Example(cls(0.5, 0.5), *normals(rng, 3, 3, 3), -rng.random(3))


class HistogramGaussLoss(lk.Function):
    """HL-Gauss, value regression as classification (Farebrother et al., 2024)."""

    signature = "logits: ... bins, target: ..."

    def __init__(self, v_min=-2.0, v_max=2.0, sigma_ratio=0.75):
        self.v_min = v_min
        self.v_max = v_max
        self.sigma_ratio = sigma_ratio

    def forward(self, inputs):
        logits, target = inputs
        edges = np.linspace(self.v_min, self.v_max, logits.shape[-1] + 1)
        sigma = self.sigma_ratio * (edges[1] - edges[0])
        erf = np.vectorize(math.erf)
        cdf = erf((edges - target[..., None]) / (math.sqrt(2) * sigma))
        probs = np.diff(cdf) / (cdf[..., -1:] - cdf[..., :1])
        return -(probs * log_softmax(logits)).sum(-1).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 5)), rng.uniform(-2, 2, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.0, 10.0), rng.normal(size=(2, 3, 8)), rng.uniform(0, 10, (2, 3)))
        yield lk.Example(cls(sigma_ratio=2.0), rng.normal(size=(5, 4)), rng.uniform(-2, 2, 5))


class DifferentiableLQR(lk.Function):
    """The linear quadratic regulator at the core of differentiable MPC (Amos et al., 2018)."""

    def __init__(self, horizon=3):
        self.horizon = horizon

    def forward(self, inputs):
        x0, a, b, log_q, log_r = inputs
        q, r = np.diag(np.exp(log_q)), np.diag(np.exp(log_r))

        # Riccati recursion, from the last step to the first.
        p = q
        gains = []
        for _ in range(self.horizon):
            k = -np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
            p = q + a.T @ p @ (a + b @ k)
            gains.insert(0, k)

        xs, us = [x0], []
        for k in gains:
            us.append(k @ xs[-1])
            xs.append(a @ xs[-1] + b @ us[-1])
        return np.stack(xs), np.stack(us)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, 3, (3, 3), (3, 2), 3, 2, scale=0.6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(horizon=6), *normals(rng, 2, (2, 2), (2, 1), 2, 1, scale=0.6))
        yield lk.Example(cls(horizon=1), *normals(rng, 4, (4, 4), (4, 3), 4, 3))
