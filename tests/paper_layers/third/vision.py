"""Layers and losses for images."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.third._maths import normals, sigmoid, softmax


class CoordinateAttention(lk.Function):
    """Coordinate attention: one gate for the rows and one for the columns of each channel."""

    signature = "x: batch c h w, reduce: m c, w_row: c m, w_col: c m"

    def forward(self, inputs):
        x, reduce, w_row, w_col = inputs
        h = x.shape[2]
        strips = np.concatenate([x.mean(axis=3), x.mean(axis=2)], axis=2)
        y = reduce @ strips
        y = y * np.clip(y + 3, 0, 6) / 6  # hard swish
        rows, cols = np.split(y, [h], axis=2)
        return x * sigmoid(w_row @ rows)[..., None] * sigmoid(w_col @ cols)[:, :, None, :]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3, 3), (2, 4), (4, 2), (4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 6, 5, 2), (3, 6), (6, 3), (6, 3)))
        yield lk.Example(cls(), *normals(rng, (3, 2, 1, 7), (1, 2), (2, 1), (2, 1)))


class StructuralSimilarityLoss(lk.Function):
    """One minus SSIM, with local statistics under a Gaussian window."""

    def __init__(self, window=3, sigma=1.5, data_range=1.0):
        taps = np.exp(-((np.arange(window) - window // 2) ** 2) / (2 * sigma**2))
        self.kernel = np.outer(taps, taps) / taps.sum() ** 2
        self.c1 = (0.01 * data_range) ** 2
        self.c2 = (0.03 * data_range) ** 2

    def blur(self, image):
        patches = sliding_window_view(image, self.kernel.shape, axis=(-2, -1))
        return np.tensordot(patches, self.kernel, axes=2)

    def forward(self, inputs):
        a, b = inputs
        mu_a, mu_b = self.blur(a), self.blur(b)
        var_a = self.blur(a * a) - mu_a**2
        var_b = self.blur(b * b) - mu_b**2
        cov = self.blur(a * b) - mu_a * mu_b
        luminance = (2 * mu_a * mu_b + self.c1) / (mu_a**2 + mu_b**2 + self.c1)
        structure = (2 * cov + self.c2) / (var_a + var_b + self.c2)
        return 1 - np.mean(luminance * structure)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((2, 1, 5, 5)), rng.random((2, 1, 5, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5, 1.0, 2.0), *rng.uniform(0, 2, size=(2, 1, 3, 6, 8)))
        yield lk.Example(cls(), rng.random((7, 4)), rng.random((7, 4)))


@dataclass
class DistanceIoULoss(lk.Function):
    """Distance-IoU: overlap, less the centres' distance relative to the enclosing box."""

    reduction: str = "mean"
    eps: float = 1e-7
    signature = "pred: ... 4, target: ... 4"

    def forward(self, inputs):
        pred, target = inputs
        xp = self.xp
        x1, y1, x2, y2 = xp.moveaxis(pred, -1, 0)
        u1, v1, u2, v2 = xp.moveaxis(target, -1, 0)
        iw = (xp.minimum(x2, u2) - xp.maximum(x1, u1)).clip(min=0)
        ih = (xp.minimum(y2, v2) - xp.maximum(y1, v1)).clip(min=0)
        inter = iw * ih
        union = (x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - inter
        cw = xp.maximum(x2, u2) - xp.minimum(x1, u1)
        ch = xp.maximum(y2, v2) - xp.minimum(y1, v1)
        rho2 = ((x1 + x2 - u1 - u2) ** 2 + (y1 + y2 - v1 - v2) ** 2) / 4
        loss = 1 - inter / (union + self.eps) + rho2 / (cw**2 + ch**2 + self.eps)
        if self.reduction == "mean":
            return loss.mean()
        if self.reduction == "sum":
            return loss.sum()
        return loss

    @staticmethod
    def _boxes(rng, *shape):
        corner = rng.random((*shape, 2))
        return np.concatenate([corner, corner + rng.uniform(0.4, 1.2, corner.shape)], axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), cls._boxes(rng, 5), cls._boxes(rng, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("none"), cls._boxes(rng, 2, 3), cls._boxes(rng, 2, 3))
        yield lk.Example(cls("sum", 1e-3), cls._boxes(rng, 9), cls._boxes(rng, 9))


class Carafe(lk.Function):
    """CARAFE: upsampling in which each output pixel mixes its source's neighbours its own way."""

    def __init__(self, kernel=3, scale=2):
        self.kernel = kernel
        self.scale = scale

    def forward(self, inputs):
        x, logits = inputs  # (n, c, h, w) and (n, k * k, s * h, s * w)
        n, c, h, w = x.shape
        k, s = self.kernel, self.scale
        r = k // 2
        weights = softmax(logits, axis=1)
        padded = np.pad(x, ((0, 0), (0, 0), (r, r), (r, r)))
        out = np.zeros((n, c, h * s, w * s), dtype=x.dtype)
        for i in range(k):
            for j in range(k):
                shifted = padded[:, :, i : i + h, j : j + w]
                out += shifted.repeat(s, axis=2).repeat(s, axis=3) * weights[:, None, i * k + j]
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 3, 3), (1, 9, 6, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 2, 4), (2, 9, 4, 8)))
        yield lk.Example(cls(kernel=5, scale=3), *normals(rng, (1, 1, 1, 2), (1, 25, 3, 6)))


class ShiftedWindowAttention(lk.Function):
    """Swin: attention inside windows of a cyclically shifted image, masked across the seam."""

    signature = "x: batch h w c, w_qkv: c m"

    def __init__(self, window=2, shift=1):
        self.window = window
        self.shift = shift

    def partition(self, x):
        b, h, w, c = x.shape
        m = self.window
        x = x.reshape(b, h // m, m, w // m, m, c)
        return x.transpose(0, 1, 3, 2, 4, 5).reshape(b, -1, m * m, c)

    def seam_mask(self, h, w):
        region = np.zeros((1, h, w, 1))
        region[:, -self.shift :] += 1
        region[:, :, -self.shift :] += 2
        region = self.partition(region)
        return np.where(region == region.swapaxes(-1, -2), 0.0, -100.0)

    def forward(self, inputs):
        x, w_qkv = inputs
        b, h, w, c = x.shape
        m = self.window
        if self.shift:
            x = np.roll(x, (-self.shift, -self.shift), axis=(1, 2))
        q, k, v = np.split(self.partition(x) @ w_qkv, 3, axis=-1)
        scores = q @ k.swapaxes(-1, -2) * c**-0.5
        if self.shift:
            scores += self.seam_mask(h, w)
        y = (softmax(scores) @ v).reshape(b, h // m, w // m, m, m, c)
        y = y.transpose(0, 1, 3, 2, 4, 5).reshape(b, h, w, c)
        return np.roll(y, (self.shift, self.shift), axis=(1, 2))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 4, 4, 3), (3, 9)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(window=3), *normals(rng, (2, 3, 6, 2), (2, 6)))
        yield lk.Example(cls(shift=0), *normals(rng, (2, 6, 2, 4), (4, 12)))


class LovaszHinge(lk.Function):
    """The Lovász extension of the Jaccard loss, on sorted hinge errors."""

    def forward(self, inputs):
        logits, labels = (a.ravel() for a in inputs)
        errors = 1.0 - logits * (2.0 * labels - 1.0)
        order = np.argsort(-errors)
        truth = labels[order]
        intersection = truth.sum() - truth.cumsum()
        union = truth.sum() + (1 - truth).cumsum()
        jaccard = 1.0 - intersection / union
        jaccard[1:] = jaccard[1:] - jaccard[:-1]
        return np.dot(np.maximum(errors[order], 0), jaccard)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), rng.integers(2, size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 5, 3)), rng.integers(2, size=(2, 5, 3)))
        yield lk.Example(cls(), rng.normal(size=7), rng.integers(2, size=7))
