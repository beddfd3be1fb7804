"""Normalisation layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import conv2d, normals, relu


class SPADE(lk.Function):
    """Spatially adaptive denormalisation, SPADE (Park et al., 2019)."""

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, segmap, w_shared, w_gamma, w_beta = inputs
        mu = x.mean(axis=(0, 2, 3), keepdims=True)
        var = x.var(axis=(0, 2, 3), keepdims=True)
        normed = (x - mu) / np.sqrt(var + self.eps)

        # Resize the map to the features by nearest neighbour.
        h, w = x.shape[2:]
        rows = np.arange(h) * segmap.shape[2] // h
        cols = np.arange(w) * segmap.shape[3] // w
        hidden = relu(conv2d(segmap[:, :, rows][:, :, :, cols], w_shared))
        return normed * (1 + conv2d(hidden, w_gamma)) + conv2d(hidden, w_beta)

    @classmethod
    def examples(cls, rng):
        weights = normals(rng, (2, 2, 3, 3), (2, 2, 3, 3), (2, 2, 3, 3), scale=0.4)
        yield lk.Example(cls(), rng.normal(size=(2, 2, 3, 3)), rng.random((2, 2, 6, 6)), *weights)

    @classmethod
    def elsewhere(cls, rng):
        weights = normals(rng, (2, 3, 3, 3), (4, 2, 1, 1), (4, 2, 1, 1))
        yield lk.Example(cls(1e-2), *normals(rng, (1, 4, 4, 5), (1, 3, 2, 3)), *weights)
        weights = normals(rng, (4, 1, 1, 1), (1, 4, 3, 3), (1, 4, 3, 3))
        yield lk.Example(cls(1e-3), *normals(rng, (3, 1, 2, 4), (3, 1, 2, 4)), *weights)


@dataclass
class WeightStandardisedConv(lk.Function):
    """Convolution with weight standardisation (Qiao et al., 2019)."""

    stride: int = 1
    eps: float = 1e-5
    signature = "x: n c h w, weight: o c kh kw, bias: o"

    def forward(self, inputs):
        x, weight, bias = inputs
        flat = weight.reshape(weight.shape[0], -1)
        flat = flat - flat.mean(axis=1, keepdims=True)
        flat = flat / (flat.std(axis=1, ddof=1, keepdims=True) + self.eps)
        return conv2d(x, flat.reshape(weight.shape), self.stride) + bias.reshape(1, -1, 1, 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 4, 4), (3, 2, 3, 3), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(stride=2), *normals(rng, (2, 3, 5, 6), (2, 3, 3, 3), 2))
        yield lk.Example(cls(eps=1e-2), *normals(rng, (2, 4, 2, 5), (1, 4, 1, 3), 1))


class PairNorm(lk.Function):
    """PairNorm, against oversmoothing in graph networks (Zhao and Akoglu, 2020)."""

    signature = "x: nodes features"

    def __init__(self, mode="PN", scale=1.0):
        self.mode = mode
        self.scale = scale

    def forward(self, inputs):
        (x,) = inputs
        centre = x.mean(0)
        if self.mode == "PN":
            x = x - centre
            return self.scale * x / np.sqrt(1e-6 + np.square(x).sum(1).mean())
        if self.mode == "PN-SI":
            x = x - centre
            return self.scale * x / np.sqrt(1e-6 + np.square(x).sum(1, keepdims=True))
        if self.mode == "PN-SCS":
            return self.scale * x / np.sqrt(1e-6 + np.square(x).sum(1, keepdims=True)) - centre
        raise ValueError(f"unknown mode {self.mode!r}")

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(scale=3.0), rng.normal(size=(2, 6)))
        yield lk.Example(cls("PN-SI", 2.0), rng.normal(size=(7, 4)))
        yield lk.Example(cls("PN-SCS", 0.5), rng.normal(size=(4, 5)))
