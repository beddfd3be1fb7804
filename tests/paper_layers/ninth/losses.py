"""Losses for metric learning, segmentation and landmarks."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import logsumexp, normalize, softmax, softplus


class CircleLoss(lk.Function):
    """Circle loss over all pairs in a batch (Sun et al., 2020)."""

    def __init__(self, margin=0.25, gamma=4.0):
        self.margin = margin
        self.gamma = gamma

    def forward(self, inputs):
        features, labels = inputs
        z = normalize(features)
        sim = z @ z.T
        same = labels[:, None] == labels[None, :]
        sp = sim[np.triu(same, 1)]
        sn = sim[np.triu(~same, 1)]

        m = self.margin
        logit_p = -self.gamma * np.maximum(1 + m - sp, 0) * (sp - (1 - m))
        logit_n = self.gamma * np.maximum(sn + m, 0) * (sn - m)
        return softplus(logsumexp(logit_p) + logsumexp(logit_n))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), np.array([0, 0, 1, 1, 2]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.4, 16.0), rng.normal(size=(8, 5)), np.arange(8) % 3)
        yield lk.Example(cls(0.1, 1.0), rng.normal(size=(3, 4)), np.array([1, 0, 1]))


@dataclass
class TverskyLoss(lk.Function):
    """The Tversky loss for unbalanced segmentation (Salehi et al., 2017)."""

    alpha: float = 0.3
    beta: float = 0.7
    smooth: float = 1e-6
    signature = "logits: ... classes, target: int[classes] ..."

    def forward(self, inputs):
        logits, target = inputs
        classes = logits.shape[-1]
        p = softmax(logits).reshape(-1, classes)
        g = np.eye(classes)[target.flatten()]
        tp = (p * g).sum(0)
        fp = (p * (1 - g)).sum(0)
        fn = ((1 - p) * g).sum(0)
        index = (tp + self.smooth) / (tp + self.alpha * fp + self.beta * fn + self.smooth)
        return 1 - index.mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 3, 2)), rng.integers(2, size=(2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.6, 0.4, 1.0), rng.normal(size=(9, 4)), rng.integers(4, size=9))
        yield lk.Example(cls(1.0, 1.0), rng.normal(size=(4, 5, 3)), rng.integers(3, size=(4, 5)))


class AdaptiveWingLoss(lk.Function):
    """The adaptive wing loss for heat map regression (Wang et al., 2019)."""

    def __init__(self, omega=14.0, theta=0.5, epsilon=1.0, alpha=2.1):
        self.omega = omega
        self.theta = theta
        self.epsilon = epsilon
        self.alpha = alpha

    def forward(self, inputs):
        pred, target = inputs
        delta = np.abs(target - pred)
        power = self.alpha - target
        ratio = self.theta / self.epsilon
        a = self.omega * power * ratio ** (power - 1) / (1 + ratio**power) / self.epsilon
        c = self.theta * a - self.omega * np.log(1 + ratio**power)

        loss = a * delta - c
        small = delta < self.theta
        loss[small] = self.omega * np.log(1 + np.power(delta[small] / self.epsilon, power[small]))
        return loss.mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((2, 3, 3)), rng.random((2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(omega=8.0, theta=0.3), *rng.random((2, 1, 2, 4, 3)))
        yield lk.Example(cls(epsilon=2.0, alpha=2.5), rng.normal(size=(5, 4)), rng.random((5, 4)))
