"""Losses for sequences, segmentation, detection, representations and survival."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import logsumexp, randn, softmax


class TransducerLoss(lk.Function):
    """The loss of "Sequence Transduction with Recurrent Neural Networks" (Graves, 2012)."""

    signature = "encoded: t v, predicted: u1 v, labels: int[v] u"

    def __init__(self, blank=0):
        self.blank = blank

    def forward(self, inputs):
        encoded, predicted, labels = inputs
        joint = encoded[:, None] + predicted[None]
        log_probs = joint - logsumexp(joint, keepdims=True)
        frames, states, _ = log_probs.shape
        alpha = np.zeros((frames, states))
        for t in range(1, frames):
            alpha[t, 0] = alpha[t - 1, 0] + log_probs[t - 1, 0, self.blank]
        for u in range(1, states):
            alpha[0, u] = alpha[0, u - 1] + log_probs[0, u - 1, labels[u - 1]]
        for t in range(1, frames):
            for u in range(1, states):
                wait = alpha[t - 1, u] + log_probs[t - 1, u, self.blank]
                emit = alpha[t, u - 1] + log_probs[t, u - 1, labels[u - 1]]
                alpha[t, u] = np.logaddexp(wait, emit)
        return -(alpha[-1, -1] + log_probs[-1, -1, self.blank])

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (4, 5), (3, 5)), np.array([2, 4]))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(3), *randn(rng, (6, 4), (5, 4)), np.array([1, 1, 0, 2]))]


def jaccard_steps(truth):
    """How much the Jaccard loss grows with each further error, in the order given."""
    total = truth.sum()
    jaccard = 1.0 - (total - truth.cumsum()) / (total + (1 - truth).cumsum())
    jaccard[1:] = jaccard[1:] - jaccard[:-1]
    return jaccard


class LovaszSoftmax(lk.Function):
    """The Lovász-Softmax loss, a surrogate for intersection over union (Berman et al., 2018)."""

    signature = "logits: n c h w, labels: int n h w"

    def __init__(self, ignore=None, only_present=True):
        self.ignore = ignore
        self.only_present = only_present

    def forward(self, inputs):
        logits, labels = inputs
        classes = logits.shape[1]
        probs = softmax(logits, 1).transpose(0, 2, 3, 1).reshape(-1, classes)
        labels = labels.ravel()
        if self.ignore is not None:
            keep = labels != self.ignore
            probs, labels = probs[keep], labels[keep]
        losses = []
        for c in range(classes):
            truth = (labels == c).astype(probs.dtype)
            if self.only_present and not truth.any():
                continue
            errors = np.abs(truth - probs[:, c])
            order = np.argsort(errors)[::-1]
            losses.append(np.dot(errors[order], jaccard_steps(truth[order])))
        return np.mean(losses)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(2, 3, 2, 2)), rng.integers(3, size=(2, 2, 2)))]

    @classmethod
    def elsewhere(cls, rng):
        logits = rng.normal(size=(1, 5, 3, 4))
        labels = rng.integers(4, size=(1, 3, 4))
        holes = labels.copy()
        holes[0, 1, :2] = 255
        return [
            lk.Example(cls(ignore=255), logits, holes),
            lk.Example(cls(only_present=False), logits, labels),
        ]


@dataclass
class CompleteIoULoss(lk.Function):
    """The CIoU loss from "Distance-IoU Loss" (Zheng et al., 2020), for boxes (cx, cy, w, h)."""

    reduction: str = "mean"
    eps: float = 1e-7
    signature = "predicted: ... 4, target: ... 4"

    def forward(self, inputs):
        a, b = inputs
        xp = self.xp
        (a_xy, a_wh), (b_xy, b_wh) = (a[..., :2], a[..., 2:]), (b[..., :2], b[..., 2:])
        a_min, a_max = a_xy - a_wh / 2, a_xy + a_wh / 2
        b_min, b_max = b_xy - b_wh / 2, b_xy + b_wh / 2
        overlap = (xp.minimum(a_max, b_max) - xp.maximum(a_min, b_min)).clip(min=0).prod(-1)
        iou = overlap / (a_wh.prod(-1) + b_wh.prod(-1) - overlap + self.eps)
        hull = xp.maximum(a_max, b_max) - xp.minimum(a_min, b_min)
        distance = ((a_xy - b_xy) ** 2).sum(-1) / ((hull**2).sum(-1) + self.eps)
        turn = xp.arctan(b[..., 2] / b[..., 3]) - xp.arctan(a[..., 2] / a[..., 3])
        v = 4 / math.pi**2 * turn**2
        loss = 1 - iou + distance + v * v / (1 - iou + v + self.eps)
        if self.reduction == "mean":
            return loss.mean()
        return loss.sum() if self.reduction == "sum" else loss

    @staticmethod
    def boxes(rng, *shape):
        return np.concatenate([rng.normal(0, 0.7, (*shape, 2)), rng.uniform(1, 3, (*shape, 2))], -1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), cls.boxes(rng, 5), cls.boxes(rng, 5))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls("none"), cls.boxes(rng, 2, 3), cls.boxes(rng, 2, 3)),
            lk.Example(cls("sum", 1e-5), cls.boxes(rng, 8), cls.boxes(rng, 8)),
        ]


class VICReg(lk.Function):
    """Variance-invariance-covariance regularization (Bardes, Ponce and LeCun, 2022)."""

    def __init__(self, invariance=25.0, variance=25.0, covariance=1.0):
        self.invariance = invariance
        self.variance = variance
        self.covariance = covariance

    def forward(self, inputs):
        za, zb = inputs
        loss = self.invariance * np.mean((za - zb) ** 2)
        for z in (za, zb):
            std = np.sqrt(np.var(z, axis=0, ddof=1) + 1e-4)
            loss += self.variance * np.maximum(0, 1 - std).mean() / 2
            cov = np.cov(z, rowvar=False)
            np.fill_diagonal(cov, 0)
            loss += self.covariance * np.sum(cov**2) / z.shape[1]
        return loss

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (6, 4), (6, 4)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(1.0, 2.0, 0.5), *randn(rng, (9, 3), (9, 3), scale=0.8))]


class CoxPartialLikelihood(lk.Function):
    """The negative log partial likelihood that trains DeepSurv (Katzman et al., 2018)."""

    signature = "log_risk: n, days: int n, observed: bool n"

    def forward(self, inputs):
        log_risk, days, observed = inputs
        order = np.argsort(-days, kind="stable")
        log_risk, days, observed = log_risk[order], days[order], observed[order]
        at_risk = np.logaddexp.accumulate(log_risk)
        # Patients with the same time share one risk set, as Breslow has it.
        last = np.searchsorted(-days, -days, side="right") - 1
        return -np.sum((log_risk - at_risk[last])[observed]) / max(observed.sum(), 1)

    @classmethod
    def examples(cls, rng):
        days = np.array([30, 12, 45, 12, 80, 7])
        return [lk.Example(cls(), rng.normal(size=6), days, np.arange(6) % 3 != 2)]

    @classmethod
    def elsewhere(cls, rng):
        days = rng.integers(1, 20, 11)
        return [lk.Example(cls(), rng.normal(size=11), days, np.arange(11) % 2 == 0)]
