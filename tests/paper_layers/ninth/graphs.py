"""Layers for graphs and sets."""

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals, relu, sigmoid, softmax


class GraphIsomorphism(lk.Function):
    """The graph isomorphism network's layer, GIN (Xu et al., 2019)."""

    signature = "h: nodes d, edges: int[nodes] 2 e, eps:, w1: d k, b1: k, w2: k o"

    def __init__(self, undirected=False):
        self.undirected = undirected

    def forward(self, inputs):
        h, edges, eps, w1, b1, w2 = inputs
        src, dst = edges
        pooled = (1 + eps) * h
        np.add.at(pooled, dst, h[src])
        if self.undirected:
            np.add.at(pooled, src, h[dst])
        return relu(pooled @ w1 + b1) @ w2

    @classmethod
    def examples(cls, rng):
        edges = np.array([[0, 1, 2, 3, 0], [1, 2, 3, 1, 2]])
        weights = normals(rng, (3, 4), 4, (4, 2))
        yield lk.Example(cls(), rng.normal(size=(4, 3)), edges, np.array(0.1), *weights)

    @classmethod
    def elsewhere(cls, rng):
        for layer, n, e, d in [(cls(undirected=True), 6, 9, 2), (cls(), 3, 2, 5)]:
            h, edges = rng.normal(size=(n, d)), rng.integers(n, size=(2, e))
            yield lk.Example(layer, h, edges, np.array(-0.3), *normals(rng, (d, 5), 5, (5, 3)))


class RelationalGraphConv(lk.Function):
    """Relational graph convolution with shared bases (Schlichtkrull et al., 2018)."""

    def __init__(self, activate=True):
        self.activate = activate

    def forward(self, inputs):
        h, triples, bases, coefficients, w_self = inputs
        weights = np.tensordot(coefficients, bases, axes=1)
        out = h @ w_self
        for r, w in enumerate(weights):
            src, _, dst = triples[triples[:, 1] == r].T
            if len(src) == 0:
                continue
            degree = np.bincount(dst, minlength=len(h))
            np.add.at(out, dst, h[src] @ w / degree[dst, None])
        return relu(out) if self.activate else out

    @classmethod
    def examples(cls, rng):
        triples = np.array([[0, 0, 1], [2, 0, 1], [1, 1, 3], [3, 2, 0], [2, 1, 0]])
        weights = normals(rng, (2, 3, 3), (3, 2), (3, 3))
        yield lk.Example(cls(), rng.normal(size=(4, 3)), triples, *weights)

    @classmethod
    def elsewhere(cls, rng):
        triples = rng.integers(0, [6, 2, 6], size=(11, 3))
        weights = normals(rng, (3, 2, 4), (2, 3), (2, 4))
        yield lk.Example(cls(activate=False), rng.normal(size=(6, 2)), triples, *weights)
        triples = rng.integers(0, [3, 5, 3], size=(4, 3))
        weights = normals(rng, (1, 4, 5), (5, 1), (4, 5))
        yield lk.Example(cls(), rng.normal(size=(3, 4)), triples, *weights)


class Set2Set(lk.Function):
    """The Set2Set readout (Vinyals et al., 2016)."""

    def __init__(self, steps=3):
        self.steps = steps

    def forward(self, inputs):
        memory, w, b = inputs
        d = memory.shape[1]
        q_star = np.zeros(2 * d)
        cell = np.zeros(d)
        for _ in range(self.steps):
            i, f, o, g = (w @ q_star + b).reshape(4, d)
            cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
            q = sigmoid(o) * np.tanh(cell)
            read = softmax(memory @ q) @ memory
            q_star = np.r_[q, read]
        return q_star

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2), (8, 4), 8))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(steps=5), *normals(rng, (6, 3), (12, 6), 12))
        yield lk.Example(cls(steps=2), *normals(rng, (2, 4), (16, 8), 16))


class SortPooling(lk.Function):
    """SortPooling, from the deep graph convolutional network (Zhang et al., 2018)."""

    signature = "z: nodes d, graph: int nodes"

    def __init__(self, k=3):
        self.k = k

    def forward(self, inputs):
        z, graph = inputs
        n_graphs = int(graph.max()) + 1
        out = np.zeros((n_graphs, self.k, z.shape[1]), z.dtype)
        for g in range(n_graphs):
            nodes = z[graph == g]
            order = np.argsort(-nodes[:, -1])[: self.k]
            out[g, : len(order)] = nodes[order]
        return out.reshape(n_graphs, -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 3)), np.array([0, 0, 0, 0, 1, 1]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(k=2), rng.normal(size=(9, 2)), np.repeat([0, 1, 2], [3, 1, 5]))
        yield lk.Example(cls(k=5), rng.normal(size=(4, 4)), np.zeros(4, dtype=int))
