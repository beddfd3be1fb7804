"""Reinforcement learning, recommendation and routing."""

import numpy as np

import layerkit as lk

from ._common import logsumexp, randn, softmax


class VTrace(lk.Function):
    """The off-policy value targets and advantages of IMPALA (Espeholt et al., 2018)."""

    signature = "log_rhos: t b, rewards: t b, values: t b, bootstrap: b, done: bool t b"

    def __init__(self, gamma=0.99, rho_bar=1.0, c_bar=1.0):
        self.gamma = gamma
        self.rho_bar = rho_bar
        self.c_bar = c_bar

    def forward(self, inputs):
        log_rhos, rewards, values, bootstrap, done = inputs
        discounts = self.gamma * ~done
        ratios = np.exp(log_rhos)
        rhos, cs = np.minimum(self.rho_bar, ratios), np.minimum(self.c_bar, ratios)
        next_values = np.append(values[1:], bootstrap[None], axis=0)
        deltas = rhos * (rewards + discounts * next_values - values)
        acc = 0.0
        corrections = []
        for t in reversed(range(len(rewards))):
            acc = deltas[t] + discounts[t] * cs[t] * acc
            corrections.insert(0, acc)
        vs = values + np.asarray(corrections)
        next_vs = np.vstack([vs[1:], bootstrap])
        return vs, rhos * (rewards + discounts * next_vs - values)

    @classmethod
    def examples(cls, rng):
        s = (4, 2)
        return [lk.Example(cls(), *randn(rng, s, s, s, 2), rng.random(s) < 0.2)]

    @classmethod
    def elsewhere(cls, rng):
        s = (7, 3)
        return [lk.Example(cls(0.9, 2.0, 0.8), *randn(rng, s, s, s, 3), rng.random(s) < 0.3)]


class CategoricalTDLoss(lk.Function):
    """The projected distributional Bellman loss of C51 (Bellemare et al., 2017)."""

    signature = (
        "logits: b actions atoms, next_logits: b actions atoms, "
        "action: int[actions] b, reward: b, done: bool b"
    )

    def __init__(self, v_min=-5.0, v_max=5.0, gamma=0.9):
        self.v_min = v_min
        self.v_max = v_max
        self.gamma = gamma

    def forward(self, inputs):
        logits, next_logits, action, reward, done = inputs
        batch, _, atoms = logits.shape
        rows = np.arange(batch)
        support, dz = np.linspace(self.v_min, self.v_max, atoms, retstep=True)
        next_probs = softmax(next_logits)
        next_probs = next_probs[rows, np.argmax(next_probs @ support, axis=1)]

        tz = reward[:, None] + self.gamma * (1.0 - done[:, None]) * support
        b = (np.clip(tz, self.v_min, self.v_max) - self.v_min) / dz
        lower = np.minimum(b.astype(int), atoms - 2)
        target = np.zeros((batch, atoms))
        for j in range(atoms):
            share = b[:, j] - lower[:, j]
            target[rows, lower[:, j]] += next_probs[:, j] * (1 - share)
            target[rows, lower[:, j] + 1] += next_probs[:, j] * share

        chosen = logits[rows, action]
        return -(target * (chosen - logsumexp(chosen, keepdims=True))).sum(axis=1)

    @classmethod
    def example(cls, rng, batch, actions, atoms, **settings):
        shape = (batch, actions, atoms)
        action, reward = rng.integers(actions, size=batch), rng.normal(size=batch)
        done = np.arange(batch) % 3 == 1
        return lk.Example(cls(**settings), *randn(rng, shape, shape), action, reward, done)

    @classmethod
    def examples(cls, rng):
        return [cls.example(rng, 3, 2, 5)]

    @classmethod
    def elsewhere(cls, rng):
        return [cls.example(rng, 5, 3, 7, v_min=-1.0, v_max=2.0, gamma=0.8)]


class CompressedInteraction(lk.Function):
    """The compressed interaction network of xDeepFM (Lian et al., 2018), one filter a layer."""

    def __init__(self, activation=None):
        self.activation = activation

    def forward(self, inputs):
        x0, *filters = inputs
        batch, _, dim = x0.shape
        hidden, pooled = x0, []
        for w in filters:
            z = np.einsum("bhd,bmd->bhmd", hidden, x0).reshape(batch, -1, dim)
            hidden = np.matmul(w, z)
            if self.activation is not None:
                hidden = self.activation(hidden)
            pooled.append(hidden.sum(axis=2))
        return np.concatenate(pooled, axis=1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 3, 4), (2, 9), (3, 6), scale=0.7))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(np.tanh), *randn(rng, (3, 4, 2), (3, 16), (2, 12), (5, 8), scale=0.6)),
            lk.Example(cls(), *randn(rng, (4, 2, 5), (3, 4))),
        ]


class DotInteraction(lk.Function):
    """The embedding bags and pairwise dot products of DLRM (Naumov et al., 2019)."""

    signature = "dense: b d, table: rows d, ids: int b fields bag"

    def __init__(self, self_interaction=False, padding_id=-1):
        self.self_interaction = self_interaction
        self.padding_id = padding_id

    def forward(self, inputs):
        dense, table, ids = inputs
        vectors = np.take(table, ids, axis=0)
        vectors[ids == self.padding_id] = 0
        features = np.concatenate([dense[:, None, :], vectors.sum(axis=2)], axis=1)
        dots = features @ np.transpose(features, (0, 2, 1))
        i, j = np.tril_indices(features.shape[1], k=0 if self.self_interaction else -1)
        return np.hstack([dense, dots[:, i, j]])

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 3), (6, 3)), rng.integers(-1, 6, (2, 3, 2)))]

    @classmethod
    def elsewhere(cls, rng):
        layer = cls(self_interaction=True, padding_id=0)
        return [lk.Example(layer, *randn(rng, (3, 4), (5, 4)), rng.integers(5, size=(3, 2, 4)))]


class SparseMixtureOfExperts(lk.Function):
    """Top-k routing (Shazeer et al., 2017), with the Switch Transformer's balancing loss."""

    signature = "x: ... d, router: d experts, w_in: experts d h, w_out: experts h d"

    def __init__(self, top_k=2, capacity=None):
        self.top_k = top_k
        self.capacity = capacity

    def forward(self, inputs):
        x, router, w_in, w_out = inputs
        tokens = x.reshape(-1, x.shape[-1])
        n_experts = router.shape[1]
        probs = softmax(tokens @ router)
        chosen = np.argsort(probs, axis=-1)[:, ::-1][:, : self.top_k]
        gates = np.take_along_axis(probs, chosen, axis=-1)
        if self.top_k > 1:
            gates /= gates.sum(axis=-1, keepdims=True)

        out = np.zeros_like(tokens)
        for e in range(n_experts):
            token, slot = np.where(chosen == e)
            token, slot = token[: self.capacity], slot[: self.capacity]
            if token.size == 0:
                continue
            hidden = np.maximum(tokens[token] @ w_in[e], 0)
            out[token] += gates[token, slot, None] * (hidden @ w_out[e])

        load = np.bincount(chosen.ravel(), minlength=n_experts) / chosen.size
        return out.reshape(x.shape), n_experts * np.dot(load, probs.mean(axis=0))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (5, 3), (3, 4), (4, 3, 2), (4, 2, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(1, 2), *randn(rng, (2, 4, 2), (2, 3), (3, 2, 5), (3, 5, 2))),
            lk.Example(cls(3), *randn(rng, (2, 4), (4, 6), (6, 4, 3), (6, 3, 4))),
        ]
