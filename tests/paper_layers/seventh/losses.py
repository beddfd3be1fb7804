"""Losses for regression and ranking."""

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, sigmoid, softplus


class WingLoss(lk.Function):
    """The wing loss for facial landmarks (Feng et al., 2018)."""

    signature = "pred: ..., target: ..."

    def __init__(self, width=1.0, curvature=0.5):
        self.width = width
        self.curvature = curvature
        self.offset = width - width * np.log(1 + width / curvature)

    def forward(self, inputs):
        pred, target = inputs
        delta = np.abs(pred - target)
        small = delta < self.width
        loss = delta - self.offset
        loss[small] = self.width * np.log(1 + delta[small] / self.curvature)
        return loss.mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 2), (2, 4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(10.0, 2.0), *normals(rng, (3, 10), (3, 10), scale=8.0))
        yield lk.Example(cls(width=5.0), *normals(rng, 7, 7, scale=0.5))


class SmoothAPLoss(lk.Function):
    """Smooth-AP, a smoothed average precision for retrieval (Brown et al., 2020)."""

    def __init__(self, tau=0.1):
        self.tau = tau

    def forward(self, inputs):
        embeddings, labels = inputs
        e = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
        similarity = np.inner(e, e)
        precisions = []
        for q, label in enumerate(labels):
            scores = np.delete(similarity[q], q)
            positive = np.delete(labels, q) == label
            if not positive.any():
                continue
            above = sigmoid((scores[None, :] - scores[:, None]) / self.tau)
            above = above * (1 - np.eye(len(scores)))
            rank_all = 1 + above[positive].sum(axis=1)
            rank_pos = 1 + above[positive][:, positive].sum(axis=1)
            precisions.append(np.mean(rank_pos / rank_all))
        return 1 - sum(precisions) / len(precisions)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 3)), np.array([0, 0, 0, 1, 1, 1]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), rng.normal(size=(8, 4)), np.array([2, 0, 1, 0, 2, 2, 3, 1]))
        yield lk.Example(cls(0.05), rng.normal(size=(4, 5)), np.array([1, 0, 1, 0]))


class ConsistentRankLoss(lk.Function):
    """CORAL, rank-consistent ordinal regression (Cao et al., 2020)."""

    def __init__(self, importance=None, reduction="mean"):
        self.importance = importance
        self.reduction = reduction

    def forward(self, inputs):
        features, weight, biases, ranks = inputs
        logits = np.add.outer(features @ weight, biases)
        levels = ranks[:, None] > np.arange(biases.size)
        terms = np.where(levels, softplus(-logits), softplus(logits))
        if self.importance is not None:
            terms = terms * np.asarray(self.importance)
        loss = terms.sum(axis=1)
        match self.reduction:
            case "mean":
                return loss.mean()
            case "sum":
                return loss.sum()
            case _:
                return loss

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 2), 2, 3), rng.integers(4, size=5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls([1.0, 0.4], "sum"), *normals(rng, (3, 4), 4, 2), np.array([2, 0, 1]))
        yield lk.Example(cls(reduction=None), *normals(rng, (6, 3), 3, 5), rng.integers(6, size=6))
