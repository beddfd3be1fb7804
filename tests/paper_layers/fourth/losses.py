"""Losses for recognition, segmentation, detection and representation learning."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import l2_normalize, logsumexp, randn, softmax


class CTCLoss(lk.Function):
    """Connectionist temporal classification (Graves et al., 2006), for one sequence."""

    signature = "logits: t classes, labels: int[classes] u"

    def __init__(self, blank=0):
        self.blank = blank

    def forward(self, inputs):
        logits, labels = inputs
        log_probs = logits - logsumexp(logits, keepdims=True)
        extended = [self.blank]
        for label in labels:
            extended += [label, self.blank]
        steps, states = len(logits), len(extended)

        alpha = np.full((steps, states), -np.inf)
        alpha[0, 0] = log_probs[0, extended[0]]
        alpha[0, 1] = log_probs[0, extended[1]]
        for t in range(1, steps):
            for s in range(states):
                total = alpha[t - 1, s]
                if s > 0:
                    total = np.logaddexp(total, alpha[t - 1, s - 1])
                if s > 1 and extended[s] != extended[s - 2]:
                    total = np.logaddexp(total, alpha[t - 1, s - 2])
                alpha[t, s] = total + log_probs[t, extended[s]]
        return -np.logaddexp(alpha[-1, -1], alpha[-1, -2])

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(5, 4)), np.array([1, 3]))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(blank=4), rng.normal(size=(7, 5)), np.array([2, 2, 0])),
            lk.Example(cls(), rng.normal(size=(3, 3)), np.array([2])),
        ]


class LovaszSoftmax(lk.Function):
    """The Lovász-Softmax loss (Berman et al., 2018), a surrogate for the Jaccard index."""

    signature = "logits: pixels classes, labels: int pixels"

    def __init__(self, only_present=True, ignore=None):
        self.only_present = only_present
        self.ignore = ignore

    @staticmethod
    def jaccard_steps(truth):
        total = truth.sum()
        intersection = total - np.cumsum(truth)
        union = total + np.cumsum(1 - truth)
        jaccard = 1.0 - intersection / union
        jaccard[1:] = jaccard[1:] - jaccard[:-1]
        return jaccard

    def forward(self, inputs):
        logits, labels = inputs
        probs = softmax(logits)
        if self.ignore is not None:
            keep = labels != self.ignore
            probs, labels = probs[keep], labels[keep]
        losses = []
        for c in range(probs.shape[1]):
            foreground = (labels == c).astype(float)
            if self.only_present and foreground.sum() == 0:
                continue
            errors = np.abs(foreground - probs[:, c])
            order = np.argsort(-errors)
            losses.append(np.dot(errors[order], self.jaccard_steps(foreground[order])))
        return np.mean(losses)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(6, 3)), np.array([0, 2, 1, 1, 0, 2]))]

    @classmethod
    def elsewhere(cls, rng):
        labels = np.array([3, 0, 255, 1, 1, 3, 255, 0])
        return [
            lk.Example(cls(ignore=255), rng.normal(size=(8, 4)), labels),
            lk.Example(cls(only_present=False), rng.normal(size=(5, 4)), np.array([1, 0, 0, 3, 1])),
        ]


@dataclass
class ArcFace(lk.Function):
    """The additive angular margin loss of ArcFace (Deng et al., 2019)."""

    scale: float = 16.0
    margin: float = 0.5
    reduction: str = "mean"
    signature = "embeddings: batch d, weight: classes d, labels: int[classes] batch"

    def forward(self, inputs):
        embeddings, weight, labels = inputs
        rows = np.arange(len(labels))
        cosine = l2_normalize(embeddings) @ l2_normalize(weight).T
        target = cosine[rows, labels]
        theta = np.arccos(np.clip(target, -1 + 1e-7, 1 - 1e-7))
        cosine[rows, labels] = np.where(
            theta + self.margin < math.pi,
            np.cos(theta + self.margin),
            target - self.margin * math.sin(self.margin),
        )
        logits = self.scale * cosine
        loss = logsumexp(logits) - logits[rows, labels]
        return loss.mean() if self.reduction == "mean" else loss

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (4, 5), (3, 5)), rng.integers(3, size=4))]

    @classmethod
    def elsewhere(cls, rng):
        layer = cls(scale=8.0, margin=0.3, reduction="none")
        return [lk.Example(layer, *randn(rng, (6, 4), (7, 4)), rng.integers(7, size=6))]


class SupConLoss(lk.Function):
    """From "Supervised Contrastive Learning" (Khosla et al., 2020); SimCLR's without labels."""

    signature = "features: batch views d, labels?: int batch"

    def __init__(self, temperature=0.1):
        self.temperature = temperature

    def forward(self, inputs):
        features, labels = inputs
        batch, views, _ = features.shape
        same = np.eye(batch) if labels is None else np.equal.outer(labels, labels).astype(float)
        positives = np.tile(same, (views, views))
        np.fill_diagonal(positives, 0)

        z = l2_normalize(np.vstack([features[:, i] for i in range(views)]))
        logits = z @ z.T / self.temperature
        logits -= logits.max(axis=1, keepdims=True)
        exp_logits = np.exp(logits)
        np.fill_diagonal(exp_logits, 0)
        log_prob = logits - np.log(exp_logits.sum(axis=1, keepdims=True))
        return -np.mean((positives * log_prob).sum(axis=1) / positives.sum(axis=1))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(4, 2, 3)), np.array([0, 1, 0, 2]))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(0.5), rng.normal(size=(3, 3, 5))),
            lk.Example(cls(0.2), rng.normal(size=(5, 2, 4)), np.array([7, 7, 3, 7, 3])),
        ]


class CompleteIoULoss(lk.Function):
    """The DIoU and CIoU box losses, from "Distance-IoU Loss" (Zheng et al., 2020)."""

    signature = "pred: ... 4, target: ... 4"

    def __init__(self, aspect_term=True, eps=1e-7):
        self.aspect_term = aspect_term
        self.eps = eps

    def forward(self, inputs):
        pred, target = inputs
        lo1, hi1, lo2, hi2 = pred[..., :2], pred[..., 2:], target[..., :2], target[..., 2:]
        wh1, wh2 = hi1 - lo1, hi2 - lo2
        overlap = (np.minimum(hi1, hi2) - np.maximum(lo1, lo2)).clip(min=0).prod(axis=-1)
        iou = overlap / (wh1.prod(axis=-1) + wh2.prod(axis=-1) - overlap + self.eps)
        hull = np.maximum(hi1, hi2) - np.minimum(lo1, lo2)
        rho2 = np.sum((lo1 + hi1 - lo2 - hi2) ** 2, axis=-1) / 4
        loss = 1 - iou + rho2 / (np.sum(hull**2, axis=-1) + self.eps)
        if self.aspect_term:
            angle = np.arctan2(wh2[..., 0], wh2[..., 1]) - np.arctan2(wh1[..., 0], wh1[..., 1])
            v = 4 / np.pi**2 * angle**2
            loss += v * v / (1 - iou + v + self.eps)
        return loss

    @staticmethod
    def boxes(rng, *shape):
        corner = rng.uniform(0, 2, (*shape, 2))
        return np.concatenate([corner, corner + rng.uniform(0.8, 2.5, (*shape, 2))], axis=-1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), cls.boxes(rng, 5), cls.boxes(rng, 5))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(eps=1e-4), cls.boxes(rng, 2, 3), cls.boxes(rng, 2, 3)),
            lk.Example(cls(aspect_term=False), cls.boxes(rng, 7), cls.boxes(rng, 7)),
        ]
