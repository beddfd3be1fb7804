"""Convolutions, pooling and resampling of images."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk

from ._common import randn, softmax


class PartialConv2d(lk.Function):
    """Partial convolution, for inpainting irregular holes (Liu et al., 2018)."""

    signature = "x: n c h w, valid: bool n 1 h w, weight: o c kh kw, bias?: o"

    def __init__(self, stride=1, padding=1):
        self.stride = stride
        self.padding = padding

    def patches(self, x, kernel):
        p, s = self.padding, self.stride
        x = np.pad(x, ((0, 0), (0, 0), (p, p), (p, p)))
        return sliding_window_view(x, kernel, axis=(2, 3))[:, :, ::s, ::s]

    def forward(self, inputs):
        x, valid, weight, bias = inputs
        kernel = weight.shape[2:]
        mask = valid.astype(x.dtype)
        y = np.einsum("nchwij,ocij->nohw", self.patches(x * mask, kernel), weight, optimize=True)
        seen = self.patches(mask, kernel).sum(axis=(-2, -1))
        y *= np.prod(kernel) / np.maximum(seen, 1)
        if bias is not None:
            y += bias[:, None, None]
        return y * (seen > 0), seen > 0

    @classmethod
    def examples(cls, rng):
        x, weight, bias = randn(rng, (1, 2, 4, 4), (3, 2, 3, 3), 3)
        return [lk.Example(cls(), x, rng.random((1, 1, 4, 4)) < 0.6, weight, bias)]

    @classmethod
    def elsewhere(cls, rng):
        x, weight = randn(rng, (2, 3, 5, 7), (2, 3, 2, 3))
        return [lk.Example(cls(2, 0), x, rng.random((2, 1, 5, 7)) < 0.4, weight)]


class MaxBlurPool(lk.Function):
    """Blurred pooling from "Making Convolutional Networks Shift-Invariant Again" (Zhang, 2019)."""

    signature = "x: n c h w"

    def __init__(self, taps=3, stride=2):
        row = np.array([math.comb(taps - 1, i) for i in range(taps)], dtype=float)
        self.filter = np.outer(row, row) / row.sum() ** 2
        self.stride = stride

    def forward(self, inputs):
        (x,) = inputs
        corners = [x[..., :-1, :-1], x[..., :-1, 1:], x[..., 1:, :-1], x[..., 1:, 1:]]
        dense = np.maximum.reduce(corners)
        h, w = dense.shape[2:]
        taps, s = len(self.filter), self.stride
        pad = ((taps - 1) // 2, taps // 2)
        padded = np.pad(dense, [(0, 0), (0, 0), pad, pad], mode="reflect")
        out = 0
        for (i, j), weight in np.ndenumerate(self.filter):
            out = out + weight * padded[:, :, i : i + h : s, j : j + w : s]
        return out

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), 0.1 * rng.permutation(50).reshape(1, 2, 5, 5) - 2.45)]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(4, 3), 0.05 * rng.permutation(112).reshape(2, 1, 7, 8) - 2.52)]


class RoIAlign(lk.Function):
    """RoIAlign from Mask R-CNN (He et al., 2017), for boxes (x1, y1, x2, y2) in one image."""

    signature = "features: c h w, boxes: r 4"

    def __init__(self, size=2, spatial_scale=1.0, samples=2):
        self.size = size
        self.spatial_scale = spatial_scale
        self.samples = samples

    @staticmethod
    def bilinear(image, ys, xs):
        _, h, w = image.shape
        ys, xs = np.clip(ys, 0, h - 1), np.clip(xs, 0, w - 1)
        y0, x0 = ys.astype(np.intp), xs.astype(np.intp)
        y1, x1 = np.minimum(y0 + 1, h - 1), np.minimum(x0 + 1, w - 1)
        dy, dx = ys - y0, xs - x0
        top = image[:, y0, x0] * (1 - dx) + image[:, y0, x1] * dx
        bottom = image[:, y1, x0] * (1 - dx) + image[:, y1, x1] * dx
        return top * (1 - dy) + bottom * dy

    def forward(self, inputs):
        features, boxes = inputs
        size, n = self.size, self.samples
        steps = (np.arange(size * n) + 0.5) / (size * n)
        out = np.zeros((len(boxes), len(features), size, size), features.dtype)
        for r, (x1, y1, x2, y2) in enumerate(boxes * self.spatial_scale - 0.5):
            ys, xs = np.meshgrid(y1 + steps * (y2 - y1), x1 + steps * (x2 - x1), indexing="ij")
            values = self.bilinear(features, ys, xs)
            out[r] = values.reshape(-1, size, n, size, n).mean(axis=(2, 4))
        return out

    @classmethod
    def examples(cls, rng):
        boxes = np.array([[0.7, 1.1, 3.6, 4.2], [1.3, 0.4, 4.4, 2.7]])
        return [lk.Example(cls(), rng.normal(size=(2, 5, 5)), boxes)]

    @classmethod
    def elsewhere(cls, rng):
        boxes = np.array([[1.1, 0.6, 9.4, 6.3], [4.3, 2.2, 13.1, 7.5], [0.3, 1.7, 5.2, 5.9]])
        return [lk.Example(cls(3, 0.5, 1), rng.normal(size=(3, 4, 7)), boxes)]


class CARAFE(lk.Function):
    """Upsampling by "CARAFE: Content-Aware ReAssembly of FEatures" (Wang et al., 2019)."""

    def __init__(self, scale=2, kernel=3):
        self.scale = scale
        self.kernel = kernel

    def forward(self, inputs):
        x, kernel_logits = inputs
        xp = self.xp
        n, c, h, w = x.shape
        s, k = self.scale, self.kernel
        assert kernel_logits.shape == (n, k * k * s * s, h, w)
        weights = softmax(kernel_logits.reshape(n, k * k, s, s, h, w), axis=1)
        padded = xp.pad(x, [(0, 0)] * 2 + [(k // 2, k // 2)] * 2)
        offsets = np.ndindex(k, k)
        columns = xp.stack([padded[:, :, i : i + h, j : j + w] for i, j in offsets], axis=2)
        return xp.einsum("nckhw,nkabhw->nchawb", columns, weights).reshape(n, c, h * s, w * s)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (1, 2, 2, 3), (1, 36, 2, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(3, 3), *randn(rng, (1, 3, 2, 2), (1, 81, 2, 2))),
            lk.Example(cls(1, 5), *randn(rng, (2, 1, 3, 2), (2, 25, 3, 2))),
        ]


class CompactBilinearPooling(lk.Function):
    """The Tensor Sketch form of "Compact Bilinear Pooling" (Gao et al., 2016)."""

    signature = "x: n h w c"

    def __init__(self, channels, dim, seed=0):
        rng = np.random.default_rng(seed)
        self.dim = dim
        self.buckets = rng.integers(dim, size=(2, channels))
        self.signs = rng.choice([-1.0, 1.0], size=(2, channels))

    def sketch(self, x, which):
        out = np.zeros((*x.shape[:-1], self.dim))
        np.add.at(out, (..., self.buckets[which]), x * self.signs[which])
        return out

    def forward(self, inputs):
        (x,) = inputs
        spectrum = np.fft.fft(self.sketch(x, 0)) * np.fft.fft(self.sketch(x, 1))
        pooled = np.real(np.fft.ifft(spectrum)).sum(axis=(1, 2))
        rooted = np.sign(pooled) * np.sqrt(np.abs(pooled) + 1e-8)
        return rooted / np.linalg.norm(rooted, axis=1, keepdims=True)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(6, 4), rng.normal(size=(2, 2, 3, 6)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(9, 5, seed=3), rng.normal(size=(3, 3, 1, 9)))]
