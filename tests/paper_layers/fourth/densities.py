"""Flows, latent codes and other probabilistic layers."""

import math

import numpy as np

import layerkit as lk

from ._common import logsumexp, randn, sigmoid, softplus


class InvertibleConv(lk.Function):
    """The invertible 1x1 convolution of Glow (Kingma and Dhariwal, 2018)."""

    signature = "x: n c h w, weight: c c, logdet?: n"

    def __init__(self, reverse=False):
        self.reverse = reverse

    def forward(self, inputs):
        x, weight, logdet = inputs
        n, _, h, w = x.shape
        if logdet is None:
            logdet = np.zeros(n)
        change = h * w * np.linalg.slogdet(weight)[1]
        if self.reverse:
            weight, change = np.linalg.inv(weight), -change
        return np.einsum("oc,nchw->nohw", weight, x), logdet + change

    @classmethod
    def examples(cls, rng):
        weight = np.eye(3) + rng.uniform(-0.25, 0.25, (3, 3))
        return [lk.Example(cls(), rng.normal(size=(2, 3, 2, 2)), weight, rng.normal(size=2))]

    @classmethod
    def elsewhere(cls, rng):
        weight = np.eye(4)[[1, 0, 2, 3]] + rng.uniform(-0.2, 0.2, (4, 4))
        return [
            lk.Example(cls(reverse=True), rng.normal(size=(3, 4, 2, 3)), weight),
            lk.Example(cls(), rng.normal(size=(1, 4, 3, 1)), weight, rng.normal(size=1)),
        ]


class SparseGPLayer(lk.Function):
    """A whitened variational GP (Hensman et al., 2015): the mean, the variance and the KL."""

    signature = "x: n d, inducing: m d, log_lengthscale: d, log_variance:, q_mu: m, q_sqrt: m m"

    def __init__(self, jitter=1e-4):
        self.jitter = jitter

    def forward(self, inputs):
        x, inducing, log_lengthscale, log_variance, q_mu, q_sqrt = inputs
        m = len(inducing)

        def rbf(a, b):
            scaled = (a[:, None] - b[None]) / np.exp(log_lengthscale)
            return np.exp(log_variance - 0.5 * np.sum(scaled**2, axis=-1))

        kzz = rbf(inducing, inducing)
        kzz[np.diag_indices(m)] += self.jitter
        proj = np.linalg.solve(np.linalg.cholesky(kzz), rbf(inducing, x))
        lower = np.tril(q_sqrt)
        variance = (
            np.exp(log_variance) - np.sum(proj**2, axis=0) + np.sum((lower.T @ proj) ** 2, axis=0)
        )
        kl = (
            0.5 * (np.trace(lower @ lower.T) + q_mu @ q_mu - m)
            - np.log(np.abs(np.diag(lower))).sum()
        )
        return proj.T @ q_mu, variance, kl

    @classmethod
    def example(cls, rng, n, m, d, **settings):
        x, q_mu = randn(rng, (n, d), m)
        inducing = np.linspace(-2, 2, m)[:, None] + rng.uniform(-0.2, 0.2, (m, d))
        q_sqrt = np.eye(m) + rng.uniform(-0.3, 0.3, (m, m))
        return lk.Example(cls(**settings), x, inducing, *randn(rng, d, (), scale=0.2), q_mu, q_sqrt)

    @classmethod
    def examples(cls, rng):
        return [cls.example(rng, 5, 3, 2)]

    @classmethod
    def elsewhere(cls, rng):
        return [cls.example(rng, 3, 5, 4, jitter=1e-2), cls.example(rng, 7, 2, 1)]


class DiscretizedLogisticMixture(lk.Function):
    """The pixel likelihood of PixelCNN++ (Salimans et al., 2017), for one channel."""

    signature = "params: ... k3, pixels: int ..."

    def __init__(self, levels=256, min_log_scale=-7.0):
        self.levels = levels
        self.min_log_scale = min_log_scale

    def forward(self, inputs):
        params, pixels = inputs
        logits, means, log_scales = np.split(params, 3, axis=-1)
        half_bin = 1 / (self.levels - 1)
        pixels = pixels[..., None]
        centred = 2 * half_bin * pixels - 1 - means
        inv_scale = np.exp(-np.maximum(log_scales, self.min_log_scale))
        upper, lower = inv_scale * (centred + half_bin), inv_scale * (centred - half_bin)
        log_probs = np.where(
            pixels == 0,
            -softplus(-upper),
            np.where(
                pixels == self.levels - 1,
                -softplus(lower),
                np.log(np.maximum(sigmoid(upper) - sigmoid(lower), 1e-12)),
            ),
        )
        log_probs += logits - logsumexp(logits, keepdims=True)
        return -logsumexp(log_probs).mean() / math.log(2)

    @classmethod
    def examples(cls, rng):
        pixels = np.array([[0, 17, 130], [255, 200, 64]])
        return [lk.Example(cls(), rng.normal(0, 0.5, (2, 3, 6)), pixels)]

    @classmethod
    def elsewhere(cls, rng):
        pixels = rng.integers(8, size=(2, 2, 4))
        return [lk.Example(cls(8, -5.0), rng.normal(0, 0.5, (2, 2, 4, 9)), pixels)]


class GumbelQuantizer(lk.Function):
    """A relaxed codebook lookup by Gumbel-Softmax (Jang et al., 2017), with its KL to uniform."""

    signature = "logits: ... codes, codebook: codes d"

    def __init__(self, tau=1.0, train=True):
        self.tau = tau
        self.train = train

    def forward(self, inputs):
        logits, codebook = inputs
        log_q = logits - logsumexp(logits, keepdims=True)
        kl = np.sum(np.exp(log_q) * (log_q + np.log(len(codebook))), axis=-1).mean()
        if self.train:
            noisy = (logits + self.rng.gumbel(size=logits.shape)) / self.tau
            code = np.exp(noisy - logsumexp(noisy, keepdims=True))
        else:
            code = np.eye(len(codebook))[logits.argmax(axis=-1)]
        return code @ codebook, kl, code.argmax(axis=-1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (3, 4), (4, 2)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(tau=0.5), *randn(rng, (2, 3, 6), (6, 4))),
            lk.Example(cls(train=False), *randn(rng, (4, 5), (5, 3))),
        ]
