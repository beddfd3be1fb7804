"""Layers for text and syntax."""

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import log_softmax, logsumexp, normals


class AdaptiveSoftmax(lk.Function):
    """Adaptive softmax loss with a head and tail clusters (Grave et al., 2017)."""

    def __init__(self, cutoffs=(3, 7)):
        self.cutoffs = cutoffs

    def forward(self, inputs):
        hidden, target, head, *tails = inputs
        shortlist = self.cutoffs[0]
        head_target = target.copy()
        nll = np.zeros(len(target))
        for i, (low, high) in enumerate(zip(self.cutoffs, self.cutoffs[1:], strict=False)):
            rows = np.flatnonzero((target >= low) & (target < high))
            if rows.size == 0:
                continue
            head_target[rows] = shortlist + i
            down, up = tails[2 * i : 2 * i + 2]
            logp = log_softmax(hidden[rows] @ down @ up)
            nll[rows] -= logp[np.arange(rows.size), target[rows] - low]
        nll -= log_softmax(hidden @ head)[np.arange(len(target)), head_target]
        return nll.mean()

    @classmethod
    def examples(cls, rng):
        hidden, *weights = normals(rng, (5, 4), (4, 4), (4, 2), (2, 4))
        yield lk.Example(cls(), hidden, np.array([0, 4, 2, 6, 1]), *weights)

    @classmethod
    def elsewhere(cls, rng):
        hidden, *weights = normals(rng, (6, 5), (5, 4), (5, 3), (3, 3), (5, 2), (2, 5))
        yield lk.Example(cls((2, 5, 10)), hidden, np.array([9, 0, 3, 5, 1, 3]), *weights)
        hidden, *weights = normals(rng, (3, 3), (3, 5), (3, 2), (2, 2))
        yield lk.Example(cls((4, 6)), hidden, np.array([3, 0, 1]), *weights)


class SentenceConvolution(lk.Function):
    """Filters of several widths with max-over-time pooling (Kim, 2014)."""

    def forward(self, inputs):
        tokens, embedding, *filters = inputs
        x = embedding[tokens]
        batch, length, _ = x.shape
        features = []
        for w in filters:
            maps, width, _ = w.shape
            steps = []
            for t in range(length - width + 1):
                window = x[:, t : t + width].reshape(batch, -1)
                steps.append(np.tanh(window.dot(w.reshape(maps, -1).T)))
            features.append(np.max(steps, axis=0))
        return np.hstack(features)

    @classmethod
    def examples(cls, rng):
        tokens = np.array([[1, 4, 2, 0, 5], [3, 3, 1, 2, 4]])
        yield lk.Example(cls(), tokens, *normals(rng, (6, 3), (2, 2, 3), (2, 3, 3), scale=0.5))

    @classmethod
    def elsewhere(cls, rng):
        tokens = rng.permutation(9)[None, :7]
        yield lk.Example(
            cls(), tokens, *normals(rng, (9, 2), (3, 3, 2), (1, 4, 2), (2, 5, 2), scale=0.5)
        )
        yield lk.Example(
            cls(), rng.permutation(12).reshape(3, 4), *normals(rng, (12, 4), (5, 2, 4), scale=0.5)
        )


class MatrixTreeMarginals(lk.Function):
    """Arc marginals of non-projective trees by the matrix-tree theorem (Koo et al., 2007)."""

    signature = "arcs: n n, roots: n"

    def forward(self, inputs):
        arcs, roots = inputs
        weights = np.exp(arcs)
        np.fill_diagonal(weights, 0)
        laplacian = np.diag(weights.sum(axis=0)) - weights
        laplacian[0] = np.exp(roots)
        inverse = np.linalg.inv(laplacian)
        not_first = np.arange(len(roots)) > 0
        marginals = weights * np.diag(inverse) * not_first
        marginals -= weights * inverse.T * not_first[:, None]
        root_marginals = np.exp(roots) * inverse[:, 0]
        return marginals, root_marginals, np.linalg.slogdet(laplacian)[1]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 4)), rng.normal(size=4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 6)), rng.normal(size=6))
        yield lk.Example(cls(), rng.normal(size=(2, 2)), rng.normal(size=2))


class InsideGrammarLikelihood(lk.Function):
    """The inside algorithm of a neural PCFG (Kim et al., 2019)."""

    def forward(self, inputs):
        root, rules, emissions, words = inputs
        nt, symbols, _ = rules.shape
        rules = log_softmax(rules.reshape(nt, -1)).reshape(nt, symbols, symbols)
        emissions = log_softmax(emissions)
        n = len(words)
        chart = {(i, i + 1): emissions[:, word] for i, word in enumerate(words)}

        def kinds(width):
            return slice(nt, None) if width == 1 else slice(0, nt)

        for width in range(2, n + 1):
            for i in range(n - width + 1):
                j = i + width
                splits = []
                for k in range(i + 1, j):
                    score = rules[:, kinds(k - i), kinds(j - k)]
                    score = score + np.add.outer(chart[i, k], chart[k, j])
                    splits.append(logsumexp(score.reshape(nt, -1)))
                chart[i, j] = logsumexp(np.array(splits), axis=0)
        return logsumexp(log_softmax(root) + chart[0, n])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, 2, (2, 4, 4), (2, 5)), np.array([0, 3, 1, 4]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, 3, (3, 5, 5), (2, 4)), rng.integers(4, size=6))
        yield lk.Example(cls(), *normals(rng, 2, (2, 5, 5), (3, 6)), rng.integers(6, size=3))
