"""Layers and likelihoods of probabilistic models."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals, sigmoid, softplus


class ZeroInflatedNegativeBinomial(lk.Function):
    """The zero-inflated negative binomial likelihood of scVI (Lopez et al., 2018)."""

    def __init__(self, eps=1e-8):
        self.eps = eps

    def forward(self, inputs):
        mu, log_theta, dropout_logit, counts = inputs
        theta = np.exp(log_theta)
        log_total = np.log(theta + mu + self.eps)
        log_nb = theta * (log_theta - log_total) + counts * (np.log(mu + self.eps) - log_total)
        # For whole counts the ratio of gamma functions is a finite product.
        for j in range(counts.max()):
            log_nb += (counts > j) * np.log((theta + j) / (j + 1))

        log_kept = -softplus(dropout_logit) + log_nb
        log_zero = np.logaddexp(-softplus(-dropout_logit), log_kept)
        return -np.where(counts == 0, log_zero, log_kept).sum(axis=-1)

    @classmethod
    def _inputs(cls, rng, cells, genes, rate):
        shape = (cells, genes)
        return rng.uniform(0.5, 4, shape), *normals(rng, genes, shape), rng.poisson(rate, shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 3, 4, 1.2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-4), *cls._inputs(rng, 2, 7, 5.0))
        yield lk.Example(cls(eps=1e-6), *cls._inputs(rng, 6, 2, 0.6))


@dataclass
class SparseVariationalDropout(lk.Function):
    """A linear layer with sparse variational dropout, and its KL (Molchanov et al., 2017)."""

    training: bool = True
    threshold: float = 3.0
    signature = "x: batch i, theta: i o, log_sigma2: i o, noise: batch o"

    def forward(self, inputs):
        x, theta, log_sigma2, noise = inputs
        log_alpha = np.clip(log_sigma2 - np.log(theta**2 + 1e-8), -8, 8)
        if self.training:
            std = np.sqrt(x**2 @ (np.exp(log_alpha) * theta**2) + 1e-8)
            y = x @ theta + std * noise
        else:
            y = x @ (theta * (log_alpha < self.threshold))
        k1, k2, k3 = 0.63576, 1.87320, 1.48695
        kl = k1 - k1 * sigmoid(k2 + k3 * log_alpha) + 0.5 * np.log1p(np.exp(-log_alpha))
        return y, kl.sum()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (4, 2), (4, 2), (3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 3), (3, 5), (3, 5), (1, 5)))
        yield lk.Example(cls(False, 1.0), *normals(rng, (4, 5), (5, 3), (5, 3), (4, 3)))


class ProductOfExperts(lk.Function):
    """The product of Gaussian experts of the multimodal VAE (Wu and Goodman, 2018)."""

    def __init__(self, prior_variance=1.0):
        self.prior_variance = prior_variance

    def forward(self, inputs):
        # A mean and a log variance for each modality that is present.
        means, logvars = inputs[0::2], inputs[1::2]
        precisions = [np.exp(-logvar) for logvar in logvars]
        total = 1 / self.prior_variance + sum(precisions)
        mean = sum(m * p for m, p in zip(means, precisions, strict=True)) / total
        return mean, -np.log(total)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.normal(size=(4, 3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(prior_variance=4.0), *rng.normal(size=(4, 5)))
        yield lk.Example(cls(prior_variance=0.5), *rng.normal(size=(6, 2, 4)))
