"""Flows and likelihoods."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import logsumexp, normals, softmax


@dataclass
class AutoencodingMixtureEnergy(lk.Function):
    """The sample energy and covariance penalty of DAGMM (Zong et al., 2018)."""

    lambda_energy: float = 0.1
    lambda_cov: float = 0.005
    jitter: float = 1e-3
    signature = "z: n d, membership: n k"

    def forward(self, inputs):
        z, membership = inputs
        gamma = softmax(membership)
        mass = gamma.sum(axis=0)
        mu = gamma.T @ z / mass[:, None]
        diff = z[:, None] - mu
        cov = np.einsum("nk,nki,nkj->kij", gamma, diff, diff) / mass[:, None, None]
        cov += self.jitter * np.eye(z.shape[1])

        mahalanobis = np.einsum("nki,kij,nkj->nk", diff, np.linalg.inv(cov), diff)
        _, logdet = np.linalg.slogdet(2 * math.pi * cov)
        energy = -logsumexp(np.log(mass / len(z)) - 0.5 * (mahalanobis + logdet))
        singular = np.sum(1 / np.diagonal(cov, axis1=1, axis2=2))
        return self.lambda_energy * energy.mean() + self.lambda_cov * singular

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (7, 2), (7, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0, 0.1), *normals(rng, (9, 3), (9, 2)))
        yield lk.Example(cls(jitter=0.1), *normals(rng, (5, 1), (5, 4)))


class WeibullTimeToEventLoss(lk.Function):
    """The censored Weibull likelihood of WTTE-RNN (Martinsson, 2016)."""

    signature = "raw: ... 2, time: ..., observed: bool ..."

    def __init__(self, discrete=True, max_beta=4.0):
        self.discrete = discrete
        self.max_beta = max_beta

    def forward(self, inputs):
        raw, y, u = inputs
        a = np.exp(raw[..., 0])
        b = self.max_beta / (1 + np.exp(math.log(self.max_beta - 1) - raw[..., 1]))
        hazard0 = np.power(y / a, b)
        if self.discrete:
            hazard1 = np.power((y + 1) / a, b)
            loglik = u * np.log(np.expm1(hazard1 - hazard0)) - hazard1
        else:
            loglik = u * (np.log(b) + b * np.log(y / a)) - hazard0
        return -np.mean(loglik)

    @staticmethod
    def _inputs(rng, *shape):
        raw = 0.4 * rng.normal(size=(*shape, 2))
        return raw, rng.uniform(0.3, 3, shape), rng.random(shape) < 0.7

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(max_beta=2.5), *cls._inputs(rng, 7))
        yield lk.Example(cls(discrete=False), *cls._inputs(rng, 3, 2, 2))
