"""Layers and losses for recommenders."""

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid, softmax


class BiInteractionPooling(lk.Function):
    """A neural factorisation machine with bi-interaction pooling (He and Chua, 2017)."""

    signature = "ids: int[v] b f, values: b f, table: v k, linear: v, w: k m, h: m"

    def forward(self, inputs):
        ids, values, table, linear, w, h = inputs
        v = np.take(table, ids, axis=0) * np.expand_dims(values, -1)
        pooled = 0.5 * (np.square(v.sum(axis=1)) - np.square(v).sum(axis=1))
        return (linear[ids] * values).sum(axis=1) + np.tanh(pooled @ w) @ h

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.integers(6, size=(3, 3)),
            *normals(rng, (3, 3), (6, 2), 6, (2, 4), 4, scale=0.8),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.integers(9, size=(2, 5)),
            *normals(rng, (2, 5), (9, 4), 9, (4, 3), 3, scale=0.8),
        )
        yield lk.Example(
            cls(),
            rng.integers(4, size=(6, 2)),
            np.ones((6, 2)),
            *normals(rng, (4, 3), 4, (3, 2), 2, scale=0.8),
        )


class BilinearFieldInteraction(lk.Function):
    """The bilinear interaction layer of FiBiNET (Huang et al., 2019)."""

    def __init__(self, sharing="interaction"):
        self.sharing = sharing

    def forward(self, inputs):
        fields, w = inputs
        i, j = np.triu_indices(fields.shape[1], k=1)
        if self.sharing == "all":
            left = fields[:, i] @ w
        elif self.sharing == "each":
            left = np.einsum("bpd,pde->bpe", fields[:, i], w[i])
        elif self.sharing == "interaction":
            left = np.einsum("bpd,pde->bpe", fields[:, i], w)
        else:
            raise ValueError(f"unknown sharing: {self.sharing}")
        return (left * fields[:, j]).reshape(len(fields), -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (3, 4, 4)))
        yield lk.Example(cls("all"), *normals(rng, (2, 3, 4), (4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("each"), *normals(rng, (3, 5, 2), (4, 2, 2)))
        yield lk.Example(cls(), *normals(rng, (1, 4, 3), (6, 3, 3)))


class BPRMaxLoss(lk.Function):
    """The BPR-max loss with in-batch negatives (Hidasi and Karatzoglou, 2018)."""

    signature = "scores: batch items"

    def __init__(self, penalty=1.0):
        self.penalty = penalty

    def forward(self, inputs):
        (scores,) = inputs
        batch, items = scores.shape
        positive = np.diagonal(scores)[:, None]
        negative = scores[~np.eye(batch, items, dtype=bool)].reshape(batch, items - 1)
        s = softmax(negative)
        ranking = -np.log((s * sigmoid(positive - negative)).sum(1) + 1e-24)
        return (ranking + self.penalty * (s * negative**2).sum(1)).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.25), rng.normal(size=(3, 8)))
        yield lk.Example(cls(0.0), rng.normal(size=(6, 6)))
