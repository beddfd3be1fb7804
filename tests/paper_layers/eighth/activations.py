"""Activation functions."""

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals


class SELU(lk.Function):
    """The scaled exponential linear unit (Klambauer et al., 2017)."""

    signature = "x: ..."
    ALPHA = 1.6732632423543772
    SCALE = 1.0507009873554805

    def forward(self, inputs):
        (x,) = inputs
        return self.SCALE * np.where(x > 0, x, self.ALPHA * np.expm1(x))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), 3 * rng.normal(size=7))
        yield lk.Example(cls(), rng.normal(size=(2, 3, 2, 2)))


class InverseSquareRootLinearUnit(lk.Function):
    """ISRLU, the inverse square root linear unit (Carlile et al., 2017)."""

    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def forward(self, inputs):
        y = inputs[0].copy()
        negative = y < 0
        y[negative] /= np.sqrt(1 + self.alpha * y[negative] ** 2)
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3.0), rng.normal(size=(2, 3, 5)))
        yield lk.Example(cls(0.5), rng.normal(size=9))


class SmoothMaximumUnit(lk.Function):
    """SMU-1, a smooth maximum of x and a leak (Biswas et al., 2022)."""

    signature = "x: ..., mu:"

    def __init__(self, alpha=0.25):
        self.alpha = alpha

    def forward(self, inputs):
        x, mu = inputs
        return ((1 + self.alpha) * x + np.hypot(x - self.alpha * x, mu)) / 2

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), np.array(0.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.01), rng.normal(size=(2, 2, 3)), np.array(1.3))
        yield lk.Example(cls(0.0), rng.normal(size=6), np.array(0.2))


class DeepSpline(lk.Function):
    """A learned linear B-spline per channel, extended linearly (Bohra et al., 2020)."""

    signature = "x: batch channels, coefficients: channels knots"

    def __init__(self, grid=0.5):
        self.grid = grid

    def forward(self, inputs):
        x, coefficients = inputs
        channels, knots = coefficients.shape
        position = x / self.grid + (knots - 1) / 2
        left = np.clip(np.floor(position), 0, knots - 2).astype(int)
        frac = position - left
        flat = coefficients.ravel()
        index = left + knots * np.arange(channels)
        return flat[index] * (1 - frac) + flat[index + 1] * frac

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (3, 7)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.2), *normals(rng, (6, 2), (2, 11)))
        yield lk.Example(cls(1.0), *normals(rng, (2, 5), (5, 3)))


class LearnedNormUnit(lk.Function):
    """The Lp unit, which pools with a learned order (Gulcehre et al., 2014)."""

    def __init__(self, pool=2):
        self.pool = pool

    def forward(self, inputs):
        x, centres, rho = inputs
        p = 1 + np.log1p(np.exp(rho))
        groups = np.abs(x - centres).reshape(*x.shape[:-1], -1, self.pool)
        return np.power(np.power(groups, p[:, None]).mean(-1), 1 / p)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 6), 6, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (2, 2, 8), 8, 2))
        yield lk.Example(cls(3), *normals(rng, (5, 3), 3, 1))
