"""Layers on graphs."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import normals, softmax


def _adjacency(rng, *shape):
    a = rng.uniform(0.1, 1, size=(*shape, shape[-1]))
    return (a + a.swapaxes(-1, -2)) / 2


class ChebyshevConvolution(lk.Function):
    """ChebNet: a filter that is a Chebyshev polynomial of the rescaled Laplacian."""

    signature = "x: n i, adjacency: n n, theta: k i o"

    def __init__(self, lambda_max=2.0):
        self.lambda_max = lambda_max

    def forward(self, inputs):
        x, adjacency, theta = inputs
        eye = np.eye(len(x))
        d = np.diag(adjacency.sum(1) ** -0.5)
        laplacian = 2 * (eye - d.dot(adjacency).dot(d)) / self.lambda_max - eye
        terms = [x, laplacian.dot(x)]
        while len(terms) < len(theta):
            terms.append(2 * laplacian.dot(terms[-1]) - terms[-2])
        return sum(term.dot(w) for term, w in zip(terms, theta, strict=False))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(5, 3)), _adjacency(rng, 5), rng.normal(size=(3, 3, 2))
        )

    @classmethod
    def elsewhere(cls, rng):
        x, theta = normals(rng, (7, 2), (5, 2, 4))
        yield lk.Example(cls(1.5), x, _adjacency(rng, 7), theta)
        x, theta = normals(rng, (3, 4), (3, 4, 1))
        yield lk.Example(cls(), x, _adjacency(rng, 3), theta)


class PrincipalNeighbourhoodAggregation(lk.Function):
    """PNA: the mean, maximum and deviation of the messages, under three scalers by degree."""

    signature = "x: n d, edges: int[n] 2 e, weight: m o"

    def __init__(self, delta=1.0):
        self.delta = delta

    def forward(self, inputs):
        x, (source, target), weight = inputs
        messages = x[source]
        degree = np.bincount(target, minlength=x.shape[0]).clip(1)[:, None]
        total, squares = np.zeros_like(x), np.zeros_like(x)
        np.add.at(total, target, messages)
        np.add.at(squares, target, messages**2)
        largest = np.full_like(x, -np.inf)
        np.maximum.at(largest, target, messages)
        largest[np.isinf(largest)] = 0
        mean = total / degree
        std = np.sqrt(np.maximum(squares / degree - mean**2, 0) + 1e-5)
        pooled = np.hstack([mean, largest, std])
        scale = np.log(degree + 1) / self.delta
        return np.hstack([pooled, pooled * scale, pooled / scale]) @ weight

    @classmethod
    def examples(cls, rng):
        edges = np.array([[0, 1, 2, 3, 0, 2, 1, 3], [1, 2, 3, 0, 2, 0, 3, 1]])
        yield lk.Example(cls(), rng.normal(size=(4, 2)), edges, rng.normal(size=(18, 3)))

    @classmethod
    def elsewhere(cls, rng):
        edges = np.array([[1, 2, 3, 4, 0, 5, 2], [0, 0, 0, 1, 1, 4, 4]])
        yield lk.Example(cls(0.7), rng.normal(size=(6, 3)), edges, rng.normal(size=(27, 2)))


class DiffPool(lk.Function):
    """Differentiable pooling into soft clusters, with its link and entropy losses."""

    signature = "x: batch n d, adj: batch n n, logits: batch n k, mask?: bool batch n"

    def forward(self, inputs):
        x, adj, logits, mask = inputs
        xp = self.xp
        s = softmax(logits)
        if mask is not None:
            s = s * mask[:, :, None]
        st = s.transpose(0, 2, 1)
        link = xp.sqrt(xp.sum((adj - xp.matmul(s, st)) ** 2)) / adj.size
        entropy = (-s * xp.log(s + 1e-15)).sum(axis=-1).mean()
        return st @ x, st @ adj @ s, link, entropy

    @classmethod
    def examples(cls, rng):
        x, logits = normals(rng, (2, 4, 3), (2, 4, 2))
        yield lk.Example(cls(), x, _adjacency(rng, 2, 4), logits)

    @classmethod
    def elsewhere(cls, rng):
        x, logits = normals(rng, (3, 6, 2), (3, 6, 4))
        mask = np.arange(6) < np.array([[6], [4], [5]])
        yield lk.Example(cls(), x, _adjacency(rng, 3, 6), logits, mask)


class EdgeConv(lk.Function):
    """Dynamic graph CNN: the maximum of edge features over the k nearest neighbours."""

    def __init__(self, k=2, slope=0.2):
        self.k = k
        self.slope = slope

    def forward(self, inputs):
        x, w = inputs
        batch = x.shape[0]
        distances = ((x[:, :, None] - x[:, None]) ** 2).sum(-1)
        nearest = np.argsort(distances, axis=-1)[..., 1 : self.k + 1]
        neighbours = x[np.arange(batch)[:, None, None], nearest]
        centre = np.tile(x[:, :, None], (1, 1, self.k, 1))
        h = np.concatenate([neighbours - centre, centre], axis=3) @ w
        return np.where(h > 0, h, self.slope * h).max(axis=2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (6, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(k=4, slope=0.05), *normals(rng, (1, 8, 2), (4, 5)))


class PersonalisedPageRank(lk.Function):
    """PPNP: predictions spread by personalised PageRank, exactly or by power iteration."""

    signature = "h: n c, adjacency: n n"

    def __init__(self, alpha=0.1, steps=None):
        self.alpha = alpha
        self.steps = steps

    def forward(self, inputs):
        h, adjacency = inputs
        n = h.shape[0]
        a = adjacency.copy()
        a[np.diag_indices(n)] += 1
        root = np.sqrt(a.sum(axis=1))
        a /= np.outer(root, root)
        if self.steps is None:
            return self.alpha * np.linalg.solve(np.identity(n) - (1 - self.alpha) * a, h)
        z = h
        for _ in range(self.steps):
            z = (1 - self.alpha) * a @ z + self.alpha * h
        return z

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 3)), _adjacency(rng, 4))
        yield lk.Example(cls(steps=3), rng.normal(size=(4, 3)), _adjacency(rng, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(alpha=0.3), rng.normal(size=(7, 2)), _adjacency(rng, 7))
        yield lk.Example(cls(0.2, steps=10), rng.normal(size=(3, 5)), _adjacency(rng, 3))
