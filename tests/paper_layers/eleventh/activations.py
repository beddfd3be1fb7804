"""Activation functions."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals


@dataclass
class SmoothReLU(lk.Function):
    """SmeLU, two lines joined by a parabola (Shamir et al., 2020)."""

    beta: float = 1.0
    signature = "x: ..."

    def forward(self, inputs):
        (x,) = inputs
        b = self.beta
        return np.select([x <= -b, x >= b], [0.0, x], default=(x + b) ** 2 / (4 * b))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 5), scale=1.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(beta=0.3), *normals(rng, (2, 3, 4)))
        yield lk.Example(cls(beta=2.5), *normals(rng, 13, scale=3))


class KernelActivation(lk.Function):
    """The kernel activation function of Kafnets (Scardapane et al., 2019)."""

    signature = "x: ... units, alpha: units atoms"

    def __init__(self, boundary=3.0):
        self.boundary = boundary

    def forward(self, inputs):
        x, alpha = inputs
        dictionary, step = np.linspace(-self.boundary, self.boundary, alpha.shape[1], retstep=True)
        gamma = 1 / (6 * step**2)  # the paper's rule of thumb
        kernel = np.exp(-gamma * np.square(x[..., np.newaxis] - dictionary))
        return np.sum(kernel * alpha, axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (3, 7)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(boundary=2.0), *normals(rng, (2, 3, 5), (5, 4)))
        yield lk.Example(cls(boundary=4.0), *normals(rng, 2, (2, 10)))


@dataclass
class PolyNorm(lk.Function):
    """The polynomial composition activation with normalised powers (Zhuo et al., 2025)."""

    eps: float = 1e-6
    signature = "x: ... d, weight: order, bias:"

    def forward(self, inputs):
        x, weight, bias = inputs

        def norm(v):
            return v / np.sqrt((v**2).mean(-1, keepdims=True) + self.eps)

        out = bias
        for power, w in enumerate(weight, start=1):
            out = out + w * norm(x**power)
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 5), 3), np.array(0.2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-3), *normals(rng, (2, 3, 6), 2), np.array(-0.5))
        yield lk.Example(cls(eps=1e-2), *normals(rng, 7, 4), np.array(1.0))
