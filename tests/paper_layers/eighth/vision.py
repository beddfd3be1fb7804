"""Layers for images."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.eighth._common import normals, relu, sigmoid


class OctaveConvolution(lk.Function):
    """Octave convolution over a high and a low frequency map (Chen et al., 2019)."""

    def __init__(self, activate=False):
        self.activate = activate

    @staticmethod
    def conv(x, w):
        p = w.shape[-1] // 2
        x = np.pad(x, ((0, 0), (0, 0), (p, p), (p, p)))
        windows = sliding_window_view(x, w.shape[2:], axis=(2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, w)

    def forward(self, inputs):
        high, low, w_hh, w_hl, w_lh, w_ll = inputs
        n, c, h, w = high.shape
        pooled = high.reshape(n, c, h // 2, 2, w // 2, 2).mean(axis=(3, 5))
        up = self.conv(low, w_lh).repeat(2, axis=2).repeat(2, axis=3)
        out_high = self.conv(high, w_hh) + up
        out_low = self.conv(low, w_ll) + self.conv(pooled, w_hl)
        if self.activate:
            return relu(out_high), relu(out_low)
        return out_high, out_low

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 4, 4), (1, 2, 2, 2), *[(2, 2, 3, 3)] * 4))

    @classmethod
    def elsewhere(cls, rng):
        weights = normals(rng, (2, 3, 1, 1), (4, 3, 1, 1), (2, 1, 1, 1), (4, 1, 1, 1))
        yield lk.Example(cls(True), *normals(rng, (2, 3, 2, 6), (2, 1, 1, 3)), *weights)
        yield lk.Example(cls(), *normals(rng, (1, 1, 6, 4), (1, 1, 3, 2), *[(1, 1, 5, 5)] * 4))


class AdderConvolution(lk.Function):
    """AdderNet's convolution, a negative L1 distance to each filter (Chen et al., 2020)."""

    signature = "x: batch cin height width, filters: cout cin k k"

    def __init__(self, stride=1, padding=0):
        self.stride = stride
        self.padding = padding

    def forward(self, inputs):
        x, filters = inputs
        p, s = self.padding, self.stride
        if p > 0:
            x = np.pad(x, [(0, 0), (0, 0), (p, p), (p, p)])
        cout, _, k, _ = filters.shape
        rows = (x.shape[2] - k) // s + 1
        cols = (x.shape[3] - k) // s + 1
        out = np.zeros((len(x), cout, rows, cols))
        for i in range(rows):
            for j in range(cols):
                patch = x[:, None, :, i * s : i * s + k, j * s : j * s + k]
                out[:, :, i, j] = -np.abs(patch - filters).sum(axis=(2, 3, 4))
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 4, 4), (3, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(stride=2, padding=1), *normals(rng, (1, 3, 5, 4), (2, 3, 3, 3)))
        yield lk.Example(cls(stride=2), *normals(rng, (3, 1, 4, 6), (4, 1, 2, 2)))


class SpatialPropagation(lk.Function):
    """Convolutional spatial propagation of a depth map (Cheng et al., 2018)."""

    def __init__(self, steps=3):
        self.steps = steps

    def forward(self, inputs):
        depth, affinity = inputs  # (n, h, w) and (n, 8, h, w)
        _, h, w = depth.shape
        affinity = affinity / np.abs(affinity).sum(1, keepdims=True)
        centre = 1 - affinity.sum(1)
        offsets = [o for o in itertools.product(range(3), repeat=2) if o != (1, 1)]
        state = depth
        for _ in range(self.steps):
            padded = np.pad(state, ((0, 0), (1, 1), (1, 1)), mode="edge")
            around = np.stack([padded[:, i : i + h, j : j + w] for i, j in offsets], axis=1)
            state = centre * depth + (affinity * around).sum(1)
        return state

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(1, 5, (1, 3, 4)), rng.normal(size=(1, 8, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1), rng.uniform(1, 5, (2, 2, 5)), rng.normal(size=(2, 8, 2, 5)))
        yield lk.Example(cls(6), rng.uniform(1, 5, (3, 3, 2)), rng.normal(size=(3, 8, 3, 2)))


class LightEnhancementCurve(lk.Function):
    """The iterated per-pixel curve of Zero-DCE (Guo et al., 2020)."""

    signature = "image: batch 3 height width, curves: batch maps height width"

    def __init__(self, iterations=4):
        self.iterations = iterations

    def forward(self, inputs):
        x, curves = inputs
        for alpha in np.split(np.tanh(curves), self.iterations, axis=1):
            x = x + alpha * x * (1 - x)
        return x

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((1, 3, 2, 3)), rng.normal(size=(1, 12, 2, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(8), rng.random((2, 3, 2, 2)), rng.normal(size=(2, 24, 2, 2)))
        yield lk.Example(cls(2), rng.random((1, 3, 4, 5)), rng.normal(size=(1, 6, 4, 5)))


class LocalImportancePool(lk.Function):
    """Local importance-based pooling (Gao et al., 2019)."""

    signature = "x: batch channels height width, logits: batch channels height width"

    def __init__(self, kernel=3, stride=2, amplify=12.0):
        self.kernel, self.stride, self.amplify = kernel, stride, amplify

    def forward(self, inputs):
        x, logits = inputs
        k, s = self.kernel, self.stride

        def average(a):
            a = np.pad(a, ((0, 0), (0, 0)) + ((k // 2, k // 2),) * 2)
            return sliding_window_view(a, (k, k), axis=(-2, -1))[:, :, ::s, ::s].mean((-2, -1))

        weight = np.exp(self.amplify * sigmoid(logits))
        return average(x * weight) / average(weight)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 4, 4), (1, 2, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5, 3, 2.0), *normals(rng, (2, 1, 7, 5), (2, 1, 7, 5)))
        yield lk.Example(cls(3, 1, 4.0), *normals(rng, (1, 3, 3, 4), (1, 3, 3, 4)))
