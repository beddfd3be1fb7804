"""Training losses."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import logsumexp, normals, relu, sigmoid, softmax


class LabelAwareMarginLoss(lk.Function):
    """The label-distribution-aware margin loss, LDAM (Cao et al., 2019)."""

    signature = "logits: batch classes, labels: int[classes] batch"

    def __init__(self, counts, max_margin=0.5, scale=3.0):
        margins = np.asarray(counts, dtype=float) ** -0.25
        self.margins = margins * max_margin / margins.max()
        self.scale = scale

    def forward(self, inputs):
        logits, labels = inputs
        rows = np.arange(len(labels))
        z = np.array(logits)
        z[rows, labels] -= self.margins[labels]
        z *= self.scale
        return np.mean(logsumexp(z, axis=1) - z[rows, labels])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls([100, 20, 5]), rng.normal(size=(4, 3)), rng.integers(3, size=4))

    @classmethod
    def elsewhere(cls, rng):
        layer = cls([500, 90, 40, 8, 2], max_margin=0.3, scale=10.0)
        yield lk.Example(layer, rng.uniform(-1, 1, (7, 5)), rng.integers(5, size=7))
        yield lk.Example(cls([9, 1], scale=1.0), rng.normal(size=(1, 2)), np.array([1]))


@dataclass
class AsymmetricLoss(lk.Function):
    """The asymmetric loss for multi-label classification (Ben-Baruch et al., 2020)."""

    gamma_neg: float = 4.0
    gamma_pos: float = 1.0
    shift: float = 0.05

    def forward(self, inputs):
        logits, y = inputs
        pos = sigmoid(logits)
        neg = 1 - pos
        if self.shift > 0:
            neg = np.minimum(neg + self.shift, 1)
        loss = y * np.log(pos.clip(min=1e-8)) + (1 - y) * np.log(neg.clip(min=1e-8))
        pt = pos * y + neg * (1 - y)
        loss *= (1 - pt) ** (self.gamma_pos * y + self.gamma_neg * (1 - y))
        return -loss.sum()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), rng.integers(2, size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.0, 0.0, 0.3), rng.normal(size=(5, 6)), rng.integers(2, size=(5, 6)))
        yield lk.Example(cls(shift=0.0), rng.normal(size=(2, 3)), rng.integers(2, size=(2, 3)))


class BiTemperedLoss(lk.Function):
    """The robust bi-tempered logistic loss (Amid et al., 2019)."""

    def __init__(self, t1=0.8, t2=1.2, iterations=5):
        self.t1, self.t2, self.iterations = t1, t2, iterations

    @staticmethod
    def log_t(u, t):
        return np.log(u) if t == 1 else (u ** (1 - t) - 1) / (1 - t)

    @staticmethod
    def exp_t(u, t):
        return np.exp(u) if t == 1 else relu(1 + (1 - t) * u) ** (1 / (1 - t))

    def forward(self, inputs):
        activations, labels = inputs
        t1, t2 = self.t1, self.t2
        shifted = activations - np.amax(activations, axis=-1, keepdims=True)
        a = shifted
        for _ in range(self.iterations):
            a = shifted * self.exp_t(a, t2).sum(-1, keepdims=True) ** (1 - t2)
        partition = self.exp_t(a, t2).sum(-1, keepdims=True)
        p = self.exp_t(shifted + self.log_t(1 / partition, t2), t2)
        y = np.eye(p.shape[-1])[labels]
        loss = -y * self.log_t(p, t1) - (y - p ** (2 - t1)) / (2 - t1)
        return loss.sum(-1).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), rng.integers(4, size=3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.2, 4.0, 8), rng.normal(size=(5, 3)), rng.integers(3, size=5))
        yield lk.Example(cls(1.0, 1.0, 1), rng.normal(size=(2, 2, 6)), rng.integers(6, size=(2, 2)))


class FocalTverskyLoss(lk.Function):
    """The focal Tversky loss for segmentation (Abraham and Khan, 2019)."""

    def __init__(self, alpha=0.7, gamma=4 / 3, smooth=1.0):
        self.alpha = alpha
        self.gamma = gamma
        self.smooth = smooth

    def forward(self, inputs):
        logits, truth = inputs
        probs = softmax(logits, axis=1)
        total = 0
        for c in range(logits.shape[1]):
            p = probs[:, c].flatten()
            g = (truth == c).flatten().astype(float)
            tp, fn, fp = p @ g, (1 - p) @ g, p @ (1 - g)
            index = (tp + self.smooth) / (
                tp + self.alpha * fn + (1 - self.alpha) * fp + self.smooth
            )
            total += pow(1 - index, 1 / self.gamma)
        return total

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 2, 3, 3)), rng.integers(2, size=(2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        logits, truth = rng.normal(size=(1, 4, 2, 2, 3)), rng.integers(4, size=(1, 2, 2, 3))
        yield lk.Example(cls(0.3, 2.0, 1e-3), logits, truth)
        yield lk.Example(cls(0.5, 1.0), rng.normal(size=(3, 3, 5)), rng.integers(3, size=(3, 5)))


class UncertaintyWeightedLoss(lk.Function):
    """Task losses weighed by their learned uncertainty (Kendall et al., 2018)."""

    def __init__(self, kinds=("regression", "classification")):
        self.kinds = kinds

    def forward(self, inputs):
        log_vars, *rest = inputs
        total = 0.0
        for i, kind in enumerate(self.kinds):
            prediction, target = rest[2 * i : 2 * i + 2]
            if kind == "regression":
                loss = 0.5 * np.mean((prediction - target) ** 2)
            elif kind == "classification":
                loss = -np.log(softmax(prediction)[range(len(target)), target]).mean()
            else:
                raise ValueError(f"unknown kind of task: {kind}")
            total = total + np.exp(-log_vars[i]) * loss + log_vars[i] / 2
        return total

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, 2, (4, 2), (4, 2), (4, 3)), rng.integers(3, size=4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(("regression",) * 3), *normals(rng, 3, 5, 5, (2, 3), (2, 3), 1, 1))
        yield lk.Example(
            cls(("classification",)), *normals(rng, 1, (6, 5)), rng.integers(5, size=6)
        )
