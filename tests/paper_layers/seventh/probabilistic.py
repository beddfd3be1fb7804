"""Variational bounds, Bayesian layers and flows."""

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import logsumexp, normals, sigmoid, softmax, softplus

LOG_2PI = np.log(2 * np.pi)


def _log_normal(x, mean=0.0, std=1.0):
    return -0.5 * (LOG_2PI + ((x - mean) / std) ** 2) - np.log(std)


class ImportanceWeightedBound(lk.Function):
    """The importance weighted autoencoder's bound with a Bernoulli decoder (Burda et al., 2016)."""

    signature = "x: batch d, mu: batch z, logvar: batch z, w: z d, b: d"

    def __init__(self, k=5):
        self.k = k

    def forward(self, inputs):
        x, mu, logvar, w, b = inputs
        std = np.exp(0.5 * logvar)
        z = mu + std * self.rng.standard_normal((self.k, *mu.shape))
        logits = z @ w + b
        log_px = np.sum(x * logits - softplus(logits), axis=-1)
        log_w = log_px + np.sum(_log_normal(z) - _log_normal(z, mu, std), axis=-1)
        return -np.mean(logsumexp(log_w, axis=0) - np.log(self.k))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((3, 4)), *normals(rng, (3, 2), (3, 2), (2, 4), 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1), rng.random((2, 5)), *normals(rng, (2, 3), (2, 3), (3, 5), 5))
        yield lk.Example(cls(12), rng.random((4, 3)), *normals(rng, (4, 1), (4, 1), (1, 3), 3))


class BayesByBackpropLinear(lk.Function):
    """A Bayes by Backprop linear layer with a scale mixture prior (Blundell et al., 2015)."""

    def __init__(self, pi=0.5, sigma1=1.0, sigma2=0.2):
        self.pi = pi
        self.sigma1 = sigma1
        self.sigma2 = sigma2

    def sample(self, mu, rho):
        sigma = np.log1p(np.exp(rho))
        w = mu + sigma * self.rng.normal(size=mu.shape)
        wide = np.exp(_log_normal(w, std=self.sigma1))
        narrow = np.exp(_log_normal(w, std=self.sigma2))
        log_prior = np.log(self.pi * wide + (1 - self.pi) * narrow).sum()
        self.kl += _log_normal(w, mu, sigma).sum() - log_prior
        return w

    def forward(self, inputs):
        x, w_mu, w_rho, b_mu, b_rho = inputs
        self.kl = 0.0
        weight = self.sample(w_mu, w_rho)
        bias = self.sample(b_mu, b_rho)
        return np.dot(x, weight) + bias, self.kl

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (4, 2), (4, 2), 2, 2, scale=0.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.25, 2.0, 0.5), *normals(rng, (2, 3, 2), (2, 5), (2, 5), 5, 5))
        yield lk.Example(cls(pi=0.9), *normals(rng, 6, (6, 3), (6, 3), 3, 3))


class DeepSigmoidalFlow(lk.Function):
    """The deep sigmoidal flow of neural autoregressive flows (Huang et al., 2018)."""

    def __init__(self, layers=1, delta=1e-6):
        self.layers = layers
        self.delta = delta

    def forward(self, inputs):
        x, params = inputs  # params is (batch, dim, layers * 3 * units)
        logdet = np.zeros(x.shape[0])
        for chunk in np.split(params, self.layers, axis=2):
            a, b, w = np.split(chunk, 3, axis=2)
            a, w = softplus(a), softmax(w)
            s = sigmoid(a * x[:, :, None] + b)
            p = (w * s).sum(2) * (1 - self.delta) + self.delta / 2
            x = np.log(p / (1 - p))
            slope = (w * a * s * (1 - s)).sum(2) * (1 - self.delta) / (p * (1 - p))
            logdet += np.log(slope).sum(1)
        return x, logdet

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 2), (3, 2, 9)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(layers=2), *normals(rng, (2, 3), (2, 3, 12)))
        yield lk.Example(cls(delta=1e-2), *normals(rng, (4, 1), (4, 1, 15)))
