"""Normalisation layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, sigmoid


class AttentiveNorm(lk.Function):
    """Attentive normalisation, a mixture of affine maps per instance (Li et al., 2020)."""

    signature = "x: n c h w, fc: c k, gammas: k c, betas: k c"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, fc, gammas, betas = inputs
        n, c = x.shape[:2]
        mu = np.mean(x, axis=(0, 2, 3)).reshape(1, c, 1, 1)
        var = np.var(x, axis=(0, 2, 3)).reshape(1, c, 1, 1)
        xhat = (x - mu) / np.sqrt(var + self.eps)

        flat = x.reshape(n, c, -1)
        summary = flat.mean(2) / (flat.std(2) + self.eps)
        lam = np.clip(summary.dot(fc) + 3, 0, 6) / 6  # hard sigmoid
        return xhat * lam.dot(gammas).reshape(n, c, 1, 1) + lam.dot(betas).reshape(n, c, 1, 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 3, 3), (3, 4), (4, 3), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-2), *normals(rng, (3, 2, 2, 4), (2, 5), (5, 2), (5, 2)))
        yield lk.Example(cls(1e-3), *normals(rng, (1, 4, 3, 2), (4, 2), (2, 4), (2, 4)))


@dataclass
class UncertainStyleShift(lk.Function):
    """Domain shifts with uncertainty, DSU: resampled instance statistics (Li et al., 2022)."""

    factor: float = 1.0
    eps: float = 1e-6
    signature = "x: n c h w"

    def _resample(self, statistic):
        spread = np.sqrt(statistic.var(axis=0, ddof=1, keepdims=True) + self.eps)
        return statistic + self.factor * spread * self.rng.standard_normal(statistic.shape)

    def forward(self, inputs):
        (x,) = inputs
        mean = x.mean(axis=(2, 3), keepdims=True)
        std = (x.var(axis=(2, 3), ddof=1, keepdims=True) + self.eps) ** 0.5
        beta, gamma = self._resample(mean), self._resample(std)
        return gamma * (x - mean) / std + beta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(factor=0.5), *normals(rng, (4, 3, 2, 4)))
        yield lk.Example(cls(factor=2.0, eps=1e-3), *normals(rng, (2, 1, 5, 2)))


class DeepAdaptiveInputNorm(lk.Function):
    """DAIN: learned shifting, scaling and gating of a time series (Passalis et al., 2019)."""

    signature = "x: batch d time, w_shift: d d, w_scale: d d, w_gate: d d, b_gate: d"

    def __init__(self, mode="full", eps=1e-8):
        self.mode = mode
        self.eps = eps

    def forward(self, inputs):
        x, w_shift, w_scale, w_gate, b_gate = inputs
        x = x - (x.mean(2) @ w_shift.T)[:, :, None]
        if self.mode == "shift":
            return x

        std = np.sqrt(np.mean(x**2, 2) + self.eps) @ w_scale.T
        std[std <= self.eps] = 1
        x = x / std[:, :, None]
        if self.mode == "full":
            x *= sigmoid(x.mean(2) @ w_gate.T + b_gate)[:, :, None]
        return x

    @staticmethod
    def _inputs(rng, batch, d, time):
        shift, scale = np.eye(d) + 0.1 * rng.normal(size=(2, d, d))
        return rng.normal(size=(batch, d, time)), shift, scale, *normals(rng, (d, d), d)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 3, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-3), *cls._inputs(rng, 3, 2, 7))
        yield lk.Example(cls(mode="scale"), *cls._inputs(rng, 1, 4, 6))


class WhiteningColouringTransform(lk.Function):
    """The feature transform of universal style transfer, WCT (Li et al., 2017)."""

    signature = "content: c h w, style: c sh sw"

    def __init__(self, alpha=0.6, eps=1e-3):
        self.alpha = alpha
        self.eps = eps

    def forward(self, inputs):
        content, style = inputs
        c = len(content)
        fc, fs = content.reshape(c, -1), style.reshape(c, -1)

        wc, ec = np.linalg.eigh(np.cov(fc) + self.eps * np.identity(c))
        ws, es = np.linalg.eigh(np.cov(fs) + self.eps * np.identity(c))
        white = ec @ np.diag(wc**-0.5) @ ec.T @ (fc - fc.mean(1)[:, None])
        coloured = es @ np.diag(ws**0.5) @ es.T @ white + fs.mean(1)[:, None]
        return self.alpha * coloured.reshape(content.shape) + (1 - self.alpha) * content

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 3, 4), (3, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(alpha=1.0), *normals(rng, (2, 4, 2), (2, 3, 5)))
        yield lk.Example(cls(alpha=0.3, eps=0.1), *normals(rng, (4, 5, 3), (4, 2, 6)))
