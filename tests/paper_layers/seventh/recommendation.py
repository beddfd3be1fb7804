"""Models for recommendation and click prediction."""

from itertools import combinations

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, sigmoid


class FieldAwareFactorisationMachine(lk.Function):
    """The field-aware factorisation machine (Juan et al., 2016)."""

    signature = "ids: int[n] batch fields, values: batch fields, linear: n, latent: n fields k"

    def __init__(self, normalise=True):
        self.normalise = normalise

    def forward(self, inputs):
        ids, values, linear, latent = inputs
        if self.normalise:
            values = values / np.linalg.norm(values, axis=1, keepdims=True)
        score = (linear[ids] * values).sum(axis=1)
        for i, j in combinations(range(ids.shape[1]), 2):
            dot = np.sum(latent[ids[:, i], j] * latent[ids[:, j], i], axis=1)
            score += dot * values[:, i] * values[:, j]
        return sigmoid(score)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.integers(6, size=(4, 3)), *normals(rng, (4, 3), 6, (6, 3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        ids = rng.integers(5, size=(2, 4))
        yield lk.Example(cls(False), ids, *normals(rng, (2, 4), 5, (5, 4, 3), scale=0.7))
        yield lk.Example(cls(), rng.integers(4, size=(6, 2)), *normals(rng, (6, 2), 4, (4, 2, 5)))


class LightGCN(lk.Function):
    """Embedding propagation over the user-item graph, LightGCN (He et al., 2020)."""

    def __init__(self, n_layers=2):
        self.n_layers = n_layers

    def forward(self, inputs):
        user_emb, item_emb, clicks = inputs
        n_users, n_items = clicks.shape
        adj = np.block(
            [[np.zeros((n_users, n_users)), clicks], [clicks.T, np.zeros((n_items, n_items))]]
        )
        with np.errstate(divide="ignore"):
            d_inv = adj.sum(axis=1) ** -0.5
        d_inv[np.isinf(d_inv)] = 0.0
        adj = adj * np.outer(d_inv, d_inv)

        embs = [np.concatenate([user_emb, item_emb])]
        for _ in range(self.n_layers):
            embs.append(adj @ embs[-1])
        final = np.mean(embs, axis=0)
        return final[:n_users] @ final[n_users:].T

    @classmethod
    def examples(cls, rng):
        clicks = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]])
        yield lk.Example(cls(), *normals(rng, (3, 2), (4, 2)), clicks)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (5, 3), (6, 3)), rng.integers(2, size=(5, 6)))
        yield lk.Example(cls(1), *normals(rng, (2, 4), (3, 4)), np.array([[1, 0, 1], [1, 0, 0]]))


class CollaborativeMetricLoss(lk.Function):
    """Collaborative metric learning, with rank weights and covariance loss (Hsieh et al., 2017)."""

    def __init__(self, margin=0.5, cov_weight=1.0):
        self.margin = margin
        self.cov_weight = cov_weight

    def forward(self, inputs):
        users, items, pairs, negatives = inputs
        u = users[pairs[:, 0]]
        pos = ((u - items[pairs[:, 1]]) ** 2).sum(-1)
        neg = ((u[:, None] - items[negatives]) ** 2).sum(-1)
        hinge = np.maximum(self.margin + pos[:, None] - neg, 0)
        rank = np.count_nonzero(hinge, axis=1) * len(items) // negatives.shape[1]
        loss = np.sum(np.log(rank + 1) * hinge.max(axis=1))

        cov = np.cov(np.vstack([users, items]), rowvar=False, bias=True)
        np.fill_diagonal(cov, 0)
        return loss + self.cov_weight * np.sum(cov**2)

    @staticmethod
    def _batch(rng, n_users, n_items, dim, batch, n_neg):
        draws = np.array([rng.permutation(n_items) for _ in range(batch)])
        pairs = np.column_stack([rng.integers(n_users, size=batch), draws[:, 0]])
        embeddings = normals(rng, (n_users, dim), (n_items, dim), scale=0.5)
        return *embeddings, pairs, draws[:, 1 : n_neg + 1].copy()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._batch(rng, 3, 5, 3, 4, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.5, 0.1), *cls._batch(rng, 4, 8, 2, 6, 4))
        yield lk.Example(cls(0.2, 10.0), *cls._batch(rng, 2, 4, 5, 3, 1))
