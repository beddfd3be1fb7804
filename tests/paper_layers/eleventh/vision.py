"""Layers for images."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, softmax


class SelectiveKernel(lk.Function):
    """Selective kernel convolution, with depthwise dilated branches (Li et al., 2019)."""

    signature = "x: n c h w, kernels: m c 3 3, squeeze: c d, select: m d c"

    @staticmethod
    def _conv(x, kernel, dilation):
        d = dilation
        padded = np.pad(x, ((0, 0), (0, 0), (d, d), (d, d)))
        windows = sliding_window_view(padded, (2 * d + 1, 2 * d + 1), axis=(2, 3))
        return np.einsum("nchwij,cij->nchw", windows[..., ::d, ::d], kernel)

    def forward(self, inputs):
        x, kernels, squeeze, select = inputs
        branches = np.stack([self._conv(x, k, i + 1) for i, k in enumerate(kernels)]).clip(min=0)
        s = branches.sum(axis=0).mean(axis=(-2, -1))
        z = np.maximum(s @ squeeze, 0)
        a = softmax(z @ select, axis=0)
        return (branches * a[..., None, None]).sum(axis=0)

    @classmethod
    def _example(cls, rng, n, c, h, w, m, d):
        shapes = (n, c, h, w), (m, c, 3, 3), (c, d), (m, d, c)
        return lk.Example(cls(), *normals(rng, *shapes, scale=0.7))

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 2, 2, 3, 4, 2, 4)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 1, 3, 5, 4, 3, 5)
        yield cls._example(rng, 3, 1, 4, 2, 2, 3)


@dataclass
class FastNormalisedFusion(lk.Function):
    """The weighted feature fusion of BiFPN, from any number of levels (Tan et al., 2020)."""

    eps: float = 1e-4

    def forward(self, inputs):
        weights, target, *others = inputs
        size = target.shape[-1]
        levels = [target]
        for p in others:
            if p.shape[-1] < size:
                f = size // p.shape[-1]
                levels.append(p.repeat(f, axis=-2).repeat(f, axis=-1))
            else:
                f = p.shape[-1] // size
                levels.append(p.reshape(len(p), -1, f, size, f).max(axis=(2, 4)))
        weights = weights * (weights > 0)
        weights = weights / (weights.sum() + self.eps)
        fused = sum(w * p for w, p in zip(weights, levels, strict=True))
        return fused / (1 + np.exp(-fused))

    @classmethod
    def examples(cls, rng):
        levels = normals(rng, (2, 2, 2), (2, 1, 1), (2, 4, 4))
        yield lk.Example(cls(), rng.uniform(0.3, 1.5, 3), *levels)

    @classmethod
    def elsewhere(cls, rng):
        levels = normals(rng, (3, 2, 4), (3, 1, 2), (3, 4, 8))
        yield lk.Example(cls(1e-2), np.array([0.8, -0.4, 1.3]), *levels)
        levels = normals(rng, (1, 3, 3), (1, 1, 1), (1, 3, 3))
        yield lk.Example(cls(1e-3), rng.uniform(0.3, 1.5, 3), *levels)


class AdaptiveSeparableConvolution(lk.Function):
    """Frame interpolation with a separable kernel for each pixel (Niklaus et al., 2017)."""

    signature = "frames: 2 c h w, vertical: 2 h w k, horizontal: 2 h w k"

    def __init__(self, padding="edge"):
        self.padding = padding

    def forward(self, inputs):
        frames, vertical, horizontal = inputs
        _, c, h, w = frames.shape
        k = vertical.shape[-1]
        r = k // 2
        out = np.zeros((c, h, w), dtype=frames.dtype)
        for frame, kv, kh in zip(frames, vertical, horizontal, strict=True):
            padded = np.pad(frame, [(0, 0), (r, r), (r, r)], mode=self.padding)
            for y, x in np.ndindex(h, w):
                out[:, y, x] += padded[:, y : y + k, x : x + k] @ kh[y, x] @ kv[y, x]
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 3, 3), (2, 3, 3, 3), (2, 3, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 1, 2, 4), (2, 2, 4, 5), (2, 2, 4, 5)))
        yield lk.Example(cls("reflect"), *normals(rng, (2, 3, 4, 2), (2, 4, 2, 3), (2, 4, 2, 3)))


@dataclass
class MeanFieldCRF(lk.Function):
    """Mean-field inference in a dense CRF, unrolled as in CRF-as-RNN (Zheng et al., 2015)."""

    iterations: int = 3
    theta_alpha: float = 3.0
    theta_beta: float = 1.0
    theta_gamma: float = 1.0
    signature = "unary: h w l, image: h w c, kernel_weights: 2, compatibility: l l"

    def forward(self, inputs):
        unary, image, kernel_weights, compatibility = inputs
        h, w, labels = unary.shape
        position = np.mgrid[:h, :w].reshape(2, -1).T
        colour = image.reshape(h * w, -1)

        def gaussian(f):
            k = np.exp(-0.5 * np.sum((f[:, None] - f) ** 2, axis=-1))
            k = k - np.eye(len(f))
            return k / k.sum(axis=1, keepdims=True)

        bilateral = gaussian(np.hstack((position / self.theta_alpha, colour / self.theta_beta)))
        spatial = gaussian(position / self.theta_gamma)
        w_bilateral, w_spatial = kernel_weights
        u = q = unary.reshape(-1, labels)
        for _ in range(self.iterations):
            p = softmax(q)
            q = u - (w_bilateral * bilateral @ p + w_spatial * spatial @ p) @ compatibility
        return softmax(q).reshape(h, w, labels)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 3, 2), (3, 3, 3), 2, (2, 2), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5, theta_beta=2.0), *normals(rng, (2, 4, 3), (2, 4, 1), 2, (3, 3)))
        yield lk.Example(cls(1, 2.0, 3.0, 1.5), *normals(rng, (4, 3, 4), (4, 3, 2), 2, (4, 4)))


class DifferentiableJPEG(lk.Function):
    """JPEG with a cubic stand-in for rounding, on one channel (Shin and Song, 2017)."""

    signature = "image: h w, table: b b"

    def __init__(self, quality=50):
        self.quality = quality

    def forward(self, inputs):
        image, table = inputs
        b = table.shape[0]
        h, w = image.shape
        factor = 50 / self.quality if self.quality < 50 else 2 - self.quality / 50
        u, x = np.meshgrid(np.arange(b), np.arange(b), indexing="ij")
        dct = np.sqrt(2 / b) * np.cos((2 * x + 1) * u * np.pi / (2 * b))
        dct[0] /= np.sqrt(2)

        blocks = (image - 0.5).reshape(h // b, b, w // b, b).swapaxes(1, 2)
        c = dct @ blocks @ dct.T / (factor * table)
        c = np.round(c) + (c - np.round(c)) ** 3
        blocks = dct.T @ (c * factor * table) @ dct
        return np.clip(blocks.swapaxes(1, 2).reshape(h, w) + 0.5, 0.0, 1.0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((4, 8)), rng.uniform(0.1, 0.4, (4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(30), rng.random((6, 4)), rng.uniform(0.1, 0.4, (2, 2)))
        yield lk.Example(cls(75), rng.random((3, 9)), rng.uniform(0.2, 0.6, (3, 3)))
