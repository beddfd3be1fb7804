"""Convolutions, pooling and upsampling."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk

from ._common import randn, softmax


def bilinear_sample(image, y, x):
    """Read an (n, h, w, c) image at fractional positions. Outside it the value is zero."""
    n, h, w, _ = image.shape
    batch = np.arange(n).reshape(n, 1, 1)
    y0, x0 = np.floor(y).astype(np.int64), np.floor(x).astype(np.int64)
    out = 0.0
    for yi, xi in [(y0, x0), (y0, x0 + 1), (y0 + 1, x0), (y0 + 1, x0 + 1)]:
        weight = (1 - np.abs(y - yi)) * (1 - np.abs(x - xi))
        valid = (yi >= 0) & (yi < h) & (xi >= 0) & (xi < w)
        pixels = image[batch, np.clip(yi, 0, h - 1), np.clip(xi, 0, w - 1)]
        out = out + (weight * valid)[..., None] * pixels
    return out


class DeformableConv(lk.Function):
    """Deformable convolution (Dai et al., 2017), with optional modulation (Zhu et al., 2019)."""

    signature = "x: n h w c, weight: kh kw c o, offset: n oh ow taps 2, mask?: n oh ow taps"

    def __init__(self, stride=1, padding=0):
        self.stride = stride
        self.padding = padding

    def forward(self, inputs):
        x, weight, offset, mask = inputs
        kh, kw, _, out_channels = weight.shape
        n, oh, ow = offset.shape[:3]
        rows, cols = np.meshgrid(np.arange(oh), np.arange(ow), indexing="ij")
        y = np.zeros((n, oh, ow, out_channels), dtype=x.dtype)
        for tap in range(kh * kw):
            i, j = divmod(tap, kw)
            py = rows * self.stride - self.padding + i + offset[..., tap, 0]
            px = cols * self.stride - self.padding + j + offset[..., tap, 1]
            sampled = bilinear_sample(x, py, px)
            if mask is not None:
                sampled *= mask[..., tap, None]
            y += sampled @ weight[i, j]
        return y

    @staticmethod
    def offsets(rng, *shape):
        return rng.integers(-1, 1, (*shape, 2)) + rng.uniform(0.1, 0.9, (*shape, 2))

    @classmethod
    def examples(cls, rng):
        x, weight = randn(rng, (1, 4, 4, 2), (2, 2, 2, 3))
        return [lk.Example(cls(), x, weight, cls.offsets(rng, 1, 3, 3, 4))]

    @classmethod
    def elsewhere(cls, rng):
        x, weight = randn(rng, (2, 5, 3, 3), (3, 3, 3, 2))
        mask = rng.uniform(0.1, 0.9, (2, 3, 2, 9))
        return [lk.Example(cls(2, 1), x, weight, cls.offsets(rng, 2, 3, 2, 9), mask)]


class ModulatedConv(lk.Function):
    """The modulated and demodulated convolution of StyleGAN2 (Karras et al., 2020)."""

    signature = "x: n i h w, weight: o i k k, style: n i"

    def __init__(self, demodulate=True, upsample=False):
        self.demodulate = demodulate
        self.upsample = upsample

    def forward(self, inputs):
        x, weight, style = inputs
        k = weight.shape[-1]
        w = weight[None] * style[:, None, :, None, None] / math.sqrt(weight[0].size)
        if self.demodulate:
            w = w * (np.sum(w**2, axis=(2, 3, 4), keepdims=True) + 1e-8) ** -0.5
        if self.upsample:
            x = x.repeat(2, axis=2).repeat(2, axis=3)
        p = k // 2
        x = np.pad(x, ((0, 0), (0, 0), (p, p), (p, p)))
        patches = sliding_window_view(x, (k, k), axis=(2, 3))
        return np.einsum("nihwyx,noiyx->nohw", patches, w)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 2, 4, 4), (3, 2, 3, 3), (2, 2)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(upsample=True), *randn(rng, (1, 3, 2, 3), (2, 3, 5, 5), (1, 3))),
            lk.Example(cls(demodulate=False), *randn(rng, (3, 4, 3, 2), (3, 4, 1, 1), (3, 4))),
        ]


class MaxBlurPool(lk.Function):
    """From "Making Convolutional Networks Shift-Invariant Again" (Zhang, 2019)."""

    signature = "x: n c h w"

    def __init__(self, filter_size=3, stride=2):
        self.filter_size = filter_size
        self.stride = stride

    def forward(self, inputs):
        (x,) = inputs
        k, s = self.filter_size, self.stride
        dense = np.maximum.reduce(
            [x[:, :, :-1, :-1], x[:, :, :-1, 1:], x[:, :, 1:, :-1], x[:, :, 1:, 1:]]
        )
        taps = np.array([math.comb(k - 1, i) for i in range(k)], dtype=x.dtype)
        blur = np.outer(taps, taps)
        blur /= blur.sum()
        h, w = dense.shape[2:]
        pad = ((k - 1) // 2, k // 2)
        padded = np.pad(dense, [(0, 0), (0, 0), pad, pad], mode="reflect")
        return sum(
            blur[i, j] * padded[:, :, i : i + h : s, j : j + w : s]
            for i in range(k)
            for j in range(k)
        )

    @staticmethod
    def distinct(rng, *shape):
        return rng.permutation(np.linspace(-2, 2, math.prod(shape))).reshape(shape)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), cls.distinct(rng, 1, 2, 5, 5))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(4, 3), cls.distinct(rng, 2, 1, 8, 6)),
            lk.Example(cls(2, 1), cls.distinct(rng, 2, 3, 3, 4)),
        ]


class SpatialPyramidPooling(lk.Function):
    """Spatial pyramid pooling (He et al., 2014): a vector of one length from any image size."""

    def __init__(self, levels=(1, 2), mode="max"):
        self.levels = levels
        self.mode = mode

    def forward(self, inputs):
        x = inputs[0]
        n, c, h, w = x.shape
        pool = np.max if self.mode == "max" else np.mean
        features = []
        for bins in self.levels:
            pooled = np.zeros((n, c, bins, bins))
            for i, j in np.ndindex(bins, bins):
                top, bottom = math.floor(i * h / bins), math.ceil((i + 1) * h / bins)
                left, right = math.floor(j * w / bins), math.ceil((j + 1) * w / bins)
                pooled[:, :, i, j] = pool(x[:, :, top:bottom, left:right], axis=(2, 3))
            features.append(pooled.reshape(n, -1))
        return np.concatenate(features, axis=1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), MaxBlurPool.distinct(rng, 2, 2, 4, 4))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls((1, 2, 3)), MaxBlurPool.distinct(rng, 1, 3, 7, 5)),
            lk.Example(cls((4, 2), "mean"), rng.normal(size=(3, 1, 5, 6))),
        ]


class NetVLAD(lk.Function):
    """NetVLAD (Arandjelović et al., 2016): pooled residuals to softly assigned centres."""

    signature = "x: n d h w, centres: k d, weight: k d, bias?: k"

    def __init__(self, normalize_input=True):
        self.normalize_input = normalize_input

    def forward(self, inputs):
        x, centres, weight, bias = inputs
        n, d = x.shape[:2]
        x = x.reshape(n, d, -1)
        if self.normalize_input:
            x = x / np.linalg.norm(x, axis=1, keepdims=True)
        logits = weight @ x
        if bias is not None:
            logits += bias[:, None]
        assignment = softmax(logits, axis=1)
        residual = x[:, None, :, :] - centres[None, :, :, None]
        vlad = (residual * assignment[:, :, None, :]).sum(axis=-1)
        vlad /= np.linalg.norm(vlad, ord=2, axis=2, keepdims=True) + 1e-12
        vlad = vlad.reshape(n, -1)
        vlad /= np.linalg.norm(vlad, ord=2, axis=1, keepdims=True) + 1e-12
        return vlad

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3, 3), (3, 4), (3, 4), 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(False), *randn(rng, (3, 3, 2, 4), (5, 3), (5, 3)))]
