"""Layers and objectives of probabilistic models."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import logsumexp, normals, sigmoid, softmax


class TotalCorrelationPenalty(lk.Function):
    """The decomposed KL term of beta-TCVAE, by minibatch weighted sampling (Chen et al., 2018)."""

    signature = "z: batch d, mean: batch d, logvar: batch d"

    def __init__(self, beta=6.0, dataset_size=100):
        self.beta = beta
        self.dataset_size = dataset_size

    def forward(self, inputs):
        z, mean, logvar = inputs
        log_2pi = np.log(2 * np.pi)
        pairs = -0.5 * (log_2pi + logvar + (z[:, None] - mean) ** 2 / np.exp(logvar))
        log_nm = math.log(len(z) * self.dataset_size)
        log_q_given_x = np.diagonal(pairs.sum(2))
        log_q = logsumexp(pairs.sum(2), axis=1) - log_nm
        log_q_product = (logsumexp(pairs, axis=1) - log_nm).sum(1)
        log_p = -0.5 * (log_2pi + z**2).sum(1)
        information = log_q_given_x - log_q
        correlation = log_q - log_q_product
        return np.mean(information + self.beta * correlation + log_q_product - log_p)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.normal(size=(3, 4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.0, 5000), *rng.normal(size=(3, 6, 3)))
        yield lk.Example(cls(10.0, 20), *rng.normal(size=(3, 2, 5)))


class ConcreteDropout(lk.Function):
    """Dropout with a learned rate, given its uniform noise (Gal et al., 2017)."""

    def __init__(self, temperature=0.1, weight_cost=1e-2, entropy_cost=1e-2):
        self.temperature = temperature
        self.weight_cost = weight_cost
        self.entropy_cost = entropy_cost

    def forward(self, inputs):
        x, w, p_logit, u = inputs
        eps = 1e-7
        p = sigmoid(p_logit)
        logit = np.log(p + eps) - np.log(1 - p + eps) + np.log(u + eps) - np.log(1 - u + eps)
        keep = 1 - sigmoid(logit / self.temperature)
        y = (x * keep / (1 - p)) @ w
        penalty = self.weight_cost * np.sum(w**2) / (1 - p)
        penalty += self.entropy_cost * x[0].size * (p * np.log(p) + (1 - p) * np.log(1 - p))
        return y, penalty

    @classmethod
    def _call(cls, rng, n, cin, cout, *settings):
        arrays = normals(rng, (n, cin), (cin, cout))
        p_logit = np.array(rng.uniform(-1.5, 0))
        return lk.Example(cls(*settings), *arrays, p_logit, rng.uniform(0.1, 0.9, (n, cin)))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 3, 4, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 5, 2, 3, 0.67, 0.1, 0.5)
        yield cls._call(rng, 1, 6, 1, 0.3)


class SetConvolution(lk.Function):
    """The set convolution of convolutional neural processes (Gordon et al., 2020)."""

    signature = "x: batch n, y: batch n c, log_scale:"

    def __init__(self, points=6, span=(-2.0, 2.0)):
        self.points = points
        self.span = span

    def forward(self, inputs):
        x, y, log_scale = inputs
        grid = np.linspace(*self.span, self.points)
        kernel = np.exp(-0.5 * ((grid[:, None] - x[:, None, :]) / np.exp(log_scale)) ** 2)
        h = kernel @ np.concatenate([np.ones_like(y[..., :1]), y], axis=-1)
        density, signal = h[..., :1], h[..., 1:]
        return np.concatenate([density, signal / (density + 1e-8)], axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4), (2, 4, 1)), np.array(-0.3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(9, (-1.0, 3.0)), *normals(rng, (1, 6), (1, 6, 3)), np.array(0.2))
        yield lk.Example(cls(3, (0.0, 1.0)), *normals(rng, (3, 2), (3, 2, 2)), np.array(0.0))


class EnsembleCRPS(lk.Function):
    """The continuous ranked probability score of an ensemble (Gneiting and Raftery, 2007)."""

    def __init__(self, fair=False):
        self.fair = fair

    def forward(self, inputs):
        members, observed = inputs
        m = members.shape[-1]
        skill = np.abs(members - np.expand_dims(observed, -1)).mean(axis=-1)
        ranks = 2 * np.arange(1, m + 1) - m - 1
        spread = np.sort(members, axis=-1) @ ranks / (m * (m - 1 if self.fair else m))
        return (skill - spread).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 5), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(fair=True), *normals(rng, (2, 3, 4), (2, 3)))
        yield lk.Example(cls(fair=True), *normals(rng, (1, 8), 1))


class HiddenMarkovLikelihood(lk.Function):
    """The scaled forward algorithm of a Gaussian hidden Markov model (Baum et al., 1970)."""

    signature = "x: time d, start: k, transition: k k, means: k d, log_std: k d"

    def forward(self, inputs):
        x, start, transition, means, log_std = inputs
        std = np.exp(log_std)
        density = np.exp(-0.5 * ((x[:, None] - means) / std) ** 2) / (std * np.sqrt(2 * np.pi))
        emission = density.prod(axis=2)
        a = softmax(transition)
        alpha = softmax(start)
        loglik = 0.0
        for t in range(len(x)):
            alpha = alpha * emission[t]
            c = alpha.sum()
            loglik += np.log(c)
            alpha = np.dot(alpha / c, a)
        return loglik

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 2), 3, (3, 3), (3, 2), (3, 2), scale=0.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (9, 1), 2, (2, 2), (2, 1), (2, 1), scale=0.5))
        yield lk.Example(cls(), *normals(rng, (2, 3), 4, (4, 4), (4, 3), (4, 3), scale=0.5))
