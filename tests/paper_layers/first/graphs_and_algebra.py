"""Graph layers and small linear algebra."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.first._maths import log_softmax, unit, unit_grad
from tests.paper_layers.mistake import Mistake


@dataclass
class GraphConvolution(lk.Function):
    """A graph convolution with a symmetrically normalised, weighted adjacency matrix."""

    self_loops: bool = True
    signature = "x: n i, adj: n n, w: i o"

    def forward(self, inputs):
        x, adj, w = inputs
        a = adj + np.eye(len(adj)) if self.self_loops else adj
        degree = a.sum(axis=1)
        d = np.diag(degree**-0.5)
        a_hat = d @ a @ d
        return a_hat @ (x @ w)

    def backward(self, inputs, grad_outputs):
        x, adj, w = inputs
        (gy,) = grad_outputs
        a = adj + np.eye(len(adj)) if self.self_loops else adj
        degree = a.sum(axis=1)
        norm = np.outer(degree, degree) ** -0.5
        gsupport = (a * norm).T @ gy
        gadj = gy @ (x @ w).T * norm
        gdegree = -0.5 * ((gadj * a).sum(axis=0) + (gadj * a).sum(axis=1)) / degree
        return gsupport @ w.T, gadj + gdegree[:, None], x.T @ gsupport

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(4, 3)), rng.uniform(0.1, 1, (4, 4)), rng.normal(size=(3, 2))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(self_loops=False),
            rng.normal(size=(3, 2)),
            rng.uniform(0.1, 1, (3, 3)),
            rng.normal(size=(2, 5)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(5, 4)),
            np.eye(5, k=1) + np.eye(5, k=-1),
            rng.normal(size=(4, 1)),
        )


class GraphConvolutionConstantDegree(GraphConvolution):
    """Treats the degrees as constants."""

    mistake = Mistake(
        "missing", through=("degree = a.sum(axis=1)", "d = np.diag(degree", "a_hat = d @ a @ d")
    )

    def backward(self, inputs, grad_outputs):
        x, adj, w = inputs
        (gy,) = grad_outputs
        a = adj + np.eye(len(adj)) if self.self_loops else adj
        degree = a.sum(axis=1)
        norm = np.outer(degree, degree) ** -0.5
        gsupport = (a * norm).T @ gy
        gadj = gy @ (x @ w).T * norm
        return gsupport @ w.T, gadj, x.T @ gsupport


class GraphAttention(lk.Function):
    """One head of graph attention over a list of edges."""

    signature = "h: nodes d, a_src: d, a_dst: d, edges: int[nodes] 2 e"

    def __init__(self, negative_slope=0.2):
        self.negative_slope = negative_slope

    def forward(self, inputs):
        h, a_src, a_dst, (src, dst) = inputs
        raw = (h @ a_src)[src] + (h @ a_dst)[dst]
        score = np.where(raw > 0, raw, self.negative_slope * raw)
        weight = np.exp(score - score.max())
        total = np.zeros(len(h))
        np.add.at(total, dst, weight)
        alpha = weight / total[dst]
        out = np.zeros_like(h)
        np.add.at(out, dst, alpha[:, None] * h[src])
        self.alpha, self.positive = alpha, raw > 0
        return out

    def backward(self, inputs, grad_outputs):
        h, a_src, a_dst, (src, dst) = inputs
        (gy,) = grad_outputs
        n = len(h)
        gscore = self.alpha * (gy[dst] * h[src]).sum(axis=1)
        gscore -= self.alpha * np.bincount(dst, gscore, n)[dst]
        graw = gscore * np.where(self.positive, 1.0, self.negative_slope)
        gsrc, gdst = np.bincount(src, graw, n), np.bincount(dst, graw, n)
        gh = np.outer(gsrc, a_src) + np.outer(gdst, a_dst)
        np.add.at(gh, src, self.alpha[:, None] * gy[dst])
        return gh, gsrc @ h, gdst @ h, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.normal(size=3),
            rng.normal(size=3),
            np.array([[0, 1, 2, 3, 1, 2, 0, 3, 0], [0, 1, 2, 3, 0, 0, 1, 2, 3]]),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(negative_slope=0.05),
            rng.normal(size=(3, 5)),
            rng.normal(size=5),
            rng.normal(size=5),
            np.indices((3, 3)).reshape(2, -1),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(6, 2)),
            rng.normal(size=2),
            rng.normal(size=2),
            rng.integers(0, 6, (2, 12)),
        )


class GraphSage(lk.Function):
    """A GraphSAGE layer on a fixed number of sampled neighbours."""

    def __init__(self, aggregator="mean", normalize=True):
        self.aggregator = aggregator
        self.normalize = normalize

    def forward(self, inputs):
        h, neighbours, w = inputs
        gathered = np.take(h, neighbours, axis=0)
        pooled = getattr(np, self.aggregator)(gathered, axis=1)
        self.joined = np.concatenate([h, pooled], axis=1)
        self.out = np.tanh(self.joined @ w)
        return unit(self.out) if self.normalize else self.out

    def backward(self, inputs, grad_outputs):
        h, neighbours, w = inputs
        (g,) = grad_outputs
        if self.normalize:
            g = unit_grad(self.out, g)
        g = g * (1 - self.out**2)
        gself, gpooled = np.hsplit(g @ w.T, 2)
        gathered = h[neighbours]
        if self.aggregator == "max":
            share = gathered == gathered.max(axis=1, keepdims=True)
        else:
            share = np.ones_like(gathered)
        if self.aggregator != "sum":
            share = share / share.sum(axis=1, keepdims=True)
        gh = gself.copy()
        np.add.at(gh, neighbours, share * gpooled[:, None])
        return gh, None, self.joined.T @ g

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(5, 3)),
            rng.integers(0, 5, (5, 2)),
            0.5 * rng.normal(size=(6, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls("max", normalize=False),
            rng.normal(size=(4, 2)),
            rng.integers(0, 4, (4, 3)),
            0.5 * rng.normal(size=(4, 3)),
        )
        yield lk.Example(
            cls("sum"),
            rng.normal(size=(6, 4)),
            rng.integers(0, 6, (6, 4)),
            0.3 * rng.normal(size=(8, 2)),
        )


@dataclass
class Sinkhorn(lk.Function):
    """Sinkhorn normalisation towards a doubly stochastic matrix, unrolled in the log domain."""

    iterations: int = 3
    tau: float = 1.0
    signature = "scores: ... n n"

    def forward(self, inputs):
        log_p = inputs[0] / self.tau
        self.steps = []
        for _ in range(self.iterations):
            for axis in (-1, -2):
                log_p = log_softmax(log_p, axis)
                self.steps.append((axis, log_p))
        return np.exp(log_p)

    def backward(self, inputs, grad_outputs):
        g = grad_outputs[0] * np.exp(self.steps[-1][1])
        for axis, log_p in reversed(self.steps):
            g = g - np.exp(log_p) * g.sum(axis, keepdims=True)
        return g / self.tau

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(iterations=5, tau=0.5), rng.normal(size=(2, 3, 3)))
        yield lk.Example(cls(iterations=1), rng.normal(size=(5, 5)))


class RidgeHead(lk.Function):
    """A closed-form ridge regression on a support set, applied to queries."""

    signature = "support: n d, targets: n c, query: m d, log_lambda:"

    def forward(self, inputs):
        support, targets, query, log_lambda = inputs
        gram = support @ support.T
        self.system = gram + np.exp(log_lambda) * np.identity(len(support))
        self.dual = np.linalg.solve(self.system, targets)
        self.w = support.T @ self.dual
        return query @ self.w

    def backward(self, inputs, grad_outputs):
        support, _, query, log_lambda = inputs
        (gy,) = grad_outputs
        gw = query.T @ gy
        gtargets = np.linalg.solve(self.system, support @ gw)
        gsystem = -gtargets @ self.dual.T
        gsupport = self.dual @ gw.T + (gsystem + gsystem.T) @ support
        return gsupport, gtargets, gy @ self.w.T, np.array(np.exp(log_lambda) * np.trace(gsystem))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 5)),
            rng.normal(size=(4, 2)),
            rng.normal(size=(3, 5)),
            np.array(0.2),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(6, 2)),
            rng.normal(size=(6, 3)),
            rng.normal(size=(1, 2)),
            np.array(-1.0),
        )
        yield lk.Example(
            cls(), rng.normal(size=(2, 4)), np.eye(2), rng.normal(size=(5, 4)), np.array(1.0)
        )


class RidgeHeadConstantGram(RidgeHead):
    """Forgets that the support set also enters the system that is solved."""

    mistake = Mistake("missing", through=("gram = support @ support.T", "self.system = gram +"))

    def backward(self, inputs, grad_outputs):
        support, _, query, log_lambda = inputs
        (gy,) = grad_outputs
        gw = query.T @ gy
        gtargets = np.linalg.solve(self.system, support @ gw)
        gsystem = -gtargets @ self.dual.T
        gsupport = self.dual @ gw.T
        return gsupport, gtargets, gy @ self.w.T, np.array(np.exp(log_lambda) * np.trace(gsystem))


@dataclass
class GaussianProcessNLL(lk.Function):
    """The negative log marginal likelihood of a Gaussian process on learnt features."""

    noise: float = 0.1

    def _kernel(self, x, lengthscale):
        scaled = (x[:, None, :] - x[None, :, :]) / lengthscale
        return scaled, np.exp(-0.5 * np.sum(scaled**2, axis=-1))

    def forward(self, inputs):
        x, y, lengthscale = inputs
        n = y.size
        _, cov = self._kernel(x, lengthscale)
        cov[np.diag_indices(n)] += self.noise
        chol = np.linalg.cholesky(cov)
        white = np.linalg.solve(chol, y)
        fit = 0.5 * white @ white
        complexity = np.log(np.diag(chol)).sum()
        return fit + complexity + 0.5 * n * math.log(2 * math.pi)

    def backward(self, inputs, grad_outputs):
        x, y, lengthscale = inputs
        (g,) = grad_outputs
        scaled, kernel = self._kernel(x, lengthscale)
        precision = np.linalg.inv(kernel + self.noise * np.eye(y.size))
        alpha = precision @ y
        gcov = 0.5 * (precision - np.outer(alpha, alpha))
        gdiff = -g * (gcov * kernel)[..., None] * scaled / lengthscale
        glength = lk.unbroadcast(-gdiff * scaled, lengthscale.shape)
        return gdiff.sum(axis=1) - gdiff.sum(axis=0), g * alpha, glength

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 2)), rng.normal(size=5), rng.uniform(0.8, 2, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(noise=0.5), rng.normal(size=(3, 4)), rng.normal(size=3), np.array(1.5))
        yield lk.Example(
            cls(noise=0.02), rng.normal(size=(6, 3)), rng.normal(size=6), rng.uniform(0.8, 2, 3)
        )


@dataclass
class CayleyRotation(lk.Function):
    """An orthogonal linear map, parametrised by the Cayley transform of an upper triangle."""

    transpose: bool = False
    signature = "x: ... d, a: d d"

    def forward(self, inputs):
        x, a = inputs
        upper = self.xp.triu(a, 1)
        skew = upper - upper.T
        eye = self.xp.eye(a.shape[0], dtype=a.dtype)
        q = self.xp.linalg.solve(eye + skew, eye - skew)
        return x @ (q.T if self.transpose else q)

    def backward(self, inputs, grad_outputs):
        x, a = inputs
        (gy,) = grad_outputs
        xp, d = self.xp, len(a)
        upper = xp.triu(a, 1)
        inverse = xp.linalg.inv(xp.eye(d) + upper - upper.T)
        q = 2 * inverse - xp.eye(d)
        gq = x.reshape(-1, d).T @ gy.reshape(-1, d)
        if self.transpose:
            q, gq = q.T, gq.T
        gskew = -2 * inverse.T @ gq @ inverse.T
        return gy @ q.T, xp.triu(gskew - gskew.T, 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4)), rng.normal(size=(4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(transpose=True), rng.normal(size=(2, 2, 3)), rng.normal(size=(3, 3)))
        yield lk.Example(cls(), rng.normal(size=5), rng.normal(size=(5, 5)))
