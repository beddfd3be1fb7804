"""Likelihoods and filters."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import log_softmax, normals, softplus


class MixtureDensityLoss(lk.Function):
    """Negative log-likelihood of a mixture density network (Bishop, 1994)."""

    def __init__(self, components=2):
        self.components = components

    def forward(self, inputs):
        params, target = inputs
        k = self.components
        n, d = target.shape
        logits, log_sigma, mu = np.split(params, [k, 2 * k], axis=1)
        distance = ((target[:, None] - mu.reshape(n, k, d)) ** 2).sum(axis=2)
        log_phi = -0.5 * distance * np.exp(-2 * log_sigma) - d * log_sigma
        log_phi -= d / 2 * math.log(2 * math.pi)
        return -np.logaddexp.reduce(log_softmax(logits) + log_phi, axis=1).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 8), (3, 2), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (5, 12), (5, 1), scale=0.7))
        yield lk.Example(cls(3), *normals(rng, (2, 15), (2, 3), scale=0.7))


class EvidentialRegressionLoss(lk.Function):
    """Deep evidential regression with a normal-inverse-gamma prior (Amini et al., 2020)."""

    signature = "raw: ... 4, y: ..."

    def __init__(self, coefficient=0.01):
        self.coefficient = coefficient

    def forward(self, inputs):
        raw, y = inputs
        lgamma = np.vectorize(math.lgamma)
        gamma = raw[..., 0]
        nu, alpha, beta = np.moveaxis(softplus(raw[..., 1:]), -1, 0)
        alpha = alpha + 1
        omega = 2 * beta * (1 + nu)
        nll = (
            0.5 * np.log(np.pi / nu)
            - alpha * np.log(omega)
            + (alpha + 0.5) * np.log(nu * (y - gamma) ** 2 + omega)
            + lgamma(alpha)
            - lgamma(alpha + 0.5)
        )
        return np.mean(nll + self.coefficient * np.abs(y - gamma) * (2 * nu + alpha))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 4), 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), *normals(rng, (2, 3, 4), (2, 3)))
        yield lk.Example(cls(1.0), *normals(rng, (8, 4), 8))


class BackpropKalmanFilter(lk.Function):
    """A Kalman filter with learnt observation covariances (Haarnoja et al., 2016)."""

    def __init__(self, process_noise=0.1, prior_variance=1.0):
        self.process_noise = process_noise
        self.prior_variance = prior_variance

    def forward(self, inputs):
        observations, factors, a, c = inputs
        m, n = c.shape
        mean = np.zeros(n)
        cov = self.prior_variance * np.identity(n)
        means = []
        for z, entries in zip(observations, factors, strict=True):
            chol = np.zeros((m, m))
            chol[np.tril_indices(m)] = entries
            chol[np.diag_indices(m)] = np.exp(chol.diagonal())
            mean = a @ mean
            cov = a @ cov @ a.T + self.process_noise * np.eye(n)
            gain = cov @ c.T @ np.linalg.inv(c @ cov @ c.T + chol @ chol.T)
            mean = mean + gain @ (z - c @ mean)
            cov = (np.eye(n) - gain @ c) @ cov
            means.append(mean)
        return np.asarray(means), cov

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2), (4, 3), (3, 3), (2, 3), scale=0.6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 2.0), *normals(rng, (6, 1), (6, 1), (2, 2), (1, 2), scale=0.6))
        yield lk.Example(cls(0.01), *normals(rng, (2, 3), (2, 6), (4, 4), (3, 4), scale=0.6))
