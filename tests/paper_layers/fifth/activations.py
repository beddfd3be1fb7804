"""Activations, fixed and learned."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid


@dataclass
class GEGLU(lk.Function):
    """The GELU-gated feed-forward block of "GLU Variants Improve Transformer" (Shazeer, 2020)."""

    dropout: float = 0.0
    signature = "x: ... d, w_in: d two_h, w_out: h d, bias?: two_h"

    def forward(self, inputs):
        x, w_in, w_out, bias = inputs
        xp = self.xp
        h = x @ w_in
        if bias is not None:
            h += bias
        value, gate = xp.split(h, 2, axis=-1)
        cdf = 0.5 * (1 + xp.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)))
        h = value * gate * cdf
        if self.dropout > 0:
            keep = self.rng.random(h.shape) >= self.dropout
            h = h * xp.asarray(keep) / (1 - self.dropout)
        return h @ w_out

    @classmethod
    def examples(cls, rng):
        return [
            lk.Example(cls(), *randn(rng, (3, 4), (4, 10), (5, 4), 10, scale=0.7)),
            lk.Example(cls(0.1), *randn(rng, (3, 4), (4, 10), (5, 4), scale=0.7)),
        ]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(0.3), *randn(rng, (2, 5, 3), (3, 14), (7, 3), 14, scale=0.7)),
            lk.Example(cls(), *randn(rng, 6, (6, 4), (2, 6), scale=0.7)),
        ]


class PadeActivation(lk.Function):
    """The safe rational activation of "Padé Activation Units" (Molina et al., 2020)."""

    def forward(self, inputs):
        x, numerator, denominator = inputs
        p = np.zeros_like(x)
        for a in numerator[::-1]:
            p = p * x + a
        q = sum(b * x ** (k + 1) for k, b in enumerate(denominator))
        return p / (1.0 + np.abs(q))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (3, 7), 6, 4))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(), *randn(rng, (2, 3, 4), 4, 2)),
            lk.Example(cls(), *randn(rng, 9, 3, 3)),
        ]


class Entmax15(lk.Function):
    """Exact 1.5-entmax, from "Sparse Sequence-to-Sequence Models" (Peters et al., 2019)."""

    signature = "logits: ..."

    def __init__(self, axis=-1):
        self.axis = axis

    def forward(self, inputs):
        z = np.moveaxis(inputs[0], self.axis, -1)
        z = (z - z.max(-1, keepdims=True)) / 2
        ordered = -np.sort(-z, axis=-1)
        rho = np.arange(1, z.shape[-1] + 1)
        mean = ordered.cumsum(-1) / rho
        mean_sq = (ordered**2).cumsum(-1) / rho
        delta = (1 - rho * (mean_sq - mean**2)) / rho
        tau = mean - np.sqrt(np.clip(delta, 0, None))
        support = (tau <= ordered).sum(-1, keepdims=True)
        threshold = np.take_along_axis(tau, support - 1, axis=-1)
        return np.moveaxis(np.clip(z - threshold, 0, None) ** 2, -1, self.axis)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(0, 1.5, (3, 6)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(axis=1), rng.normal(0, 2, (2, 7, 3))),
            lk.Example(cls(axis=0), rng.normal(size=9)),
        ]


class KANLayer(lk.Function):
    """A B-spline on each edge, from "KAN: Kolmogorov-Arnold Networks" (Liu et al., 2024)."""

    signature = "x: batch n_in, base_weight: n_out n_in, coef: n_out n_in n_basis"

    def __init__(self, grid_size=4, order=3, grid_range=(-2.0, 2.0)):
        self.order = order
        low, high = grid_range
        step = (high - low) / grid_size
        self.grid = low + step * np.arange(-order, grid_size + order + 1)

    def b_splines(self, x):
        t = self.grid
        x = x[..., np.newaxis]
        bases = ((x >= t[:-1]) & (x < t[1:])).astype(x.dtype)
        for k in range(1, self.order + 1):
            left = (x - t[: -k - 1]) / (t[k:-1] - t[: -k - 1])
            right = (t[k + 1 :] - x) / (t[k + 1 :] - t[1:-k])
            bases = left * bases[..., :-1] + right * bases[..., 1:]
        return bases

    def forward(self, inputs):
        x, base_weight, coef = inputs
        base = (x * sigmoid(x)) @ base_weight.T
        return base + np.tensordot(self.b_splines(x), coef, axes=([1, 2], [1, 2]))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (4, 3), (2, 3), (2, 3, 7)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(6, 2, (-1.0, 1.0)), *randn(rng, (5, 2), (4, 2), (4, 2, 8)))]
