"""Layers for recommendation."""

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals, relu, sigmoid, softmax


class DeepInterestPooling(lk.Function):
    """The local activation unit of the deep interest network (Zhou et al., 2018)."""

    signature = "candidate: b d, history: b t d, lengths: int b, w1: f h, b1: h, w2: h"

    def __init__(self, use_softmax=False):
        self.use_softmax = use_softmax

    def forward(self, inputs):
        candidate, history, lengths, w1, b1, w2 = inputs
        steps = history.shape[1]
        query = np.tile(candidate[:, None, :], (1, steps, 1))
        pairs = np.concatenate([query, history, query - history, query * history], axis=-1)
        scores = sigmoid(pairs @ w1 + b1) @ w2
        padding = np.arange(steps) >= lengths[:, None]
        if self.use_softmax:
            scores[padding] = -np.inf
            scores = softmax(scores / history.shape[-1] ** 0.5)
        else:
            scores[padding] = 0.0
        return (scores[:, None, :] @ history).squeeze(1)

    @classmethod
    def _inputs(cls, rng, lengths, d, h):
        b, t = len(lengths), max(lengths)
        weights = normals(rng, (4 * d, h), h, h, scale=0.5)
        return *normals(rng, (b, d), (b, t, d)), np.array(lengths), *weights

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, [4, 2], 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(use_softmax=True), *cls._inputs(rng, [1, 5, 3], 2, 4))
        yield lk.Example(cls(), *cls._inputs(rng, [6], 4, 2))


class InnerProductNetwork(lk.Function):
    """The product layer of the product-based neural network (Qu et al., 2016)."""

    def forward(self, inputs):
        table, ids, w_linear, w_product, bias = inputs
        fields = table[ids]
        first, second = np.triu_indices(ids.shape[1], k=1)
        products = np.sum(fields[:, first] * fields[:, second], axis=2)
        return relu(fields.reshape(len(ids), -1) @ w_linear + products @ w_product + bias)

    @classmethod
    def _inputs(cls, rng, vocabulary, b, f, d, o):
        weights = normals(rng, (f * d, o), (f * (f - 1) // 2, o), o)
        return rng.normal(size=(vocabulary, d)), rng.integers(vocabulary, size=(b, f)), *weights

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 6, 3, 3, 2, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 9, 2, 5, 3, 5))
        yield lk.Example(cls(), *cls._inputs(rng, 4, 6, 2, 4, 2))
