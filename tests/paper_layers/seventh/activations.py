"""Activation functions with learned parameters."""

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals


class SShapedReLU(lk.Function):
    """The S-shaped rectified linear unit, SReLU (Jin et al., 2016)."""

    def __init__(self, channel_axis=1):
        self.channel_axis = channel_axis

    def forward(self, inputs):
        x, *params = inputs
        shape = [1] * x.ndim
        shape[self.channel_axis] = -1
        t_left, a_left, t_right, a_right = (p.reshape(shape) for p in params)
        return np.select(
            [x <= t_left, x >= t_right],
            [t_left + a_left * (x - t_left), t_right + a_right * (x - t_right)],
            default=x,
        )

    @staticmethod
    def _params(rng, c):
        return -rng.uniform(0.2, 1, c), rng.random(c), rng.uniform(0.2, 1, c), rng.random(c)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), *cls._params(rng, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(-1), rng.normal(size=(2, 3, 4)), *cls._params(rng, 4))
        yield lk.Example(cls(), rng.normal(size=(2, 2, 3, 3)), *cls._params(rng, 2))


class SoftExponential(lk.Function):
    """The soft exponential, from logarithm to exponential (Godfrey and Gashler, 2015)."""

    signature = "x: ..., alpha:"

    def __init__(self, floor=1e-6):
        self.floor = floor

    def forward(self, inputs):
        x, alpha = inputs
        if alpha < 0:
            return -np.log(np.maximum(1 - alpha * (x + alpha), self.floor)) / alpha
        if alpha > 0:
            return np.expm1(alpha * x) / alpha + alpha
        return x

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), np.array(0.4))
        yield lk.Example(cls(), rng.normal(size=(3, 4)), np.array(-0.2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(floor=0.3), rng.normal(size=(2, 3, 5)), np.array(-0.6))
        yield lk.Example(cls(floor=1e-3), rng.normal(size=7), np.array(0.9))


class ModReLU(lk.Function):
    """The modReLU of unitary evolution networks (Arjovsky et al., 2016)."""

    signature = "real: ... n, imag: ... n, bias: n"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        real, imag, bias = inputs
        z = real + 1j * imag
        modulus = np.abs(z)
        out = z * np.maximum(modulus + bias, 0) / (modulus + self.eps)
        return out.real, out.imag

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (3, 4)), -rng.random(4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-2), *normals(rng, (2, 3, 5), (2, 3, 5), 5))
        yield lk.Example(cls(eps=0.0), *normals(rng, 6, 6, 6))
