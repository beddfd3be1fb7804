"""Layers for text."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, relu, sigmoid, softmax, unit


class BottleneckAdapter(lk.Function):
    """A bottleneck adapter with a skip connection (Houlsby et al., 2019)."""

    signature = "h: ... d, down: d r, down_bias: r, up: r d, up_bias: d"

    def __init__(self, activation="swish", scale=1.0):
        self.activation = activation
        self.scale = scale

    def forward(self, inputs):
        h, down, down_bias, up, up_bias = inputs
        act = {"relu": relu, "tanh": np.tanh, "swish": lambda z: z * sigmoid(z)}[self.activation]
        return h + self.scale * (act(h @ down + down_bias) @ up + up_bias)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (4, 2), 2, (2, 4), 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("relu", 0.5), *normals(rng, (5, 6), (6, 3), 3, (3, 6), 6))
        yield lk.Example(cls("tanh"), *normals(rng, 5, (5, 1), 1, (1, 5), 5))


class SoftAlignment(lk.Function):
    """ESIM's soft alignment and enhancement of two sentences (Chen et al., 2017)."""

    signature = "a: batch m d, b: batch n d, a_mask: bool batch m, b_mask: bool batch n"

    def forward(self, inputs):
        a, b, a_mask, b_mask = inputs
        e = a @ b.transpose(0, 2, 1)
        a_tilde = softmax(np.where(b_mask[:, None, :], e, -1e9), axis=2) @ b
        b_tilde = softmax(np.where(a_mask[:, :, None], e, -1e9), axis=1).transpose(0, 2, 1) @ a
        m_a = np.concatenate([a, a_tilde, a - a_tilde, a * a_tilde], axis=-1)
        m_b = np.concatenate([b, b_tilde, b - b_tilde, b * b_tilde], axis=-1)
        return m_a * a_mask[..., None], m_b * b_mask[..., None]

    @classmethod
    def _call(cls, rng, a_lengths, b_lengths, d):
        masks = [np.arange(max(n)) < np.array(n)[:, None] for n in (a_lengths, b_lengths)]
        return lk.Example(cls(), *[rng.normal(size=(*m.shape, d)) for m in masks], *masks)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, [3, 2], [4, 4], 3)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, [5], [2], 4)
        yield cls._call(rng, [2, 4, 1], [3, 1, 5], 2)


class SmoothInverseFrequency(lk.Function):
    """SIF sentence embeddings with the common components removed (Arora et al., 2017)."""

    def __init__(self, a=1e-3, components=1):
        self.a = a
        self.components = components

    def forward(self, inputs):
        table, frequency, tokens = inputs
        weights = self.a / (self.a + frequency[tokens])
        emb = (weights[:, :, None] * table[tokens]).mean(axis=1)
        if self.components:
            _, _, vt = np.linalg.svd(emb, full_matrices=False)
            pc = vt[: self.components]
            emb = emb - emb.dot(pc.T).dot(pc)
        return emb

    @classmethod
    def _call(cls, rng, vocab, d, shape, **settings):
        table, frequency = rng.normal(size=(vocab, d)), rng.uniform(0.02, 0.2, vocab)
        return lk.Example(cls(**settings), table, frequency, rng.integers(vocab, size=shape))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 8, 3, (4, 5), a=0.05)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 10, 5, (6, 3), a=0.1, components=2)
        yield cls._call(rng, 6, 4, (2, 7), components=0)


class KernelPooling(lk.Function):
    """Gaussian kernel pooling of word similarities, from Conv-KNRM (Dai et al., 2018)."""

    def __init__(self, kernels=5, sigma=0.3):
        self.mus = np.linspace(-0.9, 0.9, kernels)
        self.sigma = sigma

    def forward(self, inputs):
        query, doc, w = inputs
        sim = np.einsum("bqd,btd->bqt", unit(query), unit(doc))
        features = []
        for mu in self.mus:
            soft_tf = np.exp(-((sim - mu) ** 2) / (2 * self.sigma**2)).sum(axis=2)
            features.append(0.01 * np.log(np.clip(soft_tf, 1e-10, None)).sum(axis=1))
        return np.tanh(np.column_stack(features) @ w)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (2, 5, 4), 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(11, 0.1), *normals(rng, (1, 2, 3), (1, 7, 3), 11))
        yield lk.Example(cls(3, 0.5), *normals(rng, (3, 4, 5), (3, 2, 5), 3))


@dataclass
class KahnemanTverskyLoss(lk.Function):
    """KTO, alignment from unpaired good and bad replies (Ethayarajh et al., 2024)."""

    beta: float = 0.1
    desirable_weight: float = 1.0
    undesirable_weight: float = 1.0
    reference_point: float = 0.0
    signature = "policy: n, reference: n, desirable: bool n"

    def forward(self, inputs):
        policy, reference, desirable = inputs
        ratio = policy - reference
        good = 1 - sigmoid(self.beta * (ratio[desirable] - self.reference_point))
        bad = 1 - sigmoid(self.beta * (self.reference_point - ratio[~desirable]))
        return np.concatenate((self.desirable_weight * good, self.undesirable_weight * bad)).mean()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *-rng.uniform(1, 9, (2, 4)), np.array([True, False, True, False]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 1.3, 1.0, 0.2), *-rng.uniform(1, 9, (2, 7)), np.arange(7) > 4)
        yield lk.Example(cls(0.3), *-rng.uniform(1, 9, (2, 3)), np.ones(3, bool))
