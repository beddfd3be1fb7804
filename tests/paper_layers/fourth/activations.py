"""Activations, learned and sparse."""

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid


class MetaAcon(lk.Function):
    """Meta-ACON, from "Activate or Not: Learning Customized Activation" (Ma et al., 2021)."""

    signature = "x: n c h w, p1: c, p2: c, w1: r c, w2: c r"

    def forward(self, inputs):
        x, p1, p2, w1, w2 = inputs
        pooled = x.mean(axis=(2, 3))
        beta = sigmoid(pooled.dot(w1.T).dot(w2.T))[:, :, np.newaxis, np.newaxis]
        p1 = p1.reshape(1, -1, 1, 1)
        p2 = p2.reshape(1, -1, 1, 1)
        gap = (p1 - p2) * x
        return gap * sigmoid(beta * gap) + p2 * x

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3, 3), 4, 4, (2, 4), (4, 2)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(), *randn(rng, (3, 6, 2, 5), 6, 6, (3, 6), (6, 3))),
            lk.Example(cls(), *randn(rng, (1, 3, 4, 2), 3, 3, (1, 3), (3, 1))),
        ]


class PadeActivation(lk.Function):
    """The safe rational function of "Padé Activation Units" (Molina et al., 2020)."""

    signature = "x: ..., numerator: m, denominator: n"

    def __init__(self, abs_of_sum=True):
        self.abs_of_sum = abs_of_sum

    def forward(self, inputs):
        x, numerator, denominator = inputs
        p = np.zeros_like(x)
        for a in numerator[::-1]:
            p = p * x + a
        terms = [b * x**k for k, b in enumerate(denominator, start=1)]
        if self.abs_of_sum:
            return p / (1 + abs(sum(terms)))
        return p / (1 + sum(abs(term) for term in terms))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (3, 4), 6, 4))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(abs_of_sum=False), *randn(rng, (2, 3, 5), 4, 2)),
            lk.Example(cls(), *randn(rng, 7, 3, 3)),
        ]


class Entmax15(lk.Function):
    """Exact 1.5-entmax, from "Sparse Sequence-to-Sequence Models" (Peters et al., 2019)."""

    def __init__(self, axis=-1):
        self.axis = axis

    def forward(self, inputs):
        (x,) = inputs
        z = np.moveaxis(x, self.axis, -1)
        z = (z - z.max(axis=-1, keepdims=True)) / 2
        ordered = np.flip(np.sort(z, axis=-1), axis=-1)
        rho = np.arange(1, z.shape[-1] + 1)
        mean = ordered.cumsum(axis=-1) / rho
        mean_sq = (ordered**2).cumsum(axis=-1) / rho
        delta = (1 - rho * (mean_sq - mean**2)) / rho
        tau = mean - np.sqrt(np.clip(delta, 0, None))
        support = np.count_nonzero(tau <= ordered, axis=-1, keepdims=True)
        threshold = np.take_along_axis(tau, support - 1, axis=-1)
        return np.moveaxis(np.clip(z - threshold, 0, None) ** 2, -1, self.axis)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(3, 5)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(axis=1), rng.normal(0, 1.5, (2, 6, 3))),
            lk.Example(cls(axis=0), rng.normal(size=8)),
        ]


class KANLayer(lk.Function):
    """A B-spline on each edge, from "KAN: Kolmogorov-Arnold Networks" (Liu et al., 2024)."""

    signature = "x: batch i, base_weight: o i, spline_weight: o i coefficients"

    def __init__(self, order=3, grid_range=(-1.0, 1.0)):
        self.order = order
        self.grid_range = grid_range

    def b_splines(self, x, intervals):
        low, high = self.grid_range
        step = (high - low) / intervals
        grid = low + step * np.arange(-self.order, intervals + self.order + 1)
        x = x[..., None]
        bases = ((x >= grid[:-1]) & (x < grid[1:])).astype(x.dtype)
        for k in range(1, self.order + 1):
            left = (x - grid[: -(k + 1)]) / (grid[k:-1] - grid[: -(k + 1)])
            right = (grid[k + 1 :] - x) / (grid[k + 1 :] - grid[1:-k])
            bases = left * bases[..., :-1] + right * bases[..., 1:]
        return bases

    def forward(self, inputs):
        x, base_weight, spline_weight = inputs
        bases = self.b_splines(x, spline_weight.shape[-1] - self.order)
        spline = np.tensordot(bases, spline_weight, axes=([1, 2], [1, 2]))
        return (x * sigmoid(x)) @ base_weight.T + spline

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.uniform(-1, 1, (4, 3)), *randn(rng, (2, 3), (2, 3, 8)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(2, (-2.0, 2.0)), *randn(rng, (5, 2), (4, 2), (4, 2, 6))),
            lk.Example(cls(4, (-3.0, 1.0)), *randn(rng, (2, 5), (3, 5), (3, 5, 7))),
        ]
