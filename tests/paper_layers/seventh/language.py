"""Layers and objectives for language models."""

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import log_softmax, normals, sigmoid, softmax


class NeuralCache(lk.Function):
    """The continuous cache language model (Grave et al., 2017)."""

    signature = "hidden: time d, logits: time vocab, targets: int[vocab] time"

    def __init__(self, theta=0.5, lam=0.2, window=3):
        self.theta = theta
        self.lam = lam
        self.window = window

    def forward(self, inputs):
        hidden, logits, targets = inputs
        steps, vocab = logits.shape
        p_vocab = softmax(logits)
        losses = []
        for t in range(steps):
            p = p_vocab[t]
            if t > 0:
                start = max(0, t - self.window)
                attn = softmax(self.theta * hidden[start:t].dot(hidden[t]))
                p_cache = np.bincount(targets[start:t], weights=attn, minlength=vocab)
                p = (1 - self.lam) * p + self.lam * p_cache
            losses.append(-np.log(p[targets[t]]))
        return np.mean(losses)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 3), (5, 4)), np.array([1, 2, 1, 0, 2]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0, 0.5, 6), *normals(rng, (8, 2), (8, 3)), rng.integers(3, size=8))
        yield lk.Example(cls(window=2), *normals(rng, (4, 5), (4, 6)), np.array([5, 3, 5, 3]))


class Splade(lk.Function):
    """SPLADE term weights with the FLOPS regulariser (Formal et al., 2021)."""

    signature = "hidden: batch time d, embed: vocab d, bias: vocab, mask: bool batch time"

    def __init__(self, pooling="max"):
        self.pooling = pooling

    def forward(self, inputs):
        hidden, embed, bias, mask = inputs
        logits = hidden @ embed.T + bias
        weights = np.log1p(np.maximum(logits, 0)) * mask[:, :, np.newaxis]
        pool = {"max": np.max, "sum": np.sum}[self.pooling]
        rep = pool(weights, axis=1)
        flops = np.sum(np.mean(rep, axis=0) ** 2)
        return rep, flops

    @classmethod
    def examples(cls, rng):
        mask = np.arange(4) < np.array([[4], [2]])
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (5, 3), 5), mask)

    @classmethod
    def elsewhere(cls, rng):
        mask = np.arange(5) < np.array([[3], [5], [1]])
        yield lk.Example(cls("sum"), *normals(rng, (3, 5, 2), (7, 2), 7), mask)
        yield lk.Example(cls(), *normals(rng, (1, 3, 4), (6, 4), 6), np.ones((1, 3), bool))


class LoRALinear(lk.Function):
    """A linear layer with a low-rank update, LoRA (Hu et al., 2022)."""

    signature = "x: ... n, weight: m n, a: r n, b: m r, bias?: m"

    def __init__(self, alpha=4.0, dropout=0.0):
        self.alpha = alpha
        self.dropout = dropout

    def forward(self, inputs):
        x, weight, a, b, bias = inputs
        y = x @ weight.T
        if bias is not None:
            y += bias
        if self.dropout > 0:
            keep = self.rng.random(x.shape) >= self.dropout
            x = x * keep / (1 - self.dropout)
        y += (x @ a.T @ b.T) * (self.alpha / a.shape[0])
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (5, 4), (2, 4), (5, 2), 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(alpha=1.0), *normals(rng, (2, 3, 6), (4, 6), (3, 6), (4, 3)))
        yield lk.Example(cls(8.0, 0.25), *normals(rng, (5, 3), (2, 3), (1, 3), (2, 1), 2))


class OddsRatioPreferenceLoss(lk.Function):
    """Odds ratio preference optimisation, ORPO (Hong et al., 2024)."""

    def __init__(self, beta=0.1, ignore_index=-100):
        self.beta = beta
        self.ignore_index = ignore_index

    def _mean_logp(self, logits, labels):
        logits, labels = logits[:, :-1], labels[:, 1:].copy()
        mask = labels != self.ignore_index
        labels[~mask] = 0
        logp = np.take_along_axis(log_softmax(logits), labels[..., None], axis=-1)[..., 0]
        return (logp * mask).sum(-1) / mask.sum(-1)

    def forward(self, inputs):
        chosen_logits, rejected_logits, chosen_labels, rejected_labels = inputs
        good = self._mean_logp(chosen_logits, chosen_labels)
        bad = self._mean_logp(rejected_logits, rejected_labels)
        log_odds = (good - bad) - (np.log1p(-np.exp(good)) - np.log1p(-np.exp(bad)))
        return np.mean(-good - self.beta * np.log(sigmoid(log_odds)))

    @classmethod
    def examples(cls, rng):
        good = np.array([[-100, 1, 3, 2], [-100, -100, 0, 4]])
        bad = np.array([[-100, 2, 2, -100], [-100, -100, 1, 3]])
        yield lk.Example(cls(), *normals(rng, (2, 4, 5), (2, 4, 5)), good, bad)

    @classmethod
    def elsewhere(cls, rng):
        good, bad = rng.integers(4, size=(3, 5)), rng.integers(4, size=(3, 3))
        yield lk.Example(cls(beta=0.5), *normals(rng, (3, 5, 4), (3, 3, 4)), good, bad)
        good, bad = np.array([[2, 5, 1, -1, -1]]), np.array([[2, 0, 3, 4, 1, -1]])
        yield lk.Example(cls(1.0, -1), *normals(rng, (1, 5, 6), (1, 6, 6)), good, bad)
