"""Layers for images."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid, softmax


class SpatialTransformer(lk.Function):
    """Affine spatial transformer with bilinear sampling (Jaderberg et al., 2015)."""

    signature = "images: batch channels height width, theta: batch 2 3"

    def __init__(self, out_size=(3, 3)):
        self.out_size = out_size

    def forward(self, inputs):
        images, theta = inputs
        b, c, h, w = images.shape
        out_h, out_w = self.out_size
        xs, ys = np.meshgrid(np.linspace(-1, 1, out_w), np.linspace(-1, 1, out_h))
        grid = theta @ np.vstack([xs.ravel(), ys.ravel(), np.ones(xs.size)])
        x = (grid[:, 0] + 1) * (w - 1) / 2
        y = (grid[:, 1] + 1) * (h - 1) / 2
        x0 = np.floor(x).astype(int)
        y0 = np.floor(y).astype(int)
        batch = np.arange(b)[:, None]

        def pixel(row, col):
            inside = (row >= 0) & (row < h) & (col >= 0) & (col < w)
            return images[batch, :, row.clip(0, h - 1), col.clip(0, w - 1)] * inside[..., None]

        dx = (x - x0)[..., None]
        dy = (y - y0)[..., None]
        top = pixel(y0, x0) * (1 - dx) + pixel(y0, x0 + 1) * dx
        bottom = pixel(y0 + 1, x0) * (1 - dx) + pixel(y0 + 1, x0 + 1) * dx
        out = top * (1 - dy) + bottom * dy
        return out.transpose(0, 2, 1).reshape(b, c, out_h, out_w)

    @classmethod
    def examples(cls, rng):
        theta = 0.7 * np.eye(2, 3) + rng.normal(scale=0.1, size=(2, 2, 3))
        yield lk.Example(cls(), rng.normal(size=(2, 2, 4, 4)), theta)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls((2, 5)), *normals(rng, (1, 3, 5, 6), (1, 2, 3), scale=0.6))
        yield lk.Example(cls((4, 2)), *normals(rng, (3, 1, 6, 3), (3, 2, 3), scale=0.5))


class CrissCrossAttention(lk.Function):
    """Recurrent criss-cross attention over each pixel's row and column (Huang et al., 2019)."""

    def __init__(self, recurrence=2):
        self.recurrence = recurrence

    def forward(self, inputs):
        x, wq, wk, wv, gamma = inputs
        height = x.shape[2]
        # A pixel is in both its row and its column: count it once.
        own = np.diag(np.full(height, -np.inf))[:, None, :]
        for _ in range(self.recurrence):
            q, k, v = (np.einsum("oc,bchw->bohw", w, x) for w in (wq, wk, wv))
            column = np.einsum("bchw,bciw->bhwi", q, k) + own
            row = np.einsum("bchw,bchj->bhwj", q, k)
            attn = softmax(np.concatenate([column, row], axis=-1))
            out = np.einsum("bhwi,bciw->bchw", attn[..., :height], v)
            out += np.einsum("bhwj,bchj->bchw", attn[..., height:], v)
            x = gamma * out + x
        return x

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 4, 3, 3), (2, 4), (2, 4), (4, 4), 1, scale=0.6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1), *normals(rng, (2, 3, 2, 5), (1, 3), (1, 3), (3, 3), 1, scale=0.6))
        yield lk.Example(cls(3), *normals(rng, (2, 2, 4, 3), (3, 2), (3, 2), (2, 2), 1, scale=0.6))


@dataclass
class FlowCorrelation(lk.Function):
    """The correlation layer of FlowNet (Dosovitskiy et al., 2015)."""

    max_displacement: int = 1
    stride: int = 1
    signature = "first: b c h w, second: b c h w"

    def forward(self, inputs):
        first, second = inputs
        d = self.max_displacement
        h, w = first.shape[-2:]
        padded = np.pad(second, ((0, 0), (0, 0), (d, d), (d, d)))
        shifts = range(0, 2 * d + 1, self.stride)
        volume = [
            (first * padded[:, :, i : i + h, j : j + w]).mean(axis=1)
            for i in shifts
            for j in shifts
        ]
        return np.stack(volume, axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 3, 4, 4), (1, 3, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2, stride=2), *normals(rng, (2, 2, 3, 5), (2, 2, 3, 5)))
        yield lk.Example(cls(2), *normals(rng, (1, 4, 5, 3), (1, 4, 5, 3)))


class GuidedFilter(lk.Function):
    """Guided image filtering, with box sums from running totals (He et al., 2010)."""

    def __init__(self, radius=1, eps=1e-2):
        self.radius = radius
        self.eps = eps

    def box(self, img):
        r = self.radius
        for axis in (-2, -1):
            n = img.shape[axis]
            total = np.insert(np.cumsum(img, axis=axis), 0, 0, axis=axis)
            upper = np.minimum(np.arange(n) + r + 1, n)
            lower = np.maximum(np.arange(n) - r, 0)
            img = total.take(upper, axis=axis) - total.take(lower, axis=axis)
        return img

    def forward(self, inputs):
        guide, src = inputs
        count = self.box(np.ones(guide.shape[-2:]))
        mean_g = self.box(guide) / count
        mean_s = self.box(src) / count
        cov = self.box(guide * src) / count - mean_g * mean_s
        var = self.box(guide * guide) / count - mean_g**2
        a = cov / (var + self.eps)
        b = mean_s - a * mean_g
        return (self.box(a) * guide + self.box(b)) / count

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((5, 5)), rng.random((5, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2, 0.1), rng.random((2, 4, 7)), rng.random((2, 4, 7)))
        yield lk.Example(cls(eps=1e-3), rng.random((1, 1, 6, 4)), rng.random((1, 3, 6, 4)))


class StripPooling(lk.Function):
    """Strip pooling module (Hou et al., 2020)."""

    signature = "x: n c h w, w_h: c c k, w_w: c c k, w_fuse: c c"

    def forward(self, inputs):
        x, w_h, w_w, w_fuse = inputs

        def conv1d(strip, weight):
            k = weight.shape[-1]
            strip = np.pad(strip, [(0, 0), (0, 0), (k // 2, k // 2)])
            return np.einsum("nclk,ock->nol", sliding_window_view(strip, k, axis=2), weight)

        y = conv1d(x.mean(3), w_h)[:, :, :, np.newaxis] + conv1d(x.mean(2), w_w)[:, :, np.newaxis]
        gate = np.tensordot(w_fuse, np.maximum(y, 0), axes=(1, 1)).swapaxes(0, 1)
        return x * sigmoid(gate)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 3, 4), (2, 2, 3), (2, 2, 3), (2, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 3, 6, 2), (3, 3, 5), (3, 3, 5), (3, 3)))
        yield lk.Example(cls(), *normals(rng, (3, 4, 2, 2), (4, 4, 1), (4, 4, 1), (4, 4)))
