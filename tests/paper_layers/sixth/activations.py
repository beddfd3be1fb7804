"""Activation functions."""

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid


class DynamicReLU(lk.Function):
    """Channel-wise dynamic ReLU (Chen et al., 2020)."""

    def __init__(self, pieces=2, lambda_a=1.0, lambda_b=0.5):
        self.pieces = pieces
        self.lambdas = np.array([lambda_a] * pieces + [lambda_b] * pieces)
        self.start = np.array([1.0] + [0.0] * (2 * pieces - 1))

    def forward(self, inputs):
        x, w1, w2 = inputs
        n, c = x.shape[:2]
        flat = x.reshape(n, c, -1)
        theta = 2 * sigmoid(np.maximum(flat.mean(-1) @ w1, 0) @ w2) - 1
        coefs = theta.reshape(n, c, 1, 2 * self.pieces) * self.lambdas + self.start
        slope, offset = np.split(coefs, 2, axis=-1)
        return np.amax(flat[..., None] * slope + offset, axis=-1).reshape(x.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2, 2), (3, 2), (2, 12)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3), *normals(rng, (3, 2, 5), (2, 4), (4, 12)))
        yield lk.Example(
            cls(lambda_a=0.5, lambda_b=1.0), *normals(rng, (1, 4, 3, 2), (4, 5), (5, 16))
        )


class AdaptivePiecewiseLinear(lk.Function):
    """Adaptive piecewise linear units (Agostinelli et al., 2015)."""

    signature = "x: ... n, slopes: hinges n, knots: hinges n"

    def forward(self, inputs):
        x, slopes, knots = inputs
        hinges = sum(a * np.maximum(0, b - x) for a, b in zip(slopes, knots, strict=True))
        return x * (x > 0) + hinges

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (2, 4), (2, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2), (5, 2), (5, 2)))
        yield lk.Example(cls(), *normals(rng, 6, (1, 6), (1, 6)))


class GroupSortLinear(lk.Function):
    """A Bjorck-orthonormalised linear layer with GroupSort (Anil et al., 2019)."""

    def __init__(self, group_size=2, iterations=8):
        self.group_size = group_size
        self.iterations = iterations

    def forward(self, inputs):
        x, w, b = inputs
        w = w / np.linalg.norm(w)
        for _ in range(self.iterations):
            w = 1.5 * w - 0.5 * w @ (w.T @ w)
        z = x @ w + b
        assert z.shape[-1] % self.group_size == 0, "groups must divide the features"
        return np.sort(z.reshape(*z.shape[:-1], -1, self.group_size)).reshape(z.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (4, 4), 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3, 5), *normals(rng, (2, 2, 5), (5, 6), 6))
        yield lk.Example(cls(5, 12), *normals(rng, (4, 3), (3, 5), 5))
