"""Layers for images."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import conv2d, normals, relu, sigmoid, softmax


class CBAM(lk.Function):
    """Convolutional block attention module (Woo et al., 2018)."""

    signature = "x: n c h w, w0: c r, w1: r c, kernel: 1 2 k k"

    def forward(self, inputs):
        x, w0, w1, kernel = inputs

        def mlp(v):
            return relu(v @ w0) @ w1

        channel_gate = sigmoid(mlp(x.mean(axis=(2, 3))) + mlp(x.max(axis=(2, 3))))
        x = x * channel_gate[:, :, None, None]
        summary = np.stack([x.mean(axis=1), x.max(axis=1)], axis=1)
        return x * sigmoid(conv2d(summary, kernel))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3, 3), (4, 2), (2, 4), (1, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 6, 4, 5), (6, 3), (3, 6), (1, 2, 5, 5)))
        yield lk.Example(cls(), *normals(rng, (3, 3, 2, 4), (3, 2), (2, 3), (1, 2, 1, 1)))


class Involution(lk.Function):
    """Involution, with a kernel made at each pixel (Li et al., 2021)."""

    def __init__(self, kernel_size=3, groups=1, dilation=1):
        self.kernel_size = kernel_size
        self.groups = groups
        self.dilation = dilation

    def forward(self, inputs):
        x, w_reduce, w_span = inputs
        b, h, w, c = x.shape
        k, g, d = self.kernel_size, self.groups, self.dilation
        kernel = (relu(x @ w_reduce) @ w_span).reshape(b, h, w, k, k, g, 1)

        p = d * (k - 1) // 2
        padded = np.pad(x, [(0, 0), (p, p), (p, p), (0, 0)])
        padded = padded.reshape(b, h + 2 * p, w + 2 * p, g, c // g)
        out = np.zeros((b, h, w, g, c // g), dtype=x.dtype)
        for i in range(k):
            for j in range(k):
                out += kernel[:, :, :, i, j] * padded[:, i * d : i * d + h, j * d : j * d + w]
        return out.reshape(x.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(groups=2), *normals(rng, (1, 4, 4, 4), (4, 2), (2, 18)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5), *normals(rng, (2, 3, 5, 3), (3, 2), (2, 25)))
        yield lk.Example(cls(3, 3, 2), *normals(rng, (1, 5, 4, 6), (6, 3), (3, 27)))


@dataclass
class ConvexUpsample(lk.Function):
    """Convex upsampling of optical flow, from RAFT (Teed and Deng, 2020)."""

    factor: int = 2
    signature = "flow: n 2 h w, mask: n m h w"

    def forward(self, inputs):
        flow, mask = inputs
        n, _, h, w = flow.shape
        f = self.factor
        weights = softmax(mask.reshape(n, 1, 9, f, f, h, w), axis=2)

        coarse = np.pad(f * flow, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="constant")
        around = [coarse[..., dy : dy + h, dx : dx + w] for dy in range(3) for dx in range(3)]
        around = np.stack(around, axis=2)[:, :, :, None, None]

        fine = np.sum(weights * around, axis=2)
        return fine.transpose(0, 1, 4, 2, 5, 3).reshape(n, 2, f * h, f * w)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 2, 3), (1, 36, 2, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(factor=3), *normals(rng, (2, 2, 2, 2), (2, 81, 2, 2)))
        yield lk.Example(cls(factor=1), *normals(rng, (3, 2, 4, 3), (3, 9, 4, 3)))


class SoftPool(lk.Function):
    """SoftPool, exponentially weighted downsampling (Stergiou et al., 2021)."""

    def __init__(self, size=2, stride=None):
        self.size = size
        self.stride = stride or size

    def forward(self, inputs):
        (x,) = inputs
        n, c, h, w = x.shape
        out_h = (h - self.size) // self.stride + 1
        out_w = (w - self.size) // self.stride + 1
        e = np.exp(x)
        y = np.empty((n, c, out_h, out_w))
        for i in range(out_h):
            rows = slice(i * self.stride, i * self.stride + self.size)
            for j in range(out_w):
                cols = slice(j * self.stride, j * self.stride + self.size)
                y[:, :, i, j] = np.average(
                    x[:, :, rows, cols], axis=(2, 3), weights=e[:, :, rows, cols]
                )
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 2, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(size=3, stride=2), rng.normal(size=(1, 3, 7, 5)))
        yield lk.Example(cls(size=2, stride=1), rng.normal(size=(3, 1, 3, 6)))


class GuidedFilter(lk.Function):
    """The trainable guided filter (Wu et al., 2018)."""

    signature = "guide: ... h w, source: ... h w"

    def __init__(self, radius=1, eps=1e-2):
        self.radius = radius
        self.eps = eps

    def _box(self, image):
        # Window sums from running sums, with the windows cut at the border.
        for axis in (-2, -1):
            n = image.shape[axis]
            running = np.insert(np.cumsum(image, axis=axis), 0, 0.0, axis=axis)
            hi = np.minimum(np.arange(n) + self.radius + 1, n)
            lo = np.maximum(np.arange(n) - self.radius, 0)
            image = running.take(hi, axis=axis) - running.take(lo, axis=axis)
        return image

    def forward(self, inputs):
        guide, source = inputs
        count = self._box(np.ones(guide.shape[-2:]))
        mean_g = self._box(guide) / count
        mean_s = self._box(source) / count
        cov = self._box(guide * source) / count - mean_g * mean_s
        var = self._box(guide * guide) / count - mean_g**2
        a = cov / (var + self.eps)
        b = mean_s - a * mean_g
        return (self._box(a) * guide + self._box(b)) / count

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((2, 4, 5)), rng.random((2, 4, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(radius=2, eps=0.1), rng.random((7, 6)), rng.random((7, 6)))
        yield lk.Example(cls(eps=1e-3), rng.random((2, 3, 3, 4)), rng.random((2, 3, 3, 4)))


class IntegralPose(lk.Function):
    """Integral pose regression: joints as the means of heat maps (Sun et al., 2018)."""

    def __init__(self, beta=1.0, centred=True):
        self.beta = beta
        self.centred = centred

    def forward(self, inputs):
        (heatmaps,) = inputs
        batch, joints, *space = heatmaps.shape
        prob = softmax(self.beta * heatmaps.reshape(batch, joints, -1))
        grid = np.indices(space).reshape(len(space), -1).T
        coords = prob @ grid
        if self.centred:
            coords = coords / np.array(space) - 0.5
        return coords

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(beta=2.0), rng.normal(size=(1, 2, 3, 4, 5)))
        yield lk.Example(cls(beta=0.5, centred=False), rng.normal(size=(3, 1, 5, 3)))
