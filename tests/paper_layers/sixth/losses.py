"""Losses for regression and for matching distributions."""

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals


class AdaptiveRobustLoss(lk.Function):
    """The general robust loss, with a shape and a scale per dimension (Barron, 2019)."""

    signature = "residual: ... d, alpha: d, scale: d"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        residual, alpha, scale = inputs
        b = np.abs(alpha - 2) + self.eps
        d = np.where(alpha >= 0, alpha + self.eps, alpha - self.eps)
        return b / d * (np.power((residual / scale) ** 2 / b + 1, d / 2) - 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(4, 3)), rng.uniform(0.2, 1.8, 3), rng.uniform(0.5, 2, 3)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1e-3),
            rng.normal(size=(2, 3, 4)),
            np.array([-2.0, -0.5, 1.0, 3.0]),
            rng.uniform(0.5, 2, 4),
        )
        yield lk.Example(
            cls(1e-6), rng.normal(size=5), rng.uniform(-4, -1, 5), rng.uniform(0.5, 2, 5)
        )


class MaximumMeanDiscrepancy(lk.Function):
    """Squared MMD with Gaussian kernels and the median heuristic (Gretton et al., 2012)."""

    def __init__(self, multipliers=(0.5, 1.0, 2.0), bandwidth=None):
        self.multipliers = multipliers
        self.bandwidth = bandwidth

    def forward(self, inputs):
        x, y = inputs
        m, n = len(x), len(y)
        z = np.r_[x, y]
        d2 = ((z[:, None, :] - z[None, :, :]) ** 2).sum(-1)
        bandwidth = self.bandwidth or np.median(d2[np.triu_indices_from(d2, 1)])
        k = np.mean([np.exp(-d2 / (s * bandwidth)) for s in self.multipliers], axis=0)
        kxx, kyy, kxy = k[:m, :m], k[m:, m:], k[:m, m:]
        return (
            (kxx.sum() - np.trace(kxx)) / (m * (m - 1))
            + (kyy.sum() - np.trace(kyy)) / (n * (n - 1))
            - 2 * kxy.mean()
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls((1.0,)), *normals(rng, (3, 2), (6, 2)))
        yield lk.Example(cls(bandwidth=4.0), *normals(rng, (5, 4), (5, 4)))


class GramStyleLoss(lk.Function):
    """Style loss between Gram matrices at several layers (Gatys et al., 2016)."""

    def __init__(self, layer_weights=(0.5, 0.5)):
        self.layer_weights = layer_weights

    def forward(self, inputs):
        loss = 0.0
        for weight, made, style in zip(self.layer_weights, inputs[::2], inputs[1::2], strict=True):
            g, a = self.gram(made), self.gram(style)
            loss += weight * np.sum((g - a) ** 2) / (4 * len(g) ** 2)
        return loss

    @staticmethod
    def gram(features):
        f = features.reshape(features.shape[0], -1)
        return np.inner(f, f) / f.shape[1]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 4), (2, 4, 4), (3, 2, 2), (3, 2, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls((1.0,)), *normals(rng, (4, 3, 2), (4, 2, 5)))
        yield lk.Example(
            cls((1.0, 0.5, 0.2)),
            *normals(rng, *[(2, 3, 3)] * 2, *[(3, 2, 3)] * 2, *[(5, 1, 2)] * 2),
        )
