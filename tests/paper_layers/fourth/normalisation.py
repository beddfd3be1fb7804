"""Normalisations of activations and of weights."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import l2_normalize, randn, sigmoid, softmax


@dataclass
class SwitchableNorm(lk.Function):
    """Switchable normalization (Luo et al., 2019): a mix of instance, layer and batch moments."""

    eps: float = 1e-5
    signature = "x: n c h w, gamma: c, beta: c, mean_logits: 3, var_logits: 3"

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
        y = (x - mean) / np.sqrt(var + self.eps)
        return (y * gamma[:, None] + beta[:, None]).reshape(n, c, h, w)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 3, 4, 4), 3, 3, 3, 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(eps=1e-2), *randn(rng, (4, 5, 2, 3), 5, 5, 3, 3))]


class EvoNormS0(lk.Function):
    """EvoNorm-S0, from "Evolving Normalization-Activation Layers" (Liu et al., 2020)."""

    signature = "x: n h w c, gamma: c, beta: c, v?: c"

    def __init__(self, groups=2, eps=1e-5):
        self.groups = groups
        self.eps = eps

    def group_std(self, x):
        xp = self.xp
        grouped = x.reshape(*x.shape[:3], self.groups, -1)
        std = xp.sqrt(xp.var(grouped, axis=(1, 2, 4), keepdims=True) + self.eps)
        return xp.broadcast_to(std, grouped.shape).reshape(x.shape)

    def forward(self, inputs):
        x, gamma, beta, v = inputs
        if v is not None:
            x = x * sigmoid(v * x) / self.group_std(x)
        return x * gamma + beta

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 3, 3, 4), 4, 4, 4))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(3, 1e-3), *randn(rng, (3, 2, 4, 9), 9, 9, 9)),
            lk.Example(cls(1), *randn(rng, (1, 4, 2, 5), 5, 5)),
        ]


class IterNorm(lk.Function):
    """Whitening by Newton's iteration, from "Iterative Normalization" (Huang et al., 2019)."""

    def __init__(self, groups=1, iterations=5, eps=1e-5):
        self.groups = groups
        self.iterations = iterations
        self.eps = eps

    def forward(self, inputs):
        (x,) = inputs
        channels_first = x.swapaxes(0, 1)
        d = x.shape[1] // self.groups
        rows = channels_first.reshape(self.groups, d, -1)
        centred = rows - rows.mean(axis=-1, keepdims=True)
        sigma = centred @ centred.transpose(0, 2, 1) / rows.shape[-1] + self.eps * np.eye(d)
        trace = np.trace(sigma, axis1=1, axis2=2)[:, None, None]
        sigma /= trace
        p = np.tile(np.eye(d), (self.groups, 1, 1))
        for _ in range(self.iterations):
            p = 1.5 * p - 0.5 * np.linalg.matrix_power(p, 3) @ sigma
        white = (p / np.sqrt(trace)) @ centred
        return np.ascontiguousarray(white.reshape(channels_first.shape).swapaxes(0, 1))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(8, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(2, 3), rng.normal(size=(3, 4, 2, 3))),
            lk.Example(cls(3, 4, 1e-3), rng.normal(size=(2, 6, 5))),
        ]


class SpectralNorm(lk.Function):
    """Spectral normalization for GANs (Miyato et al., 2018), with the updated singular vector."""

    def __init__(self, power_iterations=1, out_axis=0):
        self.power_iterations = power_iterations
        self.out_axis = out_axis

    def forward(self, inputs):
        weight, u = inputs
        matrix = np.moveaxis(weight, self.out_axis, 0).reshape(len(u), -1)
        for _ in range(self.power_iterations):
            v = l2_normalize(np.dot(matrix.T, u))
            u = l2_normalize(np.dot(matrix, v))
        sigma = u.dot(matrix).dot(v)
        return weight / sigma, u

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (4, 3), 4))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(3), *randn(rng, (5, 2, 3, 3), 5)),
            lk.Example(cls(2, out_axis=-1), *randn(rng, (3, 2, 6), 6)),
        ]
