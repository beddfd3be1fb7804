"""Flows, densities and Gaussian processes."""

import math

import numpy as np

import layerkit as lk

from ._common import logsumexp, randn, sigmoid, softplus


class InvertibleConv1x1(lk.Function):
    """Glow's actnorm and invertible 1x1 convolution (Kingma and Dhariwal, 2018)."""

    signature = "x: n h w c, log_scale: c, shift: c, weight: c c"

    def __init__(self, reverse=False):
        self.reverse = reverse

    def forward(self, inputs):
        x, log_scale, shift, weight = inputs
        n, h, w, _ = x.shape
        logdet = h * w * (np.linalg.slogdet(weight)[1] + log_scale.sum())
        if self.reverse:
            y = (x @ np.linalg.inv(weight)) * np.exp(-log_scale) - shift
            logdet = -logdet
        else:
            y = ((x + shift) * np.exp(log_scale)) @ weight
        return y, np.full(n, logdet)

    @staticmethod
    def arrays(rng, *shape):
        c = shape[-1]
        weight = np.linalg.qr(rng.normal(size=(c, c)))[0] + rng.normal(0, 0.1, (c, c))
        return rng.normal(size=shape), *randn(rng, c, c, scale=0.4), weight

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 2, 2, 2, 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(), *cls.arrays(rng, 1, 3, 2, 5)),
            lk.Example(cls(reverse=True), *cls.arrays(rng, 3, 1, 3, 4)),
        ]


class DiscretisedLogisticMixture(lk.Function):
    """The likelihood of PixelCNN++ (Salimans et al., 2017), for one channel."""

    signature = "pixels: int ..., params: ... three_k"

    def __init__(self, levels=256):
        self.levels = levels

    def forward(self, inputs):
        pixels, params = inputs
        logits, means, log_scales = np.split(params, 3, axis=-1)
        log_scales = np.maximum(log_scales, -7.0)
        top = self.levels - 1
        pixels = np.expand_dims(pixels, -1)
        centred = 2 * pixels / top - 1 - means
        inv_scale = np.exp(-log_scales)
        upper, lower = inv_scale * (centred + 1 / top), inv_scale * (centred - 1 / top)
        mass = sigmoid(upper) - sigmoid(lower)
        middle = inv_scale * centred
        log_density = middle - log_scales - 2 * softplus(middle)
        log_probs = np.select(
            [pixels == 0, pixels == top, mass > 1e-5],
            [upper - softplus(upper), -softplus(lower), np.log(np.maximum(mass, 1e-12))],
            default=log_density - math.log(top / 2),
        )
        return -logsumexp(log_probs + logits - logsumexp(logits, keepdims=True))

    @classmethod
    def examples(cls, rng):
        pixels = np.array([[0, 17, 130], [255, 201, 64]])
        return [lk.Example(cls(), pixels, rng.normal(0, 0.6, (2, 3, 6)))]

    @classmethod
    def elsewhere(cls, rng):
        pixels = rng.permutation(16)[:12].reshape(2, 2, 3)
        return [lk.Example(cls(16), pixels, rng.normal(0, 0.6, (2, 2, 3, 9)))]


class SparseGPLayer(lk.Function):
    """A whitened layer of a doubly stochastic deep GP (Salimbeni and Deisenroth, 2017)."""

    signature = "x: n d, z: m d, q_mu: m out, q_sqrt: out m m, log_length: d, log_variance:"

    def __init__(self, jitter=1e-3, sample=True):
        self.jitter = jitter
        self.sample = sample

    def forward(self, inputs):
        x, z, q_mu, q_sqrt, log_length, log_variance = inputs

        def kernel(a, b):
            scaled = (a[:, None, :] - b[None, :, :]) / np.exp(log_length)
            return np.exp(log_variance - 0.5 * np.sum(scaled**2, axis=2))

        kzz = kernel(z, z)
        kzz[np.diag_indices_from(kzz)] += self.jitter
        proj = np.linalg.solve(np.linalg.cholesky(kzz), kernel(z, x))
        lower = np.tril(q_sqrt)
        f = proj.T @ q_mu
        var = (
            np.exp(log_variance)
            - np.sum(proj**2, 0)
            + np.sum((lower.transpose(0, 2, 1) @ proj) ** 2, 1)
        )
        if self.sample:
            f = f + np.sqrt(var.T) * self.rng.standard_normal(f.shape)
        log_det = np.log(np.diagonal(lower, axis1=1, axis2=2) ** 2).sum()
        kl = 0.5 * (np.sum(lower**2) + np.sum(q_mu**2) - q_mu.size - log_det)
        return f, var.T, kl

    @staticmethod
    def arrays(rng, n, m, d, out):
        q_sqrt = np.eye(m) + rng.normal(0, 0.15, (out, m, m))
        return *randn(rng, (n, d), (m, d), (m, out)), q_sqrt, *randn(rng, d, (), scale=0.2)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 5, 3, 2, 2))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(1e-2), *cls.arrays(rng, 3, 4, 3, 1)),
            lk.Example(cls(sample=False), *cls.arrays(rng, 6, 5, 4, 3)),
        ]


class GumbelSinkhorn(lk.Function):
    """Soft latent permutations, from Gumbel-Sinkhorn networks (Mena et al., 2018)."""

    signature = "scores: ... n n"

    def __init__(self, tau=1.0, iterations=10, noise=1.0):
        self.tau = tau
        self.iterations = iterations
        self.noise = noise

    def forward(self, inputs):
        (scores,) = inputs
        log_p = (scores + self.noise * self.rng.gumbel(size=scores.shape)) / self.tau
        for _ in range(self.iterations):
            log_p -= logsumexp(log_p, axis=-1, keepdims=True)
            log_p -= logsumexp(log_p, axis=-2, keepdims=True)
        return np.exp(log_p)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(2, 4, 4)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(0.5, 20, 0.2), rng.normal(size=(6, 6)))]
