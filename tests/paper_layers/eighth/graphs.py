"""Layers for graphs and knowledge bases."""

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, relu, ring_graph, sigmoid, unit


class MixHop(lk.Function):
    """MixHop, which concatenates several powers of the adjacency (Abu-El-Haija et al., 2019)."""

    def __init__(self, powers=(0, 1, 2)):
        self.powers = powers

    def forward(self, inputs):
        x, adjacency, *weights = inputs
        a = adjacency + np.eye(len(adjacency))
        d = a.sum(1) ** -0.5
        a = a * np.outer(d, d)
        hops = [
            np.linalg.matrix_power(a, j) @ x @ w for j, w in zip(self.powers, weights, strict=True)
        ]
        return np.tanh(np.concatenate(hops, axis=1))

    @classmethod
    def examples(cls, rng):
        x = rng.normal(size=(5, 3))
        yield lk.Example(cls(), x, ring_graph(rng, 5), *normals(rng, *[(3, 2)] * 3))

    @classmethod
    def elsewhere(cls, rng):
        a = ring_graph(rng, 6) * rng.uniform(0.5, 1.5, (6, 6))
        yield lk.Example(cls((1, 3)), rng.normal(size=(6, 2)), a, *normals(rng, (2, 4), (2, 1)))
        x = rng.normal(size=(4, 4))
        yield lk.Example(cls((0, 1, 2, 4)), x, ring_graph(rng, 4), *normals(rng, *[(4, 2)] * 4))


class ARMAConvolution(lk.Function):
    """Graph convolution with parallel ARMA filters (Bianchi et al., 2021)."""

    signature = "x: n f, adjacency: n n, first: stacks f g, deep: stacks g g, skip: stacks f g"

    def __init__(self, depth=2):
        self.depth = depth

    def forward(self, inputs):
        x, adjacency, first, deep, skip = inputs
        root = np.diag(1 / np.sqrt(adjacency.sum(axis=1)))
        laplacian = root @ adjacency @ root
        out = x
        for t in range(self.depth):
            w = first if t == 0 else deep
            out = relu(laplacian @ out @ w + x @ skip)
        return out.mean(axis=0)

    @classmethod
    def _call(cls, rng, n, f, g, stacks, depth):
        weights = normals(rng, (stacks, f, g), (stacks, g, g), (stacks, f, g))
        return lk.Example(cls(depth), rng.normal(size=(n, f)), ring_graph(rng, n), *weights)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 5, 3, 2, 2, depth=2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 7, 2, 4, 3, depth=4)
        yield cls._call(rng, 4, 5, 3, 1, depth=1)


class FrequencyAdaptationGraphConv(lk.Function):
    """FAGCN's message passing with signed edge gates (Bo et al., 2021)."""

    def __init__(self, eps=0.3):
        self.eps = eps

    def forward(self, inputs):
        h, h0, gate, edges = inputs
        src, dst = edges
        degree = np.bincount(dst, minlength=len(h)).clip(min=1)
        alpha = np.tanh(np.concatenate([h[dst], h[src]], axis=1) @ gate)
        alpha = alpha / np.sqrt(degree[src] * degree[dst])
        out = self.eps * h0
        np.add.at(out, dst, alpha[:, None] * h[src])
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (4, 3), 6), np.argwhere(ring_graph(rng, 4)).T)

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.1), *normals(rng, (7, 2), (7, 2), 4), rng.integers(7, size=(2, 9)))
        yield lk.Example(cls(1.0), *normals(rng, (3, 5), (3, 5), 10), np.array([[0, 1], [2, 2]]))


class TransELoss(lk.Function):
    """TransE's margin loss over true and corrupted triples (Bordes et al., 2013)."""

    def __init__(self, margin=1.0, norm=2):
        self.margin = margin
        self.norm = norm

    def distance(self, entities, relations, triples):
        head, relation, tail = triples.T
        gap = entities[head] + relations[relation] - entities[tail]
        return np.linalg.norm(gap, ord=self.norm, axis=1)

    def forward(self, inputs):
        entities, relations, true, corrupted = inputs
        entities = unit(entities)
        positive = self.distance(entities, relations, true)
        negative = self.distance(entities, relations, corrupted)
        return np.maximum(0, self.margin + positive - negative).sum()

    @classmethod
    def _call(cls, rng, entities, relations, d, n, **settings):
        true = rng.integers([entities, relations, entities], size=(n, 3))
        corrupted = true.copy()
        corrupted[:, 2] = (true[:, 2] + rng.integers(1, entities, n)) % entities
        tables = normals(rng, (entities, d), (relations, d))
        return lk.Example(cls(**settings), *tables, true, corrupted)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 5, 2, 3, 4)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 7, 3, 4, 6, margin=2.0, norm=1)
        yield cls._call(rng, 4, 1, 2, 9, margin=0.3)


class TuckER(lk.Function):
    """TuckER's scores of every tail entity (Balazevic et al., 2019)."""

    signature = (
        "entities: e d, relations: r k, core: k d d, head: int[e] batch, relation: int[r] batch"
    )

    def forward(self, inputs):
        entities, relations, core, head, relation = inputs
        w = np.tensordot(np.take(relations, relation, axis=0), core, axes=1)
        x = (np.take(entities, head, axis=0)[:, None, :] @ w).squeeze(1)
        return sigmoid(x @ entities.T)

    @classmethod
    def _call(cls, rng, e, d, r, k, batch):
        arrays = normals(rng, (e, d), (r, k), (k, d, d), scale=0.7)
        return lk.Example(cls(), *arrays, rng.integers(e, size=batch), rng.integers(r, size=batch))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 5, 3, 2, 2, 4)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 7, 2, 4, 3, 1)
        yield cls._call(rng, 3, 4, 3, 5, 6)
