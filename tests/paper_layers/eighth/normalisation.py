"""Normalisation layers."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, sigmoid


class ConditionalInstanceNorm(lk.Function):
    """Instance normalisation with a scale and shift per style (Dumoulin et al., 2017)."""

    signature = "x: n c h w, gamma: styles c, beta: styles c, style: int[styles] n"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta, style = inputs
        mean = x.mean(axis=(2, 3), keepdims=True)
        var = x.var(axis=(2, 3), keepdims=True)
        z = (x - mean) / np.sqrt(var + self.eps)
        return gamma[style, :, None, None] * z + beta[style, :, None, None]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2, 2), (4, 3), (4, 3)), np.array([3, 0]))

    @classmethod
    def elsewhere(cls, rng):
        arrays = normals(rng, (3, 2, 3, 4), (2, 2), (2, 2))
        yield lk.Example(cls(1e-2), *arrays, np.array([1, 1, 0]))
        yield lk.Example(cls(1e-3), *normals(rng, (1, 4, 1, 5), (3, 4), (3, 4)), np.array([2]))


class ActNorm(lk.Function):
    """Glow's activation normalisation and its log-determinant (Kingma and Dhariwal, 2018)."""

    def __init__(self, reverse=False):
        self.reverse = reverse

    def forward(self, inputs):
        x, scale, loc = inputs
        shape = [1] * x.ndim
        shape[1] = -1
        logdet = np.prod(x.shape[2:]) * np.sum(np.log(np.abs(scale)))
        scale, loc = scale.reshape(shape), loc.reshape(shape)
        if self.reverse:
            return x / scale - loc, np.full(len(x), -logdet)
        return scale * (x + loc), np.full(len(x), logdet)

    @classmethod
    def examples(cls, rng):
        x = rng.normal(size=(2, 3, 2, 2))
        yield lk.Example(cls(), x, rng.uniform(0.5, 2, 3), rng.normal(size=3))

    @classmethod
    def elsewhere(cls, rng):
        x = rng.normal(size=(3, 2, 5))
        yield lk.Example(cls(reverse=True), x, np.array([-0.7, 1.4]), rng.normal(size=2))
        yield lk.Example(cls(), rng.normal(size=(4, 5)), *rng.uniform(0.5, 2, (2, 5)))


class L1BatchNorm(lk.Function):
    """Batch normalisation by the mean absolute deviation (Hoffer et al., 2018)."""

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta = inputs  # channels last
        axes = tuple(range(x.ndim - 1))
        centred = x - np.mean(x, axis=axes)
        spread = math.sqrt(math.pi / 2) * np.mean(abs(centred), axis=axes)
        return gamma * centred / (spread + self.eps) + beta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 3), 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-2), *normals(rng, (2, 3, 3, 4), 4, 4))
        yield lk.Example(cls(1e-3), *normals(rng, (3, 4, 2), 2, 2))


class RepresentativeBatchNorm(lk.Function):
    """Batch normalisation with centring and scaling calibration (Gao et al., 2021)."""

    signature = "x: n c h w, w_mean: c, w_var: c, b_var: c, gamma: c, beta: c"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x = inputs[0]
        w_mean, w_var, b_var, gamma, beta = [p.reshape(1, -1, 1, 1) for p in inputs[1:]]
        x = x + w_mean * x.mean((2, 3), keepdims=True)
        x = x - x.mean((0, 2, 3), keepdims=True)
        x = x * (np.mean(x * x, (0, 2, 3), keepdims=True) + self.eps) ** -0.5
        x = x * sigmoid(w_var * x.mean((2, 3), keepdims=True) + b_var)
        return gamma * x + beta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2, 2), *[3] * 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-2), *normals(rng, (4, 2, 3, 1), *[2] * 5))
        yield lk.Example(cls(1e-3), *normals(rng, (3, 1, 2, 5), *[1] * 5))


class OrthogonalWeightNorm(lk.Function):
    """A linear layer with orthogonal weight normalisation (Huang et al., 2018)."""

    signature = "x: batch cin, v: cout cin, gain?: cout"

    def __init__(self, groups=1, eps=1e-5):
        self.groups = groups
        self.eps = eps

    def forward(self, inputs):
        x, v, gain = inputs
        blocks = []
        for block in np.array_split(v, self.groups):
            block = block - block.mean(axis=1, keepdims=True)
            values, vectors = np.linalg.eigh(block @ block.T + self.eps * np.eye(len(block)))
            blocks.append(vectors @ np.diag(values**-0.5) @ vectors.T @ block)
        y = x @ np.vstack(blocks).T
        return y if gain is None else y * gain

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6), (3, 6), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2, 1e-3), *normals(rng, (3, 7), (5, 7), 5))
        yield lk.Example(cls(eps=1e-2), *normals(rng, (4, 5), (2, 5)))
