"""Layers for physics, chemistry and biology."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.seventh._common import normals, sigmoid, softplus


class ZeroInflatedNegativeBinomial(lk.Function):
    """The ZINB loss of the deep count autoencoder (Eraslan et al., 2019)."""

    signature = "log_mean: cells genes, dispersion: genes, drop: cells genes, y: int cells genes"

    def __init__(self, ridge=0.0, eps=1e-10):
        self.ridge = ridge
        self.eps = eps

    def forward(self, inputs):
        log_mean, dispersion, drop, y = inputs
        mu = np.clip(np.exp(log_mean), 1e-5, 1e6)
        theta = np.clip(softplus(dispersion), 1e-4, 1e4)
        pi = sigmoid(drop)

        # For whole counts, the ratio of gamma functions is a finite product.
        k = np.arange(y.max())
        terms = np.log((theta[:, None] + k) / (k + 1))
        log_choose = np.sum(terms * (k < y[..., None]), axis=-1)
        p = theta / (theta + mu)
        log_nb = log_choose + theta * np.log(p) + y * np.log1p(-p)

        zero_case = -np.log(pi + (1 - pi) * p**theta + self.eps)
        count_case = -log_nb - np.log(1 - pi + self.eps)
        return np.mean(np.where(y == 0, zero_case, count_case) + self.ridge * pi**2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), 4, (3, 4)), rng.poisson(1.5, (3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), *normals(rng, (5, 2), 2, (5, 2)), rng.poisson(6, (5, 2)))
        yield lk.Example(cls(0.1, 1e-6), *normals(rng, (2, 7), 7, (2, 7)), rng.poisson(1, (2, 7)))


class ElectronicCusp(lk.Function):
    """The electron-electron cusp factor of PauliNet (Hermann et al., 2020)."""

    def __init__(self, n_up=2):
        self.n_up = n_up

    def forward(self, inputs):
        electrons, alpha = inputs  # (walkers, n, 3), with the spin-up electrons first
        i, j = np.triu_indices(electrons.shape[1], k=1)
        r = np.linalg.norm(electrons[:, i] - electrons[:, j], axis=-1)
        same_spin = (i < self.n_up) == (j < self.n_up)
        cusp = np.where(same_spin, 0.25, 0.5)
        return np.exp(-np.sum(cusp / (alpha * (1 + alpha * r)), axis=-1))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4, 3)), np.array(1.0))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(n_up=3), rng.normal(size=(3, 5, 3)), np.array(1.7))
        yield lk.Example(cls(n_up=1), rng.normal(size=(1, 2, 3)), np.array(0.6))


class LearnedDiscretisation(lk.Function):
    """Data-driven finite differences on a periodic grid (Bar-Sinai et al., 2019)."""

    def __init__(self, derivative=1, accuracy=1, dx=0.5):
        self.derivative = derivative
        self.accuracy = accuracy
        self.dx = dx

    def forward(self, inputs):
        u, w1, w2 = inputs
        size = w1.shape[0]
        half = size // 2
        patches = sliding_window_view(np.pad(u, ((0, 0), (half, half)), mode="wrap"), size, axis=1)

        # The stencil must differentiate low-order polynomials exactly.
        grid = self.dx * np.arange(-half, half + 1)
        a = np.vander(grid, self.derivative + self.accuracy, increasing=True).T
        b = np.zeros(len(a))
        b[self.derivative] = np.prod(np.arange(1, self.derivative + 1))
        pinv = np.linalg.pinv(a)
        nullspace = np.eye(size) - pinv @ a

        coefficients = pinv @ b + np.tanh(patches @ w1) @ w2 @ nullspace
        return np.einsum("bxi,bxi->bx", coefficients, patches)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6), (3, 4), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2, 2, 1.0), *normals(rng, (1, 9), (5, 3), (3, 5)))
        yield lk.Example(cls(accuracy=2, dx=0.25), *normals(rng, (3, 7), (7, 2), (2, 7)))
