"""Losses and regularisers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.tenth._common import logsumexp, normals, softmax, unit


class SlicedWasserstein(lk.Function):
    """The Wasserstein distance along random directions (Deshpande et al., 2018)."""

    signature = "fake: n d, real: n d"

    def __init__(self, projections=5, p=2):
        self.projections = projections
        self.p = p

    def forward(self, inputs):
        fake, real = inputs
        theta = self.rng.standard_normal((fake.shape[1], self.projections))
        theta /= np.linalg.norm(theta, axis=0)
        gap = np.sort(fake @ theta, axis=0) - np.sort(real @ theta, axis=0)
        return np.mean(np.abs(gap) ** self.p)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 3), (5, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(projections=3, p=1), *normals(rng, (7, 2), (7, 2)))


@dataclass
class ContextualLoss(lk.Function):
    """Compares the features of images that are not aligned (Mechrez et al., 2018)."""

    bandwidth: float = 0.5
    signature = "x: n c h w, y: n c h w"

    def forward(self, inputs):
        x, y = inputs
        n, c, *_ = x.shape
        y_mu = y.mean(axis=(0, 2, 3), keepdims=True)
        x, y = (unit(t - y_mu, axis=1).reshape(n, c, -1) for t in (x, y))
        dist = 1 - np.transpose(x, (0, 2, 1)) @ y
        relative = dist / (np.amin(dist, axis=2, keepdims=True) + 1e-5)
        w = np.exp((1 - relative) / self.bandwidth)
        cx = w / np.sum(w, axis=2, keepdims=True)
        return np.mean(-np.log(np.amax(cx, axis=1).mean(axis=1) + 1e-5))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 2, 2), (2, 5, 2, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0), *normals(rng, (1, 6, 3, 2), (1, 6, 3, 2)))


class ScaleInvariantDepthLoss(lk.Function):
    """Scale-invariant error of log depth, with gradient matching (Eigen and Fergus, 2015)."""

    signature = "log_pred: b h w, depth: b h w, valid: bool b h w"

    def __init__(self, lam=0.5):
        self.lam = lam

    def forward(self, inputs):
        log_pred, depth, valid = inputs
        total = 0.0
        for b in range(log_pred.shape[0]):
            m = valid[b]
            n = np.count_nonzero(m)
            if n == 0:
                continue
            d = log_pred[b] - np.log(depth[b])
            total += np.sum(d[m] ** 2) / n - self.lam * np.sum(d[m]) ** 2 / n**2
            dx = np.diff(d, axis=1) * (m[:, 1:] & m[:, :-1])
            dy = np.diff(d, axis=0) * (m[1:] & m[:-1])
            total += (np.sum(dx**2) + np.sum(dy**2)) / n
        return total / log_pred.shape[0]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 4)),
            rng.uniform(1, 5, (2, 3, 4)),
            rng.random((2, 3, 4)) < 0.8,
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.85),
            rng.normal(size=(3, 5, 3)),
            rng.uniform(1, 5, (3, 5, 3)),
            rng.random((3, 5, 3)) < 0.7,
        )


@dataclass
class MagFace(lk.Function):
    """An angular margin that grows with the feature's magnitude (Meng et al., 2021)."""

    scale: float = 8.0
    magnitudes: tuple = (1.0, 4.0)
    margins: tuple = (0.45, 0.8)
    lambda_g: float = 2.0
    signature = "x: b d, weight: d k, labels: int[k] b"

    def forward(self, inputs):
        x, weight, labels = inputs
        l_a, u_a = self.magnitudes
        l_m, u_m = self.margins
        a = np.linalg.norm(x, axis=1).clip(l_a, u_a)
        margin = (u_m - l_m) / (u_a - l_a) * (a - l_a) + l_m
        cos = unit(x) @ unit(weight, axis=0)
        target = (np.arange(len(labels)), labels)
        theta = np.arccos(np.clip(cos[target], -1 + 1e-7, 1 - 1e-7))
        cos[target] = np.cos(theta + margin)
        logits = self.scale * cos
        regulariser = a / u_a**2 + 1 / a
        return (logsumexp(logits) - logits[target] + self.lambda_g * regulariser).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 5), (5, 3)), rng.integers(3, size=4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(4.0, (1.5, 3.0), (0.2, 0.5), 1.0),
            *normals(rng, (6, 4), (4, 5)),
            rng.integers(5, size=6),
        )


class CodingRateReduction(lk.Function):
    """The objective of maximal coding rate reduction, negated (Yu et al., 2020)."""

    signature = "z: m d, labels: int m"

    def __init__(self, eps=0.5):
        self.eps = eps

    def rate(self, z):
        m, d = z.shape
        _, logdet = np.linalg.slogdet(np.identity(d) + d / (m * self.eps) * z.T @ z)
        return logdet / 2

    def forward(self, inputs):
        z, labels = inputs
        z = unit(z)
        compress = 0
        for label in np.unique(labels):
            members = z[labels == label]
            compress += len(members) / len(z) * self.rate(members)
        return compress - self.rate(z)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 3)), np.array([0, 1, 0, 1, 1, 0]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.2), rng.normal(size=(8, 4)), np.array([2, 0, 1, 2, 2, 0, 1, 2]))


def _inverse_root(s):
    d, v = np.linalg.eigh(s)
    return v @ np.diag(d**-0.5) @ v.T


class DeepCCALoss(lk.Function):
    """The negated sum of two views' canonical correlations (Andrew et al., 2013)."""

    signature = "h1: m p, h2: m q"

    def __init__(self, top=None, ridge=1e-2):
        self.top = top
        self.ridge = ridge

    def forward(self, inputs):
        h1, h2 = inputs
        p = h1.shape[1]
        cov = np.cov(h1, h2, rowvar=False)
        cov = cov + self.ridge * np.eye(len(cov))
        t = _inverse_root(cov[:p, :p]) @ cov[:p, p:] @ _inverse_root(cov[p:, p:])
        correlations = np.linalg.svd(t, compute_uv=False)
        return -correlations[: self.top].sum()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (8, 3), (8, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(top=2, ridge=0.1), *normals(rng, (10, 3), (10, 4)))


class GaussianWassersteinLoss(lk.Function):
    """Rotated boxes compared as Gaussians, by Wasserstein distance (Yang et al., 2021)."""

    signature = "pred: n 5, target: n 5"

    def __init__(self, tau=1.0, squash="log"):
        self.tau = tau
        self.squash = squash

    @staticmethod
    def _gaussian(boxes):
        x, y, w, h, angle = boxes.T
        c, s = np.cos(angle), np.sin(angle)
        rot = np.array([[c, -s], [s, c]]).transpose(2, 0, 1)
        half = np.stack([w, h], axis=-1) / 2
        return np.stack([x, y], axis=-1), (rot * half[:, None] ** 2) @ rot.transpose(0, 2, 1)

    def forward(self, inputs):
        (mu1, s1), (mu2, s2) = map(self._gaussian, inputs)

        def trace(m):
            return np.trace(m, axis1=1, axis2=2)

        cross = np.sqrt(trace(s1 @ s2) + 2 * np.sqrt(np.linalg.det(s1) * np.linalg.det(s2)))
        d2 = ((mu1 - mu2) ** 2).sum(-1) + trace(s1) + trace(s2) - 2 * cross
        f = {"log": np.log1p, "sqrt": np.sqrt}[self.squash]
        return np.mean(1 - 1 / (self.tau + f(d2)))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.uniform(0.5, 3, (2, 3, 5)))
        yield lk.Example(cls(squash="sqrt"), *rng.uniform(0.5, 3, (2, 3, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.0, "sqrt"), *rng.uniform(0.5, 3, (2, 6, 5)))


@dataclass
class DeepHitLoss(lk.Function):
    """Likelihood and ranking for survival under competing risks (Lee et al., 2018)."""

    alpha: float = 0.5
    sigma: float = 0.5
    signature = "logits: n k t, time: int[t] n, event: int n"

    def forward(self, inputs):
        logits, time, event = inputs  # event 0 is censoring
        n, risks, _ = logits.shape
        pmf = softmax(logits.reshape(n, -1)).reshape(logits.shape)
        cif = pmf.cumsum(axis=2)

        seen = np.flatnonzero(event > 0)
        censored = np.flatnonzero(event == 0)
        nll = -np.log(pmf[seen, event[seen] - 1, time[seen]] + 1e-8).sum()
        nll -= np.log(1 - cif[censored, :, time[censored]].sum(axis=1) + 1e-8).sum()

        ranking = 0.0
        for k in range(risks):
            at = cif[:, k][:, time]  # at[j, i] is subject j's risk at subject i's time
            comparable = (event == k + 1)[:, None] & (time[:, None] < time[None, :])
            ranking += np.mean(comparable * np.exp(-(np.diag(at)[:, None] - at.T) / self.sigma))
        return nll / n + self.alpha * ranking

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(5, 2, 4)), np.array([0, 2, 1, 3, 2]), np.array([1, 0, 2, 1, 2])
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1.0, 0.3),
            rng.normal(size=(6, 3, 5)),
            np.array([3, 0, 1, 4, 2, 1]),
            np.array([0, 3, 1, 2, 2, 0]),
        )
