"""Layers of language models."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.mistake import Mistake


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def softmax_grad(p, gp, axis=-1):
    return p * (gp - (gp * p).sum(axis=axis, keepdims=True))


def reverse_cumsum(x, axis=-1):
    return np.flip(np.cumsum(np.flip(x, axis), axis), axis)


class TalkingHeads(lk.Function):
    """Talking-heads attention, which mixes the heads before and after the softmax."""

    signature = "q: b h n d, k: b h m d, v: b u m e, pre: h g, post: g u, mask?: bool n m"

    def forward(self, inputs):
        q, k, v, pre, post, mask = inputs
        self.dots = np.einsum("bhnd,bhmd->bhnm", q, k) / np.sqrt(q.shape[-1])
        logits = np.einsum("bhnm,hg->bgnm", self.dots, pre)
        if mask is not None:
            logits = np.where(mask, logits, -1e9)
        self.probs = softmax(logits)
        self.mixed = np.einsum("bgnm,gu->bunm", self.probs, post)
        return self.mixed @ v

    def backward(self, inputs, grad_outputs):
        q, k, v, pre, post, mask = inputs
        (gy,) = grad_outputs
        gmixed = gy @ v.swapaxes(-1, -2)
        gv = self.mixed.swapaxes(-1, -2) @ gy
        gpost = np.einsum("bgnm,bunm->gu", self.probs, gmixed)
        glogits = softmax_grad(self.probs, np.einsum("bunm,gu->bgnm", gmixed, post))
        if mask is not None:
            glogits = glogits * mask
        gpre = np.einsum("bhnm,bgnm->hg", self.dots, glogits)
        gdots = np.einsum("bgnm,hg->bhnm", glogits, pre) / np.sqrt(q.shape[-1])
        return gdots @ k, gdots.swapaxes(-1, -2) @ q, gv, gpre, gpost, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 2, 3, 4)),
            rng.normal(size=(2, 2, 3, 4)),
            rng.normal(size=(2, 2, 3, 4)),
            rng.normal(size=(2, 2)),
            rng.normal(size=(2, 2)),
            np.tri(3, dtype=bool),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 3, 2, 5)),
            rng.normal(size=(1, 3, 4, 5)),
            rng.normal(size=(1, 2, 4, 3)),
            rng.normal(size=(3, 4)),
            rng.normal(size=(4, 2)),
        )
        mask = np.tri(4, 5, 1, dtype=bool)
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 1, 4, 2)),
            rng.normal(size=(3, 1, 5, 2)),
            rng.normal(size=(3, 3, 5, 2)),
            rng.normal(size=(1, 2)),
            rng.normal(size=(2, 3)),
            mask,
        )


@dataclass
class ForgettingAttention(lk.Function):
    """Causal softmax attention with a data-dependent forget gate."""

    scale: float | None = None
    signature = "q: ... t d, k: ... t d, v: ... t e, forget: ... t"

    def forward(self, inputs):
        q, k, v, forget = inputs
        xp = self.xp
        length, dim = q.shape[-2:]
        self.factor = dim**-0.5 if self.scale is None else self.scale
        log_f = -xp.logaddexp(0, -forget)
        c = xp.cumsum(log_f, axis=-1)
        decay = c[..., :, None] - c[..., None, :]
        scores = self.factor * (q @ xp.swapaxes(k, -1, -2)) + decay
        causal = xp.tril(xp.ones((length, length), dtype=bool))
        self.attn = softmax(xp.where(causal, scores, -xp.inf))
        return self.attn @ v

    def backward(self, inputs, grad_outputs):
        q, k, v, forget = inputs
        (gy,) = grad_outputs
        gs = softmax_grad(self.attn, gy @ v.swapaxes(-1, -2))
        gc = gs.sum(-1) - gs.sum(-2)
        gq = self.factor * gs @ k
        gk = self.factor * gs.swapaxes(-1, -2) @ q
        return gq, gk, self.attn.swapaxes(-1, -2) @ gy, reverse_cumsum(gc) * sigmoid(-forget)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(scale=0.3),
            rng.normal(size=(6, 2)),
            rng.normal(size=(6, 2)),
            rng.normal(size=(6, 5)),
            rng.normal(size=6),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 5, 4)),
            rng.normal(size=(2, 3, 5, 4)),
            rng.normal(size=(2, 3, 5, 2)),
            rng.normal(size=(2, 3, 5)),
        )


class DeltaRule(lk.Function):
    """DeltaNet's recurrent fast-weight memory, with its final state."""

    signature = "q: b t d, k: b t d, v: b t e, beta: b t, state?: b e d"

    def forward(self, inputs):
        q, k, v, beta, state = inputs
        batch, steps, dim = q.shape
        if state is None:
            state = np.zeros((batch, v.shape[-1], dim), dtype=q.dtype)
        self.states, self.errors = [state], []
        out = np.empty_like(v)
        for t in range(steps):
            recalled = np.einsum("bed,bd->be", state, k[:, t])
            error = v[:, t] - recalled
            update = beta[:, t, None] * error
            state = state + update[:, :, None] * k[:, t, None, :]
            out[:, t] = np.einsum("bed,bd->be", state, q[:, t])
            self.states.append(state)
            self.errors.append(error)
        return out, state

    def backward(self, inputs, grad_outputs):
        q, k, v, beta, _ = inputs
        gout, gstate = grad_outputs
        gq, gk, gv, gbeta = (np.zeros_like(a) for a in (q, k, v, beta))
        for t in reversed(range(q.shape[1])):
            gq[:, t] = np.einsum("bed,be->bd", self.states[t + 1], gout[:, t])
            gstate = gstate + gout[:, t, :, None] * q[:, t, None, :]
            gupdate = np.einsum("bed,bd->be", gstate, k[:, t])
            gbeta[:, t] = (gupdate * self.errors[t]).sum(-1)
            gv[:, t] = beta[:, t, None] * gupdate
            gk[:, t] = np.einsum("bed,be->bd", gstate, beta[:, t, None] * self.errors[t])
            gk[:, t] -= np.einsum("bed,be->bd", self.states[t], gv[:, t])
            gstate = gstate - gv[:, t, :, None] * k[:, t, None, :]
        return gq, gk, gv, gbeta, gstate

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4, 3)),
            0.5 * rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 2)),
            rng.uniform(0.1, 0.9, (2, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 6, 2)),
            0.5 * rng.normal(size=(1, 6, 2)),
            rng.normal(size=(1, 6, 4)),
            rng.uniform(0.1, 0.9, (1, 6)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 2, 4)),
            0.5 * rng.normal(size=(3, 2, 4)),
            rng.normal(size=(3, 2, 3)),
            rng.uniform(0.1, 0.9, (3, 2)),
            rng.normal(size=(3, 3, 4)),
        )


class DeltaRuleWithoutRecall(DeltaRule):
    """The keys get nothing from reading the memory."""

    mistake = Mistake("missing", through=("recalled = np.einsum(", "error = v[:, t] - recalled"))

    def backward(self, inputs, grad_outputs):
        q, k, v, beta, _ = inputs
        gout, gstate = grad_outputs
        gq, gk, gv, gbeta = (np.zeros_like(a) for a in (q, k, v, beta))
        for t in reversed(range(q.shape[1])):
            gq[:, t] = np.einsum("bed,be->bd", self.states[t + 1], gout[:, t])
            gstate = gstate + gout[:, t, :, None] * q[:, t, None, :]
            gupdate = np.einsum("bed,bd->be", gstate, k[:, t])
            gbeta[:, t] = (gupdate * self.errors[t]).sum(-1)
            gv[:, t] = beta[:, t, None] * gupdate
            gk[:, t] = np.einsum("bed,be->bd", gstate, beta[:, t, None] * self.errors[t])
            gstate = gstate - gv[:, t, :, None] * k[:, t, None, :]
        return gq, gk, gv, gbeta, gstate


class OrderedNeuronsCell(lk.Function):
    """The ON-LSTM cell update, with cumulative-softmax master gates."""

    def forward(self, inputs):
        gates, c_prev = inputs
        a_mf, a_mi, a_f, a_i, a_o, a_c = np.split(gates, 6, axis=-1)
        master_f = np.cumsum(softmax(a_mf), axis=-1)
        master_i = 1 - np.cumsum(softmax(a_mi), axis=-1)
        overlap = master_f * master_i
        f = sigmoid(a_f) * overlap + (master_f - overlap)
        i = sigmoid(a_i) * overlap + (master_i - overlap)
        c = f * c_prev + i * np.tanh(a_c)
        h = sigmoid(a_o) * np.tanh(c)
        return h, c

    def backward(self, inputs, grad_outputs):
        gates, c_prev = inputs
        gh, gc = grad_outputs
        a_mf, a_mi, a_f, a_i, a_o, a_c = np.split(gates, 6, axis=-1)
        pf, pi = softmax(a_mf), softmax(a_mi)
        mf, mi = pf.cumsum(-1), 1 - pi.cumsum(-1)
        sf, si, so, cand = sigmoid(a_f), sigmoid(a_i), sigmoid(a_o), np.tanh(a_c)
        w = mf * mi
        f, i = mf + (sf - 1) * w, mi + (si - 1) * w
        tanh_c = np.tanh(f * c_prev + i * cand)
        gc = gc + gh * so * (1 - tanh_c**2)
        gf, gi = gc * c_prev, gc * cand
        gw = gf * (sf - 1) + gi * (si - 1)
        gmf = gf + gw * mi
        gmi = gi + gw * mf
        parts = [
            softmax_grad(pf, reverse_cumsum(gmf)),
            softmax_grad(pi, -reverse_cumsum(gmi)),
            gf * w * sf * (1 - sf),
            gi * w * si * (1 - si),
            gh * tanh_c * so * (1 - so),
            gc * i * (1 - cand**2),
        ]
        return np.concatenate(parts, axis=-1), gc * f

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 24)), rng.normal(size=(2, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=30), rng.normal(size=5))
        yield lk.Example(cls(), rng.normal(size=(2, 4, 18)), rng.normal(size=(2, 4, 3)))


class OrderedNeuronsCellWithoutOverlap(OrderedNeuronsCell):
    """The master forget gate gets nothing from the overlap."""

    mistake = Mistake(
        "missing",
        through=(
            "overlap = master_f * master_i",
            "f = sigmoid(a_f) * overlap",
            "i = sigmoid(a_i) * overlap",
        ),
    )

    def backward(self, inputs, grad_outputs):
        gates, c_prev = inputs
        gh, gc = grad_outputs
        a_mf, a_mi, a_f, a_i, a_o, a_c = np.split(gates, 6, axis=-1)
        pf, pi = softmax(a_mf), softmax(a_mi)
        mf, mi = pf.cumsum(-1), 1 - pi.cumsum(-1)
        sf, si, so, cand = sigmoid(a_f), sigmoid(a_i), sigmoid(a_o), np.tanh(a_c)
        w = mf * mi
        f, i = mf + (sf - 1) * w, mi + (si - 1) * w
        tanh_c = np.tanh(f * c_prev + i * cand)
        gc = gc + gh * so * (1 - tanh_c**2)
        gf, gi = gc * c_prev, gc * cand
        gw = gf * (sf - 1) + gi * (si - 1)
        gmf = gf
        gmi = gi + gw * mf
        parts = [
            softmax_grad(pf, reverse_cumsum(gmf)),
            softmax_grad(pi, -reverse_cumsum(gmi)),
            gf * w * sf * (1 - sf),
            gi * w * si * (1 - si),
            gh * tanh_c * so * (1 - so),
            gc * i * (1 - cand**2),
        ]
        return np.concatenate(parts, axis=-1), gc * f


@dataclass
class MixtureOfSoftmaxes(lk.Function):
    """Log-probabilities of words under a mixture of softmaxes."""

    eps: float = 1e-8
    signature = "h: n d, w_prior: d k, w_latent: k d e, embedding: vocab e"

    def forward(self, inputs):
        h, w_prior, w_latent, embedding = inputs
        prior = softmax(h @ w_prior)
        latent = np.tanh(np.einsum("nd,kde->nke", h, w_latent))
        experts = softmax(latent @ embedding.T)
        prob = (prior[:, :, np.newaxis] * experts).sum(1)
        self.cache = prior, latent, experts, prob
        return np.log(prob + self.eps)

    def backward(self, inputs, grad_outputs):
        h, w_prior, w_latent, embedding = inputs
        prior, latent, experts, prob = self.cache
        gprob = (grad_outputs[0] / (prob + self.eps))[:, None]
        gprior = softmax_grad(prior, (gprob * experts).sum(-1))
        glogits = softmax_grad(experts, gprob * prior[:, :, None])
        gpre = (glogits @ embedding) * (1 - latent**2)
        gh = np.einsum("nke,kde->nd", gpre, w_latent) + gprior @ w_prior.T
        gembedding = np.einsum("nkv,nke->ve", glogits, latent)
        return gh, h.T @ gprior, np.einsum("nd,nke->kde", h, gpre), gembedding

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 4)),
            rng.normal(size=(4, 2)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(5, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(eps=1e-3),
            rng.normal(size=(1, 2)),
            rng.normal(size=(2, 4)),
            rng.normal(size=(4, 2, 5)),
            rng.normal(size=(7, 5)),
        )
        yield lk.Example(
            cls(eps=0.0),
            rng.normal(size=(5, 3)),
            rng.normal(size=(3, 3)),
            rng.normal(size=(3, 3, 2)),
            rng.normal(size=(4, 2)),
        )


class MixtureOfSoftmaxesWithoutPrior(MixtureOfSoftmaxes):
    """The hidden state gets nothing from the mixture weights."""

    mistake = Mistake(
        "missing",
        through=("prior = softmax(h @ w_prior)", "prob = (prior[:, :, np.newaxis] * experts)"),
    )

    def backward(self, inputs, grad_outputs):
        h, _, w_latent, embedding = inputs
        prior, latent, experts, prob = self.cache
        gprob = (grad_outputs[0] / (prob + self.eps))[:, None]
        gprior = softmax_grad(prior, (gprob * experts).sum(-1))
        glogits = softmax_grad(experts, gprob * prior[:, :, None])
        gpre = (glogits @ embedding) * (1 - latent**2)
        gh = np.einsum("nke,kde->nd", gpre, w_latent)
        gembedding = np.einsum("nkv,nke->ve", glogits, latent)
        return gh, h.T @ gprior, np.einsum("nd,nke->kde", h, gpre), gembedding


@dataclass
class DynamicConvolution(lk.Function):
    """Depthwise convolution whose softmax kernel is predicted at each position."""

    heads: int = 2
    padding: str = "causal"
    signature = "x: batch time channels, w: channels taps"

    def _windows(self, x, width):
        left = width - 1 if self.padding == "causal" else width // 2
        padded = self.xp.pad(x, ((0, 0), (left, width - 1 - left), (0, 0)))
        windows = self.xp.stack([padded[:, j : j + x.shape[1]] for j in range(width)], axis=-1)
        return windows.reshape(*x.shape[:2], self.heads, -1, width), left

    def forward(self, inputs):
        x, w = inputs
        width = w.shape[1] // self.heads
        kernel = softmax((x @ w).reshape(*x.shape[:2], self.heads, width))
        windows, _ = self._windows(x, width)
        return self.xp.einsum("bthck,bthk->bthc", windows, kernel).reshape(x.shape)

    def backward(self, inputs, grad_outputs):
        x, w = inputs
        b, t, c = x.shape
        width = w.shape[1] // self.heads
        kernel = softmax((x @ w).reshape(b, t, self.heads, width))
        windows, left = self._windows(x, width)
        gy = grad_outputs[0].reshape(b, t, self.heads, -1)
        gkernel = self.xp.einsum("bthck,bthc->bthk", windows, gy)
        glogits = softmax_grad(kernel, gkernel).reshape(b, t, -1)
        gpadded = self.xp.zeros((b, t + width - 1, c), x.dtype)
        for j in range(width):
            gpadded[:, j : j + t] += (gy * kernel[..., j, None]).reshape(b, t, c)
        gx = gpadded[:, left : left + t] + glogits @ w.T
        return gx, self.xp.einsum("btc,btk->ck", x, glogits)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 5, 4)), rng.normal(size=(4, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(heads=3, padding="same"), rng.normal(size=(1, 7, 6)), rng.normal(size=(6, 9))
        )
        yield lk.Example(cls(heads=1), rng.normal(size=(3, 4, 3)), rng.normal(size=(3, 2)))


class DynamicConvolutionAsStatic(DynamicConvolution):
    """The input gets nothing from the kernel that it predicts."""

    mistake = Mistake(
        "missing",
        through=("kernel = softmax((x @ w)", 'self.xp.einsum("bthck,bthk->bthc", windows, kernel)'),
    )

    def backward(self, inputs, grad_outputs):
        x, w = inputs
        b, t, c = x.shape
        width = w.shape[1] // self.heads
        kernel = softmax((x @ w).reshape(b, t, self.heads, width))
        windows, left = self._windows(x, width)
        gy = grad_outputs[0].reshape(b, t, self.heads, -1)
        gkernel = self.xp.einsum("bthck,bthc->bthk", windows, gy)
        glogits = softmax_grad(kernel, gkernel).reshape(b, t, -1)
        gpadded = self.xp.zeros((b, t + width - 1, c), x.dtype)
        for j in range(width):
            gpadded[:, j : j + t] += (gy * kernel[..., j, None]).reshape(b, t, c)
        gx = gpadded[:, left : left + t]
        return gx, self.xp.einsum("btc,btk->ck", x, glogits)


@dataclass
class PointerGenerator(lk.Function):
    """The pointer-generator's distribution over a vocabulary extended by source words."""

    extra_words: int = 2
    signature = "logits: b vocab, scores: b src, switch: b, source_ids: int b src"

    def forward(self, inputs):
        logits, scores, switch, source_ids = inputs
        batch, vocab = logits.shape
        self.p_vocab = softmax(logits)
        self.attn = softmax(scores)
        self.p_gen = sigmoid(switch)[:, None]
        final = np.zeros((batch, vocab + self.extra_words), dtype=logits.dtype)
        final[:, :vocab] = self.p_gen * self.p_vocab
        copied = (1 - self.p_gen) * self.attn
        np.add.at(final, (np.arange(batch)[:, None], source_ids), copied)
        return final

    def backward(self, inputs, grad_outputs):
        logits, _, _, source_ids = inputs
        (gy,) = grad_outputs
        p = self.p_gen
        ggen = gy[:, : logits.shape[1]]
        gcopy = np.take_along_axis(gy, source_ids, axis=1)
        gp = (ggen * self.p_vocab).sum(1) - (gcopy * self.attn).sum(1)
        glogits = softmax_grad(self.p_vocab, ggen * p)
        gscores = softmax_grad(self.attn, gcopy * (1 - p))
        return glogits, gscores, gp * (p * (1 - p))[:, 0], None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5)),
            rng.normal(size=(2, 4)),
            rng.normal(size=2),
            np.array([[0, 6, 3, 3], [5, 1, 2, 1]]),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(extra_words=0),
            rng.normal(size=(3, 4)),
            rng.normal(size=(3, 6)),
            rng.normal(size=3),
            rng.integers(0, 4, (3, 6)),
        )
        yield lk.Example(
            cls(extra_words=3),
            rng.normal(size=(1, 7)),
            rng.normal(size=(1, 5)),
            rng.normal(size=1),
            rng.integers(0, 10, (1, 5)),
        )


class PointerGeneratorFlippedCopy(PointerGenerator):
    """The switch's term from copying has the wrong sign."""

    mistake = Mistake(
        "flipped", through=("copied = (1 - self.p_gen) * self.attn", "np.add.at(final")
    )

    def backward(self, inputs, grad_outputs):
        logits, _, _, source_ids = inputs
        (gy,) = grad_outputs
        p = self.p_gen
        ggen = gy[:, : logits.shape[1]]
        gcopy = np.take_along_axis(gy, source_ids, axis=1)
        gp = (ggen * self.p_vocab).sum(1) + (gcopy * self.attn).sum(1)
        glogits = softmax_grad(self.p_vocab, ggen * p)
        gscores = softmax_grad(self.attn, gcopy * (1 - p))
        return glogits, gscores, gp * (p * (1 - p))[:, 0], None


@dataclass
class TopKRouter(lk.Function):
    """A sparse mixture-of-experts router: gates, chosen experts and load-balancing loss."""

    k: int = 2
    balance: float = 0.1

    def forward(self, inputs):
        x, w = inputs
        logits = x @ w
        tokens, n_experts = logits.shape
        chosen = np.argsort(-logits, axis=1)[:, : self.k]
        top = softmax(np.take_along_axis(logits, chosen, axis=1))
        gates = np.zeros_like(logits)
        np.put_along_axis(gates, chosen, top, axis=1)
        load = np.bincount(chosen.ravel(), minlength=n_experts) / (tokens * self.k)
        probs = softmax(logits)
        aux = self.balance * n_experts * np.dot(load, probs.mean(axis=0))
        self.gates, self.load, self.probs = gates, load, probs
        return gates, chosen, aux

    def backward(self, inputs, grad_outputs):
        x, w = inputs
        ggates, _, gaux = grad_outputs
        gprobs = gaux * self.balance * w.shape[1] * self.load / len(x)
        glogits = softmax_grad(self.gates, ggates) + softmax_grad(self.probs, gprobs)
        return glogits @ w.T, x.T @ glogits

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(k=3, balance=1.0), rng.normal(size=(4, 2)), rng.normal(size=(2, 6)))
        yield lk.Example(cls(k=1), rng.normal(size=(7, 4)), rng.normal(size=(4, 3)))


@dataclass
class StickBreakingAttention(lk.Function):
    """Stick-breaking attention, in which nearer tokens take their share first."""

    attend_self: bool = False
    signature = "q: ... t d, k: ... t d, v: ... t e"

    def weights(self, q, k):
        z = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
        visible = np.tri(q.shape[-2], k=0 if self.attend_self else -1, dtype=bool)
        softplus = np.log1p(np.exp(z)) * visible
        spent = np.cumsum(softplus[..., ::-1], axis=-1)[..., ::-1]
        return np.exp(z - spent) * visible, z, visible

    def forward(self, inputs):
        q, k, v = inputs
        attn, _, _ = self.weights(q, k)
        return attn @ v

    def backward(self, inputs, grad_outputs):
        q, k, v = inputs
        (gy,) = grad_outputs
        attn, z, visible = self.weights(q, k)
        glog = attn * (gy @ v.swapaxes(-1, -2))
        gz = (glog - glog.cumsum(-1) * sigmoid(z) * visible) / q.shape[-1] ** 0.5
        return gz @ k, gz.swapaxes(-1, -2) @ q, attn.swapaxes(-1, -2) @ gy

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 3)),
            rng.normal(size=(2, 4, 2)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(attend_self=True),
            rng.normal(size=(5, 2)),
            rng.normal(size=(5, 2)),
            rng.normal(size=(5, 3)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 2, 6, 4)),
            rng.normal(size=(1, 2, 6, 4)),
            rng.normal(size=(1, 2, 6, 4)),
        )


class ExtrapolatableRotary(lk.Function):
    """The xPos embedding: a rotation of feature pairs that decays with position."""

    def __init__(self, base=10000.0, scale_base=16, downscale=False):
        self.base = base
        self.scale_base = scale_base
        self.downscale = downscale

    def forward(self, inputs):
        x = inputs[0]
        length, dim = x.shape[-2:]
        positions = inputs[1] if len(inputs) > 1 else np.arange(length)
        even = np.arange(0, dim, 2)
        angles = np.outer(positions, self.base ** (-even / dim))
        scale = ((even + 0.4 * dim) / (1.4 * dim)) ** (positions[:, None] / self.scale_base)
        if self.downscale:
            scale = 1 / scale
        self.cos, self.sin = np.cos(angles) * scale, np.sin(angles) * scale
        y = np.empty_like(x)
        y[..., 0::2] = x[..., 0::2] * self.cos - x[..., 1::2] * self.sin
        y[..., 1::2] = x[..., 1::2] * self.cos + x[..., 0::2] * self.sin
        return y

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gx = np.empty_like(gy)
        gx[..., 0::2] = gy[..., 0::2] * self.cos + gy[..., 1::2] * self.sin
        gx[..., 1::2] = gy[..., 1::2] * self.cos - gy[..., 0::2] * self.sin
        return (gx, None)[: len(inputs)]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 5, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(base=100.0, downscale=True), rng.normal(size=(3, 6)), np.array([4, 5, 9])
        )
        yield lk.Example(cls(scale_base=4), rng.normal(size=(2, 2, 3, 8)))
