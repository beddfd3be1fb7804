"""Pooling and aggregation."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, softmax


class CornerPooling(lk.Function):
    """The corner pooling of CornerNet (Law and Deng, 2018)."""

    signature = "vertical: n c h w, horizontal: n c h w"

    def __init__(self, corner="top-left"):
        self.corner = corner

    def forward(self, inputs):
        vertical, horizontal = inputs
        if self.corner == "top-left":
            up = np.maximum.accumulate(vertical[:, :, ::-1], axis=2)[:, :, ::-1]
            left = np.maximum.accumulate(horizontal[..., ::-1], axis=3)[..., ::-1]
            return up + left
        return np.maximum.accumulate(vertical, axis=2) + np.maximum.accumulate(horizontal, axis=3)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 3, 4), (1, 2, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 1, 5, 3), (2, 1, 5, 3)))
        yield lk.Example(cls("bottom-right"), *normals(rng, (2, 3, 2, 4), (2, 3, 2, 4)))


class FisherVectorLayer(lk.Function):
    """A trainable Fisher vector encoding, as in FisherNet (Tang et al., 2019)."""

    signature = "x: n d, means: k d, log_sigma: k d, prior_logits: k"

    def __init__(self, power=0.5):
        self.power = power

    def forward(self, inputs):
        x, means, log_sigma, prior_logits = inputs
        pi = softmax(prior_logits)
        z = (x[:, None, :] - means) * np.exp(-log_sigma)
        gamma = softmax(np.log(pi) - log_sigma.sum(1) - 0.5 * (z * z).sum(2))[:, :, None]
        first = (gamma * z).mean(0) / np.sqrt(pi)[:, None]
        second = (gamma * (z * z - 1)).mean(0) / np.sqrt(2 * pi)[:, None]
        fv = np.r_[first.ravel(), second.ravel()]
        fv = np.sign(fv) * np.abs(fv) ** self.power
        return fv / np.sqrt(fv @ fv)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(6, 3)), *normals(rng, (2, 3), (2, 3), 2, scale=0.3)
        )

    @classmethod
    def elsewhere(cls, rng):
        for power, n, d, k in [(0.7, 8, 2, 3), (1.0, 5, 4, 4)]:
            mixture = normals(rng, (k, d), (k, d), k, scale=0.3)
            yield lk.Example(cls(power), rng.normal(size=(n, d)), *mixture)


@dataclass
class DetailPreservingPooling(lk.Function):
    """Detail-preserving pooling in its light form (Saeedan et al., 2018)."""

    stride: int = 2
    symmetric: bool = True
    signature = "x: n h w c, log_alpha: c, log_lambda: c"

    def forward(self, inputs):
        x, log_alpha, log_lambda = inputs
        n, h, w, c = x.shape
        s = self.stride
        cells = x[:, : h - h % s, : w - w % s].reshape(n, h // s, s, w // s, s, c)
        detail = cells - cells.mean(axis=(2, 4), keepdims=True)
        if not self.symmetric:
            detail = np.maximum(detail, 0)
        reward = np.power(np.sqrt(detail**2 + 1e-3), np.exp(log_lambda))
        return np.average(cells, axis=(2, 4), weights=np.exp(log_alpha) + reward)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(1, 4, 4, 2)), *normals(rng, 2, 2, scale=0.4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(stride=3), *normals(rng, (2, 3, 7, 1), 1, 1, scale=0.6))
        yield lk.Example(cls(symmetric=False), *normals(rng, (2, 5, 2, 3), 3, 3, scale=0.6))
