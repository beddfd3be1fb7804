"""Normalisations of feature maps and of batches."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import randn, softmax


@dataclass
class EvoNormS0(lk.Function):
    """EvoNorm-S0, from "Evolving Normalization-Activation Layers" (Liu et al., 2020)."""

    groups: int = 2
    eps: float = 1e-5
    signature = "x: n h w c, gamma: c, beta: c, v?: c"

    def group_std(self, x):
        n, h, w, c = x.shape
        grouped = x.reshape(n, h, w, self.groups, c // self.groups)
        std = self.xp.sqrt(grouped.var(axis=(1, 2, 4), keepdims=True) + self.eps)
        return self.xp.broadcast_to(std, grouped.shape).reshape(x.shape)

    def forward(self, inputs):
        x, gamma, beta, v = inputs
        if v is not None:
            x = x / (1 + self.xp.exp(-v * x)) / self.group_std(x)
        return x * gamma + beta

    @classmethod
    def examples(cls, rng):
        return [
            lk.Example(cls(), *randn(rng, (2, 3, 3, 4), 4, 4, 4)),
            lk.Example(cls(), *randn(rng, (2, 3, 3, 4), 4, 4)),
        ]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(3, 1e-3), *randn(rng, (1, 2, 5, 9), 9, 9, 9))]


class SwitchableNorm(lk.Function):
    """Switchable normalization: a mix of instance, layer and batch moments (Luo et al., 2019)."""

    signature = "x: n c h w, gamma: c, beta: c, mean_logits: 3, var_logits: 3"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta, mean_logits, var_logits = inputs
        n, c, h, w = x.shape
        x = x.reshape(n, c, -1)
        mean_in = x.mean(-1, keepdims=True)
        var_in = x.var(-1, keepdims=True)
        second = var_in + mean_in**2

        mean_ln = mean_in.mean(1, keepdims=True)
        var_ln = second.mean(1, keepdims=True) - mean_ln**2
        mean_bn = mean_in.mean(0, keepdims=True)
        var_bn = second.mean(0, keepdims=True) - mean_bn**2

        wm, wv = softmax(mean_logits), softmax(var_logits)
        mean = wm[0] * mean_in + wm[1] * mean_ln + wm[2] * mean_bn
        var = wv[0] * var_in + wv[1] * var_ln + wv[2] * var_bn
        y = ((x - mean) / np.sqrt(var + self.eps)).reshape(n, c, h, w)
        return y * gamma.reshape(1, c, 1, 1) + beta.reshape(1, c, 1, 1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3, 3), 4, 4, 3, 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(1e-2), *randn(rng, (3, 2, 4, 5), 2, 2, 3, 3))]


class DecorrelatedBatchNorm(lk.Function):
    """ZCA whitening by groups, from "Decorrelated Batch Normalization" (Huang et al., 2018)."""

    def __init__(self, group_size=3, eps=1e-3):
        self.group_size = group_size
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta = inputs
        m, d = x.shape
        centred = x - np.mean(x, axis=0)
        out = np.empty_like(x)
        for start in range(0, d, self.group_size):
            group = slice(start, min(start + self.group_size, d))
            xc = centred[:, group]
            sigma = xc.T.dot(xc) / m + self.eps * np.eye(xc.shape[1])
            eigvals, eigvecs = np.linalg.eigh(sigma)
            whitening = eigvecs @ np.diag(eigvals**-0.5) @ eigvecs.T
            out[:, group] = xc @ whitening
        return gamma * out + beta

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (8, 6), 6, 6))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(2, 1e-2), *randn(rng, (7, 5), 5, 5)),
            lk.Example(cls(8), *randn(rng, (11, 4), 4, 4)),
        ]


class LocalResponseNorm(lk.Function):
    """The normalisation across neighbouring channels in AlexNet (Krizhevsky et al., 2012)."""

    signature = "x: n c h w"

    def __init__(self, size=5, k=2.0, alpha=1e-4, beta=0.75):
        self.size, self.k, self.alpha, self.beta = size, k, alpha, beta

    def forward(self, inputs):
        (x,) = inputs
        squares = self.xp.square(x)
        total = squares.copy()
        for i in range(1, self.size // 2 + 1):
            total[:, i:] += squares[:, :-i]
            total[:, :-i] += squares[:, i:]
        return x * (self.k + self.alpha * total) ** -self.beta

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(alpha=0.1), rng.normal(size=(2, 6, 2, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(3, 1.0, 0.3, 0.5), rng.normal(size=(1, 4, 3, 5))),
            lk.Example(cls(7, alpha=0.05), rng.normal(size=(3, 9, 2, 2))),
        ]
