"""Losses on embeddings."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import logsumexp, normals, softplus, unit


class MultiSimilarityLoss(lk.Function):
    """Multi-similarity loss: mine each anchor's hard pairs, then weight them softly."""

    signature = "features: n d, labels: int n"

    def __init__(self, alpha=2.0, beta=40.0, base=0.5, margin=0.1):
        self.alpha, self.beta, self.base, self.margin = alpha, beta, base, margin

    def forward(self, inputs):
        features, labels = inputs
        features = unit(features)
        sim = features @ features.T
        n = len(labels)
        total = 0.0
        for i in range(n):
            pos = sim[i][(labels == labels[i]) & (np.arange(n) != i)]
            neg = sim[i][labels != labels[i]]
            if pos.size == 0 or neg.size == 0:
                continue
            hard_pos = pos[pos - self.margin < neg.max()]
            hard_neg = neg[neg + self.margin > pos.min()]
            total += np.log1p(np.exp(-self.alpha * (hard_pos - self.base)).sum()) / self.alpha
            total += np.log1p(np.exp(self.beta * (hard_neg - self.base)).sum()) / self.beta
        return total / n

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 4)), np.array([0, 0, 1, 1, 2, 2]))

    @classmethod
    def elsewhere(cls, rng):
        labels = np.array([0, 1, 0, 0, 1, 3, 1, 0, 1])
        yield lk.Example(cls(1.0, 10.0, 0.3, 0.2), rng.normal(size=(9, 3)), labels)


class ProxyAnchorLoss(lk.Function):
    """Proxy anchor: each class's proxy pulls its own samples and pushes all others."""

    signature = "x: n d, proxies: c d, labels: int[c] n"

    def __init__(self, alpha=8.0, margin=0.1):
        self.alpha = alpha
        self.margin = margin

    def forward(self, inputs):
        x, proxies, labels = inputs
        xp = self.xp
        classes = proxies.shape[0]
        cos = xp.inner(unit(x), unit(proxies))
        own = xp.eye(classes)[labels]
        pull = (own * xp.exp(-self.alpha * (cos - self.margin))).sum(0)
        push = ((1 - own) * xp.exp(self.alpha * (cos + self.margin))).sum(0)
        present = xp.count_nonzero(own.sum(0))
        return xp.log(1 + pull).sum() / present + xp.log(1 + push).sum() / classes

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 4), (3, 4)), np.array([0, 2, 1, 0, 2]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(32.0, 0.2), *normals(rng, (3, 6), (7, 6)), np.array([5, 1, 5]))


class PrototypicalLoss(lk.Function):
    """Prototypical networks: classify queries by their distance to each class's mean."""

    def __init__(self, temperature=1.0):
        self.temperature = temperature

    def forward(self, inputs):
        support, support_labels, query, query_labels = inputs
        classes = np.unique(support_labels)
        prototypes = np.vstack([support[support_labels == c].mean(0) for c in classes])
        logits = -np.square(query[:, None] - prototypes).sum(2) / self.temperature
        target = np.searchsorted(classes, query_labels)
        loss = logsumexp(logits) - logits[range(len(query)), target]
        return loss.mean(), (logits.argmax(1) == target).mean()

    @classmethod
    def examples(cls, rng):
        support, query = normals(rng, (4, 3), (3, 3))
        yield lk.Example(cls(), support, np.array([0, 0, 1, 1]), query, np.array([1, 0, 1]))

    @classmethod
    def elsewhere(cls, rng):
        support, query = normals(rng, (7, 5), (2, 5))
        labels = np.array([4, 9, 2, 4, 2, 4, 9])
        yield lk.Example(cls(temperature=4.0), support, labels, query, np.array([9, 2]))


class SigmoidPairLoss(lk.Function):
    """SigLIP: a logistic loss on every image and text pair, matched on the diagonal."""

    signature = "images: n d, texts: n d, log_scale:, bias?:"

    def forward(self, inputs):
        images, texts, log_scale, bias = inputs
        n = images.shape[0]
        logits = np.dot(unit(images), unit(texts).T) * np.exp(log_scale)
        if bias is not None:
            logits += bias
        signs = 2 * np.eye(n) - np.ones(n)
        return softplus(-signs * logits).sum() / n

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (3, 4)), np.array(1.0), np.array(-2.0))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (6, 2), (6, 2)), np.array(2.3))
        yield lk.Example(cls(), *normals(rng, (1, 7), (1, 7), (), ()))
