"""Activations, normalisations and dense layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.tenth._common import normals, sigmoid, softmax, unit


class DynamicTanh(lk.Function):
    """Dynamic tanh, a stand-in for layer normalisation (Zhu et al., 2025)."""

    signature = "x, alpha:, weight: c, bias: c"

    def __init__(self, channels_last=True):
        self.channels_last = channels_last

    def forward(self, inputs):
        x, alpha, weight, bias = inputs
        x = np.tanh(alpha * x)
        if self.channels_last:
            return x * weight + bias
        return x * weight[:, None, None] + bias[:, None, None]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (), (4,), (4,)))
        yield lk.Example(cls(False), *normals(rng, (2, 3, 2, 2), (), (3,), (3,)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 6), (), (6,), (6,)))
        yield lk.Example(cls(False), *normals(rng, (1, 4, 3, 5), (), (4,), (4,)))


@dataclass
class XIELU(lk.Function):
    """xIELU, the integral of an affinely transformed ELU (Huang and Schlag, 2025)."""

    beta: float = 0.5
    eps: float = -1e-6
    signature = "x: ..., alpha_p:, alpha_n:"

    def forward(self, inputs):
        x, alpha_p, alpha_n = inputs
        alpha_p = np.log1p(np.exp(alpha_p))
        alpha_n = self.beta + np.log1p(np.exp(alpha_n))
        return np.where(
            x > 0,
            alpha_p * x * x + self.beta * x,
            alpha_n * (np.expm1(np.minimum(x, self.eps)) - x) + self.beta * x,
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 5), (), ()))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(beta=0.3), *normals(rng, (2, 4, 3), (), ()))


class KWinnersTakeAll(lk.Function):
    """Keeps each sample's largest activations and zeroes the rest (Xiao et al., 2020)."""

    def __init__(self, sparsity=0.3):
        self.sparsity = sparsity

    def forward(self, inputs):
        (x,) = inputs
        flat = x.reshape(len(x), -1)
        k = max(1, int(self.sparsity * flat.shape[1]))
        kth = np.partition(flat, -k, axis=1)[:, -k]
        keep = (flat >= kth[:, np.newaxis]).astype(x.dtype)
        return (flat * keep).reshape(x.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5), rng.normal(size=(3, 2, 3, 3)))
        yield lk.Example(cls(0.1), rng.normal(size=(4, 7)))


class NeuralArithmeticLogicUnit(lk.Function):
    """NALU, a gate between sums and products of the inputs (Trask et al., 2018)."""

    signature = "x: b i, w_hat: o i, m_hat: o i, w_gate: o i"

    def __init__(self, eps=1e-7):
        self.eps = eps

    def forward(self, inputs):
        x, w_hat, m_hat, w_gate = inputs
        w = np.tanh(w_hat) * sigmoid(m_hat)
        a = x.dot(w.T)
        m = np.exp(np.log(np.abs(x) + self.eps).dot(w.T))
        g = sigmoid(x.dot(w_gate.T))
        return g * a + (1 - g) * m

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.uniform(0.3, 2, (3, 4)) * [1, -1, 1, -1],
            *normals(rng, (2, 4), (2, 4), (2, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1e-3),
            rng.uniform(0.3, 2, (5, 3)) * [-1, 1, 1],
            *normals(rng, (6, 3), (6, 3), (6, 3)),
        )


class PositionalNorm(lk.Function):
    """Normalises over channels, and hands on the moments for a shortcut (Li et al., 2019)."""

    signature = "x: n c h w"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x = inputs[0]
        mean = x.mean(axis=1, keepdims=True)
        std = np.sqrt(x.var(axis=1, ddof=1, keepdims=True) + self.eps)
        return (x - mean) / std, mean, std

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-2), rng.normal(size=(3, 5, 2, 4)))


@dataclass
class BatchInstanceNorm(lk.Function):
    """A learned blend of batch and instance normalisation (Nam and Kim, 2018)."""

    eps: float = 1e-5

    def _standardise(self, x, axes):
        return (x - np.mean(x, axes, keepdims=True)) / np.sqrt(
            np.var(x, axes, keepdims=True) + self.eps
        )

    def forward(self, inputs):
        x, *params = inputs
        spatial = tuple(range(2, x.ndim))
        shape = [1, -1] + [1] * len(spatial)
        rho, gamma, beta = (p.reshape(shape) for p in params)
        rho = np.clip(rho, 0.0, 1.0)
        by_batch = self._standardise(x, (0, *spatial))
        by_instance = self._standardise(x, spatial)
        return (rho * by_batch + (1 - rho) * by_instance) * gamma + beta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 3, 2)),
            np.array([0.3, 1.2, 0.7]),
            *normals(rng, (3,), (3,)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1e-3),
            rng.normal(size=(3, 4, 2, 5)),
            rng.uniform(-0.2, 1.2, 4),
            *normals(rng, (4,), (4,)),
        )


class RegionNorm(lk.Function):
    """Normalises the hole and the known region of an image apart (Yu et al., 2020)."""

    signature = "x: n c h w, hole: bool n h w, gamma: 2 c, beta: 2 c"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, hole, gamma, beta = inputs
        pixels = x.transpose(0, 2, 3, 1)
        out = np.zeros_like(pixels)
        for r, region in enumerate([hole, ~hole]):
            if not region.any():
                continue
            values = pixels[region]  # (count, c)
            values = (values - values.mean(0)) / np.sqrt(values.var(0) + self.eps)
            out[region] = values * (1 + gamma[r]) + beta[r]
        return out.transpose(0, 3, 1, 2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 4, 4)),
            rng.random((2, 4, 4)) < 0.4,
            *normals(rng, (2, 3), (2, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(1e-3),
            rng.normal(size=(3, 2, 3, 5)),
            rng.random((3, 3, 5)) < 0.6,
            *normals(rng, (2, 2), (2, 2)),
        )


class TensorTrainLinear(lk.Function):
    """A dense layer whose matrix is kept as a tensor train (Novikov et al., 2015)."""

    def forward(self, inputs):
        x, bias, *cores = inputs  # each core is (rank in, mode in, mode out, rank out)
        batch = x.shape[0]
        h = x.reshape(batch, 1, *[core.shape[1] for core in cores])
        for core in cores:
            h = np.tensordot(h, core, axes=([1, 2], [0, 1]))
            h = np.moveaxis(h, -1, 1)
        return h.reshape(batch, -1) + bias

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (2, 12), (8,), (1, 2, 2, 2), (2, 3, 2, 3), (3, 2, 2, 1))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (3, 18), (12,), (1, 3, 2, 4), (4, 2, 3, 2), (2, 3, 2, 1))
        )


class SoftMixtureOfExperts(lk.Function):
    """Soft MoE, whose experts see weighted averages of tokens (Puigcerver et al., 2024)."""

    signature = "x: b m d, phi: d n p, scale:, w1: n d f, w2: n f d"

    def __init__(self, normalise=True):
        self.normalise = normalise

    def forward(self, inputs):
        x, phi, scale, w1, w2 = inputs
        if self.normalise:
            logits = scale * np.einsum("bmd,dnp->bmnp", unit(x), unit(phi, axis=0))
        else:
            logits = scale * np.einsum("bmd,dnp->bmnp", x, phi)
        dispatch = softmax(logits, axis=1)
        combine = softmax(logits, axis=(2, 3))
        slots = np.einsum("bmd,bmnp->bnpd", x, dispatch)
        outs = []
        for i, (a, b) in enumerate(zip(w1, w2, strict=True)):
            h = slots[:, i] @ a
            h = 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
            outs.append(h @ b)
        return np.einsum("bnpd,bmnp->bmd", np.stack(outs, axis=1), combine)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (3, 2, 2), (), (2, 3, 4), (2, 4, 3)))
        yield lk.Example(cls(False), *normals(rng, (2, 4, 3), (3, 2, 2), (), (2, 3, 4), (2, 4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 5, 4), (4, 3, 1), (), (3, 4, 2), (3, 2, 4)))


class ProductKeyMemory(lk.Function):
    """A large memory, searched through two small sets of keys (Lample et al., 2019)."""

    def __init__(self, knn=2):
        self.knn = knn

    def _topk(self, scores):
        idx = np.argsort(-scores, axis=1)[:, : self.knn]
        return np.take_along_axis(scores, idx, axis=1), idx

    def forward(self, inputs):
        query, subkeys, values = inputs
        bs, n_keys = query.shape[0], subkeys.shape[1]
        q1, q2 = np.split(query, 2, axis=1)
        scores1, idx1 = self._topk(q1 @ subkeys[0].T)
        scores2, idx2 = self._topk(q2 @ subkeys[1].T)
        all_scores = (scores1[:, :, None] + scores2[:, None, :]).reshape(bs, -1)
        all_idx = (idx1[:, :, None] * n_keys + idx2[:, None, :]).reshape(bs, -1)
        scores, best = self._topk(all_scores)
        slots = np.take_along_axis(all_idx, best, axis=1)
        return (softmax(scores)[..., None] * values[slots]).sum(1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (2, 3, 2), (9, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(knn=3), *normals(rng, (2, 6), (2, 4, 3), (16, 5)))


class ObliviousDecisionEnsemble(lk.Function):
    """Soft oblivious trees, in the softmax variant of NODE (Popov et al., 2020)."""

    def forward(self, inputs):
        x, selection, thresholds, log_temperature, response = inputs
        depth = thresholds.shape[1]
        chosen = np.einsum("bi,ind->bnd", x, softmax(selection, axis=0))
        right = sigmoid((chosen - thresholds) * np.exp(-log_temperature))
        bins = np.stack([1 - right, right], axis=-1)

        codes = (np.arange(2**depth)[None, :] >> np.arange(depth)[:, None]) & 1
        one_hot = np.eye(2, dtype=x.dtype)[codes]
        matches = np.einsum("bnds,dcs->bndc", bins, one_hot)
        leaf_weights = np.prod(matches, axis=-2)
        return np.einsum("bnc,nuc->bnu", leaf_weights, response).mean(axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (3, 4), (4, 2, 3), (2, 3), (2, 3), (2, 2, 8), scale=0.7)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (2, 5), (5, 4, 2), (4, 2), (4, 2), (4, 3, 4), scale=0.7)
        )


class SafetyLayer(lk.Function):
    """Corrects an action for its most violated linear constraint (Dalal et al., 2018)."""

    signature = "action: b a, g: b k a, cost: b k"

    def __init__(self, limit=0.0):
        self.limit = limit

    def forward(self, inputs):
        action, g, cost = inputs
        predicted = cost + (g @ action[:, :, None]).squeeze(-1)
        multipliers = np.maximum((predicted - self.limit) / (np.square(g).sum(-1) + 1e-8), 0)
        rows = np.arange(len(action))
        worst = multipliers.argmax(axis=1)
        return action - multipliers[rows, worst][:, None] * g[rows, worst]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2), (4, 3, 2), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(limit=0.4), *normals(rng, (5, 3), (5, 2, 3), (5, 2)))
