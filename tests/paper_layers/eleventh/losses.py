"""Losses."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import logsumexp, normals, sigmoid, softmax, unit


class LiftedStructureLoss(lk.Function):
    """The lifted structured embedding loss (Song et al., 2016)."""

    signature = "embeddings: n d, labels: int n"

    def __init__(self, margin=1.0):
        self.margin = margin

    def forward(self, inputs):
        f, labels = inputs
        n = f.shape[0]
        dist = np.sqrt(((f[:, None] - f[None]) ** 2).sum(-1) + 1e-12)
        total, pairs = 0.0, 0
        for i in range(n):
            for j in range(i + 1, n):
                if labels[i] != labels[j]:
                    continue
                negative = labels != labels[i]
                against = np.concatenate([dist[i, negative], dist[j, negative]])
                hinge = np.log(np.exp(self.margin - against).sum()) + dist[i, j]
                total += max(hinge, 0.0) ** 2
                pairs += 1
        return np.asarray(total / (2 * pairs))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 3)), np.array([0, 1, 0, 2, 1, 2]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), rng.normal(size=(5, 4)), np.array([1, 1, 0, 1, 0]))
        yield lk.Example(cls(2.0), rng.normal(size=(7, 2)), np.array([3, 0, 1, 3, 2, 0, 0]))


@dataclass
class SoftTripleLoss(lk.Function):
    """Metric learning with several centres for each class (Qian et al., 2019)."""

    la: float = 5.0
    gamma: float = 0.1
    tau: float = 0.2
    margin: float = 0.01
    signature = "x: n d, centres: c k d, target: int[c] n"

    def forward(self, inputs):
        x, centres, target = inputs
        n_classes, k, _ = centres.shape
        w = unit(centres)
        sim = np.einsum("nd,ckd->nck", unit(x), w)
        sim_class = (softmax(sim / self.gamma) * sim).sum(axis=2)
        rows = np.arange(len(x))
        sim_class[rows, target] -= self.margin
        logits = self.la * sim_class
        loss = np.mean(logsumexp(logits) - logits[rows, target])
        if self.tau > 0 and k > 1:
            s, t = np.triu_indices(k, 1)
            between = (w @ w.transpose(0, 2, 1))[:, s, t]
            loss += self.tau * np.sqrt(2 + 1e-5 - 2 * between).sum() / (n_classes * k * (k - 1))
        return loss

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 4), (3, 2, 4)), rng.integers(3, size=5))

    @classmethod
    def elsewhere(cls, rng):
        layer = cls(la=2.0, gamma=0.5, margin=0.1)
        yield lk.Example(layer, *normals(rng, (3, 5), (4, 3, 5)), rng.integers(4, size=3))
        yield lk.Example(cls(tau=0.0), *normals(rng, (6, 3), (2, 4, 3)), rng.integers(2, size=6))


class GradientHarmonisedLoss(lk.Function):
    """GHM-C: cross-entropy weighted by inverse gradient density (Li et al., 2019)."""

    signature = "logits: n c, target: bool n c"

    def __init__(self, bins=5):
        self.bins = bins

    def forward(self, inputs):
        logits, target = inputs
        target = target.astype(logits.dtype)
        g = np.abs(sigmoid(logits) - target)
        which = np.minimum((g * self.bins).astype(np.int64), self.bins - 1)
        counts = np.bincount(which.ravel(), minlength=self.bins)
        weights = g.size / counts[which] / np.count_nonzero(counts)
        bce = np.logaddexp(0, logits) - target * logits
        return (weights * bce).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.random((5, 3)) < 0.4)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(10), 2 * rng.normal(size=(4, 6)), rng.random((4, 6)) < 0.2)
        yield lk.Example(cls(3), rng.normal(size=(9, 1)), rng.random((9, 1)) < 0.5)


@dataclass
class DecoupledDistillation(lk.Function):
    """Distillation split into target and non-target parts, DKD (Zhao et al., 2022)."""

    alpha: float = 1.0
    beta: float = 8.0
    temperature: float = 4.0
    signature = "student: n c, teacher: n c, labels: int[c] n"

    def forward(self, inputs):
        student, teacher, labels = inputs
        n, c = student.shape
        is_target = np.eye(c, dtype=bool)[labels]

        def split(logits):
            p = softmax(logits / self.temperature)
            pt = p[is_target]
            rest = p[~is_target].reshape(n, c - 1)
            return np.column_stack([pt, 1 - pt]), rest / rest.sum(1, keepdims=True)

        tckd, nckd = (
            np.sum(p * np.log(p / q)) / n
            for p, q in zip(split(teacher), split(student), strict=True)
        )
        return self.temperature**2 * (self.alpha * tckd + self.beta * nckd)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 5), (4, 5)), rng.integers(5, size=4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 2.0, 1.0), *normals(rng, (6, 3), (6, 3)), rng.integers(3, size=6))
        yield lk.Example(cls(2.0, 1.0, 2.0), *normals(rng, (1, 7), (1, 7)), rng.integers(7, size=1))


@dataclass
class HSICBottleneck(lk.Function):
    """The Hilbert-Schmidt independence bottleneck objective (Ma et al., 2020)."""

    sigma: float = 2.0
    beta: float = 10.0
    signature = "hidden: m a, x: m b, y: m c"

    def _centred_gram(self, z):
        m = z.shape[0]
        sq = np.sum(z**2, axis=1).reshape(-1, 1)
        k = np.exp(-(sq + sq.T - 2 * np.dot(z, z.T)) / (2 * self.sigma**2))
        return np.dot(k, np.eye(m) - np.ones((m, m)) / m)

    def forward(self, inputs):
        kz, kx, ky = map(self._centred_gram, inputs)
        return (np.trace(kz @ kx) - self.beta * np.trace(kz @ ky)) / (len(kz) - 1) ** 2

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 3), (5, 4), (5, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0, 2.0), *normals(rng, (7, 2), (7, 3), (7, 1)))
        yield lk.Example(cls(3.0, 50.0), *normals(rng, (4, 6), (4, 2), (4, 3)))


@dataclass
class GroupRelativePolicyLoss(lk.Function):
    """The objective of group relative policy optimisation, GRPO (Shao et al., 2024)."""

    clip: float = 0.2
    kl_weight: float = 0.04
    signature = "logp: b g t, old: b g t, ref: b g t, rewards: b g, mask: bool b g t"

    def forward(self, inputs):
        logp, old, ref, rewards, mask = inputs
        adv = rewards - rewards.mean(axis=1, keepdims=True)
        adv /= rewards.std(axis=1, ddof=1, keepdims=True) + 1e-4
        adv = np.expand_dims(adv, -1)
        ratio = np.exp(logp - old)
        gain = np.minimum(ratio * adv, ratio.clip(1 - self.clip, 1 + self.clip) * adv)
        kl = np.expm1(ref - logp) - (ref - logp)
        per_token = self.kl_weight * kl - gain
        return np.mean((per_token * mask).sum(-1) / mask.sum(-1))

    @staticmethod
    def _inputs(rng, b, g, t):
        logp = -rng.uniform(1, 3, (b, g, t))
        old, ref = logp + 0.25 * rng.normal(size=(2, b, g, t))
        mask = np.arange(t) < rng.integers(1, t + 1, (b, g, 1))
        return logp, old, ref, rng.normal(size=(b, g)), mask

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 3, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.1, 0.5), *cls._inputs(rng, 1, 5, 3))
        yield lk.Example(cls(0.3, 0.0), *cls._inputs(rng, 3, 4, 2))


class RankNContrastLoss(lk.Function):
    """Rank-N-Contrast, a contrastive loss for regression (Zha et al., 2023)."""

    signature = "features: n d, ages: int n"

    def __init__(self, temperature=2.0):
        self.t = temperature

    def forward(self, inputs):
        features, ages = inputs
        n = len(features)
        losses = []
        for i, anchor in enumerate(features):
            others = np.delete(features, i, axis=0)
            gap = np.abs(np.delete(ages, i) - ages[i])
            sim = -np.linalg.norm(others - anchor, axis=1) / self.t
            farther = gap[None, :] >= gap[:, None]
            losses.append(np.sum(np.log(farther @ np.exp(sim)) - sim))
        return np.sum(losses) / (n * (n - 1))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.integers(18, 70, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), rng.normal(size=(7, 2)), rng.integers(0, 6, 7))
        yield lk.Example(cls(1.0), rng.normal(size=(4, 6)), rng.integers(0, 100, 4))


@dataclass
class MumfordShahLoss(lk.Function):
    """The Mumford-Shah functional as a segmentation loss (Kim and Ye, 2019)."""

    lam: float = 0.1
    penalty: str = "l1"
    signature = "logits: n k h w, image: n c h w"

    def forward(self, inputs):
        logits, image = inputs
        y = softmax(logits, axis=1)
        fit = 0.0
        for k in range(y.shape[1]):
            member = y[:, k : k + 1]
            centroid = (image * member).sum((2, 3)) / member.sum((2, 3))
            fit += np.sum((image - centroid[..., None, None]) ** 2 * member)
        cost = np.abs if self.penalty == "l1" else np.square
        length = cost(np.diff(y, axis=2)).sum() + cost(np.diff(y, axis=3)).sum()
        return (fit + self.lam * length) / len(y)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 3, 4), (2, 1, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(lam=1.0), *normals(rng, (1, 2, 5, 3), (1, 3, 5, 3)))
        yield lk.Example(cls(0.5, "l2"), *normals(rng, (3, 4, 2, 2), (3, 2, 2, 2)))
