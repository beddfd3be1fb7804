"""Activation functions."""

import itertools

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals


class FunnelReLU(lk.Function):
    """The funnel activation, FReLU (Ma et al., 2020)."""

    signature = "x: n c h w, kernel: c k k, gamma: c, beta: c"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, kernel, gamma, beta = inputs
        _, _, h, w = x.shape
        k = kernel.shape[-1]
        padded = np.pad(x, 2 * [(0, 0)] + 2 * [(k // 2, k // 2)])
        funnel = sum(
            kernel[:, i, j, None, None] * padded[:, :, i : i + h, j : j + w]
            for i, j in itertools.product(range(k), repeat=2)
        )
        axes = (0, 2, 3)
        funnel = funnel - funnel.mean(axes, keepdims=True)
        funnel = funnel / np.sqrt(funnel.var(axes, keepdims=True) + self.eps)
        return np.maximum(x, gamma[:, None, None] * funnel + beta[:, None, None])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 3, 3), (2, 3, 3), 2, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-2), *normals(rng, (1, 3, 4, 5), (3, 5, 5), 3, 3))
        yield lk.Example(cls(eps=1e-3), *normals(rng, (3, 1, 2, 4), (1, 3, 3), 1, 1))


class PiecewiseLinearUnit(lk.Function):
    """The piecewise linear unit, PWLU (Zhou et al., 2021)."""

    def __init__(self, left=-2.0, right=2.0):
        self.left = left
        self.right = right

    def forward(self, inputs):
        x, heights, outer_slopes = inputs
        knots = np.linspace(self.left, self.right, heights.size)
        y = np.interp(x, knots, heights)
        below, above = x < self.left, x > self.right
        y[below] += outer_slopes[0] * (x[below] - self.left)
        y[above] += outer_slopes[1] * (x[above] - self.right)
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), 2 * rng.normal(size=(4, 5)), *normals(rng, 5, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(-1.0, 0.5), *normals(rng, (2, 3, 4), 4, 2))
        yield lk.Example(cls(-3.0, 3.0), 3 * rng.normal(size=11), *normals(rng, 9, 2))


class GaborWavelet(lk.Function):
    """The complex Gabor wavelet activation of WIRE (Saragadam et al., 2023)."""

    def __init__(self, omega=5.0, spread=1.0):
        self.omega = omega
        self.spread = spread

    def forward(self, inputs):
        coords, weight, bias = inputs
        z = coords @ weight + bias
        psi = np.exp(1j * self.omega * z - np.abs(self.spread * z) ** 2)
        return psi.real, psi.imag

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2), (2, 3), 3, scale=0.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(10.0, 2.0), *normals(rng, (2, 3, 3), (3, 5), 5, scale=0.4))
        yield lk.Example(cls(1.0, 0.3), *normals(rng, (6, 1), (1, 2), 2))
