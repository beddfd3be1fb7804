"""Normalisation layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals


class GeneralisedDivisiveNorm(lk.Function):
    """Generalised divisive normalisation and its inverse (Balle et al., 2016)."""

    signature = "x: n c h w, beta: c, gamma: c c"

    def __init__(self, inverse=False, beta_min=1e-6):
        self.inverse = inverse
        self.beta_min = beta_min

    def forward(self, inputs):
        x, beta, gamma = inputs
        beta = np.maximum(beta, self.beta_min**0.5) ** 2
        pool = np.einsum("ij,njhw->nihw", np.square(gamma), np.square(x))
        norm = np.sqrt(pool + beta.reshape(1, -1, 1, 1))
        return x * norm if self.inverse else x / norm

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 2, 2)), rng.uniform(0.5, 1.5, 3), rng.random((3, 3))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(inverse=True),
            rng.normal(size=(1, 4, 3, 2)),
            rng.uniform(0.5, 1.5, 4),
            rng.random((4, 4)),
        )
        yield lk.Example(
            cls(beta_min=0.1),
            rng.normal(size=(3, 2, 1, 4)),
            np.array([0.1, 0.9]),
            rng.random((2, 2)),
        )


class ScaledStandardisedConv(lk.Function):
    """Convolution with scaled weight standardisation, from NFNets (Brock et al., 2021)."""

    def __init__(self, stride=1, eps=1e-4):
        self.stride = stride
        self.eps = eps

    def forward(self, inputs):
        x, weight, gain, bias = inputs
        kh, kw, _, _ = weight.shape
        fan_in = np.prod(weight.shape[:-1])
        mean = np.mean(weight, axis=(0, 1, 2))
        var = np.var(weight, axis=(0, 1, 2))
        weight = (weight - mean) * gain / np.sqrt(np.maximum(var * fan_in, self.eps))
        s = self.stride
        rows = (x.shape[1] - kh) // s + 1
        cols = (x.shape[2] - kw) // s + 1
        out = np.empty((len(x), rows, cols, len(bias)), dtype=x.dtype)
        for i, j in np.ndindex(rows, cols):
            patch = x[:, i * s : i * s + kh, j * s : j * s + kw]
            out[:, i, j] = np.tensordot(patch, weight, 3)
        return out + bias

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 4, 4, 2), (3, 3, 2, 2), 2, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(stride=2), *normals(rng, (2, 5, 6, 1), (3, 2, 1, 3), 3, 3))
        yield lk.Example(cls(eps=1e-2), *normals(rng, (2, 2, 3, 4), (1, 1, 4, 2), 2, 2))


@dataclass
class GraphNorm(lk.Function):
    """Normalisation within each graph, with a learnt shift (Cai et al., 2021)."""

    eps: float = 1e-5
    signature = "x: nodes d, graph: int nodes, alpha: d, gamma: d, beta: d"

    def forward(self, inputs):
        x, graph, alpha, gamma, beta = inputs
        sizes = np.bincount(graph)

        def graph_mean(values):
            total = np.zeros((len(sizes), values.shape[1]))
            np.add.at(total, graph, values)
            return (total / sizes[:, None])[graph]

        centred = x - alpha * graph_mean(x)
        return gamma * centred / np.sqrt(graph_mean(centred**2) + self.eps) + beta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(6, 3)), np.repeat([0, 1], 3), *normals(rng, 3, 3, 3)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1e-2),
            rng.normal(size=(9, 2)),
            np.repeat([0, 1, 2], [2, 4, 3]),
            *normals(rng, 2, 2, 2),
        )
        yield lk.Example(
            cls(1e-3), rng.normal(size=(4, 5)), np.zeros(4, int), *normals(rng, 5, 5, 5)
        )


class ReversibleInstanceNorm(lk.Function):
    """RevIN around a linear forecaster (Kim et al., 2022)."""

    def __init__(self, eps=1e-5, subtract_last=False):
        self.eps = eps
        self.subtract_last = subtract_last

    def forward(self, inputs):
        x, weight, bias, projection = inputs
        self.centre = x[:, -1:] if self.subtract_last else x.mean(1, keepdims=True)
        self.stdev = np.sqrt(x.var(1, keepdims=True) + self.eps)
        z = (x - self.centre) / self.stdev * weight + bias
        return self.denormalise(np.matmul(projection, z), weight, bias)

    def denormalise(self, y, weight, bias):
        y = (y - bias) / (weight + self.eps**2)
        return y * self.stdev + self.centre

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 5, 3)), rng.uniform(0.5, 1.5, 3), *normals(rng, 3, (2, 5))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(subtract_last=True),
            rng.normal(size=(3, 4, 2)),
            rng.uniform(0.5, 1.5, 2),
            *normals(rng, 2, (6, 4)),
        )
        yield lk.Example(
            cls(eps=1e-2),
            rng.normal(size=(1, 8, 4)),
            rng.uniform(0.5, 1.5, 4),
            *normals(rng, 4, (3, 8)),
        )
