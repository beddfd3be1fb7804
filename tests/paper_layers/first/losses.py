"""Classification, metric and contrastive losses."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.first._maths import (
    log_softmax,
    sigmoid,
    softmax,
    softmax_grad,
    unit,
    unit_grad,
)
from tests.paper_layers.mistake import Mistake


@dataclass
class SmoothedCrossEntropy(lk.Function):
    """Cross-entropy with label smoothing and an ignored label."""

    smoothing: float = 0.1
    ignore_index: int = -100
    reduction: str = "mean"
    signature = "logits: ... classes, labels: int ..."

    def forward(self, inputs):
        logits, labels = inputs
        keep = labels != self.ignore_index
        logp = log_softmax(logits)
        safe = np.where(keep, labels, 0)
        nll = -np.take_along_axis(logp, safe[..., None], axis=-1).squeeze(-1)
        loss = (1 - self.smoothing) * nll - self.smoothing * logp.mean(axis=-1)
        loss = loss * keep
        if self.reduction == "none":
            return loss
        return loss.sum() / keep.sum() if self.reduction == "mean" else loss.sum()

    def backward(self, inputs, grad_outputs):
        logits, labels = inputs
        keep = labels != self.ignore_index
        classes = logits.shape[-1]
        onehot = labels[..., None] == np.arange(classes)
        target = (1 - self.smoothing) * onehot + self.smoothing / classes
        g = grad_outputs[0] * keep
        if self.reduction == "mean":
            g = g / keep.sum()
        return g[..., None] * (softmax(logits) - target), None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 5)), np.array([1, 4, -100, 0]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.2, reduction="none"), rng.normal(size=(2, 3, 4)), rng.integers(0, 4, (2, 3))
        )
        yield lk.Example(
            cls(ignore_index=0, reduction="sum"), rng.normal(size=(5, 3)), np.array([2, 0, 1, 1, 0])
        )


class FocalLoss(lk.Function):
    """The binary focal loss on logits."""

    signature = "logits: ..., targets: bool ..."

    def __init__(self, gamma=2.0, alpha=0.25):
        self.gamma = gamma
        self.alpha = alpha

    def forward(self, inputs):
        logits, targets = inputs
        p = 1 / (1 + np.exp(-logits))
        pt = np.where(targets, p, 1 - p)
        modulator = (1 - pt) ** self.gamma
        loss = -modulator * np.log(pt)
        if self.alpha is not None:
            loss *= np.where(targets, self.alpha, 1 - self.alpha)
        self.pt = pt
        return loss.mean()

    def backward(self, inputs, grad_outputs):
        logits, targets = inputs
        pt = self.pt
        g = -((1 - pt) ** (self.gamma + 1))
        g += self.gamma * pt * (1 - pt) ** self.gamma * np.log(pt)
        if self.alpha is not None:
            g *= np.where(targets, self.alpha, 1 - self.alpha)
        return grad_outputs[0] * np.where(targets, g, -g) / logits.size, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 3)), rng.random((4, 3)) < 0.4)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(gamma=1.5, alpha=None), rng.normal(size=7), rng.random(7) < 0.5)
        yield lk.Example(
            cls(gamma=0.5, alpha=0.6), rng.normal(size=(2, 2, 3)), rng.random((2, 2, 3)) < 0.3
        )


class FocalLossConstantModulator(FocalLoss):
    """Treats the modulating factor as a constant weight."""

    mistake = Mistake("missing", through=("modulator = (1 - pt)", "-modulator * np.log(pt)"))

    def backward(self, inputs, grad_outputs):
        logits, targets = inputs
        pt = self.pt
        g = -((1 - pt) ** (self.gamma + 1))
        if self.alpha is not None:
            g *= np.where(targets, self.alpha, 1 - self.alpha)
        return grad_outputs[0] * np.where(targets, g, -g) / logits.size, None


@dataclass
class NTXent(lk.Function):
    """The normalised temperature-scaled cross-entropy between two views."""

    temperature: float = 0.5
    signature = "za: n d, zb: n d"

    def forward(self, inputs):
        za, zb = inputs
        n = len(za)
        z = np.vstack([za, zb])
        length = np.linalg.norm(z, axis=1, keepdims=True)
        u = z / length
        sim = u @ u.T / self.temperature
        np.fill_diagonal(sim, -np.inf)
        partner = np.roll(np.arange(2 * n), n)
        logp = log_softmax(sim)
        self.cache = u, length, np.exp(logp), partner
        return -logp[np.arange(2 * n), partner].mean()

    def backward(self, inputs, grad_outputs):
        u, length, p, partner = self.cache
        gsim = (p - np.eye(len(u))[partner]) * grad_outputs[0] / (len(u) * self.temperature)
        gu = (gsim + gsim.T) @ u
        gz = (gu - u * (gu * u).sum(axis=1, keepdims=True)) / length
        return tuple(np.split(gz, 2))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(temperature=0.1), rng.normal(size=(5, 3)), rng.normal(size=(5, 3)))
        yield lk.Example(cls(temperature=1.0), rng.normal(size=(2, 6)), rng.normal(size=(2, 6)))


class NTXentConstantLength(NTXent):
    """Treats the embeddings' lengths as constants."""

    mistake = Mistake("missing", through=("length = np.linalg.norm(z", "u = z / length"))

    def backward(self, inputs, grad_outputs):
        u, length, p, partner = self.cache
        gsim = (p - np.eye(len(u))[partner]) * grad_outputs[0] / (len(u) * self.temperature)
        gu = (gsim + gsim.T) @ u
        gz = gu / length
        return tuple(np.split(gz, 2))


@dataclass
class ArcFace(lk.Function):
    """Cosine logits with an additive angular margin on the true class."""

    s: float = 8.0
    m: float = 0.5
    signature = "x: n d, w: classes d, labels: int[classes] n"

    def forward(self, inputs):
        x, w, labels = inputs
        rows = np.arange(x.shape[0])
        cosine = unit(x) @ unit(w).T
        theta = np.arccos(np.clip(cosine[rows, labels], -1 + 1e-7, 1 - 1e-7))
        logits = cosine.copy()
        logits[rows, labels] = np.cos(theta + self.m)
        self.theta = theta
        return self.s * logits

    def backward(self, inputs, grad_outputs):
        x, w, labels = inputs
        g = self.s * grad_outputs[0]
        g[np.arange(len(x)), labels] *= np.sin(self.theta + self.m) / np.sin(self.theta)
        return unit_grad(x, g @ unit(w)), unit_grad(w, g.T @ unit(x)), None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(3, 4)), rng.normal(size=(5, 4)), np.array([4, 0, 2])
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(s=30.0, m=0.2),
            rng.normal(size=(5, 6)),
            rng.normal(size=(2, 6)),
            rng.integers(0, 2, 5),
        )
        yield lk.Example(
            cls(m=0.35), rng.normal(size=(1, 5)), rng.normal(size=(3, 5)), np.array([1])
        )


class BatchHardTriplet(lk.Function):
    """The batch-hard triplet loss, with a soft margin where the margin is None."""

    signature = "emb: n d, ids: int n"

    def __init__(self, margin=0.3):
        self.margin = margin

    def forward(self, inputs):
        emb, ids = inputs
        diff = emb[:, None] - emb[None]
        dist = np.sqrt((diff**2).sum(-1) + 1e-12)
        same = ids[:, None] == ids[None]
        rows = np.arange(len(ids))
        pos = np.argmax(np.where(same, dist, -1.0), axis=1)
        neg = np.argmin(np.where(same, np.inf, dist), axis=1)
        gap = dist[rows, pos] - dist[rows, neg]
        self.mined = diff, dist, pos, neg, gap
        if self.margin is None:
            return np.mean(np.log1p(np.exp(gap)))
        return np.mean(np.maximum(gap + self.margin, 0.0))

    def backward(self, inputs, grad_outputs):
        diff, dist, pos, neg, gap = self.mined
        rows = np.arange(len(gap))
        slope = sigmoid(gap) if self.margin is None else gap + self.margin > 0
        ggap = grad_outputs[0] * slope / len(gap)
        gdist = np.zeros_like(dist)
        gdist[rows, pos] += ggap
        gdist[rows, neg] -= ggap
        gdiff = (gdist / dist)[..., None] * diff
        return gdiff.sum(axis=1) - gdiff.sum(axis=0), None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 4)), np.array([0, 0, 1, 1, 2, 2]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(margin=None), rng.normal(size=(5, 3)), np.array([7, 3, 7, 3, 3]))
        yield lk.Example(cls(margin=1.0), rng.normal(size=(8, 2)), np.arange(8) % 2)


class SoftDice(lk.Function):
    """The soft Dice loss, averaged over the classes of a channels-first map."""

    def __init__(self, smooth=1.0, squared=False):
        self.smooth = smooth
        self.squared = squared

    def forward(self, inputs):
        probs, labels = inputs
        onehot = np.moveaxis(np.eye(probs.shape[1])[labels], -1, 1)
        axes = (0, *range(2, probs.ndim))
        overlap = np.sum(probs * onehot, axis=axes)
        mass = np.sum(probs**2 if self.squared else probs, axis=axes)
        total = mass + onehot.sum(axis=axes) + self.smooth
        dice = (2 * overlap + self.smooth) / total
        return 1 - dice.mean()

    def backward(self, inputs, grad_outputs):
        probs, labels = inputs
        onehot = np.moveaxis(np.eye(probs.shape[1])[labels], -1, 1)
        over = {"axis": (0, *range(2, probs.ndim)), "keepdims": True}
        total = np.sum((probs**2 if self.squared else probs) + onehot, **over) + self.smooth
        dice = (2 * np.sum(probs * onehot, **over) + self.smooth) / total
        dmass = 2 * probs if self.squared else 1.0
        ddice = (2 * onehot - dice * dmass) / total
        return -grad_outputs[0] * ddice / probs.shape[1], None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), softmax(rng.normal(size=(2, 3, 2, 4)), axis=1), rng.integers(0, 3, (2, 2, 4))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(squared=True),
            softmax(rng.normal(size=(3, 2, 5)), axis=1),
            rng.integers(0, 2, (3, 5)),
        )
        yield lk.Example(cls(smooth=1e-3), softmax(rng.normal(size=(6, 4))), rng.integers(0, 4, 6))


class SoftDiceQuotientAdded(SoftDice):
    """Has a plus in the quotient rule."""

    mistake = Mistake(
        "flipped", through=("mass = np.sum(", "total = mass +", "dice = (2 * overlap")
    )

    def backward(self, inputs, grad_outputs):
        probs, labels = inputs
        onehot = np.moveaxis(np.eye(probs.shape[1])[labels], -1, 1)
        over = {"axis": (0, *range(2, probs.ndim)), "keepdims": True}
        total = np.sum((probs**2 if self.squared else probs) + onehot, **over) + self.smooth
        dice = (2 * np.sum(probs * onehot, **over) + self.smooth) / total
        dmass = 2 * probs if self.squared else 1.0
        ddice = (2 * onehot + dice * dmass) / total
        return -grad_outputs[0] * ddice / probs.shape[1], None


@dataclass
class BarlowTwins(lk.Function):
    """The Barlow Twins loss on the cross-correlation of two views."""

    lambd: float = 0.05
    eps: float = 1e-5

    def _standardise(self, z):
        std = np.sqrt(z.var(0) + self.eps)
        return (z - z.mean(0)) / std, std

    def forward(self, inputs):
        a, _ = self._standardise(inputs[0])
        b, _ = self._standardise(inputs[1])
        n, d = a.shape
        c = a.T @ b / n
        on_diag = ((np.diagonal(c) - 1) ** 2).sum()
        off_diag = (c[~np.eye(d, dtype=bool)] ** 2).sum()
        return on_diag + self.lambd * off_diag

    def backward(self, inputs, grad_outputs):
        a, std_a = self._standardise(inputs[0])
        b, std_b = self._standardise(inputs[1])
        n, d = a.shape
        c = a.T @ b / n
        eye = np.eye(d)
        gc = 2 * (c - 1) * eye + 2 * self.lambd * c * (1 - eye)
        gc *= grad_outputs[0] / n
        return tuple(
            (g - g.mean(0) - z * (g * z).mean(0)) / std
            for g, z, std in [(b @ gc.T, a, std_a), (a @ gc, b, std_b)]
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.normal(size=(5, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(lambd=0.5), rng.normal(size=(4, 6)), rng.normal(size=(4, 6)))
        yield lk.Example(
            cls(lambd=0.005, eps=1e-2), rng.normal(size=(7, 2)), rng.normal(size=(7, 2))
        )


class BarlowTwinsUnweighted(BarlowTwins):
    """Loses the weight of the off-diagonal term."""

    mistake = Mistake("scaled", through=("off_diag = (c[", "self.lambd * off_diag"))

    def backward(self, inputs, grad_outputs):
        a, std_a = self._standardise(inputs[0])
        b, std_b = self._standardise(inputs[1])
        n, d = a.shape
        c = a.T @ b / n
        eye = np.eye(d)
        gc = 2 * (c - 1) * eye + 2 * c * (1 - eye)
        gc *= grad_outputs[0] / n
        return tuple(
            (g - g.mean(0) - z * (g * z).mean(0)) / std
            for g, z, std in [(b @ gc.T, a, std_a), (a @ gc, b, std_b)]
        )


@dataclass
class Distillation(lk.Function):
    """The distillation loss, mixed with cross-entropy where there are labels."""

    temperature: float = 2.0
    alpha: float = 0.7
    signature = "student: n c, teacher: n c, labels?: int[c] n"

    def forward(self, inputs):
        student, teacher, labels = inputs
        log_q = log_softmax(student / self.temperature)
        log_p = log_softmax(teacher / self.temperature)
        kl = (np.exp(log_p) * (log_p - log_q)).sum(axis=1)
        soft = self.temperature**2 * kl.mean()
        if labels is None:
            return soft
        hard = -log_softmax(student)[np.arange(len(labels)), labels].mean()
        return self.alpha * soft + (1 - self.alpha) * hard

    def backward(self, inputs, grad_outputs):
        student, teacher, labels = inputs
        n, c = student.shape
        g = grad_outputs[0] / n
        log_q = log_softmax(student / self.temperature)
        log_p = log_softmax(teacher / self.temperature)
        gsoft = g * self.temperature * (1.0 if labels is None else self.alpha)
        gstudent = gsoft * (np.exp(log_q) - np.exp(log_p))
        if labels is not None:
            gstudent += g * (1 - self.alpha) * (softmax(student) - np.eye(c)[labels])
        gteacher = None
        if self.needs_grad[1]:
            gteacher = gsoft * softmax_grad(np.exp(log_p), log_p - log_q)
        return gstudent, gteacher, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(3, 5)), rng.normal(size=(3, 5)), np.array([0, 3, 1])
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(temperature=4.0), rng.normal(size=(4, 2)), rng.normal(size=(4, 2)))
        yield lk.Example(
            cls(1.0, alpha=0.2), rng.normal(size=(2, 6)), rng.normal(size=(2, 6)), np.array([5, 5])
        )


class ListMLE(lk.Function):
    """The ListMLE ranking loss: the Plackett-Luce likelihood of the true order."""

    signature = "scores: ... n, relevance: int ... n"

    def forward(self, inputs):
        scores, relevance = inputs
        self.order = np.argsort(-relevance, axis=-1, kind="stable")
        ranked = np.take_along_axis(scores, self.order, axis=-1)
        ranked = ranked - ranked.max(axis=-1, keepdims=True)
        self.e = np.exp(ranked)
        self.tail = np.cumsum(self.e[..., ::-1], axis=-1)[..., ::-1]
        return np.sum(np.log(self.tail) - ranked, axis=-1)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        granked = gy[..., None] * (self.e * np.cumsum(1 / self.tail, axis=-1) - 1)
        gscores = np.empty_like(granked)
        np.put_along_axis(gscores, self.order, granked, axis=-1)
        return gscores, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 5)), rng.integers(0, 4, (3, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=6), rng.permutation(6))
        yield lk.Example(cls(), rng.normal(size=(2, 2, 3)), rng.integers(0, 3, (2, 2, 3)))
