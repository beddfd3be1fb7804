"""Layers and losses for recommendation."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import normals, sigmoid, softmax


class AttentionalFactorisationMachine(lk.Function):
    """AFM: the products of all pairs of field embeddings, pooled by attention."""

    signature = "fields: batch f d, w: d a, b: a, h: a, p: d"

    def forward(self, inputs):
        fields, w, b, h, p = inputs
        row, col = np.triu_indices(fields.shape[1], k=1)
        pairs = fields[:, row] * fields[:, col]
        attention = softmax(np.maximum(pairs @ w + b, 0) @ h, axis=1)
        return np.sum(attention[..., None] * pairs, axis=1) @ p

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (4, 3), 3, 3, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 6, 2), (2, 5), 5, 5, 2))


class BayesianPersonalisedRanking(lk.Function):
    """BPR: a seen item should outscore an unseen one, with decay on the embeddings used."""

    signature = "users: nu d, items: ni d, triples: int batch 3, item_bias?: ni"

    def __init__(self, decay=0.01):
        self.decay = decay

    def forward(self, inputs):
        users, items, triples, item_bias = inputs
        u, i, j = triples.T
        user, seen, unseen = users[u], items[i], items.take(j, axis=0)
        x_uij = np.einsum("bd,bd->b", user, seen - unseen)
        if item_bias is not None:
            x_uij += item_bias[i] - item_bias[j]
        penalty = sum(np.vdot(e, e) for e in (user, seen, unseen))
        return (-np.log(sigmoid(x_uij)).sum() + 0.5 * self.decay * penalty) / len(triples)

    @classmethod
    def examples(cls, rng):
        triples = np.array([[0, 1, 2], [2, 0, 4], [0, 3, 1], [1, 1, 0]])
        yield lk.Example(cls(), *normals(rng, (3, 4), (5, 4)), triples, rng.normal(size=5))

    @classmethod
    def elsewhere(cls, rng):
        triples = rng.integers(6, size=(9, 3))
        yield lk.Example(cls(decay=0.2), *normals(rng, (6, 2), (8, 2)), triples)


class MultiInterestRouting(lk.Function):
    """MIND: dynamic routing from a user's behaviours to a few interest capsules."""

    def __init__(self, iterations=3):
        self.iterations = iterations

    @staticmethod
    def squash(z):
        norm2 = (z * z).sum(-1, keepdims=True)
        return norm2 / (1 + norm2) * z / np.sqrt(norm2 + 1e-9)

    def forward(self, inputs):
        behaviours, bilinear, logits = inputs
        votes = behaviours @ bilinear
        b = np.broadcast_to(logits, (len(votes), *logits.shape)).copy()
        for step in range(self.iterations):
            interests = self.squash(softmax(b, axis=1) @ votes)
            if step + 1 < self.iterations:
                b += np.einsum("bkd,btd->bkt", interests, votes)
        return interests

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (3, 3), (2, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(iterations=2), *normals(rng, (3, 6, 2), (2, 5), (4, 6)))
        yield lk.Example(cls(), *normals(rng, (1, 7, 4), (4, 2), (3, 7)))


class MultiGateMixture(lk.Function):
    """MMoE: shared experts, mixed by one gate for each task. There is one output per gate."""

    def forward(self, inputs):
        x, experts, *gates = inputs
        xp = self.xp
        hidden = xp.maximum(xp.tensordot(x, experts, axes=(1, 0)), 0.0)  # (batch, units, experts)
        return tuple((hidden * softmax(x @ gate)[:, None, :]).sum(axis=2) for gate in gates)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (4, 2, 3), (4, 3), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 2), (2, 6, 4), (2, 4), (2, 4)))
        yield lk.Example(cls(), *normals(rng, (1, 3), (3, 5, 2), (3, 2), (3, 2), (3, 2)))
